"""A small dataset: writes three models, renders views of them in a batch, and shows the files."""

import tempfile
from pathlib import Path

import numpy as np
import show
from PIL import Image

import ti_render as tr

SHAPES = {"torus": tr.shapes.torus(), "sphere": tr.shapes.sphere(), "box": tr.shapes.box()}


def write_obj(path, geometry):
    with path.open("w") as stream:
        np.savetxt(stream, geometry.positions, "v %g %g %g")
        np.savetxt(stream, geometry.triangles + 1, "f %d %d %d")


def prepare(scene):
    """Runs in a worker, on each model."""
    scene.nodes[0].thing.material = tr.PhongMaterial("#e0783c", specular=0.2)
    scene.nodes[0].label = 1
    scene.add(tr.shapes.sphere(), position=(1.2, 0, 0.6), scale=0.35, label=2)


with tempfile.TemporaryDirectory() as directory:
    for name, geometry in SHAPES.items():
        write_obj(Path(directory, f"{name}.obj"), geometry)
    report = tr.batch(
        directory,
        Path(directory, "dataset"),
        views=4,
        size=(320, 240),
        outputs=("color", "depth", "label"),
        depth_scale=1000,
        previews=True,
        prepare=prepare,
        workers=1,
        backend=show.options.backend,
    )
    print(report)
    files = {
        "view 0": "view_000.png",
        "view 1": "view_001.png",
        "depth": "view_001.depth.preview.png",
        "label": "view_001.label.preview.png",
    }
    images = {
        f"{source.stem}: {title}": np.asarray(Image.open(output_directory / file))
        for source, output_directory in report.folders.items()
        for title, file in files.items()
    }
show.show_image_grid(images, columns=4)
