"""Compression, visibility, specular-glossiness, and the warnings for ignored glTF extensions."""

import io

import meshopt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr
from tests.support.gltf_builder import TRIANGLE

pytestmark = pytest.mark.filterwarnings("error")

SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
HIDDEN = {"KHR_node_visibility": {"visible": False}}


def encode_png(mode, color, **options):
    contents = io.BytesIO()
    Image.new(mode, (2, 2), color).save(contents, "PNG", **options)
    return contents.getvalue()


def load_material(builder, **definition):
    builder.add_mesh_node(TEXCOORD_0=[[0, 0]] * 3, material=builder.add("materials", **definition))
    return builder.load_objects()[0].material


def add_compressed_accessor(
    builder, rows, mode="ATTRIBUTES", filter="NONE", prefix="KHR", **fields
):
    """Add an accessor for `rows`, whose buffer view has only a meshopt stream and no fallback."""
    stream, stride = meshopt.encode_gltf_buffer(rows, mode, int(prefix == "KHR")), rows[0].nbytes
    stream_index = builder.add_buffer_view(stream)
    stored_view = builder.json["bufferViews"][stream_index]
    compression = stored_view | {"count": len(rows), "byteStride": stride, "mode": mode}
    name = f"{prefix}_meshopt_compression"
    view = builder.add(
        "bufferViews",
        buffer=1,
        byteLength=rows.nbytes,
        byteStride=stride,
        extensions={name: compression | {"filter": filter}},
    )
    builder.json["extensionsRequired"] = [name]
    return builder.add("accessors", bufferView=view, count=len(rows), **fields)


@pytest.mark.parametrize("prefix", ["EXT", "KHR"])
@pytest.mark.parametrize("mode", ["TRIANGLES", "INDICES"])
@pytest.mark.parametrize(("dtype", "component_type"), [(np.uint16, 5123), (np.uint32, 5125)])
def test_meshopt_modes(builder, get_corner_values, prefix, mode, dtype, component_type):
    builder.add_mesh_node(
        POSITION=add_compressed_accessor(
            builder, TRIANGLE, prefix=prefix, componentType=5126, type="VEC3"
        ),
        indices=add_compressed_accessor(
            builder,
            dtype([0, 1, 2]),
            mode,
            prefix=prefix,
            componentType=component_type,
            type="SCALAR",
        ),
    )
    assert_array_equal(get_corner_values(builder.load_objects()[0]), [TRIANGLE])


def test_meshopt_filters(builder):
    def add_filtered(rows, filter, component_type, accessor_type):
        fields = {"componentType": component_type, "type": accessor_type, "normalized": True}
        return add_compressed_accessor(builder, rows, filter=filter, **fields)

    normals, colors = np.float32([[0.6, 0, -0.8, 0]] * 3), np.float32([[0.9, 0.5, 0.1, 0.4]] * 3)
    rotations = np.float32([[0, 0.6, 0, 0.8]])
    node = builder.add_mesh_node(
        POSITION=add_filtered(meshopt.encode_filter_exp(TRIANGLE, 12), "EXPONENTIAL", 5126, "VEC3"),
        NORMAL=add_filtered(meshopt.encode_filter_oct(normals, 4, 8), "OCTAHEDRAL", 5120, "VEC3"),
        COLOR_0=add_filtered(meshopt.encode_filter_color(colors, 8, 12), "COLOR", 5123, "VEC4"),
    )
    keys = add_filtered(meshopt.encode_filter_quat(rotations, 8, 16), "QUATERNION", 5122, "VEC4")
    builder.add_animation(node, "rotation", [0], keys)
    scene = builder.load()
    scene.pose(0)
    geometry = scene.nodes[0].thing.geometry
    assert_allclose(geometry.positions, TRIANGLE, atol=1e-3)
    assert_allclose(geometry.normals, normals[:, :3], atol=0.02)
    assert_allclose(geometry.colors, colors, atol=2e-3)
    assert_allclose(scene.nodes[0].matrix[:3, 0], (0.28, 0, -0.96), atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message_pattern"),
    [
        ({"byteLength": 9}, "cannot decode meshopt data"),
        ({"byteLength": 0}, "cannot decode meshopt data"),
        ({"byteLength": 9999}, "ends at byte 9999"),
        ({"byteStride": 6}, "byteStride 6 is not valid"),
        ({"count": 10**12}, "far too large"),
        ({"filter": "QUATERNION"}, "cannot decode meshopt data"),
        ({"mode": "POINTS"}, "must be one of"),
        ({"mode": "TRIANGLES", "byteStride": 2}, "cannot decode meshopt data"),
    ],
)
def test_invalid_meshopt_view(builder, change, message_pattern):
    positions = add_compressed_accessor(builder, TRIANGLE, componentType=5126, type="VEC3")
    builder.add_mesh_node(POSITION=positions)
    builder.json["bufferViews"][1]["extensions"]["KHR_meshopt_compression"] |= change
    with pytest.raises(tr.Error, match=rf"bufferViews\[1\].*{message_pattern}"):
        builder.load()


