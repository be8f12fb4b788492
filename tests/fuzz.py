"""Searches for files that neither load nor raise `tr.Error`. Needs `pip install atheris`.

    python tests/fuzz.py a.ply,b.ply -max_total_time=60

The names are those of `valid_files.FILE_NAMES`, or `all`; other options are libFuzzer's. A failing
input is saved as `crash-*`: its first byte picks one of the names, and the rest is the file.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(include=["ti_render.io", "ti_render.scene"]):
    from tests.support import valid_files


def main(directory, requested_names, *options):
    names = valid_files.FILE_NAMES if requested_names == "all" else requested_names.split(",")
    corpus = directory / "corpus"
    corpus.mkdir()
    valid_files.write_referenced_files(directory)
    for index, name in enumerate(names):
        (corpus / name).write_bytes(
            bytes([index]) + valid_files.make_file_contents(name, directory)
        )

    def fuzz_one_input(data):
        if data:
            name = names[data[0] % len(names)]
            valid_files.check_load(name, data[1:], directory)
            if name in ("a.obj", "a.mtl"):  # each is read along with the other
                (directory / name).write_bytes(valid_files.SAMPLES[name])

    atheris.Setup(
        [sys.argv[0], "-timeout=10", "-rss_limit_mb=4096", *options, str(corpus)], fuzz_one_input
    )
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), *sys.argv[1:])
