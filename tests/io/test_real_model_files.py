"""Files from real exporters, in the directory that TI_RENDER_ASSETS names."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr

ASSETS = Path(os.environ.get("TI_RENDER_ASSETS", ""))
INCOMPLETE = ("box-missing-texture.obj", "quadknot.obj")

pytestmark = [
    pytest.mark.skipif(not os.environ.get("TI_RENDER_ASSETS"), reason="TI_RENDER_ASSETS is unset"),
    pytest.mark.filterwarnings("error"),
]


def read_model_table():
    """(path, count) for each OBJ, OFF, PLY and STL in the tables of the assets' README."""
    if not os.environ.get("TI_RENDER_ASSETS"):
        return []
    readme = (ASSETS / "README.md").read_text(encoding="utf-8")
    row = re.compile(
        r"^\| `([^`]+\.(?:obj|off|ply|stl))` .*\| ([\d,]+(?: points)?) \|", re.I | re.M
    )
    return [
        (f"{directory}/{name}", count)
        for directory, table in re.findall(r"(?ms)^## (\w+)/$(.*?)(?=^## )", readme)
        for name, count in row.findall(table)
    ]


@pytest.mark.parametrize(("name", "count"), read_model_table())
def test_counts(name, count):
    if name.endswith(INCOMPLETE):
        with pytest.warns(tr.AssetWarning):
            scene = tr.load(ASSETS / name)
    else:
        scene = tr.load(ASSETS / name)
    triangles, points = scene.triangle_count, scene.point_count
    assert (f"{triangles:,}" if triangles else f"{points:,} points") == count


@pytest.mark.parametrize(
    ("name", "area"),
    [
        ("models/cornell_box/CornellBox-Original.obj", 26.5),
        ("formats/obj/concave_polygon/concave_polygon.obj", 0.2455),
    ],
)
def test_areas(compute_area_vectors, name, area):
    vectors = np.vstack([compute_area_vectors(node.thing) for node in tr.load(ASSETS / name).nodes])
    assert np.linalg.norm(vectors, axis=1).sum() == pytest.approx(area, rel=2e-3)


def test_obj_and_ply_of_one_model_agree(get_corner_values):
    obj, ply = (
        tr.load(ASSETS / f"formats/{x}/fuze/fuze.{x}").nodes[0].thing for x in ("obj", "ply")
    )
    for attribute in ("positions", "uvs"):
        assert get_corner_values(obj, attribute) == pytest.approx(
            get_corner_values(ply, attribute), abs=1e-5
        )
    assert np.array_equal(obj.material.texture.pixels, ply.material.texture.pixels)
    assert np.array_equal(obj.material.color, ply.material.color)


def test_cornell_box_has_mirror_glass_and_emitter():
    scene = tr.load(ASSETS / "models/cornell_box/CornellBox-Sphere.obj")
    materials = {node.name: node.thing.material for node in scene.nodes}
    mirror, glass = materials.pop("leftSphere"), materials.pop("rightSphere")
    assert (mirror.metallic, mirror.roughness, *mirror.color) == pytest.approx((1, 0, *[0.96] * 3))
    assert (glass.transmission, glass.ior, glass.roughness, *glass.color) == (1, 2.5, 0, 1, 1, 1)
    assert 0.5 < glass.thickness < 0.7
    assert materials["light"].emission.tolist() == [10] * 3
    assert all(
        type(material) is tr.PhongMaterial and material.opacity == 1
        for material in materials.values()
    )
