"""Materials, textures and the files that they name."""

import math

import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.gltf_builder import encode_data_uri, encode_solid_image

UVS = [[0, 0], [1, 0], [0, 1]]

pytestmark = pytest.mark.filterwarnings("error")


def load_material(builder, **entry):
    builder.add_mesh_node(
        TEXCOORD_0=UVS, TEXCOORD_1=UVS, material=builder.add("materials", **entry)
    )
    return builder.load_objects()[-1].material


def load_base_color_texture(builder, index, **info):
    pbr = {"baseColorTexture": {"index": index, **info}}
    return load_material(builder, pbrMetallicRoughness=pbr).texture


def add_external_texture(builder, uri):
    return builder.add("textures", source=builder.add("images", uri=uri))


def test_default_material(builder):
    builder.add_mesh_node()
    material = builder.load_objects()[0].material
    assert (*material.color, material.metallic, material.roughness) == (1, 1, 1, 1, 1)
    assert (material.alpha_mode, material.double_sided) == ("opaque", False)


def test_core_values(builder):
    index = builder.add_texture()
    material = load_material(
        builder,
        pbrMetallicRoughness={
            "baseColorFactor": [0.1, 0.2, 0.3, 0.4],
            "metallicFactor": 0.5,
            "roughnessFactor": 1.0001,
            "metallicRoughnessTexture": {"index": index},
        },
        normalTexture={"index": index, "scale": -2},
        occlusionTexture={"index": index, "strength": 0.7, "texCoord": 1},
        alphaMode="MASK",
        alphaCutoff=0.25,
        doubleSided=True,
    )
    assert [*material.color, material.opacity] == [0.1, 0.2, 0.3, 0.4]
    assert (material.metallic, material.roughness) == (0.5, 1)
    assert (material.normal_scale, material.occlusion_strength) == (-2, 0.7)
    assert (material.alpha_mode, material.alpha_cutoff, material.double_sided) == (
        "mask",
        0.25,
        True,
    )
    assert material.metallic_texture is material.roughness_texture
    assert material.occlusion_texture.uv_set == 1
    assert material.occlusion_texture.bitmap is material.metallic_texture.bitmap


@pytest.mark.parametrize(
    ("extension", "key", "value", "attribute", "expected"),
    [
        ("emissive_strength", "emissiveStrength", 8, "emission", [8, 4, 0]),
        ("transmission", "transmissionFactor", 0.3, "transmission", 0.3),
        ("volume", "thicknessFactor", 2, "thickness", 2),
        ("volume", "attenuationDistance", 3, "attenuation_distance", 3),
        ("volume", "attenuationDistance", 1.7e308, "attenuation_distance", 1e30),
        ("volume", "attenuationColor", [1, 0, 0], "attenuation_color", [1, 0, 0]),
        ("ior", "ior", 1.33, "ior", 1.33),
        ("ior", "ior", 0, "ior", 1e6),
        ("specular", "specularFactor", 0.3, "specular", 0.3),
        ("specular", "specularColorFactor", [2, 1, 0], "specular_color", [2, 1, 0]),
        ("clearcoat", "clearcoatFactor", 0.3, "clearcoat", 0.3),
        ("clearcoat", "clearcoatRoughnessFactor", 0.3, "clearcoat_roughness", 0.3),
        ("sheen", "sheenColorFactor", [0, 1, 0], "sheen", [0, 1, 0]),
        ("sheen", "sheenRoughnessFactor", 0.3, "sheen_roughness", 0.3),
    ],
)
def test_extension_values(builder, extension, key, value, attribute, expected):
    name = f"KHR_materials_{extension}"
    builder.json["extensionsRequired"] = [name]
    material = load_material(builder, emissiveFactor=[1, 0.5, 0], extensions={name: {key: value}})
    assert_allclose(getattr(material, attribute), expected)


@pytest.mark.parametrize(
    ("extension", "key", "attribute"),
    [
        ("transmission", "transmission", "transmission"),
        ("volume", "thickness", "thickness"),
        ("specular", "specular", "specular"),
        ("specular", "specularColor", "specular_color"),
        ("clearcoat", "clearcoat", "clearcoat"),
        ("clearcoat", "clearcoatRoughness", "clearcoat_roughness"),
        ("clearcoat", "clearcoatNormal", "clearcoat_normal"),
        ("sheen", "sheenColor", "sheen"),
        ("sheen", "sheenRoughness", "sheen_roughness"),
    ],
)
def test_extension_textures(builder, extension, key, attribute):
    texture = builder.add_texture(encode_solid_image((255, 0, 0, 128)))
    extensions = {f"KHR_materials_{extension}": {f"{key}Texture": {"index": texture}}}
    assert list(load_material(builder, extensions=extensions).get_textures()) == [
        f"{attribute}_texture"
    ]


