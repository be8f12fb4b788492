"""Converts cube maps and sphere maps to equirectangular images."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging import equirect

# Per face, in OpenGL's convention: the major axis, then the directions of increasing u and v.
FACE_AXES = np.array(
    [
        [(1, 0, 0), (0, 0, -1), (0, -1, 0)],
        [(-1, 0, 0), (0, 0, 1), (0, -1, 0)],
        [(0, 1, 0), (1, 0, 0), (0, 0, 1)],
        [(0, -1, 0), (1, 0, 0), (0, 0, -1)],
        [(0, 0, 1), (1, 0, 0), (0, -1, 0)],
        [(0, 0, -1), (-1, 0, 0), (0, -1, 0)],
    ],
    np.float32,
)
_CROSS_CELLS = ((1, 2), (1, 0), (0, 1), (2, 1), (1, 1), (1, 3))  # (row, column) of each face
_MIN_HEIGHT = 64


def split_horizontal_cross(cross: Array) -> list[Array]:
    """Return the six faces of a cross: -X +Z +X -Z in a row, +Y above +Z and -Y below it."""
    face_size = len(cross) // 3
    cells = cross.reshape(3, face_size, 4, face_size, 3)
    return [cells[row, :, column] for row, column in _CROSS_CELLS]


def convert_cube_to_equirect(faces: list[Array]) -> Array:
    """Resample six square faces of equal size, in the order +X, -X, +Y, -Y, +Z, -Z."""
    face_size = len(faces[0])
    directions = equirect.compute_directions(max(2 * face_size, _MIN_HEIGHT))
    face_indices = (directions @ FACE_AXES[:, 0].T).argmax(-1)
    pixels = np.empty_like(directions)
    for index, (face, axes) in enumerate(zip(faces, FACE_AXES, strict=True)):
        is_on_face = face_indices == index
        major, u, v = axes @ directions[is_on_face].T
        pixels[is_on_face] = _sample_normalized(face, u / major, v / major)
    return pixels


def convert_sphere_map_to_equirect(sphere_map: Array) -> Array:
    """Resample a mirror ball that fills its image, seen orthographically from +Z with +Y up."""
    normals = equirect.compute_directions(max(len(sphere_map), _MIN_HEIGHT))
    normals[..., 2] += 1  # the half vector of the reflected and view directions
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    u, v = normals[..., 0], -normals[..., 1]
    max_radius = max(1 - 3 / min(sphere_map.shape[:2]), 0.5)  # outer pixels include background
    clamp_scale = max_radius / np.maximum(np.hypot(u, v), max_radius)
    return _sample_normalized(sphere_map, u * clamp_scale, v * clamp_scale)


def _sample_normalized(image: Array, u: Array, v: Array) -> Array:
    """Sample `image` bilinearly at (u, v), which span [-1, 1] edge to edge, with v down."""
    height, width = image.shape[:2]
    return equirect.sample_bilinear(image, (v + 1) * height / 2 - 0.5, (u + 1) * width / 2 - 0.5)
