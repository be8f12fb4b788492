"""Builds the table by which the tracers sort hits into shading batches."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.trace.integrators.path_state import (
    BACKGROUND_KEY,
    BACKGROUND_MISS,
    ENVIRONMENT_KEY,
    ENVIRONMENT_MISS,
    FIRST_INSTANCE_KEY,
    MAX_BUCKETS,
    ShadingKey,
)

_FIXED_BUCKETS = 3  # terminated paths, and the two kinds of miss


def _find_equivalent_materials(material_rows: Array) -> Array:
    """Return, for each material, the first one that differs from it only in colour and alpha.

    Those two are loaded for each triangle, so such materials can share a shading batch.
    """
    rows = material_rows.copy()
    rows["color"], rows["alpha"] = 0, 0
    rows["first_map"] *= rows["map_count"] > 0
    first_indices: dict[bytes, int] = {}
    keys = rows.view(f"V{rows.itemsize}").tolist()
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(keys)], int)


def build_shading_keys(
    material_rows: Array, instance_materials: Array, is_transparent: Array
) -> Array:
    """Return the `ShadingKey` rows. `is_transparent` has a flag for each instance.

    Instances that can share a batch get adjacent buckets: one each, if there are enough.
    """
    materials = _find_equivalent_materials(material_rows)[instance_materials]
    bucket_count = MAX_BUCKETS - _FIXED_BUCKETS
    if len(materials) <= bucket_count:
        buckets = np.argsort(np.argsort(materials, kind="stable"))
    else:
        ranks = np.cumsum(np.bincount(materials) > 0) - 1
        stride = max(bucket_count // int(ranks[-1] + 1), 1)
        buckets = (ranks[materials] * stride + np.arange(len(materials)) % stride) % bucket_count
    keys = ShadingKey.zeros(FIRST_INSTANCE_KEY + 2 * len(materials))
    keys[ENVIRONMENT_KEY], keys[BACKGROUND_KEY] = (ENVIRONMENT_MISS, 1), (BACKGROUND_MISS, 2)
    instance_keys = keys[FIRST_INSTANCE_KEY:].reshape(-1, 2)
    instance_keys["material"] = materials[:, None]
    instance_keys["bucket"] = buckets[:, None] + _FIXED_BUCKETS
    # A path at the bounce limit needs shading only on an emissive or transparent surface.
    is_emitting = (material_rows["model"] == layout.UNLIT) | (material_rows["may_emit"] != 0)
    instance_keys["bucket"][:, 1] *= is_emitting[materials] | (is_transparent != 0)
    return keys
