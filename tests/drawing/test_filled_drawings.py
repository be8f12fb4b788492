"""Filled drawings match the rasterizer; polygon clipping and coverage match shapely."""

import io
import re

import cairosvg
import numpy as np
import pytest
import shapely
from PIL import Image

import ti_render as tr
from tests.support.scenes import (
    make_front_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
)
from ti_render.drawing.coverage import compute_coverage, get_ring_edges
from ti_render.drawing.fills import painter

SIZE = (200, 160)
FILLS = ["painter", "regions"]


def make_colored_triangles(triangles):
    colors = np.random.default_rng(1).uniform(0, 1, (len(triangles), 3))
    return make_scene(
        *map(make_unlit_mesh, map(make_triangle_soup, triangles), colors), background=1.0
    )


def make_cyclic_overlap():
    """Three non-intersecting triangles, each of which overlaps the next."""
    triangle = np.array([(-1, -0.55, -0.2), (-1, -0.15, -0.2), (1.3, -0.35, 0.3)])
    return make_colored_triangles(
        [tr.rotation((0, 0, 1), 120 * k).apply(triangle) for k in range(3)]
    )


def make_intersecting_triangles():
    return make_colored_triangles(np.random.default_rng(2).uniform(-1, 1, (25, 3, 3)))


def make_solids():
    """A mirrored instance, open single-sided surfaces, and a floor that crosses the near plane."""
    scene = make_scene(background=1.0)
    scene.add(make_unlit_mesh(tr.shapes.plane(100), 0.3), position=(0, -0.3, 0))
    torus = make_unlit_mesh(tr.shapes.torus(0.6, 0.2, 12, 6), (1, 0, 0), double_sided=False)
    scene.add(torus, rotation=tr.rotation((1, 0, 0), 70), scale=(-1, 1, 1))
    scene.add(make_unlit_mesh(tr.shapes.box(0.6), (0, 0, 1)), position=(0.5, 0, 0))
    for scale, color in (((-1, 1, 1), (0, 1, 0)), ((1, 1, -1), (1, 1, 0))):
        scene.add(
            make_unlit_mesh(make_square(0.3), color, double_sided=False),
            position=(scale[0], 0.6, 0),
            scale=scale,
        )
    return scene


def make_coplanar_squares():
    return make_scene(
        make_unlit_mesh(make_square(0.4), (1, 0, 0)),
        make_unlit_mesh(make_square(0.8), (0, 0, 1)),
        background=1.0,
    )


def make_box_grid():
    """Boxes on a grid, with coincident faces, edges and vertices in 3D and in screen space."""
    scene, rng = make_scene(background=1.0), np.random.default_rng(3)
    for position in rng.permutation(list(np.ndindex(3, 3, 3)))[:16]:
        scene.add(make_unlit_mesh(tr.shapes.box(), rng.uniform(0, 1, 3)), position=position)
    return scene


CASES = {
    "box grid": (make_box_grid, tr.projections.isometric(make_box_grid())),
    "box grid front": (make_box_grid, tr.projections.elevation(make_box_grid())),
    "cycle": (make_cyclic_overlap, make_front_camera(2.6)),
    "crossing": (make_intersecting_triangles, tr.Camera.perspective((0.5, 1, 3))),
    "clipped": (
        make_intersecting_triangles,
        tr.Camera.perspective((0, 0, 1.2), fov=90, near=0.6, far=1.6),
    ),
    "oblique": (make_intersecting_triangles, tr.projections.cabinet(make_intersecting_triangles())),
    "solids": (make_solids, tr.Camera.perspective((0.5, 1, 3))),
    "coplanar": (make_coplanar_squares, make_front_camera()),
}


def rasterize_with_cairo(svg):
    return np.asarray(Image.open(io.BytesIO(cairosvg.svg2png(svg.encode()))).convert("RGB"))


def find_mismatches(image, expected):
    return (np.abs(image - expected[..., :3]) > 3).any(axis=2)


def compute_signed_area(ring):
    x, y = ring.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def to_shapely(rings):
    shape = shapely.Polygon()
    for ring in rings:
        shape = shape.symmetric_difference(shapely.make_valid(shapely.Polygon(ring)))
    return shape


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("case", CASES)
def test_svg_rendered_by_cairo_matches_rasterizer(case, fill):
    scene, camera = CASES[case][0](), CASES[case][1]
    drawing = tr.draw(scene, camera, SIZE, fill=fill, edges=())
    svg = drawing.svg()

    # Without anti-aliasing and seam strokes, each pixel is the colour at its centre.
    crisp = re.sub(r' stroke="\S+"', ' shape-rendering="crispEdges"', svg)
    point_sampled = tr.render(scene, camera, size=SIZE, method=tr.Raster(1)).color.astype(int)
    assert find_mismatches(rasterize_with_cairo(crisp), point_sampled).mean() < 0.001

    expected = tr.render(scene, camera, size=SIZE, method=tr.Raster(8)).color.astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(expected, (3, 3), (0, 1))
    is_uniform = (np.ptp(windows, axis=(3, 4)) == 0).all(axis=2)
    is_mismatch = find_mismatches(rasterize_with_cairo(svg), expected)[1:-1, 1:-1]
    assert is_uniform.mean() > 0.5 and is_mismatch[is_uniform].mean() < 0.002
    assert np.abs(drawing.pixels() - expected).mean() < 0.5


