"""Alpha, points and T-junctions in drawings."""

import io
import itertools

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose
from PIL import Image

import ti_render as tr
from tests.support.scenes import (
    decode_srgb,
    make_front_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
)

SIZE = (100, 100)  # 50 pixels per unit
SQUARE_UVS = [(0, 1), (1, 1), (1, 0), (0, 0)]


def draw_front(*objects, **options):
    return tr.draw(make_scene(*objects), make_front_camera(), SIZE, **options)


def compute_total_length(segments):
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum()


def make_textured_square(alpha, uv_scale=1, **options):
    square = make_square(0.8, uvs=np.multiply(SQUARE_UVS, uv_scale))
    return make_unlit_mesh(
        square, texture=np.dstack([np.ones((*alpha.shape, 3)), alpha]), **options
    )


@pytest.mark.parametrize(("alpha_mode", "radius"), [("mask", 0.25), ("blend", 0.45)])
def test_alpha_texture_is_cut_out_along_its_contour(alpha_mode, radius):
    """Alpha falls linearly from 1 at the centre to 0 at a UV radius of 0.5."""
    distances = np.hypot(*(np.indices((64, 64)) + 0.5) / 64 - 0.5)
    disk = make_textured_square((1 - 2 * distances).clip(0), alpha_mode=alpha_mode)
    drawing = draw_front(disk, tr.Lines([(-1, 0, -1), (1, 0, -1)]), fill="regions")
    points = drawing.visible.reshape(-1, 2) - 49.5
    is_on_line = (np.abs(drawing.visible[..., 1] - 49.5) < 1e-6).all(axis=1)
    assert_allclose(np.hypot(*points[~is_on_line.repeat(2)].T), 80 * radius, atol=0.1)
    outline_length = compute_total_length(drawing.visible[~is_on_line])
    assert outline_length == pytest.approx(2 * np.pi * 80 * radius, rel=0.01)
    area = sum(shapely.Polygon(fill.rings[0]).area for fill in drawing.polygons)
    assert area == pytest.approx(np.pi * (80 * radius) ** 2, rel=0.01)
    if alpha_mode == "mask":
        assert compute_total_length(drawing.hidden) == pytest.approx(160 * radius, abs=0.2)


def test_vertex_alpha_is_cut_exactly_and_an_opaque_material_ignores_it():
    square = make_square(0.8)
    square.colors = np.column_stack([np.ones((4, 3)), square.positions[:, 0] > 0])
    for alpha_mode, width in ("mask", 20), ("opaque", 80):
        drawing = draw_front(make_unlit_mesh(square, alpha_mode=alpha_mode, alpha_cutoff=0.75))
        assert len(drawing.visible) == 4
        assert compute_total_length(drawing.visible) == pytest.approx(2 * (80 + width))


def test_mask_that_is_too_fine_to_trace_becomes_translucent(rng, monkeypatch):
    monkeypatch.setattr("ti_render.drawing.model._ALPHA_BUDGET", 600)
    fence = make_textured_square(rng.random((64, 64)), 37.3, alpha_mode="mask")
    alpha = draw_front(fence, fill="regions", edges=()).pixels()[10:90, 10:90, 3]
    assert alpha.mean() / 255 == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("fill", ["painter", "regions"])
def test_translucent_faces_blend_in_depth_order_on_both_sides_of_a_crossing(fill):
    scene = make_scene(make_unlit_mesh(make_square(0.2, z=2), (0, 0, 1)), background=0.0)
    for color, degrees in ((1, 0, 0), 30), ((0, 1, 0), -30):
        mesh = make_unlit_mesh(make_square(0.9), color, opacity=0.5)
        scene.add(mesh, rotation=tr.rotation((0, 1, 0), degrees))
    drawing = tr.draw(scene, make_front_camera(), SIZE, fill=fill, edges=())
    expected = np.array([(0.5, 0.25, 0), (0, 0, 1), (0.25, 0.5, 0)])
    assert_allclose(decode_srgb(drawing.pixels()[45, [20, 45, 80], :3]), expected, atol=0.01)
    png = pytest.importorskip("cairosvg").svg2png(drawing.svg().encode())
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    assert_allclose(pixels[45, [20, 45, 80]] / 255, expected, atol=0.01)


@pytest.mark.parametrize(("opacity", "counts"), [(1, (9, 3)), (0.5, (12, 0))])
def test_translucent_cube_hides_no_edge(opacity, counts):
    drawing = tr.draw(make_scene(make_unlit_mesh(tr.shapes.box(), opacity=opacity)))
    assert (len(drawing.visible), len(drawing.hidden)) == counts


def test_points_are_drawn_unless_hidden_or_outside_the_view():
    visible = [(0.8, 0, -1), (0.2, 0.2, 0), (0, -0.2, 1)]
    points = tr.Points([*visible, (0, 0, -1), (3, 0, 0), (0, 0, 9)], size=4)
    drawing = draw_front(make_square(0.5), tr.Points([(0.1, 0, -1)]), points)
    assert_allclose(drawing.visible_points, make_front_camera().project(visible, SIZE))
    assert drawing.pixels()[45:55, 85:95, 3].sum() == 16 * 255
    assert '<g id="points"' in drawing.svg()


def test_point_cloud_alone_is_drawn_in_perspective(rng):
    positions, camera = rng.uniform(-1, 1, (50, 3)), tr.Camera.perspective((1, 2, 9))
    drawing = tr.draw(make_scene(tr.Points(positions)), camera, SIZE, fill="regions")
    assert_allclose(drawing.visible_points, camera.project(positions, SIZE))


@pytest.mark.parametrize(("fold_height", "count"), [(0, 4), (2, 5)])
def test_t_junctions_are_drawn_only_on_a_crease(fold_height, count):
    """Each side of the x axis is a fan, whose vertices on the axis differ from the other's."""
    upper, lower = [-1, -0.2, 0.5, 1], [1, 0.7, 0.1, -0.6, -1]
    corners = [
        [(a, 0, 0), (b, 0, 0), apex]
        for xs, apex in ((upper, (0, 1, fold_height)), (lower, (0, -1, 0)))
        for a, b in itertools.pairwise(xs)
    ]
    rotated = tr.rotation((1, 2, 3), 10).apply(np.reshape(corners, (-1, 3))).astype(np.float32)
    scene = make_scene(make_triangle_soup(rotated.reshape(-1, 3, 3)))
    assert len(tr.draw(scene, make_front_camera(4), SIZE).visible) == count


def test_face_behind_hundreds_of_occluders_keeps_its_exact_visible_area():
    centers = np.array([(x, y, 1) for x in range(-7, 8) for y in range(-7, 8)]) / 9
    holes = make_triangle_soup(centers[:, None] + np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0)]) / 10)
    backdrop = make_unlit_mesh(make_square(1), (1, 0, 0))
    drawing = draw_front(backdrop, make_unlit_mesh(holes, 0), fill="regions", edges=())
    red = decode_srgb(drawing.pixels()[..., 0])
    assert red.mean() == pytest.approx(1 - 225 * 0.005 / 4, abs=1e-3)
