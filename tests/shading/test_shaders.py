"""User-defined surface and vertex shaders, under every rendering method."""

import inspect

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
)
from ti_render.backend.taichi_internal import kernel
from ti_render.backend.types import ti

SIZE = (32, 32)


@pytest.fixture(params=["raster", pytest.param("whitted", marks=pytest.mark.sweep), "path"])
def render(request, is_software_vulkan):
    if is_software_vulkan and request.param != "raster":
        pytest.skip("software Vulkan takes long to compile each traced variant")
    methods = {"raster": tr.Raster(1), "whitted": tr.Whitted(1), "path": tr.PathTrace(64, 1)}

    def render(scene, outputs=("radiance", "depth")):
        return tr.render(
            scene, make_front_camera(), size=SIZE, method=methods[request.param], outputs=outputs
        )

    return render


@tr.surface_shader
def ramp(surface, slope=0.25, tint="#ffffff", steps: int = 1):
    surface.color *= tint
    surface.color[0] = 0.5 + slope * surface.position.x
    for _ in range(steps):
        surface.color.y *= surface.uv[1]


@tr.surface_shader
def emissive_cutout(surface, radius=0.5):
    surface.normal = ti.Vector([0.0, 0.6, 0.8])
    surface.emission = ti.Vector([0.0, 0.0, 0.25]) * surface.to_eye.z
    if surface.position.xy.norm() < radius:
        surface.alpha = 0.0


@tr.vertex_shader
def tilt(vertex, slope=0.75):
    vertex.position.z += slope * vertex.position.x


@tr.vertex_shader
def inflate(vertex, by=0.25):
    vertex.position += by * vertex.normal
    vertex.color = ti.Vector([1.0, 0.5, ti.select(vertex.index >= 0, 0.25, 0.0)])


def test_surface_shader_reads_world_position_uv_and_parameters(render, device):
    shader = ramp(tint=(1, 1, 0.5))
    scene = tr.Scene()
    scene.add(make_unlit_mesh(make_square(), shader=shader), position=(0, 0, 1))
    x, y, _ = compute_pixel_centers(SIZE).transpose(2, 0, 1)
    v = 0.5 - y / 2
    expected = np.dstack([0.5 + x / 4, v, 0 * v + 0.5])
    np.testing.assert_allclose(render(scene).radiance, expected, atol=2e-3)

    compiled = set(device.get_or_create(kernel.create_variant_cache))
    shader.slope, shader.steps, shader.tint = -0.5, 2, 1
    expected = np.dstack([0.5 - x / 2, v * v, 0 * v + 1])
    np.testing.assert_allclose(render(scene).radiance, expected, atol=2e-3)
    assert set(device.get_or_create(kernel.create_variant_cache)) == compiled
    assert ramp.slope == 0.25


def test_materials_share_a_shader_with_separate_parameter_values(render):
    scene = tr.Scene()
    for x, blue in ((-1, 0.2), (0, None), (1, 0.9)):
        shader = None if blue is None else ramp(tint=(1, 1, blue))
        scene.add(
            make_unlit_mesh(make_square(), 1.0, shader=shader),
            position=(x * 2 / 3, 0, 0),
            scale=(1 / 3, 1, 1),
        )
    np.testing.assert_allclose(render(scene).radiance[16, [4, 16, 28], 2], [0.2, 1, 0.9], atol=1e-3)


def test_shader_alpha_affects_color_depth_and_shadows(render):
    scene = make_scene(
        make_diffuse_mesh(make_square(), 0.5, shader=emissive_cutout),
        make_diffuse_mesh(make_square(z=-1)),
        tr.DirectionalLight(),
    )
    frame, distance = render(scene), np.linalg.norm(compute_pixel_centers(SIZE), axis=-1)
    hole, solid = distance < 0.4, (distance > 0.6) & (distance < 0.9)
    np.testing.assert_allclose(frame.depth[hole], 6, rtol=1e-5)
    np.testing.assert_allclose(frame.depth[solid], 5, rtol=1e-5)
    np.testing.assert_allclose(frame.radiance[hole].mean(axis=0)[:2], 1, atol=0.01)
    np.testing.assert_allclose(frame.radiance[solid].mean(axis=0), (0.4, 0.4, 0.65), atol=0.01)


def test_a_vertex_shader_moves_depth_and_normals(render, device):
    geometry = make_square(2, normals=[(0, 0, 1)] * 4)
    geometry.shader = shader = tilt()
    scene = make_scene(make_diffuse_mesh(geometry), make_directional_light())
    x = compute_pixel_centers(SIZE)[..., 0]
    frame = render(scene)
    np.testing.assert_allclose(frame.depth, 5 - 0.75 * x, rtol=1e-5)
    np.testing.assert_allclose(frame.radiance, 0.8, atol=2e-3)

    compiled = set(device.get_or_create(kernel.create_variant_cache))
    shader.slope = -1
    np.testing.assert_allclose(render(scene).depth, 5 + x, rtol=1e-5)
    assert set(device.get_or_create(kernel.create_variant_cache)) == compiled
    geometry.shader = None
    frame = render(scene)
    np.testing.assert_allclose(frame.depth, 5, rtol=1e-5)
    np.testing.assert_allclose(frame.radiance, 1, atol=2e-3)


@pytest.mark.parametrize("has_normals", [True, False])
def test_a_vertex_shader_reads_normals_and_sets_colours(has_normals):
    sphere = tr.shapes.sphere(0.5, 96)
    sphere.normals, sphere.shader = sphere.normals if has_normals else None, inflate
    frame = tr.render(
        make_scene(make_unlit_mesh(sphere)),
        make_front_camera(),
        size=(33, 33),
        outputs=("radiance", "depth"),
    )
    assert frame.depth[16, 16] == pytest.approx(5 - 0.75, abs=2e-3)
    np.testing.assert_allclose(frame.radiance[16, 16], (1, 0.5, 0.25), atol=1e-5)