def test_unlit_reads_only_the_base_color(builder):
    material = load_material(
        builder,
        extensions={"KHR_materials_unlit": {}},
        pbrMetallicRoughness={"baseColorTexture": {"index": builder.add_texture()}},
        normalTexture={"index": builder.add_texture(b"never decoded")},
        alphaMode="BLEND",
    )
    assert isinstance(material, tr.UnlitMaterial)
    assert (list(material.get_textures()), material.alpha_mode) == (["texture"], "blend")


@pytest.mark.parametrize(
    ("sampler", "filter", "wrap"),
    [
        ({}, "trilinear", "repeat"),
        ({"minFilter": 9984, "wrapS": 33071}, "trilinear", ("clamp", "repeat")),
        ({"minFilter": 9729, "wrapS": 33648, "wrapT": 33648}, "bilinear", "mirror"),
        ({"magFilter": 9728, "minFilter": 9984}, "nearest_mipmap", "repeat"),
        ({"magFilter": 9728}, "nearest_mipmap", "repeat"),
        ({"magFilter": 9728, "minFilter": 9728}, "nearest", "repeat"),
    ],
)
def test_samplers(builder, sampler, filter, wrap):
    texture = load_base_color_texture(
        builder, builder.add_texture(sampler=builder.add("samplers", **sampler))
    )
    assert (texture.filter, texture.wrap) == (filter, wrap)


def test_texture_transform_order_is_scale_rotation_offset(builder):
    uv_transform = {"scale": [2, 3], "rotation": math.pi / 2, "offset": [10, 20], "texCoord": 1}
    texture = load_base_color_texture(
        builder, builder.add_texture(), extensions={"KHR_texture_transform": uv_transform}
    )
    assert_allclose(texture.transform @ (1, 1, 1), [13, 18])
    assert texture.uv_set == 1


def test_webp_is_preferred_to_its_fallback(builder):
    webp = builder.add("images", uri=encode_data_uri(encode_solid_image((0, 0, 255), "WEBP")))
    index = builder.add_texture(extensions={"EXT_texture_webp": {"source": webp}})
    assert load_base_color_texture(builder, index).pixels[0, 0].tolist() == [0, 0, 255]


def test_only_the_primitive_without_uvs_loses_the_texture(builder):
    material = builder.add("materials", normalTexture={"index": builder.add_texture()})
    builder.add_mesh_node(material=material)
    builder.add_mesh_node(material=material, TEXCOORD_0=UVS)
    with pytest.warns(tr.AssetWarning, match="normalTexture is skipped.*UV set"):
        without_uvs, with_uvs = builder.load_objects()
    assert not without_uvs.material.get_textures()
    assert with_uvs.material.normal_texture is not None


def test_percent_encoded_and_literal_uris_share_an_image(builder):
    (builder.directory / "a é.png").write_bytes(encode_solid_image())
    first, second = (add_external_texture(builder, uri) for uri in ("a%20%C3%A9.png", "./a é.png"))
    material = load_material(
        builder, normalTexture={"index": first}, emissiveTexture={"index": second}
    )
    assert material.normal_texture.bitmap is material.emission_texture.bitmap


@pytest.mark.parametrize(
    ("uri", "message_pattern"),
    [
        ("gone.png", "gone.png.*no such file"),
        ("../../outside.png", "outside.*root="),
        ("file://host/a.png", "never fetched"),
        (encode_data_uri(b"junk"), r"images\[0\].*not an image"),
        (encode_data_uri(encode_solid_image()[:45]), r"images\[0\]"),
    ],
)
def test_unreadable_texture_warns_once(builder, tmp_path, uri, message_pattern):
    (tmp_path / "outside.png").write_bytes(encode_solid_image())
    info = {"index": add_external_texture(builder, uri)}
    with pytest.warns(tr.AssetWarning, match=message_pattern) as caught:
        material = load_material(
            builder, normalTexture=info, emissiveTexture=info, emissiveFactor=[1] * 3
        )
    assert len(caught) == 1
    assert not material.get_textures()
    assert not material.emission.any()


def test_buffers_must_be_under_the_model_directory_or_root(builder):
    builder.add_mesh_node()
    (builder.directory / "a b.bin").write_bytes(builder.binary)
    (builder.directory.parent / "above.bin").write_bytes(builder.binary)
    assert builder.load(builder.encode_gltf("a%20b.bin")).triangle_count == 1
    assert (
        builder.load(
            builder.encode_gltf("../above.bin"), root=builder.directory.parent
        ).triangle_count
        == 1
    )
    for uri, message_pattern in [
        ("../above.bin", "root="),
        ("%2E%2E/above.bin", "root="),
        ("file://host/a.bin", "never fetched"),
        ("gone.bin", "gone.bin"),
    ]:
        with pytest.raises(tr.Error, match=message_pattern):
            builder.load(builder.encode_gltf(uri))
