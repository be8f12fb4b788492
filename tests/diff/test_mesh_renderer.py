import math
import re

import numpy as np
import pytest
import torch

import ti_render as tr
import ti_render.diff as dr
from tests.support.diff_checks import assert_close, assert_matches_finite_differences, make_sphere
from ti_render.core.color import decode_srgb

SIZE = (48, 36)
K = [[50.0, 0, 25], [0, 45, 16], [0, 0, 1]]
PERSPECTIVE = tr.Camera.perspective((1.5, 2, 2.5))
CAMERAS = {
    "perspective": PERSPECTIVE,
    "near-and-far": tr.Camera.perspective((1.5, 2, 2.5), near=2.8, far=3.8),
    "eye-inside": tr.Camera.perspective((1, 0.1, 0), (0, 0, 1), fov=100),
    "orthographic": tr.Camera.orthographic((1.5, 2, 2.5), height=3),
    "orthographic-near": tr.Camera.orthographic((0.1, 0.2, 0.3), height=3),
    "opencv": tr.Camera.from_opencv(K, PERSPECTIVE.extrinsics(), SIZE),
}
SQUARE = {
    "vertices": [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)],
    "triangles": [(0, 1, 2), (0, 2, 3)],
}
SQUARE_UVS = [(0, 1), (1, 1), (1, 0), (0, 0)]
FRONT_CAMERA = tr.Camera.orthographic((0, 0, 5), height=2)


@pytest.mark.parametrize("shading", ["phong", "flat"])
@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_matches_the_renderer(camera, shading, rng):
    torus = tr.shapes.torus(1, 0.4, 16, 8)
    torus.colors = rng.random((len(torus.positions), 3))
    lights = [
        tr.DirectionalLight((-1, -2, 0), color="#ffd0a0", shadows=False),
        tr.PointLight((1, 0.2, 0.3), intensity=0.5, range=3, shadows=False),
        tr.SpotLight((0, 3, 2), (0, -3, -1), intensity=20, outer_degrees=25, shadows=False),
    ]
    scene, material = tr.Scene("#203040", ambient=0.1), {"specular": 0.2, "shininess": 12}
    for scene_object in (tr.Mesh(torus, tr.PhongMaterial(shading=shading, **material)), *lights):
        scene.add(scene_object)
    expected = tr.Renderer(SIZE, tr.Raster(msaa=1)).render(scene, camera, ("radiance", "depth"))
    actual = dr.render(
        camera,
        torus.positions,
        torus.triangles,
        SIZE,
        colors=torus.colors,
        normals=torus.normals,
        shading=shading,
        lights=lights,
        ambient=0.1,
        background="#203040",
        **material,
    )
    radiance, depth, mask = (each.cpu().numpy() for each in actual)
    assert mask.mean() > 0.05
    assert np.mean(mask != (expected.depth > 0)) < 0.002
    assert np.mean(np.abs(depth - expected.depth) > 1e-3) < 0.002
    assert np.mean(np.abs(radiance - expected.radiance).max(axis=-1) > 3e-3) < 0.005


def test_texture_has_its_top_row_first_and_own_indices():
    texels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3) * 5
    frame = dr.render(
        FRONT_CAMERA,
        **SQUARE,
        size=(4, 4),
        texture=texels,
        uvs=SQUARE_UVS[::-1],
        uv_triangles=torch.tensor([(3, 2, 1), (3, 1, 0)]),
    )
    assert_close(frame.radiance, torch.tensor(decode_srgb(texels / 255)))


def test_default_normals_of_a_sphere_point_outwards():
    points, tri = make_sphere(32)
    light = dr.TensorLight(direction=(0, 0, -1))
    frame = dr.render(FRONT_CAMERA, points, tri, (32, 32), lights=light)
    is_inner = frame.depth * frame.mask > 0
    assert_close(frame.radiance[is_inner][:, 0], 5 - frame.depth[is_inner], 0.04)


def make_smooth_arguments():
    """A square that fills the view, so that the image is a smooth function of every tensor."""
    return {
        "vertices": 4 * torch.tensor(SQUARE["vertices"]) + 0.3 * torch.rand(4, 3),
        "colors": 0.5 + torch.rand(4, 3),
        "texture": torch.rand(5, 4, 3),
        "uvs": torch.tensor(SQUARE_UVS) * 1.3,
        "normals": torch.tensor([0, 0, 1]) + 0.3 * torch.rand(4, 3),
        "ambient": torch.rand(3),
        "specular": 0.5 + torch.rand(3),
        "shininess": torch.tensor(5.0),
        "camera_from_world": torch.tensor(
            tr.Camera.perspective((0.3, 0.2, 4)).extrinsics()
        ).float(),
        "K": torch.tensor([[20.0, 0, 6], [0, 20, 5], [0, 0, 1]]),
        "direction": torch.tensor([0.3, 0.2, -1]),
        "position": torch.tensor([0.5, 0.5, 2]),
        "intensity": 3 + torch.rand(3),
    }


