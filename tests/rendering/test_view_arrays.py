"""Camera, pose and override arrays give the frames of the equivalent edited scenes."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_equal,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
)
from ti_render.backend.types import ti
from ti_render.device_scene import tables, view_tables
from ti_render.raster.passes import distorted_views
from ti_render.raster.passes import views as view_pass
from ti_render.rendering import views as view_rendering
from ti_render.scene.animation.constraints import CameraMount, Skin

RENDERER = tr.Renderer((32, 24))
RAY_RENDERER = tr.Renderer((32, 24), tr.Raster(shadows="rays"))
K = np.array([[40.0, 0, 15.5], [0, 40, 11.5], [0, 0, 1]])
EYES = np.array([(0, 1, 5), (4, 2, 3), (-3, 3, -4)], float)
CAMERA = tr.Camera.perspective(EYES[1])


@pytest.fixture
def forbid_serial_rendering(monkeypatch):
    monkeypatch.delattr(view_rendering, "_SerialRenderer")


def make_arm(offset=(0, 0, 0), shadows=False):
    """Return a scene, and two links with a fixed node between them."""
    scene, box = tr.Scene(), make_diffuse_mesh(tr.shapes.box(), (0.8, 0.5, 0.2))
    base = scene.add(position=offset, rotation=tr.rotation((0, 1, 0), 30))
    scene.add(tr.PointLight((2, 4, 3), intensity=40, shadows=shadows), parent=base)
    scene.add(make_diffuse_mesh(tr.shapes.plane(5)), position=(0, -1, 0), parent=base)
    upper = scene.add(box, parent=base, label=1)
    joint = scene.add(box, position=(0, 0.8, 0), scale=0.5, parent=upper, label=2)
    lower = scene.add(parent=joint)
    scene.add(box, position=(1, 0.5, 0), parent=lower, label=3)
    return scene, (lower, upper)


def make_poses(rng, link_count=2):
    return np.array(
        [
            [
                tr.transform(rng.uniform(-0.5, 0.5, 3), tr.rotation(rng.normal(size=3), 40), scale)
                for _ in range(link_count)
            ]
            for scale in (1, (-1, 1, 0.7), 1.2)
        ]
    )


def assert_views_match_edits(views, scene, cameras, values_by_attribute, renderer=RENDERER):
    """`values_by_attribute` maps (object, attribute name) to the value in each view."""
    assert len({view.tobytes() for view in views.radiance}) > 1
    for index, view in enumerate(views.views):
        for (target, name), values in values_by_attribute.items():
            setattr(target, name, values[index])
        camera = cameras if isinstance(cameras, tr.Camera) else cameras[index]
        assert_frames_equal(view, renderer.render(scene, camera, views.outputs))


@pytest.mark.vulkan_smoke
@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize("offset", [(0, 0, 0), (4.1e6 + 0.3, 120.7, -5.3e6)])
def test_cameras_and_nested_poses_are_expanded_by_kernels(rng, offset):
    (scene, links), poses = make_arm(offset), make_poses(rng)
    cameras = tr.CameraBatch.perspective(EYES + offset, offset, fov=[40, 50, 60])
    views = RENDERER.render_views(scene, cameras, ALL_OUTPUTS, poses={links: poses})
    assert {*np.unique(views.label)} == {-1, 0, 1, 2, 3}
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, cameras, edits)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_surface_aovs_share_launches(rng):
    (scene, links), poses, colors = make_arm(), make_poses(rng), rng.random((3, 3))
    cameras, material = tr.CameraBatch.perspective(EYES), links[1].thing.material
    outputs = "radiance", "position", "normal", "albedo", "uv"
    views = RENDERER.render_views(
        scene, cameras, outputs, poses={links: poses}, overrides={material: {"color": colors}}
    )
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, cameras, edits | {(material, "color"): colors})


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_depth_of_a_plane_follows_each_camera():
    extrinsics = np.array([tr.transform((0, 0, depth)) for depth in (1, 2, 4)])
    cameras = tr.CameraBatch.from_opencv(K, extrinsics, size=(32, 24))
    depth = tr.Renderer().render_views(make_scene(make_square(9)), cameras, "depth").depth
    np.testing.assert_allclose(depth, np.multiply.outer([1, 2, 4], np.ones((24, 32))), rtol=1e-6)


@pytest.mark.vulkan_smoke
@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize("has_float64", [True, False])
def test_depth_follows_poses_and_visibility(monkeypatch, has_float64):
    if not has_float64:  # as on Metal
        monkeypatch.setattr(view_tables, "supports_float64", lambda _: False)
        workspace_type = type("Float32Workspace", (view_tables._ViewWorkspace,), {})
        monkeypatch.setattr(view_tables, "_ViewWorkspace", workspace_type)
    scene = tr.Scene()
    node = scene.add(make_square(9), parent=scene.add(position=(0, 0, 1), scale=2))
    depth = RENDERER.render_views(
        scene,
        tr.Camera.perspective((0, 0, 8)),
        "depth",
        poses={node: [tr.transform((0, 0, z)) for z in (1, 2, 3)]},
        overrides={node: {"visible": [True, False, True]}},
    ).depth
    np.testing.assert_allclose(depth, np.multiply.outer([5, 0, 1], np.ones((24, 32))), rtol=1e-5)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_cameras_among_the_casters_get_their_own_shadow_maps():
    scene, _ = make_arm(shadows=True)
    scene.add(tr.DirectionalLight((1, -2, -1)))
    cameras = [tr.Camera.perspective(eye) for eye in (*EYES, (1.5, 0, 1.5), (-1.5, 0, 1))]
    cameras.append(tr.Camera.orthographic((1.5, 0, 1.5), height=4))
    assert_views_match_edits(RENDERER.render_views(scene, cameras, ALL_OUTPUTS), scene, cameras, {})


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_views_do_not_depend_on_the_launch_size(rng, monkeypatch):
    (scene, links), poses = make_arm(), np.tile(make_poses(rng), (3, 1, 1, 1))
    cameras = tr.CameraBatch.perspective(rng.uniform(2, 4, (9, 3)))
    overrides = {links[1].thing.material: {"color": rng.random((9, 3))}}
    options = {"outputs": ALL_OUTPUTS, "poses": {links: poses}, "overrides": overrides}
    expected = RENDERER.render_views(scene, cameras, **options)
    monkeypatch.setattr(view_pass, "MAX_TABLE_WORDS", 2000)
    assert_frames_equal(RENDERER.render_views(scene, cameras, **options), expected)


@pytest.mark.parametrize("library", ["torch", "taichi"])
@pytest.mark.parametrize("shadows", [False, True])
def test_tensors_and_taichi_arrays_equal_numpy_arrays(rng, backend, library, shadows):
    def convert(values):
        if library == "torch":
            torch = pytest.importorskip("torch")
            device = "cuda" if backend == "cuda" and torch.cuda.is_available() else "cpu"
            return torch.tensor(values, device=device, requires_grad=True)
        array = ti.ndarray(ti.f32, values.shape)
        array.from_numpy(values)
        return array

    def render_converted(convert):
        return RENDERER.render_views(
            scene,
            tr.CameraBatch.from_opencv(K, convert(extrinsics)),
            ALL_OUTPUTS,
            poses={links[0]: convert(poses[:, 0]), links[1]: poses[:, 1]},
            overrides={links[1].thing.material: {"color": convert(colors)}},
        )

    (scene, links), poses = make_arm(shadows=shadows), make_poses(rng).astype(np.float32)
    extrinsics = np.float32([tr.Camera.perspective(eye).extrinsics() for eye in EYES])
    colors = rng.random((3, 3), np.float32)
    expected = render_converted(np.asarray)
    assert_frames_equal(render_converted(convert), expected)


@pytest.mark.parametrize("shadows", [False, True])
def test_poses_and_overrides_leave_the_scene_unedited(rng, shadows):
    scene, links = make_arm(shadows=shadows)
    overrides = {links[1].thing.material: {"color": rng.random((3, 3))}}
    revision = scene.get_revision()
    RENDERER.render_views(scene, CAMERA, poses={links: make_poses(rng)}, overrides=overrides)
    assert scene.get_revision() == revision


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_colors_lights_and_visibility_are_overridden_by_kernels(rng):
    (scene, (lower, upper)), sun = make_arm(), make_directional_light()
    scene.add(sun, rotation=tr.rotation((1, 0, 0), 10))
    edits = {
        (upper.thing.material, "color"): rng.random((3, 3)),
        (upper.thing.material, "specular"): rng.random(3),
        (upper.thing.material, "shininess"): rng.uniform(2, 50, 3),
        (sun, "direction"): rng.uniform(-2, -0.1, (3, 3)),
        (sun, "color"): rng.random((3, 3)).tolist(),
        (sun, "intensity"): np.array([0, 1.5, 3]),
        (lower, "visible"): np.array([True, False, True]),
        (upper, "visible"): np.array([True, True, False]),
    }
    views = RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, overrides=group_by_target(edits))
    assert [view.max() for view in views.label] == [3, 2, 0]
    assert_views_match_edits(views, scene, CAMERA, edits)


@pytest.mark.vulkan_smoke
@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize("offset", [(0, 0, 0), (4.1e6 + 0.3, 120.7, -5.3e6)])
def test_poses_with_traced_shadows_share_launches(rng, offset):
    (scene, links), poses = make_arm(offset, shadows=True), make_poses(rng)
    scene.add(tr.SpotLight((1, 3, 0), (0, -1, 0), intensity=9), parent=links[0])
    scene.add(tr.DirectionalLight((1, -2, -1), size_degrees=4), parent=links[1])
    cameras = tr.CameraBatch.perspective(EYES + offset, offset)
    views = RAY_RENDERER.render_views(scene, cameras, ALL_OUTPUTS, poses={links: poses})
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, cameras, edits, RAY_RENDERER)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_lights_with_traced_shadows_are_overridden_by_kernels(rng):
    scene, (lower, _) = make_arm()
    sun, spot = tr.DirectionalLight(), tr.SpotLight(intensity=30)
    sun_node = scene.add(sun)
    scene.add(spot, position=(0, 1, 0), rotation=tr.rotation((0, 1, 0), 20))
    edits = {
        (sun, "direction"): rng.uniform(-2, -0.1, (3, 3)),
        (sun, "size_degrees"): [0, 5, 10],
        (sun_node, "visible"): [True, False, True],
        (spot, "position"): rng.uniform((-1, 2, -1), (1, 3, 1), (3, 3)),
        (spot, "direction"): rng.uniform((-1, -5, -1), (1, -4, 1), (3, 3)),
        (spot, "inner_degrees"): [0, 10, 20],
        (spot, "outer_degrees"): [50.0, 40.0, 30.0],
        (spot, "radius"): [0.2, 0, 0],
        (spot, "shadows"): [True, True, False],
        (lower, "visible"): [False, True, True],
    }
    views = RAY_RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, overrides=group_by_target(edits))
    assert_views_match_edits(views, scene, CAMERA, edits, RAY_RENDERER)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_studio_lighting_follows_each_camera():
    scene = make_scene(*map(make_diffuse_mesh, [tr.shapes.torus(), tr.shapes.box(0.5)]))
    cameras = tr.CameraBatch.perspective(EYES)
    views = RAY_RENDERER.render_views(scene, cameras, ALL_OUTPUTS)
    assert_views_match_edits(views, scene, cameras, {}, RAY_RENDERER)


def group_by_target(values_by_attribute):
    overrides = {}
    for (target, name), values in values_by_attribute.items():
        overrides.setdefault(target, {})[name] = values
    return overrides


def test_any_attribute_can_be_overridden(rng):
    square = make_square()
    mesh, scene = make_unlit_mesh(square), tr.Scene()
    node = scene.add(mesh)
    edits = {
        (mesh.material, "texture"): [tr.Texture(rng.random((2, 2, 3))) for _ in range(2)],
        (mesh.material, "color"): ["#ff8000", (0.1, 0.2, 0.3)],
        (square, "positions"): square.positions * [[[1]], [[0.5]]],
        (node, "label"): [4, 9],
        (node, "position"): [(0, 0, 0), (0.5, 0, 0)],
    }
    views = RENDERER.render_views(
        scene,
        CAMERA,
        ALL_OUTPUTS,
        overrides=group_by_target(edits),
        attributes={"ones": {square: np.ones(4)}},
    )
    assert mesh.material.texture is None and node.label == 0
    np.testing.assert_allclose(views["ones"], views.label > 0, atol=1e-6)
    views = RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, overrides=group_by_target(edits))
    assert_views_match_edits(views, scene, CAMERA, edits)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_textures_opacity_and_materials_are_chosen_per_view(rng):
    (scene, (_, upper)), (first, second) = make_arm(shadows=True), rng.random((2, 2, 2, 3))
    floor, textures = scene.nodes[2].thing, [tr.Texture(first), tr.Texture(second)]
    edits = {
        (upper.thing.material, "texture"): [textures[0], None, textures[1]],
        (upper.thing.material, "color"): ["#ff8000", (0.1, 0.2, 0.3), "#ff8000"],
        (upper.thing.material, "opacity"): np.array([1, 0.5, 1]),
        (floor, "material"): [tr.UnlitMaterial(0.2), floor.material, tr.PhongMaterial(0.4)],
    }
    outputs = (*ALL_OUTPUTS, "albedo")
    views = RAY_RENDERER.render_views(scene, CAMERA, outputs, overrides=group_by_target(edits))
    assert_views_match_edits(views, scene, CAMERA, edits, RAY_RENDERER)


@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize("convert", [np.array, list])
def test_node_transforms_and_labels_are_overridden(rng, convert):
    scene, (lower, upper) = make_arm()
    lower.children[0].label = 0
    edits = {
        (upper, "position"): rng.uniform(-0.5, 0.5, (3, 3)),
        (upper, "rotation"): convert([tr.rotation(rng.normal(size=3), 50) for _ in range(3)]),
        (upper, "scale"): [1, 0.5, 1.2],
        (lower, "matrix"): make_poses(rng)[:, 0],
        (lower, "label"): [7, 0, 9],
        (upper, "label"): np.array([4, 5, 0]),
    }
    views = RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, overrides=group_by_target(edits))
    assert_views_match_edits(views, scene, CAMERA, edits)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_attributes_and_float64_positions_share_launches(rng, monkeypatch):
    monkeypatch.setattr(view_rendering, "MAX_DERIVED_PIXELS", 2 * 32 * 24)
    offset, square, scene = np.array([4e6, 0, -5e6]), make_square(9), tr.Scene()
    node, heights = scene.add(square, position=offset), np.array([0.25, 1, 2])
    views = RENDERER.render_views(
        scene,
        tr.CameraBatch.perspective(np.add(offset, [(0, 0, 5), (1, 0, 5), (0, 1, 6)]), offset),
        "position",
        poses={node: [tr.transform(np.add(offset, (0, 0, height))) for height in heights]},
        attributes={"local": square.positions},
    )
    expected = views["local"] + offset + np.multiply.outer(heights, (0, 0, 1))[:, None, None]
    np.testing.assert_allclose(views.position, expected, rtol=0, atol=1e-4)


@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize(("fisheye", "scale"), [(False, 1), (True, 0.25)])
def test_distorted_views_share_launches(rng, monkeypatch, fisheye, scale):
    monkeypatch.setattr(distorted_views, "MAX_TEXELS", 12_000)
    (scene, links), poses = make_arm(shadows=True), make_poses(rng)
    extrinsics = [tr.Camera.perspective(eye / 2).extrinsics() for eye in EYES]
    cameras = tr.CameraBatch.from_opencv(
        K * (scale, scale, 1), extrinsics, (32, 24), (-0.02, 0.001), fisheye=fisheye
    )
    views = RAY_RENDERER.render_views(scene, cameras, ALL_OUTPUTS, poses={links: poses})
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, cameras, edits, RAY_RENDERER)


@pytest.mark.usefixtures("forbid_serial_rendering", "automatic_rays")
def test_small_posed_views_share_launches_by_default(rng):
    (scene, links), poses = make_arm(shadows=True), make_poses(rng)
    views = RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, poses={links: poses})
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, CAMERA, edits)


@pytest.mark.vulkan_smoke
@pytest.mark.usefixtures("forbid_serial_rendering")
@pytest.mark.parametrize("has_normals", [False, True])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_vertices_are_overridden_by_kernels(rng, monkeypatch, has_normals, library):
    monkeypatch.setattr(view_pass, "MAX_GEOMETRY_WORDS", 12_000)  # two views
    monkeypatch.setattr(tables, "MIN_CULLED_TRIANGLES", 0)
    (scene, _), torus = make_arm(shadows=True), tr.shapes.torus(1.5, 0.3, 10, 6)
    geometry = tr.Geometry(torus.positions, torus.triangles, crease_degrees=70)
    scene.add(make_diffuse_mesh(geometry))
    phases, shape = np.arange(3)[:, None, None], (3, *torus.positions.shape)
    values = {
        "positions": torus.positions * (1 + phases / 4)
        + np.sin(torus.positions[:, ::-1] + phases) / 4,
        "colors": rng.random(shape),
    }
    values |= {"normals": torus.normals + rng.normal(0, 0.1, shape)} if has_normals else {}
    convert = pytest.importorskip(library).asarray
    edits = {(geometry, name): convert(np.float32(each)) for name, each in values.items()}
    views = RAY_RENDERER.render_views(scene, CAMERA, ALL_OUTPUTS, overrides=group_by_target(edits))
    assert_views_match_edits(views, scene, CAMERA, edits, RAY_RENDERER)


@pytest.mark.usefixtures("forbid_serial_rendering")
def test_skins_and_morphs_are_deformed_by_kernels(rng):
    (scene, links), sphere = make_arm(shadows=True), tr.shapes.sphere(0.7, 8)
    weights = rng.random((len(sphere.positions), 1))
    sphere.joints, sphere.joint_weights = (
        np.tile([0, 1], weights.shape),
        np.hstack([weights, 1 - weights]),
    )
    sphere.morph_positions, sphere.morph_weights = [sphere.positions * (1, 0, 0)], [0]
    node = scene.add(make_diffuse_mesh(sphere), position=(1, 0, 0))
    scene.add_rig([], [Skin(node, links, np.array([tr.transform((0, 0, 1))] * 2), [sphere], node)])
    poses, morphs = make_poses(rng), {(sphere, "morph_weights"): rng.random((3, 1))}
    views = RAY_RENDERER.render_views(
        scene, CAMERA, ALL_OUTPUTS, poses={links: poses}, overrides=group_by_target(morphs)
    )
    edits = {(link, "matrix"): poses[:, index] for index, link in enumerate(links)}
    assert_views_match_edits(views, scene, CAMERA, edits | morphs, RAY_RENDERER)


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (np.ones((2, 4, 2)), r"\[0\], of shape \(2, 4, 2\): .*shape Nx3"),
        (np.ones((2, 5, 3)), r"'positions'\] .*Vx4x3, not \(2, 5, 3\)"),
        (np.multiply.outer([1, np.nan], np.ones((4, 3))), r"\['positions'\]\[1\].*nan"),
    ],
)
def test_invalid_vertices_raise(positions, message):
    square = make_square()
    with pytest.raises(tr.Error, match=message):
        RENDERER.render_views(
            make_scene(square), CAMERA, "depth", overrides={square: {"positions": positions}}
        )


def test_poses_move_skins_and_mounted_cameras():
    square, scene, camera = make_square(9), tr.Scene(), make_front_camera()
    square.joints, square.joint_weights = np.zeros((4, 1), int), np.ones((4, 1))
    node, joint, mount = scene.add(square), scene.add(), scene.add(position=(0, 0, 5))
    skin = Skin(node, [joint], np.eye(4)[None], [square], joint)
    scene.add_rig([], [skin, CameraMount(mount, camera)])
    for posed_node, expected_depths in (joint, [4, 2]), (mount, [1, 3]):
        poses = {posed_node: [tr.transform((0, 0, z)) for z in (1, 3)]}
        depth = RENDERER.render_views(scene, camera, "depth", poses=poses).depth
        np.testing.assert_allclose(depth[:, 12, 16], expected_depths, rtol=1e-6)
    np.testing.assert_allclose(RENDERER.render(scene, camera, "depth").depth, 5, rtol=1e-6)


def test_serial_views_stay_on_the_device_until_the_end(rng, backend):
    if backend != "cpu":
        pytest.skip("CUDA is emulated on the CPU backend")
    (scene, links), matrices = make_arm(shadows=True), make_poses(rng)
    with emulate_cuda() as device:
        synchronization_counts = []
        for view_count in (3, 3, 1):
            device.cuda.call_counts.clear()
            poses = {links: matrices[:view_count]}
            RENDERER.render_views(scene, CAMERA, ("color", "depth"), poses=poses)
            synchronization_counts.append(device.cuda.call_counts["synchronize"])
    assert synchronization_counts[1:] == [1, 1]


def test_host_calls_do_not_grow_with_the_view_count(rng, backend):
    if backend != "cpu":
        pytest.skip("CUDA is emulated on the CPU backend")
    (scene, links), matrices, call_counts = make_arm(shadows=True), make_poses(rng), []
    with emulate_cuda() as device:
        for view_count in (12, 12, 3, 3):
            device.cuda.call_counts.clear()
            poses = {links: np.resize(matrices, (view_count, 2, 4, 4))}
            RAY_RENDERER.render_views(scene, CAMERA, poses=poses)
            call_counts.append([device.cuda.call_counts[name] for name in ("copy", "synchronize")])
    assert call_counts[1] == call_counts[3] and call_counts[1][1] == 1


def replace_element(values, index, value):
    values = np.array(values, float)
    values[index] = value
    return values


IDENTITIES = np.tile(np.eye(4), (3, 2, 1, 1))


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        (IDENTITIES[:, 0], r"poses\[.*must have shape Vx2x4x4, not \(3, 4, 4\)"),
        (IDENTITIES[:2], r"poses\[.*has shape \(2, 2, 4, 4\), but cameras has shape \(3,\)"),
        (replace_element(IDENTITIES, (2, 1, 0, 3), np.nan), r"\[2, 1, 0, 3\] is nan"),
        (replace_element(IDENTITIES, (1, 0, 3, 0), 2), r"\[1, 0\] must have \(0, 0, 0, 1\)"),
        (IDENTITIES * [1e20, 1e20, 1e20, 1], "too large for float32"),
    ],
)
def test_invalid_poses_raise(matrices, message):
    scene, links = make_arm()
    with pytest.raises(tr.Error, match=message):
        RENDERER.render_views(scene, [CAMERA] * 3, "depth", poses={links: matrices})


def test_a_node_cannot_be_posed_twice():
    scene, links = make_arm()
    with pytest.raises(tr.Error, match="more than once"):
        RENDERER.render_views(scene, poses={links: IDENTITIES, links[0]: IDENTITIES[:, 0]})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"colour": np.ones((3, 3))}, r"\['colour'\]: the attribute must be one of .*color"),
        ({"color": np.ones((2, 3))}, r"\['color'\] has shape \(2, 3\), but cameras .* \(3,\)"),
        ({"color": np.ones((3, 2))}, r"\['color'\]\[0\], of shape \(3, 2\): .*must have shape 3"),
        ({"color": replace_element(np.ones((3, 3)), 1, np.nan)}, r"\['color'\]\[1\].*not finite"),
        ({"shininess": 3.0}, "must have a leading axis of views"),
    ],
)
def test_invalid_overrides_raise(attributes, message):
    scene, links = make_arm()
    with pytest.raises(tr.Error, match=message):
        RENDERER.render_views(scene, [CAMERA] * 3, overrides={links[1].thing.material: attributes})


def test_a_node_override_of_the_wrong_shape_names_both_shapes():
    scene, links = make_arm()
    with pytest.raises(tr.Error, match=r"\['position'\]\[0\], of shape \(3, 2\): .*shape 3"):
        RENDERER.render_views(scene, CAMERA, overrides={links[0]: {"position": np.ones((3, 2))}})


def test_an_override_of_another_scenes_material_raises():
    with pytest.raises(tr.Error, match="is not in this scene"):
        RENDERER.render_views(make_arm()[0], overrides={tr.PhongMaterial(): {"color": [0.5]}})
