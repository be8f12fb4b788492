"""URDF robots: links, joints, materials and package paths."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import decode_srgb

yourdfpy = pytest.importorskip("yourdfpy")
pytestmark = pytest.mark.filterwarnings("error::ti_render.AssetWarning")

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
BOX = '<box size="1 2 3"/>'


def make_link(name, shape=BOX, extra=""):
    return f'<link name="{name}"><visual><geometry>{shape}</geometry>{extra}</visual></link>'


def make_joint(name, kind, parent, child, extra=""):
    links = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{links}{extra}</joint>'


def make_robot(*elements):
    return "\n".join(['<?xml version="1.0"?>', '<robot name="r">', *elements, "</robot>\n"])


ARM = make_robot(
    *map(make_link, ("base", "upper", "slider", "finger")),
    make_joint(
        "turn", "revolute", "base", "upper", '<axis xyz="0 0 2"/><limit lower="-1" upper="2"/>'
    ),
    make_joint("slide", "prismatic", "upper", "slider", '<origin xyz="1 0 0"/><limit upper="3"/>'),
    make_joint(
        "grip",
        "prismatic",
        "slider",
        "finger",
        '<mimic joint="slide" multiplier="2" offset="0.5"/>',
    ),
)


@pytest.fixture
def load_robot(write_file):
    return lambda text=ARM, **options: tr.load(write_file("robot.urdf", text), **options)


def get_position(scene, name):
    return scene.get_node(name).world_matrix[:3, 3]


def test_links_are_labelled_nodes_that_joints_move(load_robot):
    scene = load_robot()
    assert [scene.get_node(name).label for name in ("base", "finger")] == [1, 4]
    assert (scene.up, scene.joint_names) == ("z", ("turn", "slide"))
    assert_array_equal(scene.joint_limits, [(-1, 0), (2, 3)])
    assert_allclose(get_position(scene, "finger"), (1.5, 0, 0))
    scene.set_joint_positions([np.pi / 2, 1])
    assert_allclose(get_position(scene, "finger"), (0, 4.5, 0), atol=1e-12)
    scene.set_joint_positions({"slide": 2, "grip": 0})
    assert_allclose(get_position(scene, "finger"), (0, 3, 0), atol=1e-12)
    assert scene.joint_positions == {"turn": np.pi / 2, "slide": 2}


@pytest.mark.parametrize("seed", range(3))
def test_random_trees_agree_with_yourdfpys_kinematics(write_file, seed):
    rng, elements = np.random.default_rng(seed), [make_link(0)]
    for index, kind in enumerate(["revolute", "prismatic", "fixed", "continuous"] * 2, 1):
        xyz, rpy, axis = rng.normal(size=(3, 3))
        xyz, rpy, axis = (" ".join(map(str, v)) for v in (xyz, rpy, axis / np.linalg.norm(axis)))
        extra = f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/>'
        elements += [
            make_link(index),
            make_joint(f"j{index}", kind, rng.integers(index), index, extra),
        ]
    path = write_file("tree.urdf", make_robot(*elements))
    scene, reference = tr.load(path), yourdfpy.URDF.load(str(path), load_meshes=False)
    positions = rng.normal(size=(2, 6))
    ((nodes, matrices),) = scene.compute_joint_poses(positions).items()
    for row, view_matrices in zip(positions, matrices, strict=True):
        reference.update_cfg(row)
        scene.set_joint_positions(row)
        assert_allclose([node.matrix for node in nodes], view_matrices, atol=1e-12)
        for name in reference.link_map:
            assert_allclose(
                scene.get_node(name).world_matrix, reference.get_transform(name), atol=1e-9
            )


def test_joint_positions_per_view_equal_single_frames(load_robot):
    scene, slides = load_robot(), [0, 1.5]
    camera, outputs = tr.Camera.perspective((2, -12, 3), up=(0, 0, 1)), ("label", "instance")
    poses = scene.compute_joint_poses({"slide": slides, "turn": 0.3})
    views = tr.Renderer((32, 32)).render_views(scene, camera, outputs, poses=poses)
    for view, slide in zip(views.views, slides, strict=True):
        scene.set_joint_positions([0.3, slide])
        assert_array_equal(
            view.label, tr.render(scene, camera, size=(32, 32), outputs=outputs).label
        )
    finger = scene.get_node("finger")
    assert set(views.instance[views.label == finger.label].tolist()) == {finger.id}


def test_tensor_positions_give_tensor_poses(load_robot):
    torch, scene = pytest.importorskip("torch"), load_robot()
    (actual,) = scene.compute_joint_poses(torch.eye(2)).values()
    assert_allclose(actual.numpy(), *scene.compute_joint_poses(np.eye(2)).values(), atol=1e-12)


def test_added_and_pickled_robots_have_their_own_joints(load_robot):
    robot, cell = load_robot(), tr.Scene()
    left, right = cell.add(robot), cell.add(robot)
    left.set_joint_positions({"slide": 1})
    assert [get_position(each, "finger")[0] for each in (left, right, robot)] == [4.5, 1.5, 1.5]
    right.get_node("finger").label = 9
    assert right.get_node("finger/visual0").effective_label == 9
    cell.remove(left)
    restored = pickle.loads(pickle.dumps(cell))
    restored.set_joint_positions({"slide": 2})
    assert [get_position(each, "finger")[0] for each in (restored, cell)] == [7.5, 1.5]


@pytest.mark.parametrize(
    ("method", "positions", "message"),
    [
        ("set_joint_positions", {"turn": 1, "elbow": 0}, "'elbow' is not a movable joint.*'turn'"),
        ("set_joint_positions", [1, 2, 3], r"shape 2, not \(3,\)"),
        ("set_joint_positions", {"turn": 1, "slide": np.nan}, "'slide'.*finite"),
        ("compute_joint_poses", np.zeros((5, 3)), r"Vx2, not \(5, 3\)"),
        ("compute_joint_poses", {"turn": [0, 1], "slide": [0, 1, 2]}, "one number of views"),
        ("compute_joint_poses", {"turn": [0, np.nan]}, "'turn'.*not finite"),
        ("compute_joint_poses", {}, "at least one joint"),
    ],
)
def test_invalid_positions_move_nothing(load_robot, method, positions, message):
    scene = load_robot()
    with pytest.raises(tr.Error, match=message):
        getattr(scene, method)(positions)
    assert scene.joint_positions == {"turn": 0, "slide": 0}


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        (BOX, (1, 2, 3)),
        ('<cylinder radius="1" length="5"/>', (2, 2, 5)),
        ('<sphere radius="2"/>', (4, 4, 4)),
        ('<mesh filename="a.obj" scale="2 3 4"/>', (2, 3, 0)),
    ],
)
def test_shapes_have_their_sizes(load_robot, write_file, shape, size):
    write_file("a.obj", TRIANGLE)
    for tag in ("visual", "collision"):
        scene = load_robot(make_robot(make_link("a", shape).replace("visual", tag)))
        assert_allclose(np.ptp(scene.bounds, axis=0), size, atol=1e-6)


def test_materials_are_shared_by_name_and_yield_to_a_meshs_own(load_robot, write_file, write_image):
    write_image("t.png")
    write_file("a.mtl", "newmtl own\nKd 0 1 0\n")
    write_file("own.obj", "mtllib a.mtl\nusemtl own\n" + TRIANGLE)
    write_file("bare.obj", TRIANGLE)
    reference = '<material name="paint"/>'
    scene = load_robot(
        make_robot(
            make_link("a", BOX, reference),
            make_link("b", '<mesh filename="bare.obj"/>', reference),
            make_link("c", '<mesh filename="own.obj"/>', reference),
            make_link("d", BOX, '<material name=""><texture filename="t.png"/></material>'),
            '<material name="paint"><color rgba="1 0.5 0 0.25"/></material>',
        )
    )
    a, b, c, d = (scene.get_node(f"{name}/visual0").thing.material for name in "abcd")
    assert a is b and a.opacity == 0.25
    assert_allclose([a.color, c.color], [decode_srgb([255, 127.5, 0]), (0, 1, 0)])
    assert d.texture.pixels[0, 0, :3].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("reference", "mesh_path", "needs_root"),
    [
        ("package://project/meshes/a.obj", "../meshes/a.obj", False),
        ("package://renamed/meshes/A.OBJ", "../meshes/a.obj", False),
        ("package://assets/a.obj", "assets/a.obj", False),
        ("$(find project)/meshes/a.obj", "../meshes/a.obj", False),
        ("..\\meshes\\a.obj", "../meshes/a.obj", False),
        ("meshes/a.obj", "../meshes/a.obj", False),
        ("file://{root}/project/meshes/a%20b.obj", "../meshes/a b.obj", False),
        ("package://project/private/a.obj", "../private/a.obj", True),
        ("package://gripper/a.obj", "../../gripper/a.obj", True),
        ("package://project/meshes/../../a.obj", "../../a.obj", True),
    ],
)
def test_mesh_references_obey_the_read_policy(
    load_robot, write_file, tmp_path, reference, mesh_path, needs_root
):
    write_file("../meshes/other.obj", TRIANGLE)
    write_file(mesh_path, TRIANGLE)
    text = make_robot(make_link("a", f'<mesh filename="{reference.format(root=tmp_path)}"/>'))
    if needs_root:
        with pytest.raises(tr.Error, match=r"no geometry.*is outside.*root="):
            load_robot(text)
    assert load_robot(text, root=tmp_path if needs_root else None).triangle_count == 1


def test_package_directory_is_readable_unless_it_is_the_home(load_robot, write_file, monkeypatch):
    package = write_file("../package.xml", "<package/>").parent.resolve()
    write_file("../parts/a.obj", TRIANGLE)
    text = make_robot(make_link("a", '<mesh filename="package://project/parts/a.obj"/>'))
    assert load_robot(text).triangle_count == 1
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(package))
    with pytest.raises(tr.Error, match="is outside"):
        load_robot(text)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (make_link("b", '<mesh filename="missing.stl"/>'), "missing.stl' is skipped: no such file"),
        (make_link("b", '<mesh filename="robot.urdf"/>'), "not the extension of a supported mesh"),
        (make_link("b", "<capsule/>"), "<capsule>"),
        (make_link("b", BOX, '<material name="gold"/>'), "'gold' is not defined"),
        ('<xacro:include filename="b.xacro"/>', "xacro elements are skipped"),
    ],
)
def test_skipped_parts_warn(load_robot, element, message):
    with pytest.warns(tr.AssetWarning, match=message):
        assert load_robot(make_robot(make_link("a"), element)).triangle_count >= 12


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\n" + ARM.replace("\n", "\r\n"),
        ARM.replace(' name="r"', ' xmlns="http://www.ros.org"'),
        ARM.replace("</robot>", "<gazebo><sensor:camera/></gazebo><!-- a -- b --></robot>"),
        ARM.replace("<visual>", '<inertial><mass value=""/></inertial><visual>'),
    ],
)
def test_variants_load_identically(load_robot, text):
    assert_array_equal(load_robot(text).bounds, load_robot().bounds)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARM[: ARM.index("<joint")], "truncated"),
        ("robot", "not valid XML"),
        ("<sdf/>", "root element is <sdf>"),
        (make_robot("<xacro:arm/>"), "xacro macros"),
        (ARM.replace("1 2 3", "${size}"), "xacro macros"),
        (ARM.replace("1 2 3", "1 2"), "link 'base'.*shape"),
        (ARM.replace('name="upper"', 'name="base"'), "link 'base' is defined twice"),
        (ARM.replace('child link="upper"', 'child link="lower"'), "'lower' is not defined"),
        (ARM.replace('child link="finger"', 'child link="upper"'), "already has the parent"),
        (ARM.replace('child link="finger"', 'child link="base"'), "joint 'grip'.*under itself"),
        (ARM.replace('joint="slide"', 'joint="grip"'), "mimics itself"),
        (ARM.replace("0 0 2", "0 0 0"), "joint 'turn': axis must not be zero"),
        (ARM.replace("revolute", "hinge"), "type must be one of"),
    ],
)
def test_invalid_files_name_the_cause(load_robot, text, message):
    with pytest.raises(tr.Error, match=rf"robot\.urdf: .*{message}"):
        load_robot(text)


def test_external_entities_are_not_read(load_robot, write_file):
    secret = write_file("../../secret.xml", make_link("secret"))
    declaration = f'<!DOCTYPE robot [<!ENTITY more SYSTEM "{secret.as_uri()}">]><robot'
    scene = load_robot(ARM.replace("<robot", declaration).replace("</robot>", "&more;</robot>"))
    assert "secret" not in [node.name for node in scene.nodes]


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("<link/>", "<link> has no name"),
        ('<joint name="j" type="fixed"><child link="a"/></joint>', "<joint> has no parent link"),
        ('<link name="b"><visual><geometry><sphere/></geometry></visual></link>', "has no radius"),
    ],
)
def test_missing_attribute_is_reported_with_its_line(element, message, tmp_path):
    (path := tmp_path / "a.urdf").write_text(f'<robot>\n<link name="a"/>\n{element}\n</robot>')
    with pytest.raises(tr.Error, match=f"line 3: .*{message}"):
        tr.load(path)
