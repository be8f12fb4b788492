"""Converts overrides of a node's `position`, `rotation` and `scale` into matrices."""

from collections.abc import Sequence

import numpy as np

from ti_render.core import vec3
from ti_render.core.transforms import compute_rotation_rows
from ti_render.scene.graph import NodeRecord, SceneGraph
from ti_render.scene.node import Node
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.overrides import Override

_ROW_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "position": [(3,)],
    "rotation": [(4,)],
    "scale": [(), (3,)],
}


def compose_node_matrices(node: Node, overrides: Sequence[Override]) -> ViewArray:
    """Return the Vx4x4 `matrix` that assigning each view's values to `node` would give."""
    values = {each.attribute: each.values for each in overrides}
    if any(isinstance(each, list) for each in values.values()):
        return _assign_on_host(node, overrides)
    if [*values] == ["matrix"] and overrides[0].shape[1:] == (4, 4):
        return values["matrix"]
    if not all(each.shape[1:] in _ROW_SHAPES.get(each.attribute, ()) for each in overrides):
        return _assign_on_host(node, overrides)
    defaults = {"position": node.position, "rotation": node.rotation, "scale": node.scale}
    positions, quaternions, scales, linear, last_row = arrays.convert_to_float64(
        [
            *(values.get(name, np.asarray(default)[None]) for name, default in defaults.items()),
            node.matrix[None, :3, :3],
            node.matrix[None, 3:],
        ]
    )
    module, view_count = arrays.get_array_module(positions), overrides[0].shape[0]
    if values.keys() & {"rotation", "scale"}:
        xyzw = quaternions.T
        with np.errstate(all="ignore"):
            rows = compute_rotation_rows(*(xyzw / (vec3.dot(xyzw, xyzw) + xyzw[3] ** 2) ** 0.5))
        rotations = module.stack([element for row in rows for element in row], 1)
        linear = rotations.reshape(-1, 3, 3) * scales.reshape(len(scales), 1, -1)
    linear = module.broadcast_to(linear, (view_count, 3, 3))
    translations = module.broadcast_to(positions[..., None], (view_count, 3, 1))
    matrices = arrays.concatenate_columns([module.concatenate([linear, translations], 2), last_row])
    return matrices if module.isfinite(matrices).all() else _assign_on_host(node, overrides)


def _assign_on_host(node: Node, overrides: Sequence[Override]) -> ViewArray:
    """Use the node's own setters, which take every form of a value, and name an invalid one."""
    scratch = Node(SceneGraph(), NodeRecord(node.id, None))
    matrices = np.empty((overrides[0].shape[0], 4, 4))
    for index in range(len(matrices)):
        scratch._set_transform(node.matrix, node._record.rotation_scale)
        for override in overrides:
            override.assign(scratch, override.get_value(index), index)
        matrices[index] = scratch.matrix
    return matrices
