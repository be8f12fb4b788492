"""Hidden-line drawings match analytic results and brute-force ray casting."""

import time
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

import ti_render as tr
from tests.support.scenes import (
    make_front_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
)
from ti_render import projections

SIZE = (400, 400)
SVG = "{http://www.w3.org/2000/svg}"


def compute_lengths(segments):
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)


def make_cube_scene(**transform):
    scene = tr.Scene()
    scene.add(tr.shapes.box(), **transform)
    return scene


@pytest.mark.parametrize(
    "transform",
    [{}, {"position": (5e6, -4e6, 1e3)}, {"scale": 1e-9}, {"scale": 1e9}, {"scale": (-1, 1, 1)}],
)
@pytest.mark.parametrize("double_sided", [True, False])
def test_an_isometric_cube_has_nine_visible_and_three_hidden_edges(transform, double_sided):
    scene = make_cube_scene(**transform)
    scene.nodes[0].thing.material.double_sided = double_sided
    drawing = tr.draw(scene, projections.isometric(scene), SIZE)
    assert (len(drawing.visible), len(drawing.hidden)) == (9, 3)
    np.testing.assert_allclose(
        compute_lengths(np.vstack([drawing.visible, drawing.hidden])), 176, 1e-6
    )
    assert len(drawing.visible_paths) <= 3


@pytest.mark.parametrize(("name", "ratio"), [("cavalier", 1), ("cabinet", 0.5)])
def test_oblique_projection_scales_depth_edges(name, ratio):
    drawing = tr.draw(make_cube_scene(), projections.NAMED[name](make_cube_scene(), 30), SIZE)
    actual = np.sort(compute_lengths(drawing.visible))
    np.testing.assert_allclose(actual / actual[-1], [ratio] * 3 + [1] * 6)


def test_front_view_is_one_closed_path_in_camera_pixel_coordinates():
    drawing = tr.draw(make_cube_scene(), make_front_camera(), SIZE)
    (path,) = drawing.visible_paths
    assert len(path) == 5 and len(drawing.hidden) == 0
    corners = make_front_camera().project(
        [(x, y, 0) for x in (-0.5, 0.5) for y in (-0.5, 0.5)], SIZE
    )
    assert set(map(tuple, path)) == set(map(tuple, corners))


def is_occluded(points, triangles, camera):
    """Moller-Trumbore intersection of each point's ray to the eye with every triangle."""
    to_eye = camera.eye - (
        points if camera.compute_lens(SIZE).is_perspective else 0 * points + camera.target
    )
    a, (u, v) = triangles[:, 0], (triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)
    p, offsets = np.cross(to_eye[:, None], v), points[:, None] - a
    q, inverse_determinant = np.cross(offsets, u), 1 / (p * u).sum(axis=2)
    s, t = (
        (offsets * p).sum(axis=2) * inverse_determinant,
        (q * to_eye[:, None]).sum(axis=2) * inverse_determinant,
    )
    ray_parameter = (q * v).sum(axis=2) * inverse_determinant
    return ((s >= 0) & (t >= 0) & (s + t <= 1) & (ray_parameter > 1e-9) & (ray_parameter < 1)).any(
        axis=1
    )


@pytest.mark.parametrize(
    "camera",
    [
        tr.Camera.perspective((1, 2, 4)),
        tr.Camera.orthographic((1, 2, 4), height=2),
        tr.Camera.perspective((0.5, 0.3, 1.2), fov=100),  # among the triangles
    ],
)
def test_visibility_of_intersecting_triangles_matches_ray_casting(camera, rng):
    triangles = rng.uniform(-1, 1, (60, 1, 3)) + rng.uniform(-0.6, 0.6, (60, 3, 3))
    drawing = tr.draw(make_scene(make_triangle_soup(triangles)), camera, SIZE)
    t = rng.uniform(0, 1, (12, 60, 3, 1))
    points = (triangles * t + np.roll(triangles, 1, axis=1) * (1 - t)).reshape(-1, 3)
    pixels = camera.project(points, SIZE)
    is_in_image = ((pixels > 0) & (pixels < 399)).all(axis=1)
    occluded = is_occluded(points[is_in_image], triangles, camera)
    assert 50 < occluded.sum() < len(occluded) - 50
    for segments, expected in ((drawing.visible, ~occluded), (drawing.hidden, occluded)):
        distances = shapely.distance(
            shapely.points(pixels[is_in_image]), shapely.multilinestrings(segments)
        )
        assert distances[expected].max() < 0.01
        assert (distances[~expected] < 1e-4).sum() == 0
    assert drawing.visible.min() >= -0.5 - 1e-6 and drawing.visible.max() <= 399.5 + 1e-6


def test_line_is_split_where_it_intersects_a_face():
    scene = make_scene(make_square(0.5), tr.Lines([(-0.75, 0, 1), (0.75, 0, -0.5)]))
    (hidden,) = tr.draw(scene, make_front_camera(), SIZE).hidden
    np.testing.assert_allclose(np.sort(hidden[:, 0]) + 0.5, (250, 300))


