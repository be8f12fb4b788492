"""Hierarchy, instances, and edits by assignment: the next frame shows each one."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    assert_frames_equal,
    make_directional_light,
    make_front_camera,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)

SIZE = (48, 36)


def render_id_grid(scene, output="instance"):
    """Return {(x, y): value of `output`} for each covered integer point in [-4, 4]^2."""
    values = render_frame(scene, make_front_camera(9), (9, 9))[output]
    return {(x - 4, 4 - y): values[y, x] for y, x in np.argwhere(values >= 0).tolist()}


def test_new_positions_show_in_the_next_frame_and_not_in_the_last():
    plane = make_square(5, z=1)
    scene = make_scene(plane)
    before = render_frame(scene, make_pinhole_camera(), SIZE)
    plane.positions = make_square(5, z=2).positions
    assert_allclose(render_frame(scene, make_pinhole_camera(), SIZE).depth, 2, rtol=1e-6)
    assert_allclose(before.depth, 1, rtol=1e-6)


def make_random_edits(scene, rng):
    """Return one (object, attribute, value) edit of each kind, on randomly chosen objects."""

    def choose(items):
        return items[rng.integers(len(items))]

    node = choose([each for each in scene.nodes if isinstance(each.thing, tr.Mesh)][1:-1])
    light = choose([each for each in scene.nodes if isinstance(each.thing, tr.Light)])
    mesh, floor = node.thing, scene.nodes[0].thing
    geometry, material, texture = mesh.geometry, mesh.material, floor.material.texture
    rows = rng.random((len(geometry.positions), 3))
    return [
        (node, "position", rng.normal(size=3)),
        (node, "rotation", rng.normal(size=4)),
        (node, "scale", rng.uniform(-1.5, 1.5, 3)),
        (node, "label", rng.integers(2**31)),
        (node, "visible", not node.visible),
        (node, "parent", choose([None, scene.nodes[-1]])),
        (scene.nodes[-1], "position", rng.normal(size=3)),
        (mesh, "geometry", choose([tr.shapes.cone(), tr.shapes.box()])),
        (mesh, "material", choose([floor.material, tr.UnlitMaterial(rng.random(3))])),
        (geometry, "positions", geometry.positions + rows / 20),
        (geometry, "triangles", geometry.triangles[:-1]),
        (geometry, "triangles", geometry.triangles[:, ::-1]),
        (geometry, "normals", choose([None, rows])),
        (geometry, "colors", choose([None, rows])),
        (geometry, "uvs", rows[:, :2]),
        (material, "color", rng.random(3)),
        (material, "double_sided", not material.double_sided),
        (material, "texture", choose([texture, rng.random((3, 4))])),
        (floor.material, "shading", choose(["flat", "gouraud", "phong"])),
        (texture, "pixels", rng.random(rng.integers(1, 40, 2)) * 2),
        (texture, "filter", choose(["nearest", "trilinear"])),
        (texture, "wrap", choose(["repeat", "clamp", "mirror"])),
        (light.thing, "intensity", rng.uniform(0, 9)),
        (light, "rotation", rng.normal(size=4)),
        (light, "visible", not light.visible),
        (scene, "ambient", rng.random(3) / 4),
        (scene, "background", choose([None, rng.random(3)])),
    ]


def test_incremental_update_matches_a_fresh_upload(rng, is_software_vulkan):
    scene = make_phong_scene()
    scene.add(name="a group to move others under")
    render_frame(scene, size=SIZE)
    edit_count = len(make_random_edits(scene, rng))
    for kind in rng.permutation(edit_count if is_software_vulkan else 3 * edit_count) % edit_count:
        setattr(*make_random_edits(scene, rng)[kind])
        assert_frames_equal(
            render_frame(scene, size=SIZE), render_frame(copy.deepcopy(scene), size=SIZE)
        )


def test_edit_affects_every_scene_that_shares_the_mesh():
    mesh = make_unlit_mesh(make_square(9, z=1), texture=np.zeros((2, 2)))
    scenes = make_scene(mesh), make_scene(mesh)
    for scene in scenes:
        render_frame(scene, make_pinhole_camera(), SIZE)
    mesh.geometry.positions = make_square(1, z=1).positions + np.array([0, 0, 499.0])
    mesh.material.texture.pixels = np.full((50, 50), 3.0)
    for scene in scenes:
        frame = render_frame(scene, make_pinhole_camera())
        assert_allclose([frame.depth[240, 320], *frame.radiance[240, 320]], (500, 3, 3, 3), 1e-5)


def test_a_geometry_may_change_its_size_between_frames():
    geometry = tr.Geometry([], [])
    scene = make_scene(geometry, make_square(9, z=-2))
    for shape in (tr.shapes.box(), tr.shapes.sphere(), make_square(), tr.Geometry([], [])):
        geometry.positions, geometry.triangles = shape.positions, shape.triangles
        fresh = make_scene(tr.Geometry(shape.positions, shape.triangles), make_square(9, z=-2))
        assert_frames_equal(
            render_frame(scene, make_front_camera(), SIZE),
            render_frame(fresh, make_front_camera(), SIZE),
        )


def test_exposed_arrays_are_read_only_copies():
    positions = np.eye(3)
    geometry = tr.Geometry(positions, [(0, 1, 2)])
    positions[:] = 0
    assert_array_equal(geometry.positions, np.eye(3))
    node, texture = tr.Scene().add(geometry, scale=2), tr.Texture(np.ones((2, 2)))
    arrays = [geometry.positions, geometry.triangles, texture.pixels, node.thing.material.color]
    arrays += [
        node.position,
        node.scale,
        node.matrix,
        make_directional_light().direction,
        make_front_camera().eye,
    ]
    assert not any(array.flags.writeable for array in arrays)


def test_children_inherit_ancestor_transforms():
    scene = tr.Scene()
    arm = scene.add(position=(1, 0, 0), rotation=tr.rotation((0, 0, 1), 90))
    hand = scene.add(parent=arm, scale=2)
    finger = scene.add(make_square(0.1), parent=hand, position=(1, 0, 0))
    assert render_id_grid(scene) == {(1, 2): finger.id}
    arm.position = (-3, -3, 0)
    assert render_id_grid(scene) == {(-3, -1): finger.id}
    assert_allclose(scene.bounds, [(-3.2, -1.2, 0), (-2.8, -0.8, 0)])
    hand.parent = None
    assert render_id_grid(scene) == {(2, 0): finger.id}


def test_hiding_or_removing_a_node_affects_its_descendants():
    scene = tr.Scene()
    top = scene.add(make_square(0.2))
    child = scene.add(make_square(0.2), parent=top, position=(1, 0, 0))
    top.visible = False
    assert (render_id_grid(scene), scene.triangle_count) == ({}, 0)
    child.position = (2, 0, 0)
    top.visible = True
    assert render_id_grid(scene) == {(0, 0): top.id, (2, 0): child.id}
    scene.remove(top)
    assert (render_id_grid(scene), scene.nodes) == ({}, ())
    assert scene.add(make_square(0.2)).id not in (top.id, child.id)


def test_a_removed_node_cannot_be_drawn_without_being_in_the_scene():
    scene = tr.Scene()
    group, node = scene.add(), scene.add(make_square(0.2))
    scene.remove(node)
    with contextlib.suppress(tr.Error):
        node.parent = group
    assert bool(render_id_grid(scene)) == (node in scene.nodes)


def test_instances_have_their_own_ids_and_labels_and_share_triangle_numbers():
    scene, mesh = tr.Scene(), tr.Mesh(make_square(0.3))
    nodes = {x: scene.add(mesh, position=(x - 0.1, 0, 0), label=2**31 - 5 + x) for x in range(5)}
    assert render_id_grid(scene) == {(x, 0): node.id for x, node in nodes.items()}
    assert render_id_grid(scene, "label") == {(x, 0): 2**31 - 5 + x for x in nodes}
    assert render_id_grid(scene, "triangle") == {(x, 0): 0 for x in nodes}
    assert scene.triangle_count == 10


def test_nested_scene_has_one_instance_id():
    part, scene = tr.Scene(), tr.Scene()
    first = part.add(make_square(0.2), label=3)
    part.add(make_square(0.2), label=4, parent=first, position=(1, 0, 0))
    low, high = scene.add(part), scene.add(part, position=(0, 2, 0), label=9)
    assert render_id_grid(scene) == {
        (0, 0): low.id,
        (1, 0): low.id,
        (0, 2): high.id,
        (1, 2): high.id,
    }
    assert render_id_grid(scene, "label") == {(0, 0): 3, (1, 0): 4, (0, 2): 9, (1, 2): 9}
    assert render_id_grid(part, "label") == {(0, 0): 3, (1, 0): 4}


def test_a_hierarchy_may_be_thousands_deep():
    scene, node = tr.Scene(), None
    for _ in range(2000):
        node = scene.add(parent=node, position=(0.001, 0, 0))
    leaf = scene.add(make_square(0.2), parent=node)
    assert render_id_grid(scene) == {(2, 0): leaf.id}


def test_a_pickled_scene_renders_the_same():
    scene = make_phong_scene()
    expected = render_frame(scene, size=SIZE)
    assert_frames_equal(render_frame(pickle.loads(pickle.dumps(scene)), size=SIZE), expected)


@pytest.mark.parametrize("unused", [(), [(1e3, 1e3, 1e3)]])
def test_bounds_enclose_only_the_referenced_vertices(unused):
    square, scene = make_square(), tr.Scene()
    geometry = tr.Geometry([*square.positions, *unused], square.triangles)
    scene.add(geometry, rotation=tr.rotation((0, 0, 1), 45), position=(0, 0, 3))
    assert_allclose(scene.bounds, [(-(2**0.5), -(2**0.5), 3), (2**0.5, 2**0.5, 3)])
