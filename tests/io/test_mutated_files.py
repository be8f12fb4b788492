"""A file of any format, however damaged, loads or raises `tr.Error`. `fuzz.py` searches longer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import valid_files
from tests.support.model_samples import SPLICES

_SPECIAL_WORDS = st.sampled_from(
    [b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\0\0\xc0\x7f", b"\0\0\x80\x7f"]
)


@st.composite
def mutate_bytes(draw, data):
    """Bytes overwritten, inserted or removed, and optionally truncated."""
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, len(data)))
        replacement = draw(st.binary(max_size=2) | st.sampled_from(SPLICES) | _SPECIAL_WORDS)
        data = (
            data[:offset]
            + replacement
            + data[offset + draw(st.sampled_from([len(replacement), len(replacement), 0, 7])) :]
        )
    return data[: draw(st.none() | st.none() | st.integers(0, len(data)))]


@pytest.mark.parametrize("name", valid_files.FILE_NAMES)
def test_mutated_file_loads_or_error_names_it(name, tmp_path):
    if not valid_files.is_readable(name):
        pytest.skip("it needs an extra")
    valid_files.write_referenced_files(tmp_path)
    contents = valid_files.make_file_contents(name, tmp_path)
    assert valid_files.check_load(name, contents, tmp_path)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(mutate_bytes(contents))
    def check_mutation(data):
        valid_files.check_load(name, data, tmp_path)

    check_mutation()
