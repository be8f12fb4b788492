"""Deformed points and lines, morphs of UVs and colours, later UV sets, and singular transforms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.gltf_builder import TRIANGLE
from tests.support.interchange_files import encode_png
from tests.support.scenes import make_front_camera, render_frame

POINTS, LINE_LOOP = 0, 2
UVS = np.float32([[0, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize("mode", [POINTS, LINE_LOOP])
def test_points_and_lines_are_morphed_then_skinned(builder, mode):
    node = builder.add_skinned_arm()
    offsets = builder.add_accessor([[0, 2, 0]] * 3)
    builder.json["meshes"][0]["primitives"][0].update(
        mode=mode, targets=[{"POSITION": offsets}], indices=builder.add_accessor(np.uint8([2, 1]))
    )
    builder.json["nodes"][node].update(weights=[0.5], translation=[7, 7, 7])
    builder.add_animation(node, "weights", [0, 1], [0, 2])
    scene = builder.load()
    assert_allclose(scene.bounds, [(0, 1, 0), (1, 2, 0)], atol=1e-6)
    scene.pose(1, "raise")
    assert_allclose(scene.bounds, [(0, 1, 2), (1, 2, 4)], atol=1e-6)

    outer_scene = tr.Scene()
    outer_scene.add(pickle.loads(pickle.dumps(scene)), scale=(-1, 1, 1))
    outer_scene.add(scene).pose(1, 1)
    assert_allclose(outer_scene.bounds, [(-1, 1, 0), (1, 5, 4)], atol=1e-6)
    assert_allclose(scene.bounds, [(0, 1, 2), (1, 2, 4)], atol=1e-6)


def test_morphed_point_is_drawn_at_its_posed_position(builder):
    target = {"POSITION": builder.add_accessor([[0.5, 0, 0]])}
    node = builder.add_mesh_node(POSITION=[[-0.25, 0, 0]], mode=POINTS, targets=[target])
    builder.add_animation(node, "weights", [0, 1], [0, 1])
    scene = builder.load()
    for time, columns in [(0, [1, 2]), (1, [5, 6])]:
        scene.pose(time)
        depth = render_frame(scene, make_front_camera(1), (8, 8)).depth
        assert np.flatnonzero(depth.any(axis=0)).tolist() == columns


def test_morphs_offset_uvs_and_colors(builder):
    target = {
        "TEXCOORD_0": builder.add_accessor([[0.5, 0]] * 3),
        "COLOR_0": builder.add_accessor([[-2, 1, 0]] * 3),
    }
    node = builder.add_mesh_node(TEXCOORD_0=UVS, COLOR_0=[[1, 0, 0, 0.5]] * 3, targets=[{}, target])
    builder.add_animation(node, "weights", [0, 1], [0, 0, 0, 1])
    scene = builder.load()
    geometry = scene.nodes[0].thing.geometry
    for time, color in [(1, (0, 1, 0, 0.5)), (0.25, (0.5, 0.25, 0, 0.5)), (0, (1, 0, 0, 0.5))]:
        scene.pose(time)
        assert_allclose(geometry.uvs, np.add(UVS, (time / 2, 0)))
        assert_allclose(geometry.colors, [color] * 3)


def test_morphed_line_colors_are_tinted_and_added_to_emission(builder):
    material = builder.add(
        "materials",
        pbrMetallicRoughness={"baseColorFactor": [0.5, 0.5, 0.5, 1]},
        emissiveFactor=[0, 0, 0.25],
    )
    target = {"COLOR_0": builder.add_accessor([[0, 1, 0]] * 3)}
    builder.add_mesh_node(mode=1, COLOR_0=[[1, 0, 0]] * 3, targets=[target], material=material)
    (lines,) = builder.load_objects()
    lines.morph_weights = [0.5]
    assert_allclose(lines.colors * lines.material.color, [(0.5, 0.25, 0.25)] * 3)


def test_uv_morphs_follow_vertices_that_tangent_generation_duplicates(builder):
    positions = np.float32([*TRIANGLE, (-1, 0, 0)])
    builder.add_mesh_node(
        POSITION=positions,
        NORMAL=[[0, 0, 1]] * 4,
        TEXCOORD_0=np.abs(positions[:, :2]),
        indices=np.uint8([0, 1, 2, 0, 2, 3]),
        targets=[{"TEXCOORD_0": builder.add_accessor(positions[:, :2].copy())}],
        material=builder.add("materials", normalTexture={"index": builder.add_texture()}),
    )
    geometry = builder.load_objects()[0].geometry
    geometry.morph_weights = [1]
    assert len(geometry.uvs) == 6
    assert_allclose(geometry.uvs, np.abs(geometry.positions[:, :2]) + geometry.positions[:, :2])


def add_textured_triangle(builder, used_sets, accessors):
    texture = builder.add_texture()
    keys = "emissiveTexture", "normalTexture", "occlusionTexture"
    slots = {key: {"index": texture, "texCoord": n} for key, n in zip(keys, used_sets, strict=True)}
    builder.add_mesh_node(
        material=builder.add("materials", **slots),
        **{f"TEXCOORD_{n}": accessor for n, accessor in enumerate(accessors)},
    )


@pytest.mark.parametrize("used_sets", [(2, 2, 2), (0, 3, 0), (1, 2, 1), (3, 2, 2), (0, 4, 2)])
def test_each_texture_reads_the_uv_set_that_it_names(builder, used_sets):
    accessors = [builder.add_accessor(UVS + n) for n in range(4)]
    add_textured_triangle(builder, used_sets, [*accessors, accessors[0]])
    (mesh,) = builder.load_objects()
    for name, uv_set in zip(("emission", "normal", "occlusion"), used_sets, strict=True):
        slot = getattr(mesh.material, f"{name}_texture").uv_set
        assert_array_equal((mesh.geometry.uvs, mesh.geometry.uvs2)[slot], UVS + uv_set % 4)


def test_third_uv_set_of_a_material_costs_its_occlusion_texture(builder):
    add_textured_triangle(builder, (2, 1, 0), [UVS, UVS + 1, UVS + 2])
    with pytest.warns(tr.AssetWarning, match="occlusionTexture is skipped.*two UV sets"):
        (mesh,) = builder.load_objects()
    assert mesh.material.get_textures().keys() == {"emission_texture", "normal_texture"}


@pytest.mark.parametrize("scale", [(0, 0, 0), (1, 0, 1), (1e-20, 1, 1), (1e-25,) * 3])
@pytest.mark.parametrize("primitive_count", [1, 2])
def test_skin_ignores_a_singular_ancestor_which_collapses_its_other_descendants(
    builder, scale, primitive_count
):
    node = builder.add_skinned_arm()
    builder.json["meshes"][0]["primitives"] *= primitive_count
    child = builder.add("nodes", name="child", translation=[1, 2, 3])
    builder.json["nodes"][node].update(children=[child], rotation=[0.1, 0.2, 0.3, 0.9])
    builder.add("nodes", children=[node], scale=scale, rotation=[0.5, 0.1, 0.3, 0.8])
    model, scene = builder.load(), tr.Scene()
    scene.add(model)
    for each in model, scene:
        each.pose(0.5)
        assert_allclose(each.bounds, [(0, 0, 0), (1, 1, 2)], atol=1e-6)
        child_node = next(node for node in each.nodes if node.name == "child")
        assert abs(np.linalg.det(child_node.world_matrix)) < 1e-12


@pytest.mark.filterwarnings("error")
def test_points_show_their_base_and_emissive_textures(builder):
    base = builder.add_texture(encode_png([[(255, 0, 0, 255), (0, 255, 0, 51)]]))
    emissive = builder.add_texture(encode_png([[(0, 0, 0), (0, 0, 255)]]))
    material = builder.add(
        "materials",
        pbrMetallicRoughness={
            "baseColorFactor": [0.5, 1, 1, 1],
            "baseColorTexture": {"index": base},
        },
        emissiveTexture={"index": emissive},
        emissiveFactor=[1, 1, 0.25],
    )
    uvs = [[0.25, 0.5], [0.25, 0.5], [0.75, 0.5]]
    builder.add_mesh_node(mode=POINTS, TEXCOORD_0=uvs, indices=np.uint8([2, 0]), material=material)
    (points,) = builder.load_objects()
    assert_allclose(points.material.color, 1)
    assert_allclose(points.colors, [(0, 1, 0.25, 0.2), (0.5, 0, 0, 1)], atol=1e-6)
