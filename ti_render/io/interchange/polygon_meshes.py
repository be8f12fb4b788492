"""Converts a polygon mesh with materials, a skin and morph targets into single-indexed parts."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.faces import IndexedAttribute, make_empty_model_error, split_at_seams
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.instancing import NODE_BYTES, ExpansionBudget
from ti_render.io.polygons import triangulate
from ti_render.io.ragged import compute_row_starts, concatenate_ranges, group_by_key
from ti_render.io.text import replace_surrogates
from ti_render.scene.drawables import Drawable
from ti_render.scene.geometry import Geometry
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

SKIPPED = -1
"""The material slot of a face that is not drawn."""
_BYTES_PER_CORNER = 64


@dataclass
class PolygonMesh:
    """The corners of all faces are concatenated in face order.

    Attributes:
        sizes, slots: The corner count and the material slot of each face.
        attributes: Any of `normals`, `colors`, `uvs` and `uvs2`. The v axis points up the image.
        joints, joint_weights: VxK, for each of the V positions.
        morph_positions: MxVx3.
    """

    name: str
    sizes: Array
    slots: Array
    positions: IndexedAttribute
    attributes: dict[str, IndexedAttribute] = field(default_factory=dict)
    joints: Array | None = None
    joint_weights: Array | None = None
    morph_positions: Array | None = None
    is_clockwise: bool = False

    def build_geometries(self, files: ModelFiles, budget: ExpansionBudget) -> dict[int, Geometry]:
        """Return a geometry for each material slot that has faces."""
        corner_count = int(self.sizes.sum())
        if self.sizes.min(initial=0) < 0 or not _is_valid(self.positions, corner_count):
            raise Error(f"mesh '{self.name}': its faces do not match its vertices")
        if not repair.is_finite(self.positions.values):
            raise Error(f"mesh '{self.name}': a position is NaN or out of range")
        budget.reserve(_BYTES_PER_CORNER * corner_count, f"mesh '{self.name}'")
        attributes = self._repair_attributes(corner_count, files)
        drawn_faces = np.flatnonzero((self.sizes >= 3) & (self.slots != SKIPPED))
        starts, geometries = compute_row_starts(self.sizes), {}
        for group in group_by_key(self.slots[drawn_faces]) if len(drawn_faces) else ():
            faces = drawn_faces[group]
            corners = concatenate_ranges(starts[faces], self.sizes[faces])
            geometries[int(self.slots[faces[0]])] = self._build_geometry(
                self.sizes[faces], corners, attributes, budget
            )
        return geometries

    def _repair_attributes(
        self, corner_count: int, files: ModelFiles
    ) -> dict[str, IndexedAttribute]:
        attributes = {}
        for name, attribute in self.attributes.items():
            label = f"the {name} of mesh '{self.name}'"
            if not _is_valid(attribute, corner_count):
                files.add_warning(f"{label} are ignored: they do not match its faces")
                continue
            values = repair.repair_rows(attribute.values, name == "colors", label, files)
            if values is None:
                continue
            if name.startswith("uvs"):
                values = values * (1, -1) + (0, 1)
            elif name == "colors":
                values = values.clip(0, 1)
            elif not values.any(axis=1)[attribute.indices].all():
                continue  # exporters write zero for no normal
            attributes[name] = _merge_equal_rows(IndexedAttribute(values, attribute.indices))
        return attributes

    def _build_geometry(
        self,
        sizes: Array,
        corners: Array,
        attributes: dict[str, IndexedAttribute],
        budget: ExpansionBudget,
    ) -> Geometry:
        # `vertices.values` has the row of `positions` that each output vertex is a copy of.
        vertices = IndexedAttribute(
            *np.unique(self.positions.indices[corners], return_inverse=True)
        )
        for values, indices in attributes.values():
            vertices = split_at_seams(vertices, IndexedAttribute(values, indices[corners]))
        rows = vertices.values
        vertex_corners = np.zeros(len(rows), np.intp)
        vertex_corners[vertices.indices] = corners
        positions = self.positions.values[rows]
        triangles = triangulate(positions, vertices.indices, sizes)
        geometry = Geometry(positions, triangles[:, ::-1] if self.is_clockwise else triangles)
        for name, (values, indices) in attributes.items():
            setattr(geometry, name, values[indices[vertex_corners]])
        if self.joints is not None and self.joint_weights is not None:
            budget.reserve(8 * len(rows) * self.joints.shape[1], "a skin")
            weights = np.nan_to_num(self.joint_weights[rows], posinf=0).clip(0)
            geometry.joints = np.where(weights > 0, self.joints[rows], 0)
            weights[:, 0] += ~weights.any(axis=1)
            geometry.joint_weights = weights / weights.sum(axis=1, keepdims=True)
        if self.morph_positions is not None:
            budget.reserve(12 * len(rows) * len(self.morph_positions), "morph targets")
            geometry.morph_positions = self.morph_positions[:, rows]
        geometry.validate()
        return geometry


def _is_valid(attribute: IndexedAttribute, corner_count: int) -> bool:
    values, indices = attribute
    return len(indices) == corner_count and bool(((indices >= 0) & (indices < len(values))).all())


def _merge_equal_rows(attribute: IndexedAttribute) -> IndexedAttribute:
    """Files store a value for each corner, which would otherwise give a vertex for each."""
    values = np.ascontiguousarray(attribute.values, np.float32)
    keys = values.view(f"V{4 * values.shape[1]}")[:, 0]
    _, first_rows, merged_rows = np.unique(keys, return_index=True, return_inverse=True)
    return IndexedAttribute(values[first_rows], merged_rows[attribute.indices])


def instantiate_geometries(geometries: dict[int, Geometry]) -> dict[int, Geometry]:
    """Copy the geometries that have a pose, so that each instance has its own."""
    return {
        slot: each if each.joints is None and each.morph_positions is None else copy.copy(each)
        for slot, each in geometries.items()
    }


def add_node(
    scene: Scene,
    drawables: Sequence[Drawable],
    name: str,
    matrix: Array,
    parent: Node | None,
    budget: ExpansionBudget,
) -> Node:
    """A node holds a single drawable directly, and has a child for each of several."""
    budget.reserve(NODE_BYTES * (1 + len(drawables)), "an instance")
    name, is_single = replace_surrogates(name), len(drawables) == 1
    node = scene.add(drawables[0] if is_single else None, matrix=matrix, parent=parent, name=name)
    for drawable in () if is_single else drawables:
        scene.add(drawable, parent=node, name=name)
    return node


def require_drawables(scene: Scene, files: ModelFiles) -> Scene:
    if all(node.thing is None for node in scene.nodes):
        raise Error(files.warnings[0]) if files.warnings else make_empty_model_error()
    if not repair.is_finite(scene.placement().world_matrices):
        raise Error("an instance's world matrix is NaN or out of range")
    return scene
