"""Reads an FBX mesh, with its skin and blend shapes."""

import itertools
from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.faces import IndexedAttribute
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.polygon_meshes import PolygonMesh
from ti_render.io.ragged import concatenate_ranges

_MAX_INFLUENCES = 8  # ufbx sorts a vertex's weights in descending order


def convert_list(items: Any, dtype: Any, *row_shape: int) -> Array:
    """Copy a ufbx list. In 0.0.5 its buffer protocol drops a reference, so it is iterated."""
    numbers = itertools.chain.from_iterable(items) if row_shape else items
    return np.fromiter(numbers, dtype).reshape(-1, *row_shape)


def convert_matrix(matrix: Any) -> Array:
    """ufbx stores the four columns of an affine matrix."""
    return np.vstack([np.transpose(matrix), (0, 0, 0, 1)])


def get_clusters(mesh: Any) -> list[Any]:
    """Return the joint bindings of the mesh's first skin."""
    return [cluster for skin in list(mesh.skin_deformers)[:1] for cluster in skin.clusters]


def get_blend_channels(mesh: Any) -> list[Any]:
    channels = (channel for deformer in mesh.blend_deformers for channel in deformer.channels)
    return [channel for channel in channels if channel.target_shape is not None]


def read_mesh(mesh: Any, name: str, budget: ExpansionBudget) -> PolygonMesh:
    starts, sizes = convert_list(mesh.faces, np.int64, 2).T
    corners = concatenate_ranges(starts, sizes)

    def read_attribute(attribute: Any, width: int) -> IndexedAttribute:
        indices = convert_list(attribute.indices, np.int64)[corners]
        return IndexedAttribute(convert_list(attribute.values, np.float64, width), indices)

    slots = convert_list(mesh.face_material, np.int64)
    if len(slots) != len(sizes):
        slots = np.zeros_like(sizes)
    result = PolygonMesh(name, sizes, slots, read_attribute(mesh.vertex_position, 3))
    candidates = [("normals", mesh.vertex_normal, 3), ("colors", mesh.vertex_color, 4)]
    for key, uv_set in zip(("uvs", "uvs2"), mesh.uv_sets, strict=False):
        candidates.append((key, uv_set.vertex_uv, 2))
    for key, attribute, width in candidates:
        if attribute.exists:
            result.attributes[key] = read_attribute(attribute, width)
    vertex_count = len(result.positions.values)
    if get_clusters(mesh):
        result.joints, result.joint_weights = _read_influences(mesh.skin_deformers[0], vertex_count)
    if channels := get_blend_channels(mesh):
        budget.reserve(12 * vertex_count * len(channels), "morph targets")
        result.morph_positions = np.zeros((len(channels), vertex_count, 3), np.float32)
        for target, channel in zip(result.morph_positions, channels, strict=True):
            rows = convert_list(channel.target_shape.offset_vertices, np.int64)
            offsets = convert_list(channel.target_shape.position_offsets, np.float32, 3)
            target[rows[rows < vertex_count]] = offsets[rows < vertex_count]
    return result


def _read_influences(skin: Any, vertex_count: int) -> tuple[Array, Array]:
    """Return VxK joints and weights. Unweighted vertices get one more joint: the mesh's node."""
    ranges = np.array([(each.weight_begin, each.num_weights) for each in skin.vertices], np.int64)
    starts, counts = ranges.reshape(-1, 2)[:vertex_count].T
    pairs = np.array([*((each.cluster_index, each.weight) for each in skin.weights), (0, 0.0)])
    columns = np.arange(np.clip(counts.max(initial=0), 1, _MAX_INFLUENCES))
    influences = np.zeros((vertex_count, len(columns), 2))
    influences[: len(starts)] = pairs[
        np.where(columns < counts[:, None], starts[:, None] + columns, -1)
    ]
    influences[influences[:, 0, 1] <= 0, 0] = len(skin.clusters), 1
    return influences[..., 0].astype(np.int64), influences[..., 1]
