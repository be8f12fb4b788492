"""Shadow maps resolve what the camera sees at any mix of scales, and do not leak at creases."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_scene, normalize
from ti_render.raster.passes import shadows

SIZE = (96, 72)
LIGHT_KINDS = ("directional", "point", "spot")


def render_red(scene, camera, method=None, size=SIZE):
    method = method or tr.Raster(msaa=1)
    return tr.render(scene, camera, size=size, method=method, outputs=["radiance"]).radiance[..., 0]


def make_light(kind, to_light, distance):
    """Return a light whose irradiance at the origin is pi."""
    if kind == "directional":
        return tr.DirectionalLight(-to_light, intensity=np.pi)
    position, intensity = to_light * distance, np.pi * distance**2
    if kind == "point":
        return tr.PointLight(position, intensity=intensity)
    return tr.SpotLight(
        position, -to_light, intensity=intensity, inner_degrees=50, outer_degrees=55
    )


def make_direction(azimuth, elevation):
    return normalize(np.array([np.cos(azimuth), np.tan(elevation), np.sin(azimuth)]))


def add_distant_object(scene, scale=1.0):
    scene.add(make_diffuse_mesh(tr.shapes.box(scale)), position=np.multiply((-2e3, 1, 3e3), scale))


def make_cube_scene(light, **options):
    """Return a unit cube on a large ground, with an equal cube far away."""
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(1e4)), *filter(None, [light]), **options)
    scene.add(make_diffuse_mesh(tr.shapes.box()), position=(0, 0.5, 0))
    add_distant_object(scene)
    return scene


def assert_matches_whitted(scene, camera, max_edge_pixels=4):
    """`Raster` may differ only near an edge of the ray-traced image."""
    actual, expected = render_red(scene, camera), render_red(scene, camera, tr.Whitted())
    window_size = 2 * max_edge_pixels + 1
    windows = sliding_window_view(np.pad(expected, max_edge_pixels, "edge"), (window_size,) * 2)
    is_uniform = np.ptp(windows, axis=(2, 3)) < 0.05
    assert (abs(actual - expected)[is_uniform] > 0.06).sum() <= 1  # a sub-pixel shadow may be seen
    assert (expected < 0.1).sum() > 20
    assert (actual < 0.25).sum() == pytest.approx((expected < 0.25).sum(), rel=0.15, abs=20)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("projection", ["wide", "telephoto", "orthographic"])
@pytest.mark.parametrize("light_kind", LIGHT_KINDS)
@pytest.mark.parametrize("outlier", ["object", "particle", "vertices"])
def test_near_shadows_match_whitted_despite_an_outlier(outlier, light_kind, projection, seed):
    rng = np.random.default_rng([seed, *f"{outlier}{light_kind}{projection}".encode()])
    scale, azimuth = 10 ** rng.uniform(-3, 2), rng.uniform(0, 2 * np.pi)
    to_light = make_direction(azimuth, rng.uniform(0.6, 1.1))
    light = make_light(light_kind, to_light, scale * 10 ** rng.uniform(1, 3))
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(scale * 10 ** rng.uniform(2, 4))), light)
    centers = rng.uniform((-1, 0.5, -1), (1, 1, 1), (3, 3)) * scale
    far_position = make_direction(rng.uniform(0, 7), 0.01) * scale * 10 ** rng.uniform(2, 5)
    if outlier == "particle":
        far_position = np.array([0, -(10 ** rng.uniform(3, 9)) * scale, 0])
    centers, cube = np.vstack([centers, far_position]), tr.shapes.box(scale)
    if outlier == "object":
        for center in centers:
            scene.add(make_diffuse_mesh(cube), position=center)
    elif outlier == "particle":
        scene.add(tr.Spheres(centers, scale / 2, material=tr.PhongMaterial(1, specular=0)))
    else:
        positions = (cube.positions + centers[:, None]).reshape(-1, 3)
        triangles = cube.triangles + len(cube.positions) * np.arange(4)[:, None, None]
        scene.add(make_diffuse_mesh(tr.Geometry(positions, triangles.reshape(-1, 3))))
    to_eye = make_direction(azimuth + rng.uniform(2, 4), rng.uniform(0.7, 1.3)) * scale
    camera = {
        "wide": tr.Camera.perspective(to_eye * 5, fov=60),
        "telephoto": tr.Camera.perspective(to_eye * 150, fov=2),
        "orthographic": tr.Camera.orthographic(to_eye * 20, height=5 * scale),
    }[projection]
    assert_matches_whitted(scene, camera)


@pytest.mark.parametrize("light_kind", LIGHT_KINDS)
def test_shadows_match_whitted_from_the_foreground_to_the_horizon(light_kind):
    light = make_light(light_kind, make_direction(-1.2, 0.8), 3e3)
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(1e4)), light)
    for distance, side in zip((3, 12, 60, 500), (-0.3, 0.3, -0.3, 0.2), strict=True):
        position = np.multiply((side, 0.1, -1), distance)
        scene.add(make_diffuse_mesh(tr.shapes.box(distance / 5)), position=position)
    assert_matches_whitted(scene, tr.Camera.perspective((0, 1.2, 0), (0, 0, -6), fov=50))


def test_particle_parked_along_the_light_keeps_depths_precise():
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(40)), tr.DirectionalLight((0, -1, 0)))
    scene.add(tr.Spheres([(0, 2, 0), (0, -1e9, 0)], 1, material=tr.PhongMaterial(1, specular=0)))
    assert_matches_whitted(scene, tr.Camera.perspective((0, 1, 4), fov=40))


@pytest.mark.parametrize("obstacle", ["back face", "window", "catcher"])
def test_receivers_are_found_behind_invisible_surfaces(obstacle):
    light = make_light("directional", make_direction(0, 0.7), 1)
    scene, camera = make_cube_scene(light), tr.Camera.orthographic((0, 50, 0.01), height=4)
    expected = render_red(scene, camera)
    material = {
        "back face": tr.UnlitMaterial(double_sided=False),
        "window": tr.UnlitMaterial(0, opacity=0.5),
        "catcher": tr.ShadowCatcher(),
    }[obstacle]
    rotation = tr.rotation((1, 0, 0), 180 * (obstacle == "back face"))
    scene.add(tr.Mesh(tr.shapes.plane(9), material), position=(0, 40, 0), rotation=rotation)
    actual = render_red(scene, camera) * (2 if obstacle == "window" else 1)
    assert abs(actual - expected).mean() < 0.005 and (expected < 0.1).mean() > 0.03


def test_shadow_catcher_gets_a_near_shadow():
    scene = make_cube_scene(make_light("directional", make_direction(0, np.pi / 4), 1))
    scene.nodes[0].thing.material = tr.ShadowCatcher()
    frame = tr.render(scene, tr.Camera.orthographic((0, 9, 1e-3), height=4), size=(64, 64))
    # The cube and its shadow each cover a unit square, which is 16 pixels wide.
    assert frame.color[..., 3].sum() / 255 == pytest.approx(2 * 16**2, rel=0.05)


def test_ambient_occlusion_survives_a_distant_object():
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(1e4)), ambient=1)
    scene.add(tr.Spheres([(0, 1.5, 0), (3e3, 1.5, 2e3)], 1))
    camera = tr.Camera.orthographic((0, 0.01, 1e-7), height=4, near=0.001)
    actual = render_red(scene, camera, tr.Raster(ambient_occlusion=True), (32, 32))
    x = (np.arange(32) + 0.5) / 8 - 2
    error = actual - (1 - 1.5 / (x**2 + x[:, None] ** 2 + 1.5**2) ** 1.5)
    assert abs(error.mean()) < 0.02 and abs(error).max() < 0.15


def test_soft_shadow_stays_soft_beside_a_distant_object():
    camera, images = tr.Camera.orthographic((0, 9, 1e-3), height=4), []
    scene = make_cube_scene(tr.DirectionalLight((-1, -1, 0), size_degrees=7))
    for scene.nodes[-1].visible in (True, False):
        images.append(render_red(scene, camera))
    assert abs(images[0] - images[1]).mean() < 0.004


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_ground", [False, True])
@pytest.mark.parametrize("light_kind", [*LIGHT_KINDS, "soft"])
def test_closed_room_is_dark_along_its_edges(light_kind, has_ground, seed):
    rng = np.random.default_rng(seed)
    azimuth = rng.uniform(0.3, 1.3) + seed * np.pi / 2
    to_light = make_direction(azimuth, rng.uniform(0.4, 1.1))
    light = make_light(light_kind.replace("soft", "directional"), to_light, 12)
    if light_kind == "soft":
        light.size_degrees = 5
    scene = make_scene(make_diffuse_mesh(tr.shapes.box(4)), light)
    if has_ground:
        scene.add(make_diffuse_mesh(tr.shapes.plane(20)), position=(0, -1.9, 0))
    camera = tr.Camera.perspective((0, 0, 0), rng.normal(size=3), fov=110)
    lit_pixels = np.argwhere(render_red(scene, camera, tr.Raster(), (160, 120)) > 1e-3)[:, ::-1]
    # Where three surfaces meet, no texel may be on the blocker.
    corners = list(itertools.product((-2, 2), (-1.9 if has_ground else -2, 2), (-2, 2)))
    offsets = lit_pixels[:, None] - camera.project(corners, size=(160, 120))
    assert (np.linalg.norm(offsets, axis=2) < 2.5).any(axis=1).all() and len(lit_pixels) <= 4


def test_lit_crease_has_no_dark_line():
    light = make_light("directional", make_direction(0.7, 0.8), 1)
    scene, images = make_cube_scene(light), []
    camera = tr.Camera.orthographic((3, 2, 0), (0.5, 0, 0), height=0.5)
    for light.shadows in (True, False):
        images.append(render_red(scene, camera))
    assert_allclose(*images, atol=0.15)


def test_image_does_not_depend_on_earlier_frames():
    cameras = [tr.Camera.perspective((x, 2, 4), fov=fov) for x, fov in [(1, 60), (1.1, 60), (9, 9)]]
    light = make_light("directional", make_direction(0, 0.7), 1)
    scene = make_cube_scene(light)
    for camera in (*cameras, cameras[0]):
        assert_array_equal(render_red(scene, camera), render_red(make_cube_scene(light), camera))


def test_batched_views_get_their_own_detail_maps():
    scene = make_cube_scene(make_light("directional", make_direction(0, 0.7), 1))
    cameras = [tr.Camera.perspective((1, 2, 4)), tr.Camera.perspective((0, 9e3, 9e3))][::-1]
    renderer = tr.Renderer(SIZE)
    expected = [renderer.render(scene, camera).color for camera in cameras]
    assert_array_equal(renderer.render_views(scene, cameras).color, expected)


@pytest.fixture
def call_counts(monkeypatch):
    """How many shadow maps and receiver prepasses have been drawn."""
    counts = {"_draw_map": 0, "sample_receivers": 0}

    def count_call(name, function, *arguments):
        counts[name] += 1
        return function(*arguments)

    for name in counts:
        wrapper = functools.partial(count_call, name, getattr(shadows, name))
        monkeypatch.setattr(shadows, name, wrapper)
    return counts


@pytest.mark.parametrize("light_kind", LIGHT_KINDS)
def test_orbiting_an_object_draws_one_map_and_no_prepass(light_kind, call_counts):
    light = make_light(light_kind, make_direction(0, 0.9), 6)
    scene = make_scene(make_diffuse_mesh(tr.shapes.box()), light)
    scene.add(make_diffuse_mesh(tr.shapes.plane(1e3)), position=(0, -0.5, 0))
    for azimuth in range(6):
        render_red(scene, tr.Camera.perspective(make_direction(azimuth, 0.4) * 3), size=(512, 384))
    assert call_counts == {"_draw_map": 1, "sample_receivers": 0}


def test_detail_maps_stay_cached_while_the_camera_barely_moves(call_counts):
    scene = make_cube_scene(make_light("directional", make_direction(0, 0.7), 1))
    render_red(scene, tr.Camera.perspective((1, 4, 3)))
    map_count = call_counts["_draw_map"]
    for x in (1, 1.001, 1.002):
        render_red(scene, tr.Camera.perspective((x, 4, 3)))
    assert call_counts == {"_draw_map": map_count, "sample_receivers": 3} and map_count > 1
