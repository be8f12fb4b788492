"""World-space triangles with per-corner attributes, subdivided into radiosity patches."""

import math
from collections.abc import Callable

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene.drawables import Mesh
from ti_render.scene.geometry import Geometry, expand_face_colors
from ti_render.scene.materials import LitMaterial, Material
from ti_render.scene.procedural.displacement import compute_smooth_normals, sample_color_texture
from ti_render.scene.texture import Texture

MAX_TRIANGLES = 2_000_000

# The attribute columns of a triangle corner. Subdivision interpolates all of them.
POSITION = slice(0, 3)
NORMAL = slice(3, 6)
UV = slice(6, 8)
UV2 = slice(8, 10)
COLOR = slice(10, 14)
INDIRECT_IRRADIANCE = slice(14, 20)  # RGB for the front, then for the back
SIDES = (1, -1)


def build_corner_attributes(mesh: Mesh, world: Array) -> Array:
    """Return T x 3 x columns, counter-clockwise from the front, without degenerate triangles."""
    geometry, linear = expand_face_colors(mesh.geometry), world[:3, :3]
    is_mirrored = np.linalg.det(linear) < 0
    triangles = geometry.triangles[:, ::-1] if is_mirrored else geometry.triangles
    rows = np.zeros((len(geometry.positions), INDIRECT_IRRADIANCE.stop))
    rows[:, POSITION] = geometry.compute_posed_positions() @ linear.T + world[:3, 3]
    rows[:, COLOR] = 1
    for columns, values in ((UV, geometry.uvs), (UV2, geometry.uvs2), (COLOR, geometry.colors)):
        if values is not None:
            rows[:, columns][:, : values.shape[1]] = np.asarray(values)
    triangles = triangles[compute_vector_areas(rows[:, POSITION][triangles]).any(axis=1)]

    if geometry.normals is None or geometry.is_deformed:
        rows[:, NORMAL] = compute_smooth_normals(Geometry(rows[:, POSITION], triangles))
        # An averaged normal lies between those of its faces.
        max_deviation_degrees = geometry.crease_degrees * 2 / 3
    else:
        rows[:, NORMAL] = normalize(np.asarray(geometry.normals) @ np.linalg.pinv(linear))
        max_deviation_degrees = 89
    if getattr(mesh.material, "shading", None) == "flat":
        max_deviation_degrees = 0
    corners = rows[triangles]
    face_normals = normalize(compute_vector_areas(corners))[:, None]
    cosines = (corners[..., NORMAL] * face_normals).sum(axis=-1, keepdims=True)
    is_smooth = cosines > math.cos(math.radians(max_deviation_degrees))
    corners[..., NORMAL] = np.where(is_smooth, corners[..., NORMAL], face_normals)
    return corners


def make_element_limit_error(edge_length: float) -> Error:
    return Error(
        f"radiosity takes at most {MAX_TRIANGLES:,} elements, and edges of {edge_length:.3g} "
        "need more: raise patch_size"
    )


def subdivide_triangles(
    corners: Array, compute_limits: Callable[[Array, Array], Array], max_count: int
) -> Array:
    """Bisect each triangle's most overlong edge until none exceeds its limit.

    `compute_limits` maps the edges' midpoints and lengths to their limits. Adjacent triangles split
    a shared edge at the same points, so there are no cracks.
    """
    finished, count = [corners[:0]], len(corners)
    while len(corners):
        starts = corners[..., POSITION]
        ends = np.roll(starts, -1, axis=1)
        lengths = compute_lengths(ends - starts)
        limits = compute_limits((starts + ends) / 2, lengths)
        if count > max_count:
            raise make_element_limit_error(limits.min())
        is_long = (lengths > limits).any(axis=1)
        finished.append(corners[~is_long])
        rows = np.flatnonzero(is_long)
        corners = bisect_triangles(corners[rows], (lengths / limits)[rows].argmax(axis=1))
        count += len(rows)
    return np.concatenate(finished)


def bisect_triangles(corners: Array, edges: Array) -> Array:
    """Split T triangles at the midpoints of their `edges`. Halves of triangle t are t and T + t."""
    a, b, c = (corners[np.arange(len(corners)), (edges + offset) % 3] for offset in range(3))
    middle = (a + b) / 2
    return np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])


def compute_vector_areas(corners: Array) -> Array:
    a, b, c = corners[..., POSITION].swapaxes(0, 1)
    return np.asarray(np.cross(b - a, c - a) / 2)


def compute_lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...k,...k", vectors, vectors)))


def normalize(vectors: Array) -> Array:
    lengths: Array = np.maximum(compute_lengths(vectors), 1e-37)[..., None]
    return np.asarray(vectors / lengths)


def evaluate_albedo_and_emission(material: Material, points: Array) -> tuple[Array, Array]:
    """Return Nx3 albedo and emission at N attribute rows.

    An unlit material only emits its colour.
    """
    color = material.color * points[:, COLOR][:, :3] * _sample_texture(material.texture, points)
    if not isinstance(material, LitMaterial):
        return 0 * color, color
    return color, material.emission * _sample_texture(material.emission_texture, points)


def _sample_texture(texture: Texture | None, points: Array) -> Array:
    if texture is None:
        return np.ones((len(points), 3))
    return sample_color_texture(texture, points[:, UV2 if texture.uv_set else UV])[:, :3]
