import re

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from ti_render.core.color import decode_srgb, encode_srgb8

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
FRONT = tr.Camera.orthographic((0, 0, 5), height=2)


def make_square(uv_low=0.0, uv_high=1.0):
    """A square of side 2 that faces +Z, with the top-left UV `uv_low`."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    uvs = uv_low + (corners * (1, -1) + 1) / 2 * (uv_high - uv_low)
    return tr.Geometry(np.insert(corners, 2, 0, axis=1), [(0, 1, 2), (0, 2, 3)], uvs=uvs)


def make_photo(color, side=32):
    return np.full((side, side, len(color)), color, np.uint8)


@pytest.mark.parametrize("uv_offset", [0, -3])
def test_head_on_photo_of_the_same_size_is_copied_exactly(rng, uv_offset):
    photo = rng.integers(0, 256, (16, 16, 3), np.uint8)
    texture = tr.bake_texture(make_square(uv_offset, uv_offset + 1), [FRONT], [photo], 16)
    np.testing.assert_array_equal(texture.pixels, photo)


def test_larger_photo_is_averaged_in_linear_light(rng):
    photo = rng.integers(0, 256, (48, 48, 3), np.uint8)
    expected = encode_srgb8(decode_srgb(photo / 255).reshape(6, 8, 12, 4, 3).mean(axis=(1, 3)))
    actual = tr.bake_texture(make_square(), [FRONT], [photo], (12, 6)).pixels
    np.testing.assert_allclose(actual, expected, atol=1)


def photograph_sphere(camera, center, size):
    """Ray-trace a unit sphere whose linear colour is (normal + 1) / 2, on a magenta background."""
    pixels = np.stack(np.indices(size[::-1])[::-1], axis=-1)
    origins, ends = (camera.unproject(pixels, depth, size) - center for depth in (0, 1))
    directions = (ends - origins) / np.linalg.norm(ends - origins, axis=-1, keepdims=True)
    closest = origins - directions * (origins * directions).sum(axis=-1, keepdims=True)
    depth_squared = 1 - (closest**2).sum(axis=-1, keepdims=True)
    normals = closest - directions * np.sqrt(depth_squared.clip(0))
    return encode_srgb8(np.where(depth_squared > 0, (normals + 1) / 2, (1, 0, 1)))


@pytest.mark.parametrize("kind", ["perspective", "distorted", "map-coordinates"])
def test_sphere_is_recovered_from_six_views(kind):
    center = np.array([5e5, 4e6, 0]) * (kind == "map-coordinates")
    eyes = 3 * np.vstack([np.eye(3), -np.eye(3)])
    cameras = [tr.Camera.perspective(center + eye, center, (1, 2, 3), fov=50) for eye in eyes]
    if kind == "distorted":
        K = cameras[0].intrinsics((64, 48))
        cameras = [
            tr.Camera.from_opencv(K, each.extrinsics(), (64, 48), [-0.3]) for each in cameras
        ]
    sphere, photos = (
        tr.shapes.sphere(0.5, 32),
        (photograph_sphere(c, center, (64, 48)) for c in cameras),
    )
    texture = tr.bake_texture(
        sphere, cameras, photos, (64, 64), matrix=tr.transform(center, scale=2)
    )
    x, y = (sphere.uvs * 64).astype(int).clip(0, 63).T
    np.testing.assert_allclose(
        decode_srgb(texture.pixels[y, x] / 255), sphere.positions + 0.5, atol=0.06
    )


@pytest.mark.parametrize("is_part_of_mesh", [False, True])
def test_occluder_does_not_paint_what_it_hides(is_part_of_mesh):
    mesh, occluder = make_square(), make_square()
    occluder.positions = occluder.positions / 2 + (0, 0, 0.5)
    photo, occluders = make_photo(GREEN), tr.Scene()
    photo[8:24, 8:24] = RED
    if is_part_of_mesh:
        positions, triangles = np.vstack([mesh.positions, occluder.positions]), mesh.triangles
        uvs = np.vstack([mesh.uvs, 0 * mesh.uvs])
        mesh = tr.Geometry(positions, np.vstack([triangles, triangles + 4]), uvs=uvs)
    else:
        occluders.add(occluder)
        occluders.add(mesh)
    pixels = tr.bake_texture(
        mesh, [FRONT], [photo], 64, occluders=occluders, unseen="#0000ff"
    ).pixels
    assert not pixels[..., 0].any()
    assert (pixels[18:46, 18:46] == BLUE).all() and (pixels[:16] == GREEN).all()


def test_head_on_photo_outweighs_a_grazing_one_and_one_from_behind():
    cameras = [FRONT, *(tr.Camera.orthographic(eye, height=2) for eye in ((5, 0, 1), (0, 0, -5)))]
    pixels = tr.bake_texture(make_square(), cameras, map(make_photo, (GREEN, RED, BLUE)), 8).pixels
    assert (pixels[..., 1] >= 254).all() and pixels[..., 0].max() < 8 and not pixels[..., 2].any()


def test_mirrored_matrix_keeps_the_front_face():
    photo = make_photo(GREEN)
    photo[:, :16] = RED
    pixels = tr.bake_texture(
        make_square(), [FRONT], [photo], 2, matrix=np.diag([-1, 1, 1, 1])
    ).pixels
    assert pixels[0].tolist() == [list(GREEN), list(RED)]


def test_alpha_masks_a_photo_and_the_gap_is_filled(tmp_path):
    photo = make_photo((*GREEN, 255))
    photo[4:20, 4:20] = (*RED, 0)
    Image.fromarray(photo).save(path := tmp_path / "photo.png")
    assert (tr.bake_texture(tr.Mesh(make_square()), [FRONT], [path], 45).pixels == GREEN).all()


def test_padding_extends_the_nearest_texels():
    photo = make_photo(GREEN, 16)
    photo[:, :8] = RED
    pixels = tr.bake_texture(make_square(0.375, 0.625), [FRONT], [photo], 64).pixels
    assert (pixels[24:40, 20:24] == RED).all() and (pixels[24:40, 40:44] == GREEN).all()
    assert decode_srgb(pixels / 255).sum(axis=-1).min() > 0.98  # no black anywhere


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mesh": tr.Scene()}, "mesh must be a Mesh or a Geometry"),
        ({"mesh": tr.Geometry(np.eye(3), [(0, 1, 2)])}, "mesh has no uvs"),
        ({"mesh": make_square(0.5, 0.5)}, "cover no texel"),
        ({"photos": "photo.png"}, "photos must be a list"),
        ({"photos": []}, "1 cameras, but 0 photos"),
        ({"photos": [make_photo(RED)] * 2}, "1 cameras, but more than 1 photos"),
        ({"photos": ["missing.png"]}, "missing.png"),
        ({"cameras": [tr.Camera.from_opencv(np.eye(3), size=(40, 30))]}, "photos[0] is 32x32"),
        ({"cameras": [tr.Camera.perspective((0, 0, -3))]}, "no photo sees the front"),
        ({"size": 0}, "size: the width"),
        ({"occluders": make_square()}, "occluders must be a Scene"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_argument_is_named(changes, message):
    arguments = {"mesh": make_square(), "cameras": [FRONT], "photos": [make_photo(RED)], "size": 8}
    with pytest.raises(tr.Error, match=re.escape(message)):
        tr.bake_texture(**arguments | changes)