@pytest.mark.parametrize("name", make_smooth_arguments())
def test_gradient_matches_finite_differences(name):
    arguments = make_smooth_arguments()

    def render(value):
        values = arguments | {name: value}
        lights = [
            dr.TensorLight(direction=values.pop("direction")),
            dr.TensorLight(position=values.pop("position"), intensity=values.pop("intensity")),
        ]
        # Edge gradients are not derivatives of a point-sampled image, and this has no silhouette.
        frame = dr.render(
            PERSPECTIVE,
            triangles=SQUARE["triangles"],
            size=(12, 10),
            lights=lights,
            antialias=True,
            **values,
        )
        return torch.cat([frame.radiance, frame.depth[..., None]], dim=-1)

    step = {"K": 0.02, "shininess": 0.05, "vertices": 5e-3}.get(name, 1e-3)
    assert_matches_finite_differences(render, arguments[name], step)


@pytest.mark.parametrize("antialias", [False, True])
def test_silhouette_gradients_of_mask_radiance_and_depth(antialias):
    """A square of side 2 s at depth 5 covers s^2 of the view."""
    scale = torch.tensor(0.61, requires_grad=True)
    vertices = scale * torch.tensor(SQUARE["vertices"])
    frame = dr.render(
        FRONT_CAMERA, vertices, SQUARE["triangles"], (64, 64), colors=0.5, antialias=antialias
    )
    for image, value in zip(frame, (0.5, 5, 1), strict=True):
        (gradient,) = torch.autograd.grad(image.mean(), scale, retain_graph=True)
        assert gradient.item() == pytest.approx(2 * 0.61 * value, rel=0.04)


def test_pose_fit_converges():
    box, camera = tr.shapes.box((1.6, 1, 0.6)), PERSPECTIVE

    def render(pose):
        vertices = dr.transform_points(box.positions, pose[:3], pose[3:])
        return dr.render(camera, vertices, box.triangles, (48, 48), colors=box.normals / 2 + 0.5)

    expected = torch.tensor([0.3, -0.2, 0.1, 0.2, -0.1, 0.15])
    target, pose = render(expected), torch.zeros(6, requires_grad=True)
    optimizer = torch.optim.Adam([pose], 0.03)
    for step in range(70):
        optimizer.param_groups[0]["lr"] = 0.04 * 0.97**step
        optimizer.zero_grad()
        (render(pose).radiance - target.radiance).square().mean().backward()
        optimizer.step()
    assert (pose - expected).abs().max() < 0.04


def test_view_axes_broadcast():
    points, tri = make_sphere(8)
    cameras, scales = [PERSPECTIVE, FRONT_CAMERA], torch.tensor([0.5, 0.9])[:, None, None]
    directions, backgrounds = torch.randn(2, 3), torch.rand(2, 6, 8, 3)

    def render(camera, scale, direction, background):
        light = dr.TensorLight(direction)
        return dr.render(camera, points * scale, tri, (8, 6), lights=light, background=background)

    batch = render(cameras, scales, directions, backgrounds)
    for index, arguments in enumerate(zip(cameras, scales, directions, backgrounds, strict=True)):
        for actual, expected in zip(batch, render(*arguments), strict=True):
            assert_close(actual[index], expected)
    assert render(PERSPECTIVE, scales[:1], directions[0], 0).mask.shape == (1, 6, 8)


