"""Direct lighting and Phong materials, against NumPy implementations of their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    assert_frames_close,
    compute_pixel_centers,
    interpolate_vertex_values,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    normalize,
    render_frame,
)

pytestmark = pytest.mark.vulkan_smoke

SIZE = (40, 40)
POINTS = compute_pixel_centers(SIZE)
UP = np.array([0.0, 0, 1])
COLOR = np.array([0.7, 0.4, 0.1])


def dot(a, b):
    return np.sum(a * b, axis=-1, keepdims=True)


def compute_incident_light(light, points):
    """Return unit vectors from `points` to `light`, and its irradiance at normal incidence."""
    intensity = light.color * light.intensity
    if isinstance(light, tr.DirectionalLight):
        return -normalize(light.direction), intensity
    offset = light.position - points
    if isinstance(light, tr.SpotLight):  # KHR_lights_punctual
        inner, outer = np.cos(np.radians([light.inner_degrees, light.outer_degrees]))
        ramp = (dot(-normalize(offset), normalize(light.direction)) - outer) / (inner - outer)
        intensity = intensity * np.clip(ramp, 0, 1) ** 2
    return normalize(offset), intensity / dot(offset, offset)


def compute_phong_radiance(material, lights, points, normal, to_eye):
    total, s = np.zeros_like(points) + material.emission, material.shininess
    for light in lights:
        to_light, irradiance = compute_incident_light(light, points)
        if material.highlight == "blinn":
            lobe = (s + 8) / 8 * np.maximum(dot(normal, normalize(to_light + to_eye)), 0) ** s
        else:
            mirrored = 2 * dot(normal, to_light) * normal - to_light
            lobe = (s + 2) / 2 * np.maximum(dot(mirrored, to_eye), 0) ** s
        brdf = (material.color + material.specular * lobe) / np.pi
        total = total + brdf * np.maximum(dot(normal, to_light), 0) * irradiance
    return total


def make_point_light(position=(0.3, -0.2, 1), **options):
    return tr.PointLight(position, shadows=False, **options)


def make_spot_light(inner, outer):
    cone = {"inner_degrees": inner, "outer_degrees": outer}
    return tr.SpotLight((0.2, 0, 1), (-0.6, 0.3, -3), **cone, shadows=False)


LIGHTS = {
    "directional": make_directional_light((1, -2, -5), color=(1, 0.5, 0.2), intensity=2),
    "grazing": make_directional_light((1, 0, -0.02)),
    "behind": make_directional_light((0.2, 0, 1)),
    "point": make_point_light(color=(0.3, 1, 0.6), intensity=5),
    "spot": make_spot_light(15, 40),
    "wide spot": make_spot_light(0, 120),
}


def test_white_lambertian_surface_under_irradiance_pi_has_radiance_one():
    frame = render_frame(
        make_scene(make_diffuse_mesh(make_square()), make_directional_light(intensity=np.pi)),
        make_front_camera(),
        SIZE,
    )
    assert_allclose(frame.radiance, 1, rtol=1e-5)


@pytest.mark.parametrize("highlight", ["blinn", "phong"])
@pytest.mark.parametrize("shininess", [0, 1, 32, 2000])
@pytest.mark.parametrize("name", LIGHTS)
def test_phong_brdf_matches_reference_for_each_light_type(name, shininess, highlight):
    material = tr.PhongMaterial(
        COLOR, specular=(0.1, 0.2, 0.3), shininess=shininess, highlight=highlight
    )
    scene = make_scene(tr.Mesh(make_square(2), material), LIGHTS[name])
    frame = render_frame(scene, tr.Camera.perspective(UP, fov=90), SIZE, msaa=4)
    expected = compute_phong_radiance(material, [LIGHTS[name]], POINTS, UP, normalize(UP - POINTS))
    assert_allclose(frame.radiance, expected, rtol=3e-3, atol=1e-5)


def test_orthographic_camera_has_a_constant_view_direction():
    material = tr.PhongMaterial(COLOR, specular=0.3)
    frame = render_frame(
        make_scene(tr.Mesh(make_square(), material), make_point_light()), make_front_camera(), SIZE
    )
    assert_allclose(
        frame.radiance,
        compute_phong_radiance(material, [make_point_light()], POINTS, UP, UP),
        rtol=2e-3,
    )


def test_a_spot_with_equal_angles_has_a_hard_edge():
    light = tr.SpotLight(UP, inner_degrees=30, outer_degrees=30, shadows=False)
    frame = render_frame(
        make_scene(make_diffuse_mesh(make_square()), light), make_front_camera(), SIZE
    )
    cosine = 1 / np.linalg.norm(POINTS - UP, axis=-1)
    assert_allclose(frame.radiance[..., 0], (cosine > np.sqrt(0.75)) * cosine**3, atol=1e-5)


@pytest.mark.parametrize("shading", ["phong", "flat"])
def test_radiance_from_500_lights_is_additive(rng, shading):
    lights = [
        make_point_light(rng.uniform(-2, 2, 3), color=rng.random(3), intensity=0.01)
        for _ in range(500)
    ]
    material = tr.PhongMaterial(COLOR, specular=0.2, shading=shading)
    frame = render_frame(
        make_scene(tr.Mesh(make_square(), material), *lights), make_front_camera(), SIZE, msaa=8
    )
    assert_allclose(
        frame.radiance, compute_phong_radiance(material, lights, POINTS, UP, UP), rtol=2e-3
    )


def test_interrupted_light_packing_does_not_corrupt_the_cache(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    red, blue = (
        make_scene(make_diffuse_mesh(make_square()), make_point_light(UP, color=each))
        for each in ((1, 0, 0), (0, 0, 1))
    )
    expected = render_frame(red, make_front_camera(), SIZE).radiance
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ti_render.device_scene.lights._build_culling_blocks", interrupt)
        render_frame(blue, make_front_camera(), SIZE)
    assert_array_equal(render_frame(red, make_front_camera(), SIZE).radiance, expected)


@pytest.mark.parametrize("count", [9, 16, 37, 300])
def test_light_culling_keeps_every_light_in_range(rng, count):
    lights = [
        make_point_light(
            rng.uniform((-1.5, -1.5, 0.05), (1.5, 1.5, 0.3)), intensity=0.01, range=light_range
        )
        for light_range in [None, *rng.uniform(0.1, 0.8, count), None]
    ]
    material = tr.PhongMaterial(COLOR, specular=0)
    scene = make_scene(tr.Mesh(make_square(), material), *lights)
    for _ in range(2):
        expected = np.zeros((*SIZE, 3))
        for light in lights:  # KHR_lights_punctual's window
            offset = (light.position - POINTS) / (light.range or 1e9)
            ratio = dot(offset, offset)
            expected += compute_phong_radiance(material, [light], POINTS, UP, UP) * (
                1 - ratio**2
            ).clip(0)
        assert_allclose(
            render_frame(scene, make_front_camera(), SIZE).radiance, expected, rtol=1e-3, atol=1e-6
        )
        lights[1].position = (0, 0, 0.1)


@pytest.mark.parametrize("shading", ["phong", "gouraud", "flat"])
@pytest.mark.parametrize("scale", [(1, 1, 1), (1.5, 0.4, 0.8), (-1, 0.5, 1.2)])
def test_shading_modes_on_a_scaled_and_rotated_sphere(shading, scale):
    sphere, eye = tr.shapes.sphere(1, 10), np.array([0.5, 1, 4])
    material = tr.PhongMaterial(COLOR, specular=0.2, shininess=12, shading=shading, emission=0.05)
    lights = [make_point_light((2, 2, 3), intensity=20), make_directional_light((1, 0.3, -1))]
    scene, rotation = make_scene(*lights), tr.rotation((1, 2, 3), 40)
    scene.add(tr.Mesh(sphere, material), rotation=rotation, scale=scale)
    frame = render_frame(scene, tr.Camera.perspective(eye), (80, 80))
    hit = frame.triangle >= 0

    positions = rotation.apply(sphere.positions * scale)
    normals = rotation.apply(sphere.normals / scale)
    if shading == "gouraud":
        at_vertices = compute_phong_radiance(
            material, lights, positions, normalize(normals), normalize(eye - positions)
        )
        expected = interpolate_vertex_values(frame, sphere, at_vertices)[hit]
    else:
        points, normal = (
            interpolate_vertex_values(frame, sphere, rows)[hit] for rows in (positions, normals)
        )
        if shading == "flat":
            a, b, c = positions[sphere.triangles[frame.triangle[hit]]].transpose(1, 0, 2)
            normal = np.cross(b - a, c - a) * np.sign(np.prod(scale))
        expected = compute_phong_radiance(
            material, lights, points, normalize(normal), normalize(eye - points)
        )
    assert hit.sum() > 500
    assert_allclose(frame.radiance[hit], expected, rtol=3e-3, atol=3e-3)


def test_ambient_light_is_diffuse_only_and_emission_is_additive():
    material = tr.PhongMaterial(COLOR, specular=0.5, emission=(0, 0.25, 3))
    frame = render_frame(
        make_scene(tr.Mesh(make_square(), material), ambient=(1, 0.5, 2)), make_front_camera(), SIZE
    )
    assert_allclose(frame.radiance - (0.7, 0.45, 3.2), 0, atol=1e-6)


def test_unlit_ignores_lights_and_ambient():
    frame = render_frame(
        make_scene(make_unlit_mesh(make_square(), COLOR), make_point_light(), ambient=3),
        make_front_camera(),
        SIZE,
    )
    assert_allclose(frame.radiance - COLOR, 0, atol=1e-6)


@pytest.mark.parametrize("shading", ["phong", "gouraud", "flat"])
def test_vertex_colours_are_perspective_correct_and_multiply(shading):
    square = make_square()
    square.colors = (square.positions + 1) / 2
    scene = make_scene(make_diffuse_mesh(square, COLOR, shading=shading), make_directional_light())
    camera = tr.Camera.perspective((0, -1.6, 0.6), up=UP, fov=70)
    frame = render_frame(scene, camera, SIZE)
    hit = frame.triangle >= 0
    points = frame.radiance[hit] / COLOR * 2 - 1
    assert_allclose(camera.project(points, SIZE), np.argwhere(hit)[:, ::-1], atol=0.01)


def test_a_back_face_is_lit_from_its_own_side():
    behind = tr.Camera.orthographic((0, 0, -5))
    for direction, radiance in (((0, 3, 4), 0.8), ((0, 3, -4), 0)):
        frame = render_frame(
            make_scene(make_diffuse_mesh(make_square()), make_directional_light(direction)),
            behind,
            SIZE,
        )
        assert_allclose(frame.radiance, radiance, atol=1e-5)


@pytest.mark.parametrize("has_normals", [True, False])
def test_a_mirrored_single_sided_mesh_is_lit_as_its_mirror_image(has_normals):
    shape = tr.shapes.torus(0.6, 0.25)
    rotation = tr.rotation((1, 0.4, 0.7), 55)
    normals = rotation.apply(shape.normals) if has_normals else None
    geometry = tr.Geometry(rotation.apply(shape.positions), shape.triangles, normals)
    frames = []
    for side in (1, -1):
        scene = make_scene(make_directional_light((side, -1, -1)))
        scene.add(tr.Mesh(geometry, tr.PhongMaterial(0.5, double_sided=False)), scale=(side, 1, 1))
        frames.append(render_frame(scene, make_front_camera(), (64, 64)))
    assert frames[0].radiance.max() > 0.4
    assert_frames_close(frames[0], {name: frames[1][name][:, ::-1] for name in frames[1].outputs})


def test_lights_inherit_node_transforms():
    scene = make_scene(make_diffuse_mesh(make_square()))
    arm = scene.add(position=(0, 0, 1), rotation=tr.rotation((0, 0, 1), 90), scale=2)
    scene.add(tr.SpotLight((0.1, 0, 0), (1, 0, -3), shadows=False), parent=arm)
    scene.add(make_directional_light((1, 0, -1), intensity=1), parent=arm)
    world_lights = [
        tr.SpotLight((0, 0.2, 1), (0, 1, -3)),
        make_directional_light((0, 1, -1), intensity=1),
    ]
    expected = compute_phong_radiance(tr.PhongMaterial(specular=0), world_lights, POINTS, UP, UP)
    assert_allclose(render_frame(scene, make_front_camera(), SIZE).radiance, expected, rtol=1e-4)


def test_a_light_on_the_surface_or_at_the_eye_stays_finite():
    scene = make_scene(
        make_square(),
        make_point_light((0, 0, 0)),
        make_point_light((0, 0, 2)),
        make_directional_light((0, 0, 1)),
    )
    assert np.isfinite(render_frame(scene, tr.Camera.perspective((0, 0, 2)), (9, 9)).radiance).all()


@pytest.mark.parametrize("is_baked", [True, False])
@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1e3, 1e6])
def test_image_is_invariant_to_scene_scale(scale, is_baked):
    def render_at_scale(scale):
        baked, scene = scale if is_baked else 1, tr.Scene()
        for shape in (tr.shapes.torus(), tr.shapes.plane(40)):
            geometry = tr.Geometry(shape.positions * baked, shape.triangles, uvs=shape.uvs)
            material = tr.PhongMaterial(0.6, np.eye(16), specular=0.2)
            scene.add(tr.Mesh(geometry, material), scale=scale / baked)
        scene.add(make_point_light(np.array([1, 2, 1]) * scale, intensity=10 * scale**2))
        frame = render_frame(
            scene, tr.Camera.perspective(np.array([1, 2, 3]) * scale), (80, 60), msaa=4
        )
        return {name: frame[name] for name in frame.outputs} | {"depth": frame.depth / scale}

    assert_frames_close(render_at_scale(scale), render_at_scale(1))


@pytest.mark.parametrize(
    ("lights", "ambient", "emission", "radiance"),
    [([make_directional_light(intensity=0)], 0, 0, 0), ([], 0.25, 0, 0.25), ([], 0, 1.5, 1.5)],
    ids=["a light", "ambient", "bright emission"],
)
def test_any_scene_light_disables_studio_lighting(lights, ambient, emission, radiance):
    scene = make_scene(
        make_diffuse_mesh(make_square(), emission=emission), *lights, ambient=ambient
    )
    assert_allclose(render_frame(scene, make_front_camera(), SIZE).radiance, radiance, atol=1e-6)


@pytest.mark.parametrize("emission", [0, 1])
def test_studio_lighting_follows_the_camera_and_does_not_modify_the_scene(emission):
    scene = make_scene(make_diffuse_mesh(tr.shapes.sphere(), emission=emission), background=0.0)
    for eye in ((0, 0, 4), (0, 0, -4), (0, 4, 0), (0, -4, 0)):
        frame = render_frame(scene, tr.Camera.perspective(eye), SIZE)
        light = frame.radiance[frame.instance == 0] - emission
        assert light.mean() > 0.1
        assert light.std() > 0.02
    assert (len(scene.nodes), scene.cameras, scene.ambient.any()) == (1, [], False)


def test_studio_lighting_resumes_when_the_last_light_is_removed():
    scene = make_scene(make_square())
    studio = render_frame(scene, make_front_camera(), SIZE).color
    node = scene.add(make_directional_light(intensity=0))
    assert not render_frame(scene, make_front_camera(), SIZE).radiance.any()
    scene.remove(node)
    assert_array_equal(render_frame(scene, make_front_camera(), SIZE).color, studio)
