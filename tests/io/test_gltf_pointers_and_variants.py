"""Animation pointers into materials, lights and cameras, and material variants."""

import math
import pickle

import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import ti_render as tr
from tests.support.gltf_builder import TRIANGLE
from ti_render.apps.cli.main import app

BASE_COLOR = "/materials/0/pbrMetallicRoughness/baseColorFactor"


def test_base_color_animates_color_and_opacity_of_triangles_and_lines(builder):
    material = builder.add("materials", emissiveFactor=[0, 0, 0.5])
    builder.add_mesh_node(material=material)
    builder.add_mesh_node(material=material, mode=1)
    builder.add_pointer_animation({BASE_COLOR: [[1, 0, 0, 1], [0, 1, 0, 0]]}, [0, 4])
    builder.add_animation(0, "scale", [0], [[1, 1, 1]])
    scene = pickle.loads(pickle.dumps(builder.load()))
    surface, stroke = (node.thing.material for node in scene.nodes)
    assert scene.animations[0].duration == 4
    scene.pose(1)
    assert_allclose([*surface.color, surface.opacity], (0.75, 0.25, 0, 0.75))
    assert_allclose(stroke.color, (0.75, 0.25, 0.5))
    scene.pose(0, 1)
    assert_allclose([*surface.color, surface.opacity], 1)


def test_emission_is_the_product_of_two_channels_and_factors_are_clamped(builder):
    strength = {"KHR_materials_emissive_strength": {"emissiveStrength": 0}}
    builder.add_mesh_node(material=builder.add("materials", extensions=strength))
    channels = {
        "/materials/0/emissiveFactor": [[0, 0, 0], [1, 0.5, 0]],
        "/materials/0/extensions/KHR_materials_emissive_strength/emissiveStrength": [2, 6],
        "/materials/0/pbrMetallicRoughness/roughnessFactor": [0, 4],
    }
    builder.add_pointer_animation(channels, [0, 1])
    scene = builder.load()
    scene.pose(0.5)
    material = scene.nodes[0].thing.material
    assert_allclose([*material.emission, material.roughness], (2, 1, 0, 1))


def test_uv_transform_animates_one_slot_of_a_shared_texture(builder):
    transform = {"KHR_texture_transform": {"scale": [2, 3]}}
    texture_info = {"index": builder.add_texture(), "extensions": transform}
    material = builder.add("materials", emissiveTexture=texture_info, normalTexture=texture_info)
    builder.add_mesh_node(material=material, TEXCOORD_0=TRIANGLE[:, :2].copy())
    pointer = "/materials/0/emissiveTexture/extensions/KHR_texture_transform/offset"
    builder.add_pointer_animation({pointer: [[0, 0], [1, 2]]}, [0, 1])
    scene = builder.load()
    scene.pose(0.5)
    material = scene.nodes[0].thing.material
    assert_allclose(material.emission_texture.transform, [(2, 0, 0.5), (0, 3, 1)])
    assert_allclose(material.normal_texture.transform, [(2, 0, 0), (0, 3, 0)])
    assert material.emission_texture.bitmap is material.normal_texture.bitmap


def test_lights_cameras_and_materials_of_added_copies_are_posed_independently(builder):
    builder.add_mesh_node(material=builder.add("materials"))
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": [{"type": "spot"}]}}
    camera = builder.add("cameras", type="perspective", perspective={"yfov": 1})
    builder.add("nodes", camera=camera, extensions={"KHR_lights_punctual": {"light": 0}})
    channels = {
        BASE_COLOR: [[0, 0, 0, 1], [1, 1, 1, 1]],
        "/extensions/KHR_lights_punctual/lights/0/intensity": [0, 8],
        "/extensions/KHR_lights_punctual/lights/0/spot/outerConeAngle": [0, math.pi / 2],
        "/cameras/0/perspective/yfov": [math.pi / 4, math.pi / 2],
    }
    builder.add_pointer_animation(channels, [0, 1])
    model, scene = builder.load(), tr.Scene()
    model_copy = scene.add(model)
    model.pose(1)
    model_copy.pose(0.5)
    assert model.cameras[0].fov == pytest.approx(90)
    for nodes, time in (model.nodes, 1), (model_copy.children, 0.5):
        mesh, light = (node.thing for node in nodes)
        assert_allclose(mesh.material.color, time)
        assert_allclose([light.intensity, light.outer_degrees], (8 * time, 90 * time), rtol=1e-6)


@pytest.mark.parametrize(
    "pointer", ["/materials/0/doubleSided", BASE_COLOR, "/materials/0/extras/a"]
)
def test_unsupported_or_mistyped_property_warns_and_does_not_extend_the_clip(builder, pointer):
    builder.add_mesh_node(material=builder.add("materials"))
    builder.add_pointer_animation({pointer: [0, 1]}, [0, 9])
    with pytest.warns(tr.AssetWarning, match=r"KHR_animation_pointer .*materials\[0\].* skipped"):
        assert builder.load().animations[0].duration == 0


def test_pointer_out_of_range_is_an_error(builder):
    builder.add_mesh_node()
    builder.add_pointer_animation({BASE_COLOR: [[1, 1, 1, 1]]}, [0])
    with pytest.raises(tr.Error, match="out of range: there are 0 materials"):
        builder.load()


def test_variant_replaces_only_the_materials_that_it_maps(builder):
    for index in range(3):
        builder.add("materials", alphaCutoff=index)
    mappings = [{"material": 1, "variants": [0, 2]}, {"material": 2, "variants": [1]}]
    builder.add_mesh_node(material=0, extensions={"KHR_materials_variants": {"mappings": mappings}})
    builder.add_mesh_node(material=0)
    names = [{"name": name} for name in ("red", "green", "blue", "unused")]
    builder.json["extensions"] = {"KHR_materials_variants": {"variants": names}}
    builder.json["extensionsRequired"] = ["KHR_materials_variants"]
    for variant, expected in [(None, 0), ("red", 1), (1, 2), ("blue", 1), ("unused", 0)]:
        meshes = builder.load_objects(variant=variant)
        assert [mesh.material.alpha_cutoff for mesh in meshes] == [expected, 0]
    with pytest.raises(tr.Error, match="no variant 'pink': the file has 0 'red', 1 'green'"):
        builder.load(variant="pink")


def test_info_lists_extensions_and_variants_and_the_option_selects_one(builder):
    builder.add("materials", extensions={"KHR_materials_unlit": {}})
    mappings = [{"material": 0, "variants": [0]}]
    builder.add_mesh_node(extensions={"KHR_materials_variants": {"mappings": mappings}})
    builder.json["extensions"] = {"KHR_materials_variants": {"variants": [{"name": "a\x1b[2J"}]}}
    builder.json["extensionsUsed"] = ["KHR_materials_variants", "ACME_\x1b"]
    builder.load()
    arguments = ["info", str(builder.directory / "model.glb"), "--variant", "0"]
    output = CliRunner().invoke(app, arguments).output
    assert "UnlitMaterial: 1" in output and "KHR_materials_variants" in output
    assert r"ACME_\x1b (not supported)" in output and r"0: 'a\x1b[2J'" in output
