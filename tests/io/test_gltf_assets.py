"""Files from real exporters, in the directory that TI_RENDER_ASSETS names."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr

ASSETS = Path(os.environ.get("TI_RENDER_ASSETS", ""))

pytestmark = [
    pytest.mark.skipif(not os.environ.get("TI_RENDER_ASSETS"), reason="TI_RENDER_ASSETS is unset"),
    pytest.mark.filterwarnings("error"),
]


def read_model_table():
    if not os.environ.get("TI_RENDER_ASSETS"):
        return []
    readme = (ASSETS / "README.md").read_text(encoding="utf-8")
    return re.findall(r"(?m)^\| `([^`]+\.gl(?:b|tf))` .*\| ([\d,]+) \|", readme)


def load_asset(name):
    return tr.load(next(ASSETS.glob(f"*/{name}")))


@pytest.mark.parametrize(("name", "count"), read_model_table())
def test_triangle_counts(name, count):
    if "Draco" in name:
        pytest.importorskip("DracoPy")
    assert load_asset(name).triangle_count == int(count.replace(",", ""))


def test_rotated_arrow_points_at_the_correct_marker():
    nodes = {n.name: n for n in load_asset("TextureTransformTest/TextureTransformTest.gltf").nodes}
    x, y, _ = nodes["Rotation - Correct"].position
    u, v = nodes["Rotation"].thing.material.texture.transform @ (0.5 + x, 0.5 - y, 1)
    assert u == pytest.approx(v, abs=1e-3)  # the arrow lies along the image's diagonal


def test_fox_loads_in_bind_pose_and_animates_within_bounds():
    scene = load_asset("Fox/Fox.glb")
    (geometry,) = (mesh.geometry for mesh in scene.placement().meshes)
    np.testing.assert_allclose(geometry.compute_posed_positions(), geometry.positions, atol=0.01)
    rest_bounds = scene.bounds
    for clip in ("Survey", "Walk", "Run"):
        scene.pose(0.4, clip)
        assert 0.1 < np.abs(scene.bounds - rest_bounds).max() < 30
