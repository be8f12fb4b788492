"""Named thumbnails and contact sheets."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from ti_render.apps.batch import overview


@pytest.mark.parametrize(
    "expected",
    [
        {"/a/chair.obj": "chair", "/a/Table top.glb": "Table top", "/a/.done.obj": "done"},
        {"/a/chair.obj": "chair.obj", "/a/chair.glb": "chair.glb"},
        {"/a/Chair.obj": "a_Chair", "/b/chair.obj": "b_chair", "/b/lamp.obj": "lamp"},
        {"/1/models/m.obj": "1_models_m", "/2/models/m.obj": "2_models_m"},
    ],
)
def test_names_grow_only_until_they_differ(expected):
    names = overview.choose_model_names([*map(Path, expected)])
    assert names == {Path(path): name for path, name in expected.items()}


def test_random_names_are_distinct_file_names():
    generator = np.random.default_rng(0)
    parts = ["a", "A", "a_a", "a?", "a*", "\udcff", "\n", "é" * 120, ".a"]
    paths = {Path("/", *generator.choice(parts, 3)).with_suffix(".obj") for _ in range(200)}
    names = overview.choose_model_names(sorted(paths)).values()
    assert len({name.casefold() for name in names}) == len(paths)
    assert all(name.isprintable() and len(name.encode()) < 250 for name in names)


def test_a_contact_sheet_has_pages_and_drops_those_it_no_longer_needs(tmp_path):
    Image.new("RGB", (4, 4), "red").save(image_path := tmp_path / "view.png")
    directory = tmp_path / "contact_sheet"
    overview.write_contact_sheet({str(index): image_path for index in range(101)}, directory)
    pages = [np.asarray(Image.open(path)) for path in sorted(directory.glob("*.png"))]
    assert [(page == (255, 0, 0)).all(axis=2).sum() for page in pages] == [1600, 16]
    overview.write_contact_sheet({"a": None}, directory)
    assert [path.name for path in directory.glob("*.png")] == ["page_001.png"]


def test_a_batch_replaces_only_its_own_thumbnails(tmp_path, backend):
    models, output = tmp_path / "models", tmp_path / "output"
    models.mkdir()
    for name in ("chair", "table"):
        (models / f"{name}.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    (models / "broken.obj").write_text("")

    def run_batch(**options):
        options |= {"size": (16, 16), "workers": 1, "backend": backend, "progress": False}
        return tr.batch(models, output, margin=0.25, thumbnails=True, **options)

    report = run_batch(contact_sheet=True)
    thumbnail = output / "thumbnails" / "chair.png"
    view_path = report.folders[models / "chair.obj"] / "view_000.png"
    assert thumbnail.read_bytes() == view_path.read_bytes()
    alpha = np.asarray(Image.open(thumbnail))[..., 3]
    assert alpha.sum() == alpha[4:12, 4:12].sum() > 0
    assert (output / "contact_sheet" / "page_001.png").exists()

    (models / "table.obj").unlink()
    (models / "broken.obj").unlink()
    (output / "thumbnails" / "mine.png").write_text("user")
    assert len(run_batch().skipped) == 1
    assert {path.stem for path in thumbnail.parent.glob("*.png")} == {"chair", "mine"}
    with pytest.raises(tr.Error, match="thumbnails needs color"):
        run_batch(outputs=["depth"])
