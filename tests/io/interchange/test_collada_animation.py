"""COLLADA animations, lights and cameras."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.interchange_files import (
    SKINNED_NODES,
    VERTEX_INPUT,
    format_animation,
    format_camera,
    format_collada,
    format_instance,
    format_light,
    format_skin,
    format_source,
)

pytest.importorskip("collada")
pytestmark = pytest.mark.filterwarnings("error")

IDENTITY = "1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1"
SQUARE = f"<node>{format_instance()}</node>"
ARM = (
    '<node id="arm"><translate sid="move">0 0 0</translate><rotate sid="turn">0 0 1 0</rotate>'
    f'<matrix sid="matrix">{IDENTITY}</matrix>{SQUARE}</node>'
)


@pytest.fixture
def load(write_file):
    return lambda **fragments: tr.load(write_file("a.dae", format_collada(**fragments)))


def compute_corner(scene, time, clip=0):
    """Return the world position of the square's vertex (1, 0, 0)."""
    scene.pose(time, clip)
    (node,) = (node for node in scene.nodes if node.thing)
    return (node.world_matrix @ (1, 0, 0, 1))[:3]


@pytest.mark.parametrize(
    ("target", "values", "expected"),
    [
        ("move", "0 0 0 2 4 6", (2, 2, 3)),
        ("move.Y", "0 4", (1, 2, 0)),
        ("move(2)", "0 4", (1, 0, 2)),
        ("turn.ANGLE", "0 540", (0, -1, 0)),
        ("matrix(3)(1)", "0 4", (1, 2, 0)),
        ("matrix", f"{IDENTITY} 0 -3 0 0 3 0 0 0 0 0 3 2 0 0 0 1", (2**0.5, 2**0.5, 1)),
    ],
)
def test_channel_animates_its_part_of_a_transform(load, target, values, expected):
    libraries = format_animation(f"arm/{target}", "0 2", values)
    scene = load(asset='<unit meter="0.5"/>', libraries=libraries, nodes=ARM)
    assert [clip.duration for clip in scene.animations] == [2]
    assert_allclose(2 * compute_corner(pickle.loads(pickle.dumps(scene)), 1), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("interpolation", "tangents", "expected"),
    [
        ("STEP STEP", {}, [0, 0, 1]),
        ("BEZIER BEZIER", {}, [0.25, 0.5, 1]),
        # 3 t^2 - 2 t^3, in three notations.
        ("BEZIER", {"OUT_TANGENT": "1 0 4 1", "IN_TANGENT": "-1 0 2 1"}, [5 / 32, 0.5, 1]),
        ("BEZIER", {"OUT_TANGENT": "0 1", "IN_TANGENT": "0 1"}, [5 / 32, 0.5, 1]),
        ("HERMITE", {"OUT_TANGENT": "0 0", "IN_TANGENT": "0 0"}, [5 / 32, 0.5, 1]),
    ],
)
def test_interpolation(load, interpolation, tangents, expected):
    libraries = format_animation("arm/move.Z", "0 3", "0 1", interpolation, **tangents)
    scene = load(libraries=libraries, nodes=ARM)
    assert_allclose([compute_corner(scene, t)[2] for t in (0.75, 1.5, 3)], expected, atol=1e-9)


def test_clips_select_animations_and_time_ranges(load):
    clips = (
        '<library_animation_clips><animation_clip name="rise" start="1" end="3">'
        '<instance_animation url="#a"/></animation_clip><animation_clip id="slide">'
        '<instance_animation url="#b"/></animation_clip></library_animation_clips>'
    )
    rise = format_animation("arm/move.Z", "0 4", "0 8", name="a")
    slide = format_animation("arm/move.Y", "0 1", "0 5", name="b")
    scene = load(libraries=rise + slide + clips, nodes=ARM)
    assert [(clip.name, clip.duration) for clip in scene.animations] == [("rise", 2), ("slide", 1)]
    assert_allclose(compute_corner(scene, 0, "rise"), (1, 0, 2))
    assert_allclose(compute_corner(scene, 9, "rise"), (1, 0, 6))
    assert_allclose(compute_corner(scene, 1, "slide"), (1, 5, 0))


