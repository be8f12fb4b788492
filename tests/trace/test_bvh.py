"""BVH traversal finds the same hits as brute-force intersection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import make_scene, make_square, make_triangle_soup, normalize
from tests.support.traced import on_software_vulkan
from ti_render.backend import pool
from ti_render.trace.bvh import build as tree
from ti_render.trace.bvh import nodes, two_level

pytestmark = pytest.mark.tracer


def intersect_brute_force(corners, origins, directions):
    """Rays x triangles: the distance, or infinity (Moller and Trumbore, 1997)."""
    a, edge_1, edge_2 = corners[:, 0], corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    offset, ray_directions = origins[:, None] - a, directions[:, None]
    p, q = np.cross(ray_directions, edge_2), np.cross(offset, edge_1)
    with np.errstate(all="ignore"):
        u, v, t = np.sum([offset * p, ray_directions * q, edge_2 * q], axis=-1) / (edge_1 * p).sum(
            axis=-1
        )
        return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf)


def assert_closest_hits_match(scene, rng, ray_count=300):
    """Cast rays from near the scene's triangles towards them, and compare with brute force."""
    flattened, parts = scene.placement(), []
    for mesh, world in zip(flattened.mesh_index, flattened.world_matrices, strict=True):
        geometry = flattened.meshes[mesh].geometry
        positions = geometry.compute_posed_positions() @ world[:3, :3].T + world[:3, 3]
        parts.append(positions[geometry.triangles])
    corners = np.concatenate(parts)
    chosen = corners[rng.integers(len(corners), size=ray_count)]
    targets = np.einsum("rc,rcx->rx", rng.dirichlet([1, 1, 1], ray_count) * 1.3 - 0.1, chosen)
    spread = 4 * np.ptp(chosen, axis=1).max(axis=1, keepdims=True) + 1e-3 * abs(targets)
    origins = targets + rng.normal(size=(ray_count, 3)) * spread
    directions = normalize(targets - origins)
    distances = intersect_brute_force(corners, origins, directions)
    nearest, hits = distances.min(axis=1), tr.cast_rays(scene, origins, directions)
    assert hits.mask.mean() > 0.3
    assert_array_equal(hits.mask, nearest < np.inf)
    assert_array_equal(tr.occluded(scene, origins, directions), hits.mask)
    first_triangles = dict(zip(flattened.node_id, np.cumsum([0, *map(len, parts)]), strict=False))
    rows = [first_triangles[each] for each in hits.instance[hits.mask]] + hits.triangle[hits.mask]
    tolerances = {"rtol": 2e-3, "atol": 1e-4 * np.median(spread)}
    assert_allclose(hits.distance[hits.mask], nearest[hits.mask], **tolerances)
    assert_allclose(distances[hits.mask, rows], nearest[hits.mask], **tolerances)
    points = np.einsum("rc,rcx->rx", hits.barycentric[hits.mask], corners[rows])
    assert_allclose(
        np.linalg.norm(points - origins[hits.mask], axis=1), nearest[hits.mask], **tolerances
    )


def make_random_triangles(rng, count=600):
    return rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 0.15, (count, 3, 3))


def make_instanced_scene(rng):
    scene = tr.Scene()
    meshes = [tr.Mesh(make_triangle_soup(make_random_triangles(rng, n))) for n in (150, 20, 1)]
    scales = [1, -1, (1, -1, 1), (3, 0.2, 1), (1, 1, 0), (-2, 1, 1e-3), 0.1]
    return scene, [
        scene.add(
            meshes[index % 3],
            position=rng.normal(size=3),
            rotation=tr.rotation(rng.normal(size=3), rng.uniform(0, 360)),
            scale=scales[index % 7],
        )
        for index in range(21)
    ]


@pytest.fixture
def builds(monkeypatch):
    """Record `is_balanced` for each BVH build."""
    balanced_flags, build = [], tree._build_topology

    def record_build(device, bvh_input, is_balanced):
        balanced_flags.append(is_balanced)
        return build(device, bvh_input, is_balanced)

    monkeypatch.setattr(tree, "_build_topology", record_build)
    return balanced_flags


