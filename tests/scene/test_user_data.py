"""The forms in which users hold rotations, colours, photos and point clouds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.transform import RigidTransform, Rotation

import ti_render as tr
from ti_render.scene.geometry import expand_face_colors

CAMERA = tr.Camera.orthographic((0, 0, 5), height=2)
PHOTO = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
CORNERS = [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
TRIANGLES = [(0, 1, 2), (0, 2, 3)]


def render_object(scene_object, outputs="color", background=None, **options):
    scene = tr.Scene(background)
    scene.add(scene_object)
    return tr.render(scene, CAMERA, size=(8, 8), outputs=outputs, **options)


@pytest.mark.parametrize("seed", range(5))
def test_rotation_forms_agree_with_scipy(seed):
    expected = Rotation.random(rng=seed)
    vector = expected.as_rotvec()
    for value in (expected, vector, vector[:, None], expected.as_quat()):
        assert_allclose(tr.transform(rotation=value)[:3, :3], expected.as_matrix(), atol=1e-12)
    pose = RigidTransform.from_components((1, 2, 3), expected)
    assert_allclose(tr.Scene().add(matrix=pose).matrix, pose.as_matrix())
    assert_allclose(tr.Camera.from_opencv(np.eye(3), pose).extrinsics(), pose.as_matrix())


def test_zero_rotation_vector_is_the_identity_and_degrees_are_rejected():
    assert_array_equal(tr.transform(rotation=(0, 0, 0)), np.eye(4))
    with pytest.raises(tr.Error, match="longer than 2 pi"):
        tr.transform(rotation=(0, 90, 0))
    with pytest.raises(tr.Error, match=r"shape \(2, 3, 3\)"):
        tr.transform(rotation=Rotation.random(2))


@pytest.mark.parametrize("color", [(1, 0, 0, 0.2), "#ff000033", np.uint8([255, 0, 0, 51])])
@pytest.mark.parametrize("material_type", [tr.UnlitMaterial, tr.PhongMaterial, tr.PBRMaterial])
def test_material_alpha_becomes_opacity(color, material_type):
    material = material_type(color, opacity=0.5)
    assert (material.color.tolist(), material.opacity) == ([1, 0, 0], pytest.approx(0.1))
    material.color = color
    assert material.opacity == pytest.approx(0.2)
    material.color = 0.5
    assert material.opacity == pytest.approx(0.2)


def test_alpha_of_lights_and_backgrounds():
    assert tr.PointLight(color=(1, 0.5, 0, 1)).color.tolist() == [1, 0.5, 0]
    assert tr.Scene((1, 1, 1, 0)).background is None
    with pytest.raises(tr.Error, match=r"background cannot be transparent.*0\.5"):
        tr.Scene((1, 1, 1, 0.5))
    with pytest.raises(tr.Error, match="uint8"):
        tr.PhongMaterial((255, 0, 0, 255))


def test_points_take_one_rgba_color():
    frame = render_object(tr.Points([(0, 0, 0)], (1, 0, 0, 0.4), size=4))
    assert_array_equal(frame.color[4, 4], (255, 0, 0, 102))


@pytest.mark.parametrize("keyword", ["colors", "face_colors"])
def test_face_colors_are_constant_over_each_triangle(keyword):
    colors = np.uint8([(200, 10, 30), (0, 90, 250)])
    geometry = tr.Geometry(CORNERS, TRIANGLES, **{keyword: colors})
    assert len(geometry.positions) == 4
    for each in (geometry, expand_face_colors(geometry)):
        frame = render_object(tr.Mesh(each, tr.UnlitMaterial()))
        assert_array_equal(frame.color[[7, 0], [7, 0], :3], colors)
    geometry.face_colors = [(1, 0, 0, 0.4), (0, 1, 0, 1)]
    frame = render_object(tr.Mesh(geometry, tr.UnlitMaterial()))
    assert_array_equal(frame.color[[7, 0], [7, 0]], [(255, 0, 0, 102), (0, 255, 0, 255)])


def test_inconsistent_face_colors_are_rejected():
    with pytest.raises(tr.Error, match="3 rows for 2 triangles"):
        tr.Geometry(CORNERS, TRIANGLES, face_colors=np.eye(3))
    with pytest.raises(tr.Error, match="either colors or face_colors"):
        tr.Geometry(CORNERS, TRIANGLES, colors=np.ones((4, 3)), face_colors=np.ones((2, 3)))


def test_face_attributes_follow_the_triangle_index():
    geometry = tr.Geometry(CORNERS, TRIANGLES)
    stress, part = np.float32([(0.1, 2), (0.7, -3)]), np.array([5, 9])
    attributes = {"stress": stress, "part": {geometry: part}}
    frame = render_object(geometry, "triangle", attributes=attributes)
    assert_array_equal(frame["stress"], stress[frame.triangle])
    assert_array_equal(frame["part"], part[frame.triangle])


def test_organised_cloud_skips_invalid_rows_and_keeps_indices():
    rows, columns = np.mgrid[:8, :8]
    positions = np.dstack([(columns - 3.5) / 4, (3.5 - rows) / 4, 0 * rows])
    is_valid = np.random.default_rng(1).random((8, 8)) < 0.6
    is_valid[0] = False
    positions[~is_valid, 2], positions[0, 0] = np.nan, np.inf
    scene = tr.Scene()
    scene.add(points := tr.Points(positions, PHOTO, size=1))
    options = {
        "size": (8, 8),
        "outputs": ("color", "triangle"),
        "attributes": {"row": rows.ravel()},
    }
    frame = tr.render(scene, CAMERA, **options)
    assert_array_equal(frame.triangle, np.where(is_valid, 8 * rows + columns, -1))
    assert_array_equal(frame["row"], rows * is_valid)
    assert_array_equal(frame.color[is_valid, :3], PHOTO[is_valid])
    assert scene.point_count == is_valid.sum()
    assert_allclose(scene.bounds[1], positions[is_valid].max(axis=0))
    points.positions = np.full((8, 8, 3), np.nan)
    assert not tr.render(scene, CAMERA, **options).color.any()


def test_generated_normals_can_be_read():
    sphere, box = tr.shapes.sphere(2), tr.shapes.box()
    normals = tr.compute_normals(tr.Geometry(sphere.positions, sphere.triangles))
    is_used = np.isin(np.arange(len(normals)), sphere.triangles)
    assert_allclose(normals[is_used], sphere.positions[is_used] / 2, atol=2e-3)
    corner_normals = tr.compute_normals(tr.Geometry(box.positions, box.triangles), per_corner=True)
    assert_allclose(corner_normals, box.normals[box.triangles], atol=1e-6)
    flat = tr.Geometry(CORNERS, TRIANGLES, crease_degrees=0)
    assert_allclose(tr.compute_normals(flat), [(0, 0, 1)] * 4, atol=1e-6)


def test_frame_converts_to_its_color():
    frame = render_object(tr.shapes.box())
    assert np.asarray(frame) is frame.color
    assert not np.shares_memory(np.array(frame), frame.color)
    with pytest.raises(tr.Error, match="no color"):
        np.asarray(render_object(tr.shapes.box(), "depth"))


def test_float_photos_equal_their_bytes():
    frame = render_object(tr.shapes.box())
    expected = frame.over(PHOTO).color
    for photo in (PHOTO / 255, np.float32(PHOTO / 255).transpose(2, 0, 1), PHOTO * np.uint16(257)):
        assert_array_equal(frame.over(photo).color, expected)
    with pytest.raises(tr.Error, match="from 0 to 1"):
        frame.over(PHOTO.astype(float))


def test_each_view_takes_its_own_photo():
    views = tr.Frame.from_views({"color": np.zeros((2, 8, 8, 4), np.uint8)}, (8, 8), 2)
    photos = np.stack([PHOTO, 255 - PHOTO])
    for value in (photos, list(photos), photos / 255):
        assert_array_equal(views.over(value).color[..., :3], photos)
    with pytest.raises(tr.Error, match="1 images, for 2 views"):
        views.over(photos[:1])


def test_background_photo_matches_compositing_afterwards(tmp_path):
    mesh = tr.Mesh(tr.shapes.sphere(0.7), tr.UnlitMaterial((0.9, 0.3, 0.1)))
    transparent = render_object(mesh)
    assert len(np.unique(transparent.color[..., 3])) > 2
    expected, is_uncovered = transparent.over(PHOTO).color, transparent.color[..., 3] == 0
    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    for background in (PHOTO, PHOTO / 255, tmp_path / "photo.png", str(tmp_path / "photo.png")):
        actual = render_object(mesh, background=background).color
        assert_allclose(actual, expected, atol=1)
        assert_array_equal(actual[is_uncovered, :3], PHOTO[is_uncovered])
    scene = tr.Scene(PHOTO)
    scene.add(mesh)
    views = tr.Renderer((8, 8)).render_views(scene, [CAMERA] * 2)
    assert_allclose(views.color, [expected] * 2, atol=1)
    with pytest.raises(tr.Error, match="refusing to overwrite"):
        transparent.save(tmp_path / "photo.png")


def test_background_photo_is_stretched_to_the_image():
    scene = tr.Scene(np.uint8([[(255, 0, 0), (0, 0, 255)]]))
    color = tr.render(scene, CAMERA, size=(16, 4)).color
    assert_array_equal(color[:, [0, 15]], [[(255, 0, 0, 255), (0, 0, 255, 255)]] * 4)
