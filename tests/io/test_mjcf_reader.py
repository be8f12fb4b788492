"""MJCF files as scenes, against MuJoCo's own kinematics."""

import mujoco
import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from ti_render.apps.batch.discovery import find_models

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 2 0\nv 0 0 3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
CHAIN = """<mujoco><worldbody><camera pos="0 -3 0" euler="90 0 0" fovy="30"/>
<body name="upper" pos="0 0 1" euler="10 20 30">
  <joint name="lift" type="slide" axis="0 1 1" ref=".2"/>
  <joint name="swing" pos=".1 .2 0" axis="1 1 0" ref="25" range="-90 90"/>
  <geom name="block" type="box" size=".1 .2 .3" pos=".3 0 0" rgba=".5 0 1 .5"/>
  <body name="lower" pos=".5 0 0"><joint pos="0 0 .2"/>
    <geom size=".1"/><geom size="9" group="3"/>
  </body>
</body></worldbody></mujoco>"""


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory / next(iter(files))


def make_mesh_model(path, compiler=""):
    return (
        f'<mujoco><compiler {compiler}/><asset><mesh file="{path}"/></asset>'
        '<worldbody><geom type="mesh" mesh="part"/></worldbody></mujoco>'
    )


def test_bodies_and_joints_follow_mujocos_kinematics(tmp_path, rng):
    scene, model = (
        tr.load(write_files(tmp_path, {"a.xml": CHAIN})),
        mujoco.MjModel.from_xml_string(CHAIN),
    )
    data = mujoco.MjData(model)
    assert scene.joint_names == ("lift", "swing", "joint_2") and scene.up == "z"
    np.testing.assert_allclose(list(scene.joint_positions.values()), model.qpos0)
    np.testing.assert_allclose(scene.joint_limits[:, 1], (-np.pi / 2, np.pi / 2))
    data.qpos[:] = rng.uniform(-1, 1, 3)
    mujoco.mj_kinematics(model, data)
    scene.set_joint_positions(data.qpos)
    lower, block = scene.get_node("lower"), scene.get_node("block")
    np.testing.assert_allclose(lower.world_matrix[:3, 3], data.xpos[2], atol=1e-9)
    np.testing.assert_allclose(block.world_matrix[:3, 3], data.geom_xpos[0], atol=1e-6)
    axes = data.geom_xmat[0].reshape(3, 3) * (0.1, 0.2, 0.3)
    np.testing.assert_allclose(block.world_matrix[:3, :3], axes, atol=1e-6)
    assert (block.effective_label, lower.label, len(lower.children)) == (1, 2, 1)
    np.testing.assert_allclose(block.thing.material.color, (0.214, 0, 1), atol=1e-3)
    assert block.thing.material.opacity == 0.5
    assert scene.cameras[1].fov == pytest.approx(30)
    np.testing.assert_allclose(scene.cameras[1].project((0, 5, 0), (11, 11)), (5, 5), atol=1e-4)


@pytest.mark.parametrize(
    "files",
    [
        {"a.mjcf": make_mesh_model("part.obj", 'meshdir="m"'), "m/part.obj": TETRAHEDRON},
        {
            "a.xml": make_mesh_model("x\\part.obj", 'assetdir="m" strippath="true"'),
            "m/part.obj": TETRAHEDRON,
        },
        {
            "a.xml": '\n<?xml version="1.0"?><!-- a -- b -->'
            '<mujoco><include file="sub/b.xml"/></mujoco>',
            "sub/b.xml": make_mesh_model("part.obj"),
            "sub/part.obj": TETRAHEDRON,
        },
        {
            "a.xml": '<mujoco><asset><model name="b" file="sub/b.xml"/></asset>'
            '<worldbody><attach model="b" prefix="b/"/></worldbody></mujoco>',
            "sub/b.xml": make_mesh_model("part.obj", 'meshdir="m"'),
            "sub/m/part.obj": TETRAHEDRON,
        },
    ],
    ids=["meshdir", "strippath", "include", "attach"],
)
def test_referenced_files_are_found(files, tmp_path):
    scene = tr.load(write_files(tmp_path, files))
    np.testing.assert_allclose(scene.bounds, [(0, 0, 0), (1, 2, 3)], atol=1e-5)