def test_hidden_node_hides_its_descendants(builder):
    builder.add("nodes", children=[builder.add_mesh_node()], extensions=HIDDEN, name="parent")
    builder.add_mesh_node()
    scene = builder.load()
    assert scene.triangle_count == 1
    scene.nodes[0].visible = True
    assert scene.triangle_count == 2


def test_pointer_animates_visibility_and_transforms(builder):
    builder.add("nodes", mesh=builder.add_mesh(), extensions=HIDDEN)
    pointer = "/nodes/0/extensions/KHR_node_visibility/visible"
    builder.add_pointer_animation({pointer: np.uint8([0, 1, 0])}, [0, 1, 2], "STEP")
    builder.add_pointer_animation({"/nodes/0/translation": [[0, 0, 0], [4, 0, 0]]}, [0, 1])
    scene = builder.load()
    for time, clip, triangle_count in [(0.9, 0, 0), (2, 0, 0), (1.5, 0, 1), (0.25, 1, 0)]:
        scene.pose(time, clip)
        assert scene.triangle_count == triangle_count
    assert_array_equal(scene.nodes[0].position, (1, 0, 0))


def test_ignored_channel_warns_and_does_not_extend_the_clip(builder):
    builder.add_mesh_node()
    builder.add_pointer_animation({"/extensions/EXT_unknown/0/factor": [0, 1]}, [0, 9])
    builder.add_animation(0, "scale", [0, 2], [[1, 1, 1]] * 2)
    ignored, supported = builder.json["animations"]
    supported["samplers"] += ignored["samplers"]
    supported["channels"].append(ignored["channels"][0] | {"sampler": 1})
    with pytest.warns(tr.AssetWarning, match="KHR_animation_pointer .* 'EXT_unknown'"):
        assert [clip.duration for clip in builder.load().animations] == [0, 2]


def test_specular_glossiness_overrides_the_fallback(builder):
    factors = {"diffuseFactor": [0.8, 0.1, 0.2, 0.5], "specularFactor": [0.9, 0.5, 0.1]}
    material = load_material(
        builder,
        pbrMetallicRoughness={"metallicRoughnessTexture": {"index": builder.add_texture()}},
        extensions={SPECULAR_GLOSSINESS: factors | {"glossinessFactor": 0.75}},
    )
    f0 = ((material.ior - 1) / (material.ior + 1)) ** 2 * material.specular_color
    assert_allclose(f0, factors["specularFactor"], atol=1e-5)
    assert_allclose([*material.color, material.opacity], factors["diffuseFactor"])
    assert (material.metallic, material.roughness, material.get_textures()) == (0, 0.25, {})


