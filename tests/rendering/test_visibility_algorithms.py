"""Scan-line, Warnock and depth sorting match the z-buffer; and line rasterization."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    GEOMETRIC_AOVS,
    make_front_camera,
    make_phong_scene,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
)
from ti_render.rendering.pipeline import algorithms, depth_sort

each_algorithm = pytest.mark.parametrize("algorithm", ["scanline", "warnock", "depth_sort"])


def clip_scene(scene, camera=None, size=(97, 70)):
    pipeline = tr.Pipeline(size)
    return pipeline, pipeline.clip(pipeline.transform(scene, camera))


def assert_matches_zbuffer(algorithm, scene, camera=None, max_mismatches=0, size=(97, 70)):
    pipeline, triangles = clip_scene(scene, camera, size)
    hits, expected = pipeline.rasterize(triangles, algorithm), pipeline.rasterize(triangles)
    np.testing.assert_array_equal(hits.mask, expected.mask)
    same = (hits.instance == expected.instance) & (hits.triangle == expected.triangle)
    assert (~same).sum() <= max_mismatches
    np.testing.assert_allclose(hits.depth, expected.depth, rtol=1e-4)
    for name in GEOMETRIC_AOVS:
        np.testing.assert_array_equal(hits[name][same], expected[name][same])
    return hits


@each_algorithm
@pytest.mark.parametrize("seed", range(4))
def test_random_triangles_that_cross_each_other_and_the_near_plane(algorithm, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-1, 1, (60, 1, 3)) + rng.normal(0, 0.5, (60, 3, 3))
    camera = (
        make_front_camera(3) if seed % 2 else tr.Camera.perspective((0, 0, 2), fov=70, near=0.8)
    )
    assert (
        assert_matches_zbuffer(
            algorithm, make_scene(make_triangle_soup(corners)), camera, max_mismatches=1
        ).mask.mean()
        > 0.3
    )


@each_algorithm
def test_three_triangles_that_overlap_in_a_cycle(algorithm):
    blade = np.array([(-1, -0.5, -0.3), (1.1, -0.4, 0.3), (-1, -0.1, -0.3)])
    blades = [tr.rotation((0, 0, 1), 120 * k).apply(blade) for k in range(3)]
    hits = assert_matches_zbuffer(
        algorithm, make_scene(make_triangle_soup(blades)), make_front_camera(2.5)
    )
    for k in range(3):
        pipeline, single_triangle = clip_scene(
            make_scene(make_triangle_soup(blades[k])), make_front_camera(2.5)
        )
        assert set(hits.triangle[pipeline.rasterize(single_triangle).mask]) > {k}


@each_algorithm
def test_a_scene_of_meshes_points_and_lines(algorithm, rng):
    scene = make_phong_scene()
    scene.add(tr.Points(rng.uniform(-2, 2, (20, 3)), size=3))
    scene.add(tr.Lines(rng.uniform(-2, 2, (6, 3))))
    assert_matches_zbuffer(algorithm, scene, max_mismatches=4)


@each_algorithm
def test_edges_through_pixel_centres_and_equal_depths_follow_the_same_rules(algorithm):
    scene = make_scene(
        make_square(0.625), make_square(0.875), make_square(0.375), make_square(0.625)
    )
    assert_matches_zbuffer(algorithm, scene, make_front_camera(), size=(8, 8))


@each_algorithm
def test_first_of_tilted_coplanar_squares_wins(algorithm, rng):
    for _ in range(4):
        scene = tr.Scene()
        group = scene.add(rotation=tr.rotation(rng.normal(size=3), 40))
        for half_size in (0.4, 0.7, 1.1):
            scene.add(make_square(half_size), parent=group)
        assert_matches_zbuffer(algorithm, scene, tr.Camera.perspective((0.3, 0.2, 3)))


@each_algorithm
@pytest.mark.parametrize("size", [(1, 1), (5, 3)])
def test_empty_and_fully_covered_images(algorithm, size):
    assert not assert_matches_zbuffer(
        algorithm, tr.Scene(), make_front_camera(), size=size
    ).mask.any()
    assert assert_matches_zbuffer(
        algorithm, make_scene(make_square(9)), make_front_camera(), size=size
    ).mask.all()


@each_algorithm
def test_unsupported_input_is_rejected(algorithm, monkeypatch):
    for drawable in (tr.Spheres([(0, 0, 0)], 1), make_unlit_mesh(make_square(), opacity=0.5)):
        pipeline, triangles = clip_scene(make_scene(drawable), make_front_camera())
        with pytest.raises(tr.Error, match="only opaque triangles"):
            pipeline.rasterize(triangles, algorithm)
    pipeline, triangles = clip_scene(make_scene(make_square()), make_front_camera(), (5000, 5000))
    with pytest.raises(tr.Error, match="at most 16,777,216 pixels"):
        pipeline.rasterize(triangles, algorithm)
    with pytest.raises(tr.Error, match="algorithm must be one of"):
        pipeline.rasterize(triangles, "painter")
    monkeypatch.setitem(algorithms._ALGORITHMS, algorithm, algorithms._Algorithm(None, 1))
    with pytest.raises(tr.Error, match="at most 1 triangles, not 2"):
        pipeline.rasterize(triangles, algorithm)


def test_depth_sort_raises_above_the_split_limit(rng, monkeypatch):
    monkeypatch.setattr(depth_sort, "MAX_SPLITS", 5)
    pipeline, triangles = clip_scene(
        make_scene(make_triangle_soup(rng.normal(size=(30, 3, 3)))), make_front_camera()
    )
    with pytest.raises(tr.Error, match="more than 5 splits"):
        pipeline.rasterize(triangles, "depth_sort")


@pytest.mark.parametrize("algorithm", ["bresenham", "dda"])
def test_a_line_has_the_nearest_pixel_at_each_step(algorithm, rng):
    segments = np.vstack([rng.integers(-30, 30, (200, 2, 2)), [[(3, 4), (3, 4)]]])
    ideal = [np.linspace(a, b, np.abs(b - a).max() + 1) for a, b in segments]
    assert np.abs(tr.line_pixels(segments, algorithm) - np.vstack(ideal)).max() <= 0.5 + 1e-9
    expected = [[0, 0], [1, 0], [2, 1], [3, 1], [4, 2], [5, 2]]
    assert tr.line_pixels([(0.2, -0.3), (5, 2)], algorithm).tolist() == expected
    assert tr.line_pixels([], algorithm).shape == (0, 2)


@pytest.mark.parametrize("segments", [[1, 2], [(0, 0), (np.nan, 1)], [(0, 0), (1e9, 1)], "line"])
def test_invalid_segments_are_rejected(segments):
    with pytest.raises(tr.Error, match="segments"):
        tr.line_pixels(segments)