def test_crossing_edges_follow_surface_intersections():
    scene = make_scene(make_square(0.5))
    scene.add(make_square(0.25), rotation=tr.rotation((0, 1, 0), 60))
    (line,) = tr.draw(scene, make_front_camera(), SIZE, edges="crossing").visible
    np.testing.assert_allclose(np.sort(line, axis=0) + 0.5, [(200, 150), (200, 250)], atol=1e-4)
    assert len(tr.draw(make_cube_scene(), edges="crossing").visible) == 0


def test_a_smooth_solid_has_only_its_silhouette():
    drawing = tr.draw(make_scene(tr.shapes.sphere(0.5)), tr.Camera.orthographic((1, 2, 3)), SIZE)
    assert compute_lengths(drawing.visible).sum() == pytest.approx(200 * np.pi, rel=0.005)
    np.testing.assert_allclose(np.linalg.norm(drawing.visible - 199.5, axis=2), 100, atol=0.5)
    assert len(drawing.visible_paths) == 1
    spheres = tr.draw(make_scene(tr.Spheres([(0, 0, 0)], 0.5)), make_front_camera(), SIZE)
    assert compute_lengths(spheres.visible).sum() == pytest.approx(200 * np.pi, rel=0.005)


def test_unwelded_duplicate_and_flipped_triangles_add_no_edges():
    box = tr.shapes.box()
    corners = box.positions[box.triangles]
    corners[::3] = corners[::3, ::-1]
    scene = make_scene(make_triangle_soup([*corners, *corners[:5], np.zeros((3, 3))]))
    drawing = tr.draw(scene, projections.isometric(scene))
    assert (len(drawing.visible), len(drawing.hidden)) == (9, 3)


@pytest.mark.parametrize(("fold_height", "count"), [(0, 4), (2, 5)])
def test_t_junction_sliver_is_drawn_only_on_a_crease(fold_height, count):
    points = [(-1, 0, 0), (1, 0, 0), (0.3, 0, 0), (0, 1, fold_height), (0, -1, 0)]
    rotated = tr.rotation((1, 2, 3), 10).apply(points).astype(np.float32)
    geometry = tr.Geometry(rotated, [(0, 2, 3), (2, 1, 3), (0, 1, 2), (1, 0, 4)], crease_degrees=0)
    assert len(tr.draw(make_scene(geometry), make_front_camera(4), SIZE).visible) == count


@pytest.mark.parametrize("view", ["front", "isometric", "three-point"])
def test_segments_do_not_overlap(view):
    scene, box = tr.Scene(), tr.Mesh(tr.shapes.box())
    for position in np.ndindex(3, 3, 3):
        scene.add(box, position=np.add(position, (position[1] / 2, 0, 0)))
    drawing = tr.draw(scene, projections.NAMED[view](scene), SIZE)
    segments = np.vstack([drawing.visible, drawing.hidden])
    stroked = shapely.union_all(
        shapely.buffer(shapely.linestrings(segments), 0.005, cap_style="flat")
    )
    assert stroked.area / 0.01 == pytest.approx(compute_lengths(segments).sum(), rel=2e-3)


def test_rotated_face_does_not_hide_coplanar_lines():
    scene = tr.Scene()
    rotated = scene.add(rotation=tr.rotation((1, 2, 0.5), 40))
    scene.add(make_square(0.6), parent=rotated)
    scene.add(make_square(0.3), parent=rotated, rotation=tr.rotation((0, 0, 1), 20))
    drawing = tr.draw(scene)
    assert (len(drawing.visible), len(drawing.hidden)) == (8, 0)


def test_the_near_plane_cuts_a_section():
    scene = make_scene(tr.shapes.sphere(0.5))
    drawing = tr.draw(scene, make_front_camera(near=4.6), SIZE, edges="boundary")
    assert compute_lengths(drawing.visible).sum() == pytest.approx(120 * np.pi, rel=0.01)


def test_hidden_line_styles_set_svg_attributes():
    def find_hidden_paths(style):
        root = ElementTree.fromstring(tr.draw(make_cube_scene(), hidden=style).svg())
        return root.findall(f"{SVG}g[@id='hidden']/{SVG}path")

    assert find_hidden_paths("dropped") == []
    assert all(
        path.get("stroke-dasharray") for path in find_hidden_paths("dashed")
    ) and find_hidden_paths("dashed")
    assert len({path.get("stroke-opacity") for path in find_hidden_paths("faded")}) == 8


