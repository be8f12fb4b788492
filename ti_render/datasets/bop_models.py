"""BOP's object models: rigid meshes in millimetres, as PLY files with their sizes."""

import itertools
import math
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.core.color import decode_srgb, encode_srgb8
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.film.objects import SeenObject
from ti_render.scene.drawables import Mesh
from ti_render.scene.geometry import Geometry, expand_face_colors
from ti_render.scene.procedural.displacement import compute_smooth_normals, sample_scalar_texture

_MAX_SHEAR = 1e-4
_CELLS_PER_AXIS = 24
_MAX_BLOCK_SIZE = 1 << 22  # pairs of points whose distances are held at once
_PLY_HEADER = """ply
format ascii 1.0
element vertex {}
property float x
property float y
property float z
property float nx
property float ny
property float nz
property uchar red
property uchar green
property uchar blue
element face {}
property list uchar int vertex_indices
end_header
"""

_corner_cache: WeakKeyDictionary[Geometry, tuple[int, Array]] = WeakKeyDictionary()


class PosedModel:
    """An object of a frame, as a rigid pose and a model that includes the node's scale.

    Attributes:
        world_from_model: 4x4, in the scene's units.
        parts: Each mesh, with its 4x4 matrix to the model's space.
        corners: Nx3 in the model's space: the corners of the parts' bounding boxes.
    """

    def __init__(self, seen: SeenObject) -> None:
        if seen.parts is None:
            raise Error(
                "frame was pickled, which drops its objects' meshes: add it where it is rendered"
            )
        self.world_from_model = remove_scale(seen.world_matrix, f"node {seen.instance}")
        model_from_world = np.linalg.inv(self.world_from_model)
        self.parts: list[tuple[Mesh, Array]] = []
        for drawable, matrix in seen.parts:
            if not isinstance(drawable, Mesh):
                raise Error(
                    f"node {seen.instance} draws {drawable!r}, but BOP's objects are meshes"
                )
            self.parts.append((drawable, model_from_world @ matrix))
        self.corners = np.vstack(
            [
                transform_points(matrix, _get_box_corners(mesh.geometry))
                for mesh, matrix in self.parts
            ]
        )


def remove_scale(matrix: Array, name: str) -> Array:
    """Return the rigid part of a 4x4 matrix. A reflection counts as a negative scale along x."""
    linear, rigid = matrix[:3, :3], matrix.copy()
    scale = np.linalg.norm(linear, axis=0) * (np.sign(np.linalg.det(linear)), 1, 1)
    rigid[:3, :3] = rotation = linear / np.where(scale == 0, np.nan, scale)
    if not np.abs(rotation.T @ rotation - np.eye(3)).max() < _MAX_SHEAR:
        raise Error(f"{name} has a sheared or singular matrix, but BOP's poses are rigid")
    return rigid


def transform_points(matrix: Array, points: Array) -> Array:
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


class ModelMesh:
    """The parts of a model, merged and in millimetres."""

    def __init__(self, model: PosedModel, millimeters_per_unit: float) -> None:
        vertices, triangles, vertex_count = [], [], 0
        for mesh, matrix in model.parts:
            geometry = expand_face_colors(mesh.geometry)
            positions = transform_points(matrix, geometry.compute_posed_positions())
            faces = geometry.triangles[:, :: -1 if np.linalg.det(matrix) < 0 else 1]
            used, faces = np.unique(faces, return_inverse=True)
            positions = positions[used] * millimeters_per_unit
            normals = compute_smooth_normals(Geometry(positions, faces))
            normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
            vertices.append(np.hstack([positions, normals, _compute_colors(mesh, geometry)[used]]))
            triangles.append(faces + vertex_count)
            vertex_count += len(used)
        self._vertices, self._triangles = np.vstack(vertices), np.vstack(triangles)

    def compute_info(self) -> dict[str, float]:
        """Return the model's entry in `models_info.json`."""
        positions = self._vertices[:, :3]
        box = {"min": positions.min(axis=0), "size": np.ptp(positions, axis=0)}
        return {"diameter": compute_diameter(positions)} | {
            f"{name}_{axis}": float(value)
            for name, values in box.items()
            for axis, value in zip("xyz", values, strict=True)
        }

    def save_ply(self, path: Path) -> None:
        with path.open("w", encoding="ascii", newline="\n") as stream:
            stream.write(_PLY_HEADER.format(len(self._vertices), len(self._triangles)))
            np.savetxt(stream, self._vertices, "%.8g %.8g %.8g %.5f %.5f %.5f %d %d %d")
            np.savetxt(stream, self._triangles, "3 %d %d %d")


def compute_diameter(points: Array) -> float:
    """Return the greatest distance between two of the Nx3 `points`, exactly.

    By the parallelogram law, |p - q|^2 = 2 |p|^2 + 2 |q|^2 - |p + q|^2. That bounds the distance
    between two cells of a grid, tightly even on a sphere, so few pairs of cells are compared.
    """
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    cell_size = np.ptp(points, axis=0).max() / _CELLS_PER_AXIS or 1.0
    keys = np.floor(points / cell_size) @ (2 * _CELLS_PER_AXIS) ** np.arange(3)
    points = points[np.argsort(keys)]
    _, starts, counts = np.unique(np.sort(keys), return_index=True, return_counts=True)
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    squares = np.einsum("ij,ij->i", points, points)
    max_squares, best = np.maximum.reduceat(squares, starts), 0.0
    for cell in np.argsort(-max_squares).tolist():
        if 4 * max_squares[cell] <= best:
            break
        min_sums = np.maximum(low[cell] + low, -high[cell] - high).clip(0)
        bounds = 2 * (max_squares[cell] + max_squares) - np.einsum("ij,ij->i", min_sums, min_sums)
        others = np.flatnonzero(np.repeat(bounds > best, counts))
        rows = slice(starts[cell], starts[cell] + counts[cell])
        for block in np.array_split(others, len(others) * counts[cell] // _MAX_BLOCK_SIZE + 1):
            distances = squares[rows, None] + squares[block] - 2 * points[rows] @ points[block].T
            best = distances.max(initial=best)
    return math.sqrt(best)


def _get_box_corners(geometry: Geometry) -> Array:
    revision, corners = _corner_cache.get(geometry, (None, np.empty((0, 3))))
    if revision != geometry.revision and len(positions := geometry.compute_drawn_positions()):
        ranges = zip(positions.min(axis=0), positions.max(axis=0), strict=True)
        corners = np.array(list(itertools.product(*ranges)), np.float64)
        _corner_cache[geometry] = geometry.revision, corners
    return corners


def _compute_colors(mesh: Mesh, geometry: Geometry) -> Array:
    """Return Vx3 sRGB bytes: the base colour at each vertex of `geometry`."""
    colors, texture = (
        np.ones((len(geometry.positions), 3)) * mesh.material.color,
        mesh.material.texture,
    )
    if geometry.colors is not None:
        colors *= np.asarray(geometry.colors)[:, :3]
    if (
        texture is not None
        and (uvs := geometry.uvs2 if texture.uv_set else geometry.uvs) is not None
    ):
        pixels = np.atleast_3d(texture.pixels)
        for channel in range(3):
            values = pixels[..., channel if pixels.shape[2] > 2 else 0]
            samples = sample_scalar_texture(values, texture, uvs)
            is_encoded = pixels.dtype.kind == "u"
            colors[:, channel] *= (
                decode_srgb(samples / np.iinfo(pixels.dtype).max) if is_encoded else samples
            )
    return encode_srgb8(colors)
