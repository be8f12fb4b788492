"""Accessors, primitives, nodes, lights and cameras."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.gltf_builder import TRIANGLE, add_draco_mesh
from ti_render.io.files import ModelFiles
from ti_render.io.gltf import accessors
from ti_render.io.gltf.document import Document

pytestmark = pytest.mark.filterwarnings("error")


def test_interleaved_attributes_add_both_offsets(builder):
    builder.add_buffer_view(b"padding!")
    rows = np.hstack([TRIANGLE, np.float32([[0, 0, 1]] * 3)])
    common = {"componentType": 5126, "count": 3, "type": "VEC3"}
    view = builder.add_buffer_view(rows.tobytes(), byteStride=24)
    builder.add_mesh_node(
        POSITION=builder.add("accessors", bufferView=view, **common),
        NORMAL=builder.add("accessors", bufferView=view, byteOffset=12, **common),
    )
    geometry = builder.load_objects()[0].geometry
    assert_allclose(np.hstack([geometry.positions, geometry.normals]), rows)


@pytest.mark.parametrize(
    ("stored", "normalized", "expected"),
    [
        (np.int8([-128, -127, 127]), True, [-1, -1, 1]),
        (np.uint8([0, 51, 255]), True, [0, 0.2, 1]),
        (np.int16([-32768, 0, 32767]), True, [-1, 0, 1]),
        (np.uint16([0, 13107, 65535]), True, [0, 0.2, 1]),
        (np.int16([-300, 0, 300]), False, [-300, 0, 300]),
    ],
)
def test_quantized_positions(builder, stored, normalized, expected):
    builder.json["extensionsRequired"] = ["KHR_mesh_quantization"]
    builder.add_mesh_node(
        POSITION=builder.add_accessor(np.tile(stored, (3, 1)), normalized=normalized)
    )
    assert_allclose(builder.load_objects()[0].geometry.positions[0], expected, rtol=1e-6)


@pytest.mark.parametrize("has_view", [True, False])
def test_sparse_values_override_a_buffer_view_or_zeros(builder, has_view):
    sparse = {
        "count": 1,
        "indices": {"bufferView": builder.add_buffer_view(b"\2"), "componentType": 5121},
        "values": {"bufferView": builder.add_buffer_view(np.float32([7, 8, 9]).tobytes())},
    }
    builder.add_mesh_node(POSITION=builder.add_accessor(TRIANGLE, sparse=sparse))
    if not has_view:
        del builder.json["accessors"][0]["bufferView"]
    assert builder.load_objects()[0].geometry.positions.tolist() == [
        [0, 0, 0],
        [has_view, 0, 0],
        [7, 8, 9],
    ]


@pytest.mark.parametrize(
    ("kind", "component", "stored", "size"),
    [
        ("MAT2", 5121, np.uint8([1, 2, 0, 0, 3, 4, 0, 0]), 4),
        ("MAT3", 5123, np.uint16([1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9, 0]), 9),
    ],
)
def test_matrix_columns_are_padded(builder, kind, component, stored, size):
    view = builder.add_buffer_view(stored.tobytes() * 2)
    builder.add("accessors", bufferView=view, componentType=component, count=2, type=kind)
    document = Document(builder.encode_glb(), ModelFiles(builder.directory / "model.glb", None))
    values = accessors.read(document, document.accessors[0], kind)
    assert values.tolist() == [list(range(1, size + 1))] * 2


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (1, [[4, 3], [2, 1]]),
        (2, [[4, 3], [3, 2], [2, 1], [1, 0], [0, 4]]),
        (3, [[4, 3], [3, 2], [2, 1], [1, 0]]),
        (4, [[4, 3, 2]]),
        (5, [[4, 3, 2], [3, 1, 2], [2, 1, 0]]),
        (6, [[3, 2, 4], [2, 1, 4], [1, 0, 4]]),
    ],
)
def test_primitive_modes(builder, mode, expected):
    builder.add_mesh_node(POSITION=[[0, 0, 0]] * 5, indices=np.uint8([4, 3, 2, 1, 0]), mode=mode)
    (scene_object,) = builder.load_objects()
    assert (
        scene_object.segments if mode < 4 else scene_object.geometry.triangles
    ).tolist() == expected


def test_points_use_indices_and_base_color(builder):
    red = builder.add("materials", pbrMetallicRoughness={"baseColorFactor": [1, 0, 0, 1]})
    builder.add_mesh_node(mode=0, indices=np.uint16([2, 1]), COLOR_0=TRIANGLE, material=red)
    (points,) = builder.load_objects()
    assert isinstance(points, tr.Points)
    assert points.positions.tolist() == points.colors.tolist() == [[0, 1, 0], [1, 0, 0]]
    assert points.material.color.tolist() == [1, 0, 0]


def test_lines_use_default_morph_weights(builder):
    builder.add_mesh_node(mode=3, targets=[{"POSITION": builder.add_accessor([[0, 0, 2]] * 3)}])
    builder.json["meshes"][0]["weights"] = [0.5]
    assert builder.load().bounds[:, 2].tolist() == [1, 1]


def test_vertex_attributes(builder):
    builder.add_mesh_node(
        NORMAL=[[0, 0, 1]] * 3,
        TANGENT=[[1, 0, 0, -1]] * 3,
        TEXCOORD_0=[[0.25, 0]] * 3,
        TEXCOORD_1=[[0, 0.75]] * 3,
        COLOR_0=builder.add_accessor(np.uint8([[51, 0, 255, 102]] * 3), normalized=True),
    )
    geometry = builder.load_objects()[0].geometry
    assert geometry.tangents[0].tolist() == [1, 0, 0, -1]
    assert (geometry.uvs[0].tolist(), geometry.uvs2[0].tolist()) == ([0.25, 0], [0, 0.75])
    assert_allclose(geometry.colors[0], [0.2, 0, 1, 0.4], rtol=1e-6)  # linear, though bytes


def test_missing_normals_give_flat_shading_and_no_tangents(builder):
    builder.add_mesh_node(TANGENT=[[1, 0, 0, 1]] * 3)
    geometry = builder.load_objects()[0].geometry
    assert (geometry.normals, geometry.tangents, geometry.crease_degrees) == (None, None, 0)


def test_shared_meshes_and_accessors_stay_shared(builder):
    first = builder.make_primitive()
    builder.add("meshes", primitives=[first])
    other_order = {**first, "indices": builder.add_accessor(np.uint8([2, 1, 0]))}
    builder.add("meshes", primitives=[{**first, "material": builder.add("materials")}, other_order])
    for mesh in (0, 0, 1):
        builder.add("nodes", mesh=mesh)
    a, b, other_material, reordered = builder.load_objects()
    assert a is b
    assert other_material.geometry is a.geometry
    assert reordered.geometry.positions is a.geometry.positions
    assert reordered.geometry.triangles.tolist() == [[2, 1, 0]]


def test_hierarchy_names_and_transforms(builder):
    child = builder.add(
        "nodes", name="child", mesh=builder.add_mesh(), scale=[2, 1, 1], rotation=[0, 0, 1, 1]
    )
    matrix = tr.transform((10, 20, 30)).T.ravel().tolist()
    builder.add("nodes", name="parent", children=[child], matrix=matrix)
    scene = builder.load()
    parent, child = scene.nodes
    assert (parent.name, child.name, child.parent) == ("parent", "child", parent)
    assert_allclose(scene.bounds, [[9, 20, 30], [10, 22, 30]])


def test_scene_selection(builder):
    for name in ("a", "b"):
        builder.add("scenes", name=name.upper(), nodes=[builder.add("nodes", name=name)])
    assert builder.load().nodes[0].name == "a"
    builder.json["scene"] = 1
    assert [builder.load(scene=key).nodes[0].name for key in (None, 0, "A", "B")] == list("baab")
    with pytest.raises(tr.Error, match="no scene 2: the file has 0 'A', 1 'B'"):
        builder.load(scene=2)


def test_scene_argument_requires_gltf(write_file):
    with pytest.raises(tr.Error, match="only for glTF"):
        tr.load(write_file("a.obj", "v 0 0 0"), scene=0)


def test_instance_transforms_are_relative_to_their_node(builder):
    attributes = {
        "TRANSLATION": builder.add_accessor([[0, 0, 0], [0, 0, 5]]),
        "ROTATION": builder.add_accessor(
            np.int8([[0, 0, 0, 127], [0, 0, 127, 0]]), normalized=True
        ),
        "SCALE": builder.add_accessor([[1, 1, 1], [3, 3, 3]]),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    builder.add("nodes", mesh=builder.add_mesh(), scale=[2, 2, 2], extensions=extensions)
    scene = builder.load()
    assert (scene.triangle_count, len(scene.placement().meshes)) == (2, 1)
    assert_allclose(scene.bounds, [[-6, -6, 0], [2, 2, 10]])


def test_lights(builder):
    lights = [
        {"type": "directional", "intensity": 3, "color": [1, 0.5, 0]},
        {"type": "point", "range": 4},
        {"type": "spot", "spot": {"innerConeAngle": math.pi / 6}},
    ]
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": lights}}
    for index in range(3):
        builder.add("nodes", extensions={"KHR_lights_punctual": {"light": index}})
    directional, point, spot = builder.load_objects()
    assert [directional.intensity, *directional.color, *directional.direction] == [
        3,
        1,
        0.5,
        0,
        0,
        0,
        -1,
    ]
    assert (type(point), point.intensity, point.range, spot.range) == (tr.PointLight, 1, 4, None)
    assert_allclose([spot.inner_degrees, spot.outer_degrees], [30, 45])


def test_cameras_keep_file_order_and_ignore_scale(builder):
    builder.add_mesh_node()
    builder.add("cameras", type="perspective", perspective={"yfov": math.pi / 2, "znear": 0.1})
    lens = {"xmag": 2, "ymag": 2, "znear": 0, "zfar": 9}
    builder.add("cameras", type="orthographic", orthographic=lens)
    builder.add("nodes", camera=1, translation=[0, 0, 3])
    builder.add("nodes", camera=0, translation=[4, 0, 0], rotation=[0, 1, 0, 1], scale=[5, 5, 5])
    perspective, orthographic = builder.load().cameras
    assert (perspective.near, perspective.far, orthographic.far) == (0.1, None, 9)
    assert_allclose(perspective.project([0, 2, 0], (100, 100)), [49.5, 24.5])
    assert_allclose(orthographic.project([0, 1, 0], (100, 100)), [49.5, 24.5])
    assert_allclose(orthographic.target, [0, 0, 0])  # the orbit centre is on the model


def test_draco(builder):
    draco = pytest.importorskip("DracoPy")
    contents = draco.encode(
        TRIANGLE,
        np.uint32([[0, 2, 1]]),
        preserve_order=True,
        generic_attributes={7: np.uint8([[51, 0, 255]] * 3)},
    )
    (position,) = (a for a in draco.decode(contents).attributes if a["attribute_type"] == 0)
    add_draco_mesh(builder, contents, {"POSITION": position["unique_id"], "COLOR_0": 7})
    geometry = builder.load_objects()[0].geometry
    assert_allclose(geometry.positions[geometry.triangles[0]], TRIANGLE[[0, 2, 1]], atol=1e-3)
    assert_allclose(geometry.colors[0], [0.2, 0, 1], rtol=1e-6)


def test_damaged_draco(builder):
    pytest.importorskip("DracoPy")
    add_draco_mesh(builder, b"DRACO nonsense", {"POSITION": 0})
    with pytest.raises(tr.Error, match="cannot decode"):
        builder.load()


def test_draco_without_its_library_needs_fallback_data(builder, monkeypatch):
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    add_draco_mesh(builder, b"unread", {"POSITION": 0})
    with pytest.raises(tr.Error, match=r"ti-render\[draco\].*DracoPy"):
        builder.load()
    builder.json["accessors"][0]["bufferView"] = builder.add_buffer_view(TRIANGLE.tobytes())
    assert builder.load().triangle_count == 1


def test_trimesh_export_matches_added_trimesh_objects(builder):
    trimesh = pytest.importorskip("trimesh")
    box = trimesh.creation.box((2, 4, 6))
    group = trimesh.Scene()
    group.add_geometry(box, transform=tr.transform((1, 2, 3)))
    added = tr.Scene()
    added.add(box, position=(1, 2, 3))
    added.add(group)
    loaded = builder.load(group.export(file_type="glb"))
    assert (loaded.triangle_count, added.triangle_count) == (12, 24)
    assert loaded.bounds.tolist() == added.bounds.tolist() == [[0, 0, 0], [2, 4, 6]]


def test_glb_and_gltf_load_the_same_triangle(builder):
    builder.add_mesh_node()
    for contents in (
        builder.encode_glb(),
        builder.encode_gltf(),
        b"\xef\xbb\xbf" + builder.encode_gltf(),
    ):
        (mesh,) = builder.load_objects(contents)
        assert mesh.geometry.positions.tolist() == TRIANGLE.tolist()
        assert mesh.geometry.triangles.tolist() == [[0, 1, 2]]
