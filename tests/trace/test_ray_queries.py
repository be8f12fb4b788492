"""Ray queries: `cast_rays`, `occluded` and `Pipeline.cast_rays`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    assert_frames_equal,
    make_phong_scene,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
)
from tests.support.traced import (
    make_glass_mesh,
    on_software_vulkan,
    parametrize_tracers,
    trace_frame,
)
from ti_render.trace.passes import ray_launch

pytestmark = pytest.mark.tracer

DOWN = (0, 0, -1)


def make_two_squares():
    scene = tr.Scene()
    scene.add(make_square(1, 1), label=7)
    scene.add(make_square(2, 0), label=8)
    return scene


def test_hit_and_miss_values():
    hits = tr.cast_rays(make_two_squares(), [(0.5, -0.5, 3), (-1.5, 1, 3), (5, 0, 3)], DOWN)
    assert_allclose(hits.distance, [2, 3, 0])
    assert hits.label.tolist() == [7, 8, -1]
    assert hits.instance.tolist() == hits.triangle.tolist() == [0, 1, -1]
    assert_allclose(hits.barycentric[[0, 2]], [(0.25, 0.5, 0.25), (0, 0, 0)], atol=1e-6)


@pytest.mark.parametrize("length", [1e-300, 1e-40, 1e-30, 1, 1e25])
def test_directions_may_have_any_length(length):
    hits = tr.cast_rays(make_two_squares(), (-3, 0, 5), np.array([0.6, 0, -0.8]) * length)
    assert_allclose(hits.distance, 5, rtol=1e-5)


@pytest.mark.parametrize(
    ("origins", "directions", "far", "shape"),
    [
        ((), (), (), ()),
        ((4,), (), (), (4,)),
        ((1,), (1, 1), (), (1, 1)),
        ((2, 1), (5,), (), (2, 5)),
        ((), (), (3,), (3,)),
        ((2, 1, 1), (3, 1), (4,), (2, 3, 4)),
        ((0,), (), (), (0,)),
        ((2, 0), (1,), (0,), (2, 0)),
    ],
)
def test_rays_broadcast(rng, origins, directions, far, shape):
    ray_origins = rng.uniform((0, 0, 1), (1, 1, 2), (*origins, 3))
    ray_directions = rng.normal((0, 0, -3), 0.5, (*directions, 3))
    far_distances = rng.uniform(1, 2.5, far)
    distance = (
        ray_origins[..., 2] * np.linalg.norm(ray_directions, axis=-1) / -ray_directions[..., 2]
    )
    hits = tr.cast_rays(make_scene(make_square(50)), ray_origins, ray_directions, far=far_distances)
    assert (hits.distance.shape, hits.barycentric.shape) == (shape, (*shape, 3))
    assert_allclose(hits.distance, np.where(distance < far_distances, distance, 0), rtol=1e-5)
    assert_array_equal(
        tr.occluded(make_scene(make_square(50)), ray_origins, ray_directions, far=far_distances),
        distance < far_distances,
    )


@pytest.mark.parametrize(
    ("near", "far", "label"), [(0, 1.9, -1), (0, 2.1, 7), (2.1, 9, 8), (2.1, 2.9, -1), (9, 1, -1)]
)
def test_near_and_far_are_distances(near, far, label):
    assert tr.cast_rays(make_two_squares(), (0, 0, 3), (0, 0, -10), near, far).label == label
    assert tr.occluded(make_two_squares(), (0, 0, 3), (0, 0, -10), near, far) == (label >= 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scene": make_square()}, "scene"),
        ({"origins": [0, 0]}, "origins"),
        ({"origins": [0, np.nan, 0]}, "origins"),
        ({"origins": "here"}, "origins"),
        ({"directions": [DOWN, (0, 0, 0)]}, "zero"),
        ({"directions": (0, np.inf, 0)}, "directions"),
        ({"origins": np.ones((2, 3)), "directions": np.ones((3, 3))}, "do not match"),
        ({"far": np.nan}, "far"),
        ({"near": [0, 1]}, "near"),
    ],
)
@pytest.mark.parametrize("query", [tr.cast_rays, tr.occluded])
def test_bad_input_is_named(query, change, message):
    with pytest.raises(tr.Error, match=message):
        query(**{"scene": make_two_squares(), "origins": (0, 0, 3), "directions": DOWN, **change})


def test_an_empty_scene_is_missed():
    for scene in (tr.Scene(), make_scene(tr.Geometry([], []))):
        assert not tr.cast_rays(scene, np.zeros((70, 3)), DOWN).mask.any()


def test_ray_visibility_of_each_drawable_type():
    for drawable, is_hit in [
        (make_unlit_mesh(make_square(), double_sided=False), True),
        (make_glass_mesh(make_square()), True),
        (make_unlit_mesh(make_square(), opacity=0.2), True),
        (make_unlit_mesh(make_square(), opacity=0.2, alpha_mode="mask"), False),
        (tr.Mesh(make_square(), tr.ShadowCatcher()), False),
        (tr.Points([(0, 0, 0)], size=50), False),
        (tr.Lines([(-1, 0, 0), (1, 0, 0)], width=50), False),
    ]:
        rays = make_scene(drawable), [(0, 0, 1), (0, 0, -1)], [DOWN, (0, 0, 1)]
        assert tr.cast_rays(*rays).mask.tolist() == tr.occluded(*rays).tolist() == [is_hit] * 2


def test_map_coordinates_keep_their_precision(bvh_layout):
    shift, scene = np.array([3e7, -2e7, 1e6]), tr.Scene()
    node = scene.add(make_square())
    tr.cast_rays(scene, (0, 0, 1), DOWN)
    node.position = shift
    hits = tr.cast_rays(scene, shift + np.array([(0.999, 0, 0.123), (1.001, 0, 0.123)]), DOWN)
    assert_allclose(hits.distance, [0.123, 0], atol=1e-6)


def test_many_rays_take_several_launches(rng, monkeypatch):
    rays = (
        make_scene(make_triangle_soup(rng.normal(size=(30, 3, 3)))),
        *rng.normal(size=(2, 333, 3)),
    )
    far = rng.uniform(0, 2, 333)
    expected = tr.cast_rays(*rays, far=far)
    monkeypatch.setattr(ray_launch, "RAYS_PER_LAUNCH", 100)
    monkeypatch.setattr(ray_launch, "SOFTWARE_VULKAN_RAYS_PER_LAUNCH", 100)
    for name, actual in vars(tr.cast_rays(*rays, far=far)).items():
        assert_array_equal(actual, getattr(expected, name))


@on_software_vulkan
@pytest.mark.parametrize("ssaa", [1, 2])
def test_a_pipeline_casts_the_hits_that_it_would_rasterize(rng, ssaa):
    scene, pipeline = make_phong_scene(), tr.Pipeline((60, 40), tr.Raster(1, ssaa))
    vertices = pipeline.transform(scene)
    cast, rasterized = pipeline.cast_rays(scene), pipeline.rasterize(pipeline.clip(vertices))
    is_same_triangle = (cast.instance == rasterized.instance) & (
        cast.triangle == rasterized.triangle
    )
    assert is_same_triangle.mean() > 0.985
    values = rng.random((len(vertices), 2))
    actual, expected = (
        pipeline.interpolate(hits, values)[is_same_triangle] for hits in (cast, rasterized)
    )
    assert_allclose(actual, expected, atol=0.02)


def test_a_pipeline_shades_cast_hits_as_a_rasterizer_does():
    scene, pipeline = make_phong_scene(), tr.Pipeline((30, 20))
    frame = pipeline.tonemap(pipeline.shade(pipeline.cast_rays(scene)))
    assert_frames_equal(frame, tr.render(scene, size=(30, 20), outputs=frame.outputs))


@parametrize_tracers
def test_pipeline_matches_traced_render(tracer):
    scene, pipeline = make_phong_scene(), tr.Pipeline((30, 20), tracer(2))
    hits, expected = pipeline.cast_rays(scene), trace_frame(scene, tracer(2), size=(30, 20))
    assert_frames_equal(hits, expected)
    assert_frames_equal(pipeline.tonemap(pipeline.shade(hits)), expected)