def test_vertex_shader_reads_rest_normals_after_morph_weights_are_cleared():
    square = make_square(2, normals=[(0, 0, 1)] * 4)
    square.morph_normals, square.shader = np.tile([0, 0, -2], (1, 4, 1)), inflate
    scene = make_scene(make_unlit_mesh(square))
    for square.morph_weights, depth in (([1], 5.25), (None, 4.75)):
        actual = tr.render(scene, make_front_camera(), size=(2, 2), outputs="depth").depth
        np.testing.assert_allclose(actual, depth, rtol=1e-5)


def test_bounds_and_framing_follow_a_vertex_shader():
    square, spheres = make_square(), tr.Spheres([(2, 0, 0)], 0.5)
    square.shader = spheres.shader = shader = tilt(slope=8)
    scene = make_scene(make_unlit_mesh(square))
    np.testing.assert_allclose(scene.bounds, [(-1, -1, -8), (1, 1, 8)])
    is_covered = tr.render(scene, size=(32, 24), outputs="depth").depth > 0
    assert is_covered.any() and not is_covered[[0, -1]].any() and not is_covered[:, [0, -1]].any()
    shader.slope = 2
    np.testing.assert_allclose(scene.bounds[:, 2], (-2, 2))
    np.testing.assert_allclose(make_scene(spheres).bounds[:, 2], (3.5, 4.5))


def test_emitter_lights_the_scene_from_where_its_vertex_shader_moves_it():
    """A sphere of radiance L and radius r, at a height h, gives a white floor L r^2 / h^2."""
    lamp = tr.Spheres([(1, 0, 0)], 0.1, material=tr.PhongMaterial(0, emission=400))
    lamp.shader = tilt(slope=4)
    scene = make_scene(make_diffuse_mesh(make_square(2)), lamp)
    camera = tr.Camera.orthographic((1, 0, 1), (1, 0, 0), height=0.1)
    radiance = tr.render(scene, camera, size=(2, 2), outputs="radiance").radiance
    np.testing.assert_allclose(radiance, 400 * 0.1**2 / 4**2, rtol=0.02)


def test_a_vertex_shader_moves_spheres_into_view():
    spheres = tr.Spheres([(0.5, 0, 20)], 0.25)
    spheres.shader = tilt(slope=-40)
    depth = tr.render(make_scene(spheres), make_front_camera(1), size=(2, 1), outputs="depth").depth
    assert tr.cast_rays(make_scene(spheres), (0.5, 0, 5), (0, 0, -1)).distance == pytest.approx(
        4.75
    )
    np.testing.assert_allclose(depth, [[0, 4.75]], rtol=1e-5)


def test_shader_compile_error_reports_file_and_line():
    @tr.surface_shader
    def broken(surface):
        surface.color *= 0.5
        surface.color += no_such_name  # noqa: F821

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(tr.Error, match=rf"test_shaders.py:{line}: .*no_such_name"):
        tr.render(make_scene(make_unlit_mesh(make_square(), shader=broken)), size=SIZE)

    @tr.vertex_shader
    def wrong_dimension(vertex):
        vertex.position = ti.Vector([1.0, 2.0])

    line, geometry = inspect.currentframe().f_lineno - 2, make_square()
    geometry.shader = wrong_dimension
    with pytest.raises(tr.Error, match=rf"test_shaders.py:{line}: "):
        tr.render(make_scene(geometry), size=SIZE)
    assert (
        tr.render(
            make_scene(make_unlit_mesh(make_square())), make_front_camera(), size=SIZE
        ).color.min()
        == 255
    )


def sets_unknown_field(surface):
    surface.colour = 1


def sets_read_only_field(surface):
    surface.position.x = 1


def returns_a_value(surface):
    return surface.color


def has_no_default(surface, time):
    surface.alpha = time


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (sets_unknown_field, "no colour"),
        (sets_read_only_field, "cannot be changed"),
        (returns_a_value, "not return"),
        (has_no_default, "time needs a default"),
    ],
)
def test_invalid_shader_source_fails_at_decoration(function, cause):
    with pytest.raises(tr.Error, match=rf"test_shaders.py:\d+: .*{cause}"):
        tr.surface_shader(function)


def test_invalid_shader_usage_reports_its_cause():
    with pytest.raises(tr.Error, match="no parameter 'slop'"):
        ramp(slop=1)
    with pytest.raises(tr.Error, match="tint"):
        ramp(tint=(1, 2))
    with pytest.raises(tr.Error, match="shader"):
        tr.PhongMaterial(shader=tilt)
    with pytest.raises(tr.Error, match="no uvs"):
        tr.render(make_scene(make_unlit_mesh(make_square(uvs=None), shader=ramp)), size=SIZE)


@tr.surface_shader
def cut_front(surface):
    if surface.position.z > 0.2:
        surface.alpha = 0.0


@pytest.mark.sweep
def test_alpha_masked_sphere_shows_its_far_intersection(render):
    material = tr.UnlitMaterial(1, alpha_mode="mask", shader=cut_front)
    frame = render(make_scene(tr.Spheres([(0, 0, 0)], 0.5, material=material)))
    center_depth = render(make_scene(make_unlit_mesh(make_square()))).depth[16, 16]
    assert frame.depth[16, 16] == pytest.approx(center_depth + 0.5, abs=0.02)
    assert frame.radiance[16, 16] == pytest.approx(1, abs=1e-3)
