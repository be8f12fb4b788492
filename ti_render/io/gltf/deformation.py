"""Reads a primitive's morph targets and skinning attributes."""

import itertools
import math

import numpy as np

from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.gltf import accessors
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.io.gltf.vertices import VertexReader


def read_morph_offsets(
    document: Document, primitive: JsonObject, name: str, shape: tuple[int, ...]
) -> Array | None:
    """Return targets x `shape` (VxC) offsets of attribute `name`, or None if no target has it."""
    targets = primitive.get_objects("targets")
    if not any(name in target for target in targets):
        return None
    document.reserve_memory(
        4 * math.prod(shape) * sum(name not in target for target in targets), primitive
    )
    offsets = [_read_target_offsets(document, target, name, shape) for target in targets]
    return np.stack(offsets)


def _read_target_offsets(
    document: Document, target: JsonObject, name: str, shape: tuple[int, ...]
) -> Array:
    """An offset that is absent or not finite is zero."""
    vertex_count, width = shape
    offsets = np.zeros(shape, np.float32)
    if name in target:
        accessor = target.get_reference(name, document.accessors)
        types = ("VEC3", "VEC4") if name == "COLOR_0" else (f"VEC{width}",)
        stored = accessors.read(document, accessor, *types)[:, :width]
        if len(stored) != vertex_count:
            raise target.make_error(f"{name} has {len(stored)} items for {vertex_count} positions")
        values = accessors.convert_to_floats(stored, accessor.get_bool("normalized"))
        repaired = repair.repair_rows(values, 0, f"{target.path}.{name}", document.files)
        offsets[:, : stored.shape[1]] = 0 if repaired is None else repaired
    return offsets


def read_joints_and_weights(
    document: Document, vertices: VertexReader
) -> tuple[Array | None, Array | None]:
    """Return VxK joints and weights from all `JOINTS_n` sets. Weights sum to 1 per vertex."""
    set_indices = list(
        itertools.takewhile(lambda n: f"JOINTS_{n}" in vertices.attributes, itertools.count())
    )
    if not set_indices:
        return None, None
    joints = np.hstack([vertices.read_raw(f"JOINTS_{n}", "VEC4") for n in set_indices])
    stored = np.hstack([vertices.read_floats(f"WEIGHTS_{n}", "VEC4") for n in set_indices])
    repaired = repair.repair_rows(stored, 0, f"{vertices.attributes.path}.WEIGHTS", document.files)
    weights = np.zeros_like(stored) if repaired is None else repaired.clip(0)
    weights[:, 0] += ~weights.any(axis=1)  # bind an unweighted vertex to its first joint
    joints[weights == 0] = 0  # exporters write arbitrary indices for zero weights
    return joints.astype(np.int64), weights / weights.sum(axis=1, keepdims=True)
