"""The classical projections have their textbook properties, under every method."""

import itertools

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_scene, make_unlit_mesh
from ti_render import projections
from ti_render.projections import ViewPlaneCamera

SIZE = (96, 64)
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def make_cube_scene(**options):
    return make_scene(make_unlit_mesh(tr.shapes.box()), **options)


def project_axes(camera, origin=(0, 0, 0)):
    return camera.project(np.eye(3) + origin, SIZE) - camera.project(origin, SIZE)


@pytest.mark.parametrize(
    ("name", "depth"), [("isometric", 1), ("dimetric", 0.5), ("cavalier", 1), ("cabinet", 0.5)]
)
def test_axes_have_the_expected_foreshortening(name, depth):
    lengths = np.linalg.norm(project_axes(projections.NAMED[name](make_cube_scene())), axis=1)
    np.testing.assert_allclose(lengths / lengths[0], (1, 1, depth))


def test_a_trimetric_view_has_three_scales():
    lengths = np.linalg.norm(project_axes(projections.trimetric(make_cube_scene())), axis=1)
    assert np.diff(np.sort(lengths / lengths[0])).min() > 0.03


def test_oblique_depths_recede_at_their_angle():
    x, y, z = project_axes(projections.oblique(make_cube_scene(), 0.75, 30))
    expected = [(1, 0), (0, -1), (-0.75 * np.sqrt(3) / 2, 0.375)]
    np.testing.assert_allclose(np.array([x, y, z]) / x[0], expected, atol=1e-12)


@pytest.mark.parametrize("up", "yz")
def test_elevations_keep_the_model_upright(up):
    up_axis, back = {"y": ((0, 1, 0), (0, 0, -1)), "z": ((0, 0, 1), (0, 1, 0))}[up]
    for side, top in {"front": up_axis, "left": up_axis, "top": back}.items():
        column, row = top @ project_axes(projections.elevation(make_cube_scene(up=up), side))
        assert abs(column) < 1e-9 and row < 0


@pytest.mark.parametrize(
    ("name", "count"), [("one-point", 1), ("two-point", 2), ("three-point", 3)]
)
def test_the_vanishing_point_count_matches_the_name(name, count):
    camera = projections.NAMED[name](make_cube_scene())
    (a, b), (c, d) = project_axes(camera).T, project_axes(camera, (-0.2, -0.3, -0.5)).T
    assert (np.abs(a * d - b * c) > 1e-6).sum() == count


@pytest.mark.parametrize("name", projections.NAMED)
def test_a_named_projection_is_fitted_to_the_scene(name):
    scene = tr.Scene()
    scene.add(tr.shapes.box(), position=(4e5, 9, -3), scale=(3, 1, 2))
    camera = projections.NAMED[name](scene, fill=0.8)
    points = (camera.project(CORNERS * (3, 1, 2) + (4e5, 9, -3), SIZE) + 0.5) / SIZE
    np.testing.assert_allclose(points.min(axis=0) + points.max(axis=0), 1, atol=1e-3)
    assert np.ptp(points, axis=0).max() == pytest.approx(0.8, abs=1e-3)
    projections.NAMED[name](tr.Scene())


@pytest.mark.parametrize("parallel", [False, True])
def test_the_window_maps_to_the_image_corners(parallel):
    camera = ViewPlaneCamera(
        (1, 2, 3), (2, 0, 0), (0, 0, 5), (1, 4, -2, 5), (7, 3, 9), parallel=parallel, stretch=True
    )
    corners = [(1, 2 + 1, 3 + 5), (1, 2 + 4, 3 - 2)]  # u is +Y, and v is +Z
    np.testing.assert_allclose(camera.project(corners, SIZE) + 0.5, [(0, 0), SIZE], atol=1e-9)


def make_skewed_camera(parallel, **planes):
    return ViewPlaneCamera(
        (0, 0, 0.1),
        (0.2, 0.1, 1),
        (0, 1, 0),
        (-1.3, 1, -0.9, 1.1),
        (2, 1.3, 3),
        parallel=parallel,
        **planes,
    )


CAMERAS = {
    "cavalier": lambda: projections.cavalier(make_cube_scene(), 33),
    "one-point": lambda: projections.one_point(make_cube_scene()),
    "two-point": lambda: projections.two_point(make_cube_scene()),
    "clipped oblique": lambda: make_skewed_camera(True, front=0.3, back=-0.45),
    "clipped shifted": lambda: make_skewed_camera(False, front=0.3, back=-0.45),
    "off-axis eye": lambda: projections.stereo_pair(make_skewed_camera(False), 1.0)[0],
    "toed-in eye": lambda: projections.stereo_pair(make_skewed_camera(False), 1.0, toed_in=True)[1],
}


