"""Turns an OpenGL cube map, addressed by object-space direction, into an atlas and UVs."""

import itertools

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging.cubemap import FACE_AXES
from ti_render.io.mjcf.surfaces import Surface, make_unindexed

_MAX_UV_ERROR = 0.01  # of linear interpolation, as a fraction of a face
_MAX_SUBDIVIDED_TRIANGLES = 4096
_BOUNDARY_NORMALS = [
    np.eye(3)[first] + sign * np.eye(3)[second]
    for first, second in itertools.combinations(range(3), 2)
    for sign in (1, -1)
]


def _compute_padding(face_size: int) -> int:
    """Return the texels that repeat a face's edge, so that mip levels do not mix faces."""
    return max(face_size // 8, 1)


def build_cube_atlas(pixels: Array) -> Array:
    """Return an atlas of `pixels`, which is a column of six square faces or one face for all."""
    size = pixels.shape[1]
    if len(pixels) == size:
        return pixels
    faces, padding = pixels.reshape(6, size, size, -1), _compute_padding(size)
    padded = np.pad(faces, ((0, 0), (padding, padding), (0, 0), (0, 0)), "edge")
    return padded.reshape(-1, size, pixels.shape[2])


def _split_triangles(corners: Array, normal: Array) -> Array:
    """Cut Tx3xC `corners` where the plane through the origin crosses their first three columns."""
    distances = corners[..., :3] @ normal
    distances[np.abs(distances) < 1e-6 * np.abs(corners[..., :3]).max(axis=-1)] = 0
    is_crossed = (distances.max(axis=1) > 0) & (distances.min(axis=1) < 0)
    is_positive = distances[is_crossed] > 0
    lone_corner = (is_positive == (is_positive.sum(axis=1, keepdims=True) == 1)).argmax(axis=1)
    rows, order = np.flatnonzero(is_crossed), (lone_corner + np.arange(3)[:, None]) % 3
    (a, b, c), (da, db, dc) = corners[rows, order], distances[rows, order][..., None]
    # Symmetric in the edge's ends, so that its two triangles get the same point.
    ab, ac = (a * db - b * da) / (db - da), (a * dc - c * da) / (dc - da)
    parts = [np.stack(each, axis=1) for each in ((a, ab, ac), (ab, b, c), (ab, c, ac))]
    return np.concatenate([corners[~is_crossed], *parts])


def _subdivide_triangles(corners: Array) -> Array:
    a, b, c = corners.transpose(1, 0, 2)
    ab, bc, ca = (a + b) / 2, (b + c) / 2, (c + a) / 2
    quarters = (a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca)
    return np.concatenate([np.stack(each, axis=1) for each in quarters])


def _project_to_faces(directions: Array, faces: Array) -> Array:
    """Return the UVs of TxKx3 `directions` in each triangle's face."""
    local = np.einsum("tij,tkj->tki", FACE_AXES[faces], directions)
    return np.asarray((local[..., 1:] / np.maximum(local[..., :1], 1e-20) / 2 + 0.5).clip(0, 1))


def map_cube_texture(
    surface: Surface, cube_from_object: Array, image_shape: tuple[int, ...]
) -> Surface:
    """Return `surface`, cut along the faces' boundaries, with UVs in `build_cube_atlas`'s result.

    `cube_from_object` is 3x3, and `image_shape` is that of the pixels before padding.
    """
    vertices = np.hstack([surface.positions @ cube_from_object.T, *surface[:3:2]])
    corners = vertices.astype(np.float64)[surface.triangles]
    for normal in _BOUNDARY_NORMALS:
        corners = _split_triangles(corners, normal)
    while True:
        centers = corners[..., :3].mean(axis=1, keepdims=True)
        faces = (centers[:, 0] @ FACE_AXES[:, 0].T).argmax(axis=1)
        uvs = _project_to_faces(corners[..., :3], faces)
        error = np.abs(uvs.mean(axis=1) - _project_to_faces(centers, faces)[:, 0]).max(initial=0)
        if error < _MAX_UV_ERROR or 4 * len(corners) > _MAX_SUBDIVIDED_TRIANGLES:
            break
        corners = _subdivide_triangles(corners)
    height, size = image_shape[:2]
    if height != size:
        padding = _compute_padding(size) / size
        pitch = 1 + 2 * padding
        uvs[..., 1] = (faces[:, None] * pitch + padding + uvs[..., 1]) / (6 * pitch)
    return make_unindexed(corners[..., 3:6], corners[..., 6:], uvs)