def test_painter_splits_only_cyclic_or_intersecting_faces():
    assert (
        3
        < len(tr.draw(make_cyclic_overlap(), make_front_camera(3), SIZE, fill="painter").polygons)
        <= 7
    )
    scene = make_scene(tr.shapes.torus(1, 0.3, 24, 12))
    camera, geometry = tr.framing_camera(scene), scene.nodes[0].thing.geometry
    painted = np.array(
        [polygon.rings[0] for polygon in tr.draw(scene, camera, fill="painter").polygons]
    )
    assert len(painted) < 0.6 * scene.triangle_count  # occluded faces are culled
    offsets = painted.reshape(-1, 1, 2) - camera.project(geometry.positions)
    assert np.abs(offsets).max(axis=2).min(axis=1).max() < 1e-6


def test_bsp_sub_face_limit_raises(monkeypatch):
    monkeypatch.setattr(painter, "MAX_SUB_FACES", 30)
    with pytest.raises(tr.Error, match="more than 30 sub-faces"):
        tr.draw(make_intersecting_triangles(), fill="painter")


@pytest.mark.parametrize("case", CASES)
def test_regions_partition_the_covered_area(case):
    scene, camera = CASES[case][0](), CASES[case][1]
    unclipped, regions = (tr.draw(scene, camera, SIZE, fill=fill).polygons for fill in FILLS)
    covered = shapely.union_all(
        [to_shapely(polygon.rings) for polygon in unclipped], grid_size=1e-7
    )
    total = sum(compute_signed_area(ring) for polygon in regions for ring in polygon.rings)
    assert total == pytest.approx(covered.area, abs=0.01)


def test_region_with_hole_has_negative_inner_ring():
    small, large = np.array([(-1, -1, 0), (1, -1, 0), (0, 1, 0)]) * [[[0.2]], [[0.9]]]
    drawing = tr.draw(
        make_colored_triangles([small + np.eye(3)[2], large]),
        make_front_camera(),
        SIZE,
        fill="regions",
    )
    areas = sorted(
        compute_signed_area(ring) for polygon in drawing.polygons for ring in polygon.rings
    )
    np.testing.assert_allclose(areas, [-512, 512, 10368])


@pytest.mark.parametrize("lighting", ["studio", "punctual"])
def test_flat_shading_matches_rasterizer(lighting):
    material = tr.PhongMaterial((0.8, 0.5, 0.2), specular=0, shading="flat")
    scene = make_scene(tr.Mesh(tr.shapes.sphere(1, 32), material), background=1.0)
    if lighting == "punctual":
        scene.ambient = 0.1
        scene.add(tr.PointLight((3, 3, 3), intensity=20, shadows=False))
        scene.add(tr.SpotLight((-4, 0, 2), (2, 0, -1), intensity=20, shadows=False))
        scene.add(tr.DirectionalLight((0, 1, 0), shadows=False))
    actual = tr.draw(scene, None, SIZE, fill="regions", edges=()).pixels()
    assert np.abs(actual - tr.render(scene, size=SIZE).color.astype(int)).mean() < 1


def assert_clipping_matches_shapely(subject, clip):
    for operation in ("intersection", "union", "difference"):
        rings = tr.clip_polygon(subject, clip, operation)
        expected = getattr(to_shapely(subject), operation)(to_shapely(clip))
        assert sum(map(compute_signed_area, rings)) == pytest.approx(expected.area, abs=1e-9)
        assert to_shapely(rings).symmetric_difference(expected).area < 1e-9
        parts = [part for part in shapely.get_parts(expected) if part.area > 1e-12]
        assert sum(compute_signed_area(ring) > 1e-12 for ring in rings) == len(parts)
        assert sum(compute_signed_area(ring) < -1e-12 for ring in rings) == sum(
            len(p.interiors) for p in parts
        )


def test_clip_concave_polygons_with_holes(rng):
    def make_star():
        angles = (np.arange(12) + rng.uniform(0, 0.9, 12)) * np.pi / 6
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.4, 1, (12, 1))
        center = rng.uniform(-0.6, 0.6, 2)
        return [ring + center, ring[:: rng.choice((-1, 1))] * 0.3 + center]

    for _ in range(60):
        assert_clipping_matches_shapely(make_star(), make_star())


def test_clip_polygons_with_shared_edges_and_vertices(rng):
    def make_tiling():
        halves = np.array([[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]])
        cells = [half + cell for cell in np.ndindex(4, 4) for half in halves if rng.random() < 0.6]
        shape = shapely.union_all(shapely.polygons(cells)).simplify(0)
        return [np.array(ring.coords) for ring in shapely.get_rings(shapely.get_parts(shape))]

    for _ in range(60):
        assert_clipping_matches_shapely(make_tiling(), make_tiling())
    same = make_tiling()
    assert_clipping_matches_shapely(same, same)
    assert_clipping_matches_shapely(same, [])
    assert tr.clip_polygon(same, [[(0, 0), (2, 2), (4, 4)]]) == []


def test_invalid_polygon_raises():
    for subject in (3, [[(0, 0), (1, np.nan), (1, 1)]], [np.zeros((2001, 2))], np.eye(3, 2)):
        with pytest.raises(tr.Error, match="subject"):
            tr.clip_polygon(subject, [])


def test_coverage_equals_area_per_pixel(rng):
    rows, columns = np.mgrid[:6, :8]
    squares = shapely.box(columns, rows, columns + 1, rows + 1)
    for trial in range(30):
        subject, clip = rng.uniform(-3, 11, (2, 1, 3, 2)).round(9 * (trial % 2))
        rings = tr.clip_polygon(subject, clip, "difference")
        edges = get_ring_edges(rings)
        actual = compute_coverage(edges, np.ones((len(edges), 1)), (8, 6))[..., 0]
        expected = shapely.area(shapely.intersection(squares, to_shapely(rings)))
        np.testing.assert_allclose(actual, expected, atol=1e-9)