@pytest.mark.parametrize("method", ["Raster", "Whitted"])
@pytest.mark.parametrize("name", CAMERAS)
def test_every_method_matches_analytic_ray_box_intersections(name, method):
    camera = CAMERAS[name]()
    lens, world_from_view = camera.compute_lens(SIZE), np.linalg.inv(camera.view_from_world())
    rows, columns = np.mgrid[: SIZE[1], : SIZE[0]] + 0.5
    ndc = np.dstack([2 * columns / SIZE[0] - 1, 1 - 2 * rows / SIZE[1]])

    def unproject(depth):
        offset = lens.ndc_from_view @ (0, 0, -depth, 1)
        xy = (ndc * offset[2] - offset[:2]) / lens.ndc_from_view.diagonal()[:2]
        return np.dstack([xy, 0 * rows - depth, 0 * rows + 1]) @ world_from_view[:3].T

    origin, step = unproject(0), unproject(1) - unproject(0)
    slabs = np.sort([(-0.5 - origin) / step, (0.5 - origin) / step], axis=0)
    t_enter, t_exit = slabs[0].max(axis=2), slabs[1].min(axis=2)
    depth = np.where(t_enter > (lens.near or 0), t_enter, t_exit)
    depth *= (t_enter < t_exit) & (depth > (lens.near or 0)) & (depth < (lens.far or np.inf))

    outputs = ("depth", "distance", "color")
    frame = tr.render(
        make_cube_scene(), camera, size=SIZE, method=getattr(tr, method)(), outputs=outputs
    )
    assert (depth > 0).mean() > 0.1
    assert (np.abs(frame.depth - depth) > 1e-4).mean() < 0.003
    assert (np.abs(frame.distance - depth * np.linalg.norm(step, axis=2)) > 1e-4).mean() < 0.003
    assert np.abs(frame.color[..., 3] / 255 - (depth > 0)).mean() < 0.02


@pytest.mark.parametrize("method", ["Raster", "Whitted"])
def test_an_oblique_view_shows_and_lights_the_sides_that_face_its_projectors(method):
    material = tr.PhongMaterial(specular=0, double_sided=False)
    light = tr.DirectionalLight((-1, 0, 0), intensity=np.pi)
    scene = make_scene(tr.Mesh(tr.shapes.box(), material), light)
    camera = projections.cavalier(scene)
    frame = tr.render(scene, camera, size=SIZE, method=getattr(tr, method)(), outputs="radiance")
    column, row = np.rint(camera.project((0.5, 0, 0), SIZE)).astype(int)
    np.testing.assert_allclose(frame.radiance[row, column], 1, atol=0.01)


def test_off_axis_parallax_is_horizontal_and_zero_at_convergence(rng):
    center_camera = tr.Camera.perspective((0, 0, 6))
    left, right = projections.stereo_pair(center_camera, 0.4)
    points = rng.uniform(-2, 2, (50, 3))
    parallax = right.project(points) - left.project(points)
    focal = 384 / np.tan(np.radians(22.5))
    np.testing.assert_allclose(parallax[:, 0], focal * 0.4 * (1 / 6 - 1 / (6 - points[:, 2])))
    np.testing.assert_allclose(parallax[:, 1], 0, atol=1e-9)


def test_toed_in_eyes_look_at_the_target():
    pair = projections.stereo_pair(tr.Camera.perspective((0, 0, 6)), 0.4, toed_in=True)
    for eye, x in zip(pair, (-0.2, 0.2), strict=True):
        expected = tr.Camera.perspective((x, 0, 6)).project(CORNERS)
        np.testing.assert_allclose(eye.project(CORNERS), expected)


def test_side_by_side_and_anaglyph_combine_two_frames():
    left, right = (
        tr.Frame({"color": np.full((2, 3, 4), rgba, np.uint8)})
        for rgba in ((255, 0, 0, 255), (10, 20, 30, 255))
    )
    assert projections.side_by_side(left, right).color[0, :, 0].tolist() == [255] * 3 + [10] * 3
    assert projections.side_by_side(left, right, cross_eyed=True).color[0, 0, 0] == 10
    assert projections.anaglyph(left, right, "full").color[0, 0].tolist() == [255, 20, 30, 255]
    assert projections.anaglyph(left, right).color[0, 0].tolist() == [127, 20, 30, 255]
    with pytest.raises(tr.Error, match="must match"):
        projections.anaglyph(left, projections.side_by_side(left, right))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ViewPlaneCamera(window=(1, -1, 0, 1)), "u_min"),
        (lambda: ViewPlaneCamera(center=(0, 0, 0)), "in front of the view plane"),
        (lambda: ViewPlaneCamera(front=-1, back=0), "below its front"),
        (lambda: projections.dimetric(make_cube_scene(), 2), "ratio"),
        (lambda: projections.elevation(make_cube_scene(), "rear"), "side"),
        (lambda: projections.isometric("cube"), "Scene"),
        (lambda: projections.one_point(make_cube_scene(), distance=0.1), "distance"),
        (lambda: projections.stereo_pair(projections.cabinet(make_cube_scene())), "perspective"),
        (lambda: projections.stereo_pair(tr.Camera.from_opencv(np.eye(3))), "convergence"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(call, message):
    with pytest.raises(tr.Error, match=message):
        call()
