"""Each public stage gives the correct values, and together they give `Renderer`'s image."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    assert_frames_equal,
    compute_pixel_centers,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
    render_frame,
)

pytestmark = pytest.mark.vulkan_smoke

SIZE = (70, 45)


def rasterize_hits(pipeline, scene, camera=None):
    return pipeline.rasterize(pipeline.clip(pipeline.transform(scene, camera)))


def clip_corners(corners, camera, **options):
    pipeline = tr.Pipeline()
    return pipeline.clip(
        pipeline.transform(
            make_scene(make_unlit_mesh(make_triangle_soup(corners), **options)), camera
        )
    )


@pytest.mark.parametrize("camera", [None, tr.Camera.orthographic((1, 2, 5), height=5)])
@pytest.mark.parametrize(("msaa", "ssaa"), [(1, 1), (2, 1), (4, 1), (8, 1), (4, 2)])
def test_pipeline_matches_renderer(camera, msaa, ssaa):
    scene, pipeline = make_phong_scene(), tr.Pipeline(SIZE, tr.Raster(msaa, ssaa))
    hits = rasterize_hits(pipeline, scene, camera)
    frame = pipeline.tonemap(pipeline.shade(hits), exposure=0.5)
    assert_frames_equal(frame, render_frame(scene, camera, SIZE, msaa, ssaa, exposure=0.5))
    assert_frames_equal(hits, render_frame(scene, camera, (SIZE[0] * ssaa, SIZE[1] * ssaa)))


def test_transform_lists_each_instances_vertices_in_clip_space():
    scene, square = tr.Scene(), make_square()
    scene.add(square, position=(0, 0, 4))
    scene.add(square, position=(0, 0, -2))
    vertices = tr.Pipeline().transform(scene, make_pinhole_camera())
    xy = square.positions[:, :2]
    assert_array_equal(vertices.first, (0, 4))
    assert_allclose(np.asarray(vertices)[:4, :2], xy * (500 / 320, -500 / 240), rtol=1e-6)
    assert_allclose(vertices.clip[:, 2:], [(1, 4)] * 4 + [(1, -2)] * 4)
    assert_allclose(vertices.screen[:4], xy * 125 + (319.5, 239.5), atol=1e-4)
    assert np.isnan(vertices.screen[4:]).all()


def test_clip_culls_invisible_triangles_and_snaps_the_rest():
    front = np.array([(0, 0, 3), (0, 1, 3), (1, 0, 3)])
    culled = [front[::-1], front * (1, 1, -1), front + np.array([9, 0, 0]), front[[0, 1, 1]]]
    triangles = clip_corners([*culled, front], make_pinhole_camera(), double_sided=False)
    assert (triangles.instance.tolist(), triangles.triangle.tolist()) == ([0], [4])
    snapped = np.rint(make_pinhole_camera().project(front) * 256) / 256
    assert_array_equal(np.asarray(triangles)[0], snapped[[0, 2, 1]])


@pytest.mark.parametrize(("planes", "count"), [({"near": 4}, 1), ({"far": 4}, 2)])
def test_clip_splits_a_triangle_at_the_near_or_far_plane(planes, count):
    corners = np.array([(-1, 1, 3), (1, 1, 3), (0, 1, 5)])
    intersections = [(-0.5, 1, 4), (0.5, 1, 4)]
    expected = make_pinhole_camera().project(
        [*intersections, *(corners[2:] if count == 1 else corners[:2])]
    )
    triangles = clip_corners([corners], make_pinhole_camera(**planes))
    assert triangles.triangle.tolist() == [0] * count
    actual = np.unique(triangles.screen.reshape(-1, 2), axis=0)
    assert_allclose(actual, np.unique(expected, axis=0), atol=1 / 256)


def test_clip_output_grows_beyond_the_input_triangle_count():
    corners = np.tile([(-1, 1, 3), (1, 1, 3), (0, 1, 5)], (3000, 1, 1))
    assert_array_equal(
        clip_corners(corners, make_pinhole_camera(far=4)).triangle, np.arange(6000) // 2
    )


def test_interpolate_is_perspective_correct():
    pipeline, torus = tr.Pipeline(SIZE), tr.shapes.torus(segments=8, sides=5)
    camera = tr.Camera.perspective((0, 1, 2))
    hits = rasterize_hits(pipeline, make_scene(torus), camera)
    points = pipeline.interpolate(hits, torus.positions)
    pixels = np.argwhere(hits.mask)[:, ::-1]
    assert_allclose(camera.project(points[hits.mask], SIZE), pixels, atol=0.01)
    assert not points[~hits.mask].any()
    assert_array_equal(pipeline.interpolate(hits, torus.positions[:, 1]), points[..., 1])
    assert pipeline.interpolate(hits, np.ones((len(torus.positions), 2, 5))).shape == (45, 70, 2, 5)


def test_interpolate_takes_values_by_vertex_row_or_by_geometry():
    pipeline = tr.Pipeline((4, 1))
    scene = tr.Scene()
    left = make_square(0.4)
    right = make_square(0.4)
    for x, geometry in enumerate((left, right, left)):
        scene.add(geometry, position=(x - 1.5, 0, 0))
    hits = rasterize_hits(pipeline, scene, make_front_camera(1))
    assert_allclose(pipeline.interpolate(hits, np.repeat([5, 6, 7], 4)), [[5, 6, 7, 0]])
    assert_allclose(pipeline.interpolate(hits, {right: [2] * 4, left: [1] * 4}), [[1, 2, 1, 0]])
    for invalid_values in (
        np.ones(4),
        {left: np.ones(4)},
        {left: np.ones(4), right: np.ones(3)},
        "hot",
    ):
        with pytest.raises(tr.Error, match="values"):
            pipeline.interpolate(hits, invalid_values)


def test_hits_can_be_shaded_again_and_the_result_edited():
    pipeline, light = tr.Pipeline((8, 8)), make_directional_light()
    hits = rasterize_hits(
        pipeline, make_scene(make_diffuse_mesh(make_square(0.5)), light), make_front_camera()
    )
    covered = (np.abs(compute_pixel_centers((8, 8))) < 0.5).all(axis=-1)
    assert_allclose(np.asarray(hits), 5 * covered)
    assert_allclose(np.asarray(pipeline.shade(hits))[..., 0], covered, atol=1e-5)
    light.intensity /= 4
    shaded = pipeline.shade(hits)
    assert_array_equal(shaded.coverage, covered)
    shaded.radiance[:] *= 2
    assert (pipeline.tonemap(shaded).color[covered] == (188, 188, 188, 255)).all()


def test_stage_rejects_stale_geometry_and_the_wrong_result_type():
    pipeline, scene = tr.Pipeline(SIZE), make_scene(make_square())
    vertices = pipeline.transform(scene)
    for stage, name in ((pipeline.rasterize, "triangles"), (pipeline.shade, "hits")):
        with pytest.raises(tr.Error, match=name):
            stage(vertices)
    scene.nodes[0].position = (1, 0, 0)
    with pytest.raises(tr.Error, match="geometry has changed"):
        pipeline.clip(vertices)


@pytest.mark.parametrize("geometries", [(), (tr.Geometry([], []),), (make_square(z=9),)])
def test_every_stage_accepts_an_empty_view(geometries):
    pipeline, scene = tr.Pipeline(SIZE), make_scene(*geometries, background="#102030")
    hits = rasterize_hits(pipeline, scene, make_front_camera())
    values = np.ones(sum(len(geometry.positions) for geometry in geometries))
    assert not hits.mask.any()
    assert not pipeline.interpolate(hits, values).any()
    assert (pipeline.tonemap(pipeline.shade(hits)).color == (16, 32, 48, 255)).all()