@pytest.mark.parametrize("count", [1, 2, 8, 9, 57, 257, 3000])
def test_triangle_soup_matches_brute_force(rng, bvh_layout, count):
    assert_closest_hits_match(
        make_scene(make_triangle_soup(make_random_triangles(rng, count))), rng
    )


@on_software_vulkan
def test_mirrored_stretched_and_flattened_instances(rng, bvh_layout):
    scene, scene_nodes = make_instanced_scene(rng)
    assert_closest_hits_match(scene, rng)
    scene_nodes[0].position, scene_nodes[1].scale, scene_nodes[4].scale = (2, 0, 1), (1, 0, 1), 1
    assert_closest_hits_match(scene, rng)


def test_tlas_mixes_inlined_triangles_and_blas_instances(rng, monkeypatch):
    monkeypatch.setattr(two_level, "MAX_INLINED_TRIANGLES", 200)
    monkeypatch.setattr(two_level, "_SMALL_GEOMETRY_TRIANGLES", 0)
    assert_closest_hits_match(make_instanced_scene(rng)[0], rng)


TRIANGLE = np.array([(1, 0, 0), (0, 1, 0.2), (0.1, 0, 1)])
DEGENERATE = {
    "identical": np.tile(TRIANGLE, (700, 1, 1)),
    "nested": (TRIANGLE - TRIANGLE.mean(axis=0) + 0.01) * 1.02 ** np.arange(400)[:, None, None],
    "progression": (TRIANGLE + 2) * 1.5 ** np.arange(-40, 40)[:, None, None],
    "row": TRIANGLE + np.arange(900)[:, None, None] * np.array([1, 0, 0]),
    "flat": TRIANGLE * (1, 1, 0) + np.indices((30, 30, 1)).reshape(3, -1).T[:, None],
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_layouts(rng, bvh_layout, name):
    assert_closest_hits_match(make_scene(make_triangle_soup(DEGENERATE[name])), rng)


def test_triangles_with_no_area_are_never_hit(rng, bvh_layout):
    a, b = rng.integers(-9, 9, (2, 50, 3)) / 8
    corners = [np.stack(each, axis=1) for each in ((a, a, a), (a, b, b), (a, a, b))]
    scene = make_scene(make_triangle_soup(corners), make_triangle_soup(np.zeros((20, 3, 3))))
    origins = rng.normal(size=(50, 3))
    for targets in (a, (a + b) / 2, 0 * a):
        assert not tr.cast_rays(scene, origins, targets - origins).mask.any()


@pytest.mark.parametrize("count", [80, 500])
def test_too_deep_bvh_is_rebuilt_balanced(rng, bvh_layout, builds, monkeypatch, count):
    monkeypatch.setattr(nodes, "MAX_BVH_DEPTH", 3)
    corners = (TRIANGLE + 2) * np.geomspace(1e-6, 1e6, count)[:, None, None]
    assert_closest_hits_match(make_scene(make_triangle_soup(corners)), rng)
    assert builds.count(True) == 1 and builds[builds.index(True) - 1] is False


def test_small_edits_refit_and_large_ones_rebuild(rng, bvh_layout, builds):
    corners, scene = make_random_triangles(rng), tr.Scene()
    geometry = make_triangle_soup(corners)
    node = scene.add(geometry)
    assert_closest_hits_match(scene, rng)
    builds.clear()
    node.position = (5, 1, 0)
    assert_closest_hits_match(scene, rng)
    geometry.positions = geometry.positions + rng.normal(0, 0.01, (1800, 3))
    assert_closest_hits_match(scene, rng)
    assert not builds
    geometry.positions = rng.permutation(corners).reshape(-1, 3)
    assert_closest_hits_match(scene, rng)
    assert builds == [False]


def test_every_edit_updates_bvh(rng, bvh_layout):
    scene, scene_nodes = make_instanced_scene(rng)
    geometry = make_triangle_soup(make_random_triangles(rng, 200))
    geometry.morph_positions, geometry.morph_weights = rng.normal(0, 0.1, (1, 600, 3)), [0]
    geometry.joints, geometry.joint_weights = np.zeros((600, 1), int), np.ones((600, 1))
    geometry.joint_matrices = [np.eye(4)]
    mesh = tr.Mesh(geometry)
    for edit in (
        lambda: scene.add(mesh, scale=2),
        lambda: setattr(geometry, "morph_weights", [1]),
        lambda: setattr(geometry, "joint_matrices", [tr.transform((3, 0, 0))]),
        lambda: setattr(geometry, "triangles", geometry.triangles[::-1]),
        lambda: setattr(geometry, "triangles", geometry.triangles[:120]),
        lambda: scene.remove(scene_nodes[0]),
        lambda: setattr(mesh, "geometry", make_triangle_soup(make_random_triangles(rng, 120))),
    ):
        edit()
        assert_closest_hits_match(scene, rng, 150)


def test_cached_bvh_survives_pool_resets(rng, bvh_layout, device, monkeypatch):
    monkeypatch.setattr(pool, "_MIN_WORDS", 1)
    shared = {**device._shared}
    for factory in (two_level.BVHPool, two_level._create_scene_bvh_cache):
        shared.pop(factory, None)
    monkeypatch.setattr(device, "_shared", shared)
    persistent_scene, epochs = make_instanced_scene(rng)[0], set()
    for count in (300, 1000, 100, 3000):
        for scene in (
            persistent_scene,
            make_scene(make_triangle_soup(make_random_triangles(rng, count))),
        ):
            assert_closest_hits_match(scene, rng, 60)
            epochs.add(device.get_or_create(two_level.BVHPool).epoch)
    assert len(epochs) > 2


@on_software_vulkan
def test_spheres_from_outside_and_within(rng):
    centres, radii = rng.uniform(-2, 2, (200, 3)), rng.uniform(0.05, 0.4, 200)
    scene = tr.Scene()
    scene.add(tr.Spheres(centres, radii), position=(1, 0, 0), scale=-2)
    origins, directions = rng.uniform(-4, 4, (500, 3)), normalize(rng.normal(size=(500, 3)))
    offsets = (1, 0, 0) - 2 * centres - origins[:, None]
    t_closest = np.einsum("rsx,rx->rs", offsets, directions)
    with np.errstate(invalid="ignore"):
        half_chord = np.sqrt(4 * radii**2 - (offsets**2).sum(axis=2) + t_closest**2)
    roots = np.array([t_closest - half_chord, t_closest + half_chord])
    distances = np.where(roots > 0, roots, np.inf).min(axis=0)
    hits = tr.cast_rays(scene, origins, directions)
    is_hit = distances.min(axis=1) < np.inf
    assert_array_equal(hits.triangle, np.where(is_hit, distances.argmin(axis=1), -1))
    assert_allclose(hits.distance[is_hit], distances.min(axis=1)[is_hit], atol=1e-4)


@on_software_vulkan
def test_vertices_and_edges_are_watertight(rng, bvh_layout):
    for shape in (tr.shapes.sphere(1, 40), tr.shapes.box(2)):
        welded = tr.Geometry(shape.positions.round(6), shape.triangles)
        for rotation in (tr.rotation((1, 0, 0), 0), tr.rotation((1, 2, 3), 40)):
            scene = tr.Scene()
            scene.add(welded, rotation=rotation)
            corners = (welded.positions @ rotation.matrix.T)[welded.triangles]
            targets = np.concatenate([corners, (corners + np.roll(corners, 1, axis=1)) / 2])
            for origin in (np.zeros(3), rng.uniform(-0.4, 0.4, 3)):
                assert tr.cast_rays(scene, origin, targets - origin).mask.all()


def test_rays_along_an_axis_hit_a_grid_on_its_lines(bvh_layout):
    """These rays lie in the faces of the BVH's boxes."""
    origins = np.insert(np.indices((31, 31)).T - 15.0, 1, 3, axis=2)
    for zero in (0.0, -0.0):
        hits = tr.cast_rays(make_scene(tr.shapes.plane(32, 32)), origins, (zero, -1, zero))
        assert_allclose(hits.distance, 3)


def test_thousands_of_overlapping_instances(rng, bvh_layout):
    scene, mesh, heights = tr.Scene(), tr.Mesh(make_square()), rng.permutation(3000) / 1000
    for z in heights:
        scene.add(mesh, position=(0, 0, z))
    hits = tr.cast_rays(scene, [(0.1, 0.2, 9), (0.1, 0.2, -9)], [(0, 0, -1), (0, 0, 1)])
    assert hits.instance.tolist() == [heights.argmax(), heights.argmin()]
