"""Conversion of trimesh objects to scenes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import ti_render as tr
from ti_render.scene.from_trimesh import convert_trimesh, is_trimesh

trimesh = pytest.importorskip("trimesh")
materials = trimesh.visual.material

CORNERS = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)]
IMAGE = Image.new("RGB", (2, 2), "red")


def make_quad(**options):
    return trimesh.Trimesh(CORNERS, [(0, 1, 2), (2, 1, 3)], process=False, **options)


def make_quad_with_material(material, **options):
    uvs = np.array(CORNERS)[:, :2]
    return make_quad(visual=trimesh.visual.TextureVisuals(uvs, material, **options))


def convert_to_drawable(source):
    (node,) = convert_trimesh(source).nodes
    return node.thing


def test_is_trimesh_accepts_only_trimesh_instances():
    sources = make_quad(), trimesh.primitives.Box(), trimesh.PointCloud(CORNERS), trimesh.Scene()
    assert all(map(is_trimesh, sources))
    assert not any(map(is_trimesh, (None, tr.Scene(), make_quad().vertices, trimesh.Trimesh)))


def test_only_explicit_normals_are_converted():
    box = convert_to_drawable(trimesh.creation.box())
    assert box.geometry.normals is None and box.geometry.colors is None
    assert_allclose(
        convert_to_drawable(make_quad(vertex_normals=[(1, 0, 0)] * 4)).geometry.normals[:, 0], 1
    )


def test_vertex_face_and_point_colors_are_decoded():
    colors = convert_to_drawable(make_quad(vertex_colors=(188, 0, 255, 51))).geometry.colors
    assert_allclose(colors, [(0.5029, 0, 1, 0.2)] * 4, atol=1e-4)
    geometry = convert_to_drawable(make_quad(face_colors=[(255, 0, 0), (0, 255, 0)])).geometry
    assert_allclose(geometry.colors[geometry.triangles], [[(1, 0, 0)] * 3, [(0, 1, 0)] * 3])
    assert_allclose(
        convert_to_drawable(trimesh.PointCloud(CORNERS, (0, 0, 255))).colors, [(0, 0, 1)] * 4
    )
    assert convert_trimesh(trimesh.PointCloud(CORNERS)).point_count == 4


def test_simple_material_flips_v_and_has_no_tint():
    mesh = convert_to_drawable(make_quad_with_material(materials.SimpleMaterial(IMAGE)))
    assert_allclose(mesh.geometry.uvs, [(0, 1), (1, 1), (0, 0), (1, 0)])
    assert_allclose(mesh.material.color, 1)
    assert mesh.material.texture.pixels[0, 0].tolist() == [255, 0, 0]


def test_pbr_factors_and_shared_textures_are_converted():
    source = materials.PBRMaterial(
        baseColorFactor=(1.0, 0.2, 0.0, 0.4),
        metallicFactor=0.0,
        metallicRoughnessTexture=IMAGE,
        alphaMode="MASK",
    )
    material = convert_to_drawable(make_quad_with_material(source)).material
    assert_allclose([*material.color, material.opacity], (1, 0.2, 0, 0.4))
    assert (material.metallic, material.roughness, material.alpha_mode) == (0, 1, "mask")
    assert material.metallic_texture is material.roughness_texture is not None


def test_per_face_materials_split_the_mesh():
    multi_material = materials.MultiMaterial([materials.SimpleMaterial(), materials.PBRMaterial()])
    phong, pbr = convert_trimesh(
        make_quad_with_material(multi_material, face_materials=[1, 0])
    ).nodes
    assert isinstance(pbr.thing.material, tr.PBRMaterial)
    assert phong.thing.geometry.triangles.tolist() == [[2, 1, 3]]


def test_instances_share_mesh_and_preserve_transforms():
    source = trimesh.Scene()
    translation = trimesh.transformations.translation_matrix((5, 0, 0))
    source.add_geometry(make_quad(), node_name="a", geom_name="quad", transform=translation)
    source.graph.update("b", "a", matrix=translation, geometry="quad")
    scene = convert_trimesh(source)
    assert scene.nodes[0].thing is scene.nodes[1].thing
    assert_allclose(scene.bounds, [(5, 0, 0), (11, 1, 0)])


def test_paths_become_lines():
    lines = convert_to_drawable(trimesh.load_path([[(0, 0), (1, 0)], [(5, 5), (5, 7)]]))
    assert sorted(np.ptp(lines.positions[lines.segments], axis=1).sum(1)) == [1, 2]


def test_empty_sources_add_no_nodes():
    assert (
        not convert_trimesh(trimesh.Trimesh()).nodes and not convert_trimesh(trimesh.Scene()).nodes
    )
