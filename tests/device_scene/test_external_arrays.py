"""Taichi fields and ndarrays as positions, colours and radii, and colour maps."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_close,
    decode_srgb,
    make_front_camera,
    make_scene,
)
from ti_render.backend.types import ti

SIZE = (48, 48)
ARRAY_FACTORIES = {
    "vector field": lambda rows: ti.Vector.field(3, ti.f32, rows),
    "grid of vectors": lambda rows: ti.Vector.field(3, ti.f32, (rows // 4, 4)),
    "scalar field": lambda rows: ti.field(ti.f32, (rows, 3)),
    "vector ndarray": lambda rows: ti.Vector.ndarray(3, ti.f32, rows),
    "float64 ndarray": lambda rows: ti.ndarray(ti.f64, (rows, 3)),
}


def fill_array(array, values):
    template = array.to_numpy()
    array.from_numpy(np.reshape(values, template.shape).astype(template.dtype))
    return array


def render_all_outputs(source, method=None):
    scene = source if isinstance(source, tr.Scene) else make_scene(source)
    return tr.render(scene, make_front_camera(3), size=SIZE, method=method, outputs=ALL_OUTPUTS)


def make_wavy_grid(phase):
    x, y = np.mgrid[-1:1:12j, -1:1:12j].reshape(2, -1)
    corner = np.arange(144).reshape(12, 12)[:-1, :-1].reshape(-1, 1)
    triangles = (corner + np.array([0, 12, 13, 0, 13, 1])).reshape(-1, 3)
    return np.float32([x + phase, y, 0.2 * np.sin(3 * x + phase)]).T, triangles


@pytest.mark.parametrize("kind", ARRAY_FACTORIES)
def test_a_mesh_and_its_normals_follow_an_array(kind, backend):
    if "64" in kind and backend == "metal":
        pytest.skip("Metal has no float64")
    positions = ARRAY_FACTORIES[kind](144)
    scene = make_scene(tr.Geometry(positions, make_wavy_grid(0)[1]))
    for phase in (40, 0, 0.4):  # the first is out of view
        fill_array(positions, make_wavy_grid(phase)[0])
        assert_frames_close(
            render_all_outputs(scene), render_all_outputs(tr.Geometry(*make_wavy_grid(phase)))
        )
    np.testing.assert_allclose(scene.bounds[:, 0], (-0.6, 1.4), rtol=1e-6)
    assert scene.is_live


@pytest.mark.parametrize("method", [tr.Raster, tr.Whitted])
def test_spheres_points_and_lines_follow_fields(method, rng, is_software_vulkan):
    if is_software_vulkan and method is tr.Whitted:
        pytest.skip("software Vulkan takes long to compile each traced variant")

    def make_primitive_scene(positions, colors, radii):
        strokes = tr.Points(positions, colors, 5), tr.Lines(positions, colors=colors)
        return make_scene(tr.Spheres(positions, radii, colors), *strokes)

    fields = (
        ARRAY_FACTORIES["vector field"](20),
        ARRAY_FACTORIES["vector ndarray"](20),
        ti.field(ti.f32, 20),
    )
    scene = make_primitive_scene(*fields)
    for _ in range(2):
        values = [rng.uniform(-1, 1, (20, 3)), rng.random((20, 3)), rng.random(20) / 5]
        values = [np.float32(each) for each in values]
        for field, each in zip(fields, values, strict=True):
            fill_array(field, each)
        assert_frames_close(
            render_all_outputs(scene, method()),
            render_all_outputs(make_primitive_scene(*values), method()),
        )


def test_colormap_interpolates_between_its_stops():
    colors = tr.colormap([[2, 3], [4, 9]], ["#000000", "#ff0000", (0, 0, 0.25)], high=4)
    np.testing.assert_allclose(colors, [[(0, 0, 0), (1, 0, 0)], [(0, 0, 0.25)] * 2], atol=1e-6)
    ends = decode_srgb([(0x44, 0x01, 0x54), (0xFD, 0xE7, 0x25)])
    np.testing.assert_allclose(tr.colormap([-1, 1]), ends, rtol=1e-5)
    assert np.isfinite(tr.colormap([7, 7])).all()


@pytest.mark.parametrize("limits", [{}, {"low": 0.2, "high": 0.7}])
def test_a_colour_map_follows_a_field(rng, limits):
    scalar_field, positions = ti.field(ti.f32, 30), rng.uniform(-1, 1, (30, 3))
    scene = make_scene(tr.Points(positions, tr.colormap(scalar_field, "inferno", **limits), 6))
    for scale in (1, 3):
        values = np.float32(rng.random(30) * scale)
        fill_array(scalar_field, values)
        assert_frames_close(
            render_all_outputs(scene),
            render_all_outputs(tr.Points(positions, tr.colormap(values, "inferno", **limits), 6)),
        )


def test_invalid_external_array_reports_its_cause():
    with pytest.raises(tr.Error, match=r"Points\.positions must have 3 values"):
        tr.Points(ti.Vector.ndarray(2, ti.f32, 5))
    with pytest.raises(tr.Error, match="floats"):
        tr.Points(ti.Vector.ndarray(3, ti.i32, 5))
    with pytest.raises(tr.Error, match="4 values for 5"):
        tr.Spheres(np.zeros((5, 3)), ti.ndarray(ti.f32, 4))
    positions = fill_array(ti.ndarray(ti.f32, (2, 3)), [0, 0, 0, 1, np.nan, 0])
    scene = make_scene(tr.Points(positions, size=9))
    with pytest.raises(tr.Error, match=r"positions of Points.*NaN"):
        render_all_outputs(scene)
    fill_array(positions, np.zeros(6))
    assert render_all_outputs(scene).depth.max() == pytest.approx(5)


def test_fields_work_with_a_user_initialized_and_reinitialized_runtime(run_script, backend):
    run_script(f"""
import numpy as np, pytest, taichi as ti
import ti_render as tr

@tr.surface_shader
def half(surface):
    surface.color *= 0.5

scene, balls = tr.Scene(ambient=1), tr.Spheres([(0, 0, 0)], 0.5, 1, tr.UnlitMaterial(shader=half))
scene.add(balls)
camera = tr.Camera.orthographic((0, 0, 5))
for z in (1, 2):
    ti.init(arch=ti.{backend}, default_fp=ti.f32 if {backend == "metal"} else ti.f64)
    if z == 2:
        with pytest.raises(tr.Error, match="centers was made before the last ti.init"):
            tr.render(scene, camera)
    balls.centers = centers = ti.Vector.field(3, float, 1)
    centers[0] = 0, 0, z
    frame = tr.render(scene, camera, size=(9, 9), outputs=("depth", "radiance"))
    assert frame.depth[4, 4] == pytest.approx(4.5 - z)
    assert frame.radiance[4, 4] == pytest.approx(0.5)
""")