@pytest.mark.parametrize(
    "changes",
    [
        {"camera_from_world": [PERSPECTIVE.extrinsics()]},
        {"K": [K]},
        {"K": torch.tensor([K], requires_grad=True)},
        {"lights": dr.TensorLight(direction=[(0, 0, -1)])},
        {"lights": dr.TensorLight(position=(0, 0, 1), intensity=[(1.0, 1, 1)])},
    ],
)
def test_view_axis_of_length_one_is_kept(changes):
    assert dr.render(PERSPECTIVE, size=(4, 3), **SQUARE, **changes).mask.shape == (1, 3, 4)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_unsigned_integers_are_srgb_only_in_colors(dtype):
    frame = dr.render(
        tr.Camera.orthographic((1, 1, 5), (1, 1, 0), height=1),
        (np.array(SQUARE["vertices"]) + 1).astype(dtype),
        SQUARE["triangles"],
        (4, 4),
        texture=np.full((2, 2, 3), np.iinfo(dtype).max // 5, dtype),
        uvs=SQUARE_UVS,
    )
    assert_close(frame.depth, torch.full((4, 4), 4.0))
    assert_close(frame.radiance, torch.full((4, 4, 3), ((0.2 + 0.055) / 1.055) ** 2.4))


def test_autocast_does_not_move_a_highlight():
    camera = tr.Camera.perspective((1.504, 2.008, 2.508))  # between bfloat16 values

    def render():
        light = dr.TensorLight(direction=(1.5, 2, -2.5))
        return dr.render(camera, size=(12, 12), lights=light, specular=1.0, **SQUARE).radiance

    expected = render()
    with torch.autocast(expected.device.type, torch.bfloat16):
        assert_close(render(), expected)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_vertex_drops_only_its_triangles(value):
    def render(triangles, last_vertex):
        vertices = torch.tensor([*SQUARE["vertices"][:3], last_vertex], requires_grad=True)
        pose = torch.tensor(PERSPECTIVE.extrinsics(), requires_grad=True)
        options = {"camera_from_world": pose, "lights": dr.TensorLight(position=(0, 0, 2))}
        radiance = dr.render(PERSPECTIVE, vertices + 0.5, triangles, (12, 12), **options).radiance
        return radiance, *torch.autograd.grad(radiance.sum(), (vertices, pose))

    actual = render(SQUARE["triangles"], (value, 1, 0))
    for pair in zip(actual, render(SQUARE["triangles"][:1], (0.0, 0, 0)), strict=True):
        assert_close(*pair)


def test_intrinsics_describe_the_cameras_own_size():
    points, tri = make_sphere(8)
    placeholder = tr.Camera.from_opencv(np.eye(3), size=SIZE)
    actual = dr.render(
        placeholder, points, tri, (24, 18), K=K, camera_from_world=PERSPECTIVE.extrinsics()[:3]
    )
    assert_close(actual.depth, dr.render(CAMERAS["opencv"], points, tri, (24, 18)).depth)


def test_empty_mesh_shows_the_background():
    vertices = torch.zeros(0, 3, requires_grad=True)
    frame = dr.render(PERSPECTIVE, vertices, [], (4, 3), lights=tr.PointLight(), background=0.25)
    frame.radiance.sum().backward()
    assert (frame.radiance == 0.25).all() and not frame.mask.any()


def test_transform_points_rotates_and_has_a_gradient_at_zero():
    points, vector = torch.randn(5, 3), torch.tensor([0.4, -2, 1])
    matrix = tr.transform((1, 2, 3), tr.rotation(vector.tolist(), math.degrees(vector.norm())))
    expected = points.double() @ torch.tensor(matrix[:3, :3]).T + torch.tensor(matrix[:3, 3])
    assert_close(dr.transform_points(points, vector.expand(2, 3), (1, 2, 3))[1], expected)
    assert_matches_finite_differences(
        lambda vector: dr.transform_points(points, vector, (0, 0, 0)), torch.zeros(3)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"camera": None}, "cameras must be a Camera"),
        ({"camera": tr.Camera.from_opencv(K, size=SIZE, distortion=[0.1])}, "lens distortion"),
        ({"camera": [PERSPECTIVE, CAMERAS["opencv"]], "size": None}, "different sizes"),
        ({"camera": [PERSPECTIVE] * 2, "colors": np.ones((3, 4, 3))}, "camera has 2, colors has 3"),
        ({"vertices": np.zeros((4, 2))}, "vertices must have shape [V, 3] or [N, V, 3]"),
        ({"triangles": torch.tensor([(0, 1, 2**32)])}, "triangles[0, 2] is 2147483647"),
        ({"colors": np.ones((5, 3))}, "colors must have shape"),
        ({"colors": (255, 0, 0)}, "colors holds large integers"),
        ({"colors": [(255, 0, 0)] * 4}, "colors holds integers above 1"),
        ({"texture": np.full((2, 2, 3), 9), "uvs": SQUARE_UVS}, "texture holds integers above 1"),
        ({"texture": np.ones((2, 2, 3))}, "texture needs uvs"),
        ({"texture": np.ones((2, 2, 3)), "uvs": np.ones((3, 2))}, "but uvs has 3 vertices"),
        ({"lights": [dr.TensorLight()]}, "lights[0] must have either a direction or a position"),
        ({"lights": ["sun"]}, "lights[0] must be a tr.Light"),
        ({"K": K}, "K needs a perspective camera"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_argument_is_named(changes, message):
    with pytest.raises(tr.Error, match=re.escape(message)):
        dr.render(**{"camera": FRONT_CAMERA, "size": (4, 4), **SQUARE} | changes)