def test_skin_of_a_morph_follows_its_joint_and_weight(load):
    morph = f"""<geometry id="target"><mesh>{format_source("moved", "0 0 2 1 0 0 1 1 0 0 1 0")}
<vertices id="vertices"><input semantic="POSITION" source="#moved"/></vertices>
<triangles>{VERTEX_INPUT}<p>0 1 2</p></triangles></mesh></geometry>
<controller id="morph"><morph source="#quad">{format_source("amounts", "0", ["WEIGHT"])}
{format_source("targets", "target", ["IDREF"], "IDREF_array")}<targets>
<input semantic="MORPH_TARGET" source="#targets"/><input semantic="MORPH_WEIGHT" source="#amounts"/>
</targets></morph></controller>"""
    animations = format_animation("rig/bone/move.Z", "0 1", "4 8")
    animations += format_animation("amounts(0)", "0 1", "0 0.25", name="b")
    seam = '<input semantic="TEXCOORD" source="#uvs" offset="1"/><p>0 0 1 0 2 0 0 1 2 1 3 1</p>'
    scene = load(
        libraries=morph + format_skin(source="#morph") + animations,
        nodes=SKINNED_NODES,
        primitive=f"<triangles>{VERTEX_INPUT}{seam}</triangles>",
    )
    assert_allclose(scene.bounds, [(0, 0, 0), (2, 2, 4)])
    scene.pose(1)
    (geometry,) = (node.thing.geometry for node in scene.nodes if node.thing)
    expected = np.array([(0, 0, 1), (2, 0, 0), (2, 2, 8), (0, 2, 4)])[[(0, 1, 2), (0, 2, 3)],]
    assert_allclose(geometry.compute_posed_positions()[geometry.triangles], expected)


@pytest.mark.parametrize(
    ("target", "times"),
    [("effect/color", "0 1"), ("arm/move(3)", "0 1"), ("arm/move.X", "1 0"), ("uvs(0)", "0 1")],
)
def test_unusable_channel_warns_and_leaves_a_static_scene(load, target, times):
    with pytest.warns(tr.AssetWarning, match="1 animation channels are skipped"):
        scene = load(libraries=format_animation(target, times, "0 1"), nodes=ARM)
    assert not scene.animations and len(scene.nodes) == 1


def format_instance_node(tag, url, z):
    return f'<node><translate>0.5 0.5 {z}</translate><instance_{tag} url="#{url}"/></node>'


@pytest.mark.parametrize(
    ("kind", "parameters", "irradiance"),
    [
        ("directional", "<color>0.5 0.25 0</color>", 0.5),
        ("point", "<color>1 0.5 0</color><linear_attenuation>0.75</linear_attenuation>", 0.25),
        ("spot", "<color>1000 500 0</color><falloff_angle>60</falloff_angle>", 1),
    ],
)
def test_light_has_its_brightness_at_the_centre_of_the_model(load, kind, parameters, irradiance):
    scene = load(
        asset='<unit meter="0.5"/>',
        libraries=format_light(kind, parameters),
        nodes=SQUARE + format_instance_node("light", kind, 4),
    )
    light, falloff = scene.nodes[1].thing, 1 if kind == "directional" else 2**2
    assert_allclose(scene.nodes[1].position, (0.25, 0.25, 2))
    assert_allclose(
        light.color * light.intensity / falloff / math.pi, np.multiply((1, 0.5, 0), irradiance)
    )
    assert getattr(light, "outer_degrees", 30) == 30


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("perspective", "<xfov>90</xfov><aspect_ratio>2</aspect_ratio><zfar>9</zfar>"),
        ("perspective", "<xfov>90</xfov><yfov>53.130102354</yfov>"),
        ("orthographic", "<ymag>0,5</ymag><aspect_ratio>2</aspect_ratio>"),
    ],
)
def test_camera_projects_the_square_onto_the_height_of_its_image(load, kind, parameters):
    (camera,) = load(
        asset='<unit meter="2"/>',
        libraries=format_camera(kind, parameters),
        nodes=SQUARE + format_instance_node("camera", "camera", 1),
    ).cameras
    assert camera.size == (1024, 512)
    assert_allclose(camera.project([(0, 0, 0), (2, 2, 0)]) + 0.5, [(256, 512), (768, 0)], atol=1e-6)


@pytest.mark.parametrize("z", [-1, 50])
def test_camera_that_hardly_shows_the_model_is_omitted(load, z):
    libraries = format_camera("perspective", "<yfov>45</yfov>")
    scene = load(libraries=libraries, nodes=SQUARE + format_instance_node("camera", "camera", z))
    assert not scene.cameras and len(scene.nodes) == 1