@pytest.mark.parametrize(
    ("mode", "color", "alpha"),
    [("RGBA", (9, 9, 9, 102), 0.4), ("LA", (9, 102), 0.4), ("RGB", (9, 9, 9), 1), ("L", 9, 1)],
)
def test_glossiness_is_the_factor_times_alpha(builder, mode, color, alpha):
    sampler = builder.add("samplers", wrapS=33071)
    texture_info = {"index": builder.add_texture(encode_png(mode, color), sampler=sampler)}
    extension = {"glossinessFactor": 0.5, "specularGlossinessTexture": texture_info}
    extension["diffuseTexture"] = {"index": builder.add_texture()}
    material = load_material(builder, extensions={SPECULAR_GLOSSINESS: extension})
    texture = material.roughness_texture
    roughness = material.roughness * (1 if texture is None else texture.pixels / 255)
    assert_allclose(roughness, 1 - 0.5 * alpha)
    assert texture is None or texture.wrap == ("clamp", "repeat")
    assert material.specular_color_texture.pixels.flat[0] == 9
    assert material.texture.pixels.flat[0] == 255


@pytest.mark.parametrize(
    ("name", "key"), [("specular", "specularTexture"), ("sheen", "sheenRoughnessTexture")]
)
def test_grey_image_has_an_alpha_of_one(builder, name, key):
    extension = {key: {"index": builder.add_texture(encode_png("L", 9))}}
    assert not load_material(
        builder, extensions={f"KHR_materials_{name}": extension}
    ).get_textures()


@pytest.mark.parametrize(
    ("name", "extension"),
    [
        ("KHR_materials_anisotropy", {"anisotropyStrength": 0.5}),
        ("KHR_materials_diffuse_transmission", {"diffuseTransmissionFactor": 1}),
        ("KHR_materials_dispersion", {"dispersion": 2}),
        ("KHR_materials_iridescence", {"iridescenceFactor": 1}),
        ("VENDOR_toon_shading", {}),
    ],
)
def test_ignored_material_extension_warns(builder, name, extension):
    with pytest.warns(tr.AssetWarning, match=name):
        load_material(builder, extensions={name: extension})


def test_ignored_lighting_extension_warns(builder):
    builder.json["extensionsUsed"] = ["EXT_lights_image_based"]
    with pytest.warns(tr.AssetWarning, match="EXT_lights_image_based"):
        load_material(builder)


def test_extensions_without_a_visual_effect_are_silent(builder):
    builder.json["extensionsUsed"] = ["KHR_materials_variants", "KHR_materials_iridescence"]
    extensions = {"KHR_materials_iridescence": {"iridescenceIor": 2}, "KHR_xmp_json_ld": {}}
    assert isinstance(load_material(builder, extensions=extensions), tr.PBRMaterial)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("vertex_color", [None, (0, 0.5, 1)])
def test_points_and_lines_add_emission_to_their_color(builder, mode, vertex_color):
    material = builder.add(
        "materials",
        pbrMetallicRoughness={"baseColorFactor": [0.5, 0.5, 0, 1]},
        emissiveFactor=[0.25, 0, 0.5],
        extensions={"KHR_materials_emissive_strength": {"emissiveStrength": 2}},
    )
    colors = {"COLOR_0": [vertex_color] * 3} if vertex_color else {}
    builder.add_mesh_node(mode=mode, material=material, **colors)
    (drawable,) = builder.load_objects()
    expected = (0.5, 0.25, 1) if vertex_color else (1, 0.5, 1)
    assert_allclose(np.atleast_2d(drawable.colors)[0] * drawable.material.color, expected)


@pytest.mark.parametrize(("mode", "key"), [("RGB", (255, 0, 255)), ("L", 7), ("I;16", 700)])
def test_png_color_key_becomes_alpha(builder, mode, key):
    texture_info = {"index": builder.add_texture(encode_png(mode, key, transparency=key))}
    material = load_material(builder, pbrMetallicRoughness={"baseColorTexture": texture_info})
    assert material.texture.bitmap.has_alpha
    assert not material.texture.pixels[..., -1].any()
