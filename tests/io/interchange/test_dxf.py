"""The DXF reader."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr

ezdxf = pytest.importorskip("ezdxf")

SQUARE = [(0, 0, 0), (2, 0, 0), (2, 0, 3), (0, 0, 3)]


@pytest.fixture
def drawing():
    return ezdxf.new()


@pytest.fixture
def load(drawing, tmp_path):
    def load(encoding="asc"):
        drawing.saveas(tmp_path / "a.dxf", fmt=encoding)
        return tr.load(tmp_path / "a.dxf")

    return load


def add_mesh(space):
    with space.add_mesh().edit_data() as data:
        data.vertices, data.faces = SQUARE, [(0, 1, 2, 3)]


def add_polygon_mesh(space):
    mesh = space.add_polymesh((2, 2))
    for index, corner in zip([(0, 0), (1, 0), (1, 1), (0, 1)], SQUARE, strict=True):
        mesh.set_mesh_vertex(index, corner)


@pytest.mark.parametrize("encoding", ["asc", "bin"])
@pytest.mark.parametrize(
    "add_square",
    [
        lambda space: space.add_3dface(SQUARE),
        lambda space: space.add_polyface().append_face(SQUARE),
        add_mesh,
        add_polygon_mesh,
    ],
)
def test_mesh_entities(drawing, load, compute_area_vectors, add_square, encoding):
    add_square(drawing.modelspace())
    scene = load(encoding)
    assert (scene.up, scene.triangle_count) == ("z", 2)
    assert_allclose(abs(compute_area_vectors(scene.nodes[0].thing).sum(axis=0)), (0, 6, 0))


def test_flat_drawing_faces_the_default_camera(drawing, load):
    drawing.modelspace().add_circle((5, 0), 2)
    scene = load()
    assert scene.up == "y"
    radii = np.linalg.norm(scene.nodes[0].thing.positions - (5, 0, 0), axis=1)
    assert_allclose(radii, 2, rtol=1e-3)


def test_blocks_are_instanced_and_inherit_layer_and_color(drawing, load):
    drawing.layers.add("walls", color=1)
    drawing.blocks.new("part", base_point=(2, 0, 0)).add_3dface(SQUARE)
    insert = drawing.modelspace().add_blockref(
        "part", (0, 0, 1), {"layer": "walls", "rotation": 90}
    )
    insert.grid(size=(1, 2), spacing=(1, 10))
    first, second = load().nodes
    assert first.thing is second.thing and first.name == "walls"
    assert first.thing.material.color.tolist() == [1, 0, 0]
    assert_allclose(second.world_matrix @ (0, 0, 0, 1), (0, 8, 1, 1), atol=1e-12)


def test_hidden_layers_are_skipped_and_text_is_reported(drawing, load):
    drawing.layers.add("frozen").freeze()
    space = drawing.modelspace()
    space.add_3dface(SQUARE, {"layer": "frozen"}), space.add_point((1, 2, 3)), space.add_text("a")
    with pytest.warns(tr.AssetWarning, match="1 TEXT"):
        scene = load()
    assert (scene.triangle_count, scene.point_count) == (0, 1)


def test_recursive_block_is_refused(drawing, load):
    drawing.blocks.new("loop").add_blockref("loop", (0, 0))
    drawing.modelspace().add_blockref("loop", (0, 0))
    with pytest.raises(tr.Error, match="contains itself"):
        load()


def test_trailing_spaces(drawing, load, tmp_path):
    drawing.modelspace().add_3dface(SQUARE)
    load()
    path = tmp_path / "a.dxf"
    path.write_bytes(b"  \n".join(path.read_bytes().splitlines()))
    assert tr.load(path).triangle_count == 2


def test_layout_is_drawn_if_the_model_space_is_empty(drawing, load):
    drawing.active_layout().add_point((1, 2))
    assert load().point_count == 1