@pytest.mark.parametrize("angle", ["third", "first"])
def test_sheet_views_are_aligned_and_share_a_scale(angle):
    sheet = tr.draw_sheet(make_cube_scene(scale=(3, 1, 2)), angle=angle)
    outlines = [
        path for path in sheet.visible_paths if len(path) == 5 and (path[0] == path[-1]).all()
    ]
    side, front, top = sorted(outlines, key=lambda path: np.ptp(path, axis=0).prod())
    scale = np.ptp(front[:, 1])
    sizes = [np.ptp(path, axis=0) / scale for path in (side, front, top)]
    np.testing.assert_allclose(sizes, [(2, 1), (3, 1), (3, 2)])
    np.testing.assert_allclose(top[:, 0].min(), front[:, 0].min())
    np.testing.assert_allclose(side[:, 1].min(), front[:, 1].min())
    assert (top[0, 1] < front[0, 1]) == (angle == "third")
    assert np.isclose(compute_lengths(sheet.visible) / scale, np.sqrt(2 / 3)).sum() == 3
    texts = {text.text for text in ElementTree.fromstring(sheet.svg()).iter(f"{SVG}text")}
    assert {"1", "2", "3", "FRONT", "ISOMETRIC"} <= texts


def test_names_are_escaped_in_svg():
    name = "</title><script>alert('\"&é')</script>]]>"
    scene = make_cube_scene(name=name + "\0\ud800")
    root = ElementTree.fromstring(tr.draw_sheet(scene, title=name, fill="painter").svg().encode())
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {
        "svg",
        "g",
        "path",
        "title",
        "text",
    }
    assert {element.text for element in root.iter(f"{SVG}title")} == {name, name + "\ufffd\ufffd"}


@pytest.mark.parametrize("fill", [None, "painter", "regions"])
def test_empty_view_gives_blank_drawing(fill):
    facing_away = tr.Camera.perspective((0, 0, 5), (0, 0, 9))
    for scene, camera in (
        (tr.Scene(), None),
        (make_cube_scene(), facing_away),
        (make_cube_scene(scale=0), None),
    ):
        drawing = tr.draw(
            scene, camera, (8, 8), fill=fill, hidden="faded", edges=("all", "crossing")
        )
        assert drawing.visible.shape == drawing.hidden.shape == (0, 2, 2)
        assert not drawing.pixels().any()
        ElementTree.fromstring(drawing.svg())
    tr.draw_sheet(tr.Scene(), (50, 50), fill=fill).pixels()


@pytest.mark.parametrize(("fill", "copies"), [(None, 2000), ("painter", 100), ("regions", 100)])
def test_primitive_limit_raises_before_drawing(fill, copies):
    scene, sphere = tr.Scene(), make_unlit_mesh(tr.shapes.sphere())
    for _ in range(copies):
        scene.add(sphere)
    start = time.process_time()
    with pytest.raises(tr.Error, match="takes at most"):
        tr.draw(scene, fill=fill)
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    "options",
    [{"hidden": "x"}, {"fill": True}, {"edges": 3}, {"width": 0}, {"size": (0, 1)}, {"camera": 1}],
)
def test_invalid_option_error_names_the_parameter(options):
    with pytest.raises(tr.Error, match=next(iter(options))):
        tr.draw(make_cube_scene(), **options)


@pytest.mark.parametrize("lens", [{"distortion": (0.1, 0, 0, 0)}, {"fisheye": True}])
def test_camera_with_distortion_raises(lens):
    camera = tr.Camera.from_opencv(np.eye(3), **lens)
    with pytest.raises(tr.Error, match="distortion"):
        tr.draw(make_cube_scene(), camera)


def test_failed_save_leaves_no_file(tmp_path):
    (tmp_path / "directory.svg").mkdir()
    for name in ("directory.svg", "a.pdf", "missing/a.svg"):
        with pytest.raises(tr.Error):
            tr.draw(make_cube_scene()).save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["directory.svg"]


def test_drawing_loads_on_first_use_and_needs_no_taichi(run_script):
    run_script("""
import sys, ti_render as tr, ti_render.apps.cli.main
assert not {"ti_render.drawing", "ti_render.projections"} & set(sys.modules)
scene = tr.Scene()
scene.add(tr.shapes.box())
tr.draw(scene, tr.projections.cabinet(scene), fill="painter").save("a.svg")
assert "taichi" not in sys.modules
""")


def test_draw_command_writes_svg_and_rejects_conflicting_options(run_python, tmp_path):
    (tmp_path / "a&b.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 3 4\n")
    command = "-m", "ti_render", "draw", "a&b.obj", "-o", "out.svg"
    run_python(
        *command,
        "--projection",
        "two-point",
        "--azimuth",
        20,
        "--size",
        "64x48",
        "--fill",
        "regions",
    )
    assert ElementTree.parse(tmp_path / "out.svg").getroot().get("viewBox") == "0 0 64 48"
    run_python(*command, "--sheet")
    assert ElementTree.parse(tmp_path / "out.svg").findtext(f"{SVG}title") == "a&b"
    assert "no camera options" in run_python(*command, "--sheet", "--fov", 9, status=1).stderr
    assert "no other" in run_python(*command, "--projection", "top", "--fov", 9, status=1).stderr


def test_default_line_color_contrasts_with_background_and_empty_edges_raise():
    for background in 0.0, 1.0:
        scene = tr.Scene(background=background)
        scene.add(tr.shapes.box())
        assert np.ptp(tr.draw(scene, size=(64, 64), width=3).pixels()[..., 0]) > 200
    with pytest.raises(tr.Error, match="nothing to draw"):
        tr.draw(scene, edges=())