def test_read_policy_applies_to_meshdir(tmp_path):
    model = make_mesh_model("part.obj", 'meshdir="../other"')
    path = write_files(tmp_path, {"robot/a.xml": model, "other/part.obj": TETRAHEDRON})
    with pytest.raises(tr.Error, match=r"part\.obj.*is outside"):
        tr.load(path)
    assert tr.load(path, root=tmp_path).triangle_count == 4


def test_floor_is_cropped_and_a_missing_texture_is_skipped(tmp_path):
    text = """<mujoco><statistic extent="2" center="1 0 0"/>
    <asset><texture type="2d" file="tiles.png"/><material name="m" texture="tiles" texrepeat="3 3"/>
    <texture type="skybox" builtin="flat" rgb1="1 0 0" rgb2="1 0 0" width="4" height="24"/></asset>
    <worldbody><geom name="floor" type="plane" size="0 0 1" material="m"/></worldbody></mujoco>"""
    path = write_files(tmp_path, {"a.xml": text})
    with pytest.warns(tr.AssetWarning, match="tiles.png"):
        tr.load(path)
    Image.new("RGB", (2, 2), (10, 20, 30)).save(tmp_path / "tiles.png")
    scene = tr.load(path)
    floor = scene.get_node("floor").thing
    np.testing.assert_allclose(scene.bounds, [(-3, -4, 0), (5, 4, 0)])
    np.testing.assert_allclose(np.ptp(floor.geometry.uvs, axis=0), (12, 12), rtol=1e-5)
    assert floor.material.texture.pixels[0, 0].tolist() == [10, 20, 30]
    np.testing.assert_allclose(scene.background.pixels[5, 5], (1, 0, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<package/>", "root element is <package>"),
        ("<mujoco>", "invalid XML"),
        ("<mujoco/>", "no visible geom"),
        ('<mujoco><include file="a.xml"/></mujoco>', "cycle"),
        ('<mujoco><worldbody><geom type="cube"/></worldbody></mujoco>', "cannot compile.*cube"),
        (make_mesh_model("part.obj"), "'part.obj': no such file"),
    ],
)
def test_invalid_file_raises(text, message, tmp_path):
    with pytest.raises(tr.Error, match=f"a.xml: .*{message}"):
        tr.load(write_files(tmp_path, {"a.xml": text}))


def test_directory_search_skips_other_xml_files(tmp_path):
    path = write_files(tmp_path, {"a.xml": CHAIN, "package.xml": "<package/>"})
    assert find_models(tmp_path) == [path]


def test_compiler_warning_becomes_an_asset_warning(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    path = write_files(
        tmp_path, {"a.xml": CHAIN.replace("<w", '<compiler settotalmass="1"/><w', 1)}
    )
    with pytest.warns(tr.AssetWarning, match="settotalmass"):
        tr.load(path)
    assert list(tmp_path.iterdir()) == [path] and capfd.readouterr() == ("", "")


def test_geoms_of_a_body_are_one_instance(tmp_path):
    text = """<mujoco><worldbody><geom name="post" size=".5" pos="-2 0 0"/>
    <body name="arm"><geom size=".5"/><geom size=".5" pos="2 0 0"/></body></worldbody></mujoco>"""
    scene = tr.load(write_files(tmp_path, {"a.xml": text}))
    hits = tr.cast_rays(scene, [(x, 0.01, 5) for x in (-2, 0, 2)], (0, 0, -1))
    assert hits.instance.tolist() == [scene.get_node(name).id for name in ("post", "arm", "arm")]
    assert hits.label.tolist() == [0, 1, 1]


def test_read_policy_applies_to_a_model_that_is_also_another_asset(tmp_path):
    files = {
        "robot/a.xml": '<mujoco><asset><hfield file="b.xml" size="1 1 1 1"/>'
        '<model name="b" file="b.xml"/></asset></mujoco>',
        "robot/b.xml": '<mujoco><include file="../other/c.xml"/></mujoco>',
        "other/c.xml": "<mujoco/>",
    }
    with pytest.raises(tr.Error, match=r"c\.xml.*is outside"):
        tr.load(write_files(tmp_path, files))
