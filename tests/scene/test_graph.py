"""The scene graph: label inheritance, object lifetime, cost of edits and the scene's revision."""

import copy
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_front_camera, make_scene, make_square, make_unlit_mesh
from tests.support.viewer_harness import add_animation_clips, make_two_shape_scene


@pytest.fixture
def disabled_gc():
    gc.disable()
    yield
    gc.enable()


def get_labels(scene):
    return scene.placement().label.tolist()


def make_chain(length):
    scene, nodes, mesh = tr.Scene(), [None], tr.Mesh(make_square())
    for _ in range(length):
        nodes.append(scene.add(mesh, parent=nodes[-1]))
    scene.placement()
    return scene, nodes[1:]


def count_executed_lines(function):
    line_count, previous_trace = 0, sys.gettrace()

    def trace(*_):
        nonlocal line_count
        line_count += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return line_count


def test_label_aov_follows_edits_to_a_group():
    scene = tr.Scene()
    group, other_group = scene.add(label=5), scene.add(label=6)
    child = scene.add(make_square(), parent=scene.add(parent=group))

    def render_label():
        return tr.render(scene, make_front_camera(), size=(2, 2), outputs="label").label[0, 0]

    assert (render_label(), child.label, child.effective_label) == (5, 0, 5)
    group.label = 7
    assert render_label() == 7
    child.parent = other_group
    assert render_label() == 6
    child.label = 8
    assert render_label() == 8


def test_added_scene_label_precedence():
    model = make_scene(make_square())
    model.add(make_square(), parent=model.add(label=2))
    scene = tr.Scene()
    root = scene.add(model, parent=scene.add(label=9))
    assert get_labels(scene) == [9, 2]
    root.label = 4
    assert get_labels(scene) == [4, 4]
    assert get_labels(make_scene(scene)) == [4, 4]


@pytest.mark.parametrize("method", [tr.Raster(), tr.Whitted()], ids=["Raster", "Whitted"])
def test_dropped_scene_is_freed_by_reference_counting(method, disabled_gc):
    def render_and_drop():
        scene = make_two_shape_scene()
        add_animation_clips(scene)
        scene.add(make_scene(tr.shapes.box()), parent=scene.nodes[0])
        scene.pose(0.5)
        scene.get_revision()
        tr.render(scene, size=(4, 4), method=method, outputs=("color", "normal"))
        geometries = [mesh.geometry for mesh in scene.placement().meshes]
        return [weakref.ref(each) for each in (scene, *scene.nodes, *geometries)]

    references = render_and_drop()
    assert [reference() for reference in references] == [None] * len(references)


def test_node_outlives_its_scene():
    scene = tr.Scene()
    node = scene.add(position=(0, 2, 0), parent=scene.add(position=(1, 0, 0), name="root"))
    scene.add(parent=node, name="leaf")
    del scene
    assert (node.parent.name, node.children[0].name) == ("root", "leaf")
    assert node.children[0].parent is node
    np.testing.assert_array_equal(node.children[0].world_matrix[:3, 3], (1, 2, 0))
    with pytest.raises(tr.Error, match="its Scene was dropped"):
        node.pose(0)


def test_removed_node_does_not_retain_the_scene(disabled_gc):
    scene = make_scene(make_square(), make_square())
    removed, reference = scene.nodes[0], weakref.ref(scene.nodes[1].thing)
    scene.remove(removed)
    del scene
    assert reference() is None
    assert removed.animations == ()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda scene: pickle.loads(pickle.dumps(scene))])
def test_deep_chain_is_cloned_independently(clone):
    scene, _ = make_chain(2000)
    cloned = clone(scene)
    cloned.nodes[0].position = 1, 0, 0
    assert cloned.nodes[-1].parent is cloned.nodes[-2]
    assert (cloned.bounds[0, 0], scene.bounds[0, 0], cloned.nodes[0].animations) == (0, -1, ())


@pytest.mark.parametrize("step", [1, 2, -2])
@pytest.mark.parametrize("reads_world_matrix", [False, True])
def test_moving_nodes_of_a_chain_is_linear(step, reads_world_matrix):
    def count_lines(length):
        scene, nodes = make_chain(length)

        def move_nodes():
            for node in nodes[::step]:
                node.position = 1, 0, 0
            for node in nodes if reads_world_matrix else ():
                assert node.world_matrix[0, 3] >= 0
            scene.placement()

        line_count = count_executed_lines(move_nodes)
        expected = np.cumsum([node.position[0] for node in nodes])
        np.testing.assert_array_equal(scene.placement().world_matrices[:, 0, 3], expected)
        return line_count

    assert count_lines(400) < 4.2 * count_lines(100)


def test_reparenting_under_a_deep_node_takes_constant_time():
    def count_lines(length):
        scene, nodes = make_chain(length)
        group = scene.add()
        scene.add(parent=group)
        return count_executed_lines(lambda: setattr(group, "parent", nodes[-1]))

    assert count_lines(200) == count_lines(10)


def test_each_edit_increases_only_its_own_scenes_revision():
    def make_textured_scene():
        mesh = make_unlit_mesh(make_square(), texture=tr.Texture(np.ones((1, 1, 3))))
        sky, backdrop = (tr.Environment(np.ones((2, 4, 3))) for _ in range(2))
        return make_scene(mesh, tr.PointLight((0, 0, 1)), environment=sky, background=backdrop)

    scene, other_scene = make_textured_scene(), make_textured_scene()
    node, replacement = scene.nodes[0], tr.UnlitMaterial()
    mesh, other_revision = node.thing, other_scene.get_revision()
    for target, name, value in [
        (scene, "ambient", 0.5),
        (scene.environment, "degrees", 10),
        (scene.background, "intensity", 2),
        (scene.nodes[1].thing, "intensity", 2),
        (node, "position", (1, 0, 0)),
        (node, "label", 3),
        (mesh.geometry, "crease_degrees", 10),
        (mesh.material.texture, "filter", "nearest"),
        (mesh.material, "color", 0.5),
        (mesh, "material", replacement),
        (replacement, "color", 0.5),
        (node, "visible", False),
    ]:
        revision = scene.get_revision()
        setattr(target, name, value)
        assert scene.get_revision() > revision, name
        assert other_scene.get_revision() == other_revision, name


def test_revision_costs_no_python_time_per_node():
    def count_lines(length):
        scene, _ = make_chain(length)
        scene.get_revision()
        tr.Mesh(make_square())
        return count_executed_lines(scene.get_revision)

    assert count_lines(200) == count_lines(10)
