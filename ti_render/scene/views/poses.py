"""Per-view node matrices, and how they reach each instance through the node hierarchy."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.overrides import Override
from ti_render.scene.views.transforms import compose_node_matrices

NO_POSE = -1
_IDENTITY = np.eye(4)


class PoseLink(NamedTuple):
    """A world matrix: that of the posed node at `pose_index`, if any, times `matrix`."""

    pose_index: int
    matrix: Array


class PoseHierarchy(NamedTuple):
    """Which world matrices the poses change.

    Attributes:
        parent_links: For each posed node, its parent's world matrix.
        links: The world matrix of each posed node and of each of its descendants.
        is_bounded: Whether no view's world matrices can exceed `MAX_MAGNITUDE`.
    """

    parent_links: list[PoseLink]
    links: dict[Node, PoseLink]
    is_bounded: bool


class Poses:
    """The validated `poses` of `Renderer.render_views`.

    Attributes:
        nodes: The P posed nodes.
        shapes: The name of each argument in error messages, and its shape.
    """

    def __init__(
        self, scene: Scene, poses: Mapping[Any, Any], transforms: Sequence[Override] = ()
    ) -> None:
        """`transforms` are the overrides of further nodes' `TRANSFORM_ATTRIBUTES`."""
        self.nodes: list[Node] = []
        self.shapes: list[tuple[str, tuple[int, ...]]] = []
        parts: list[tuple[str, ViewArray]] = []
        for key, value in poses.items():
            is_group = isinstance(key, tuple)
            nodes = [scene._validate_node(node, "poses") for node in (key if is_group else [key])]
            if not nodes:
                raise Error("poses: a key must be a node or a tuple of nodes, not ()")
            name = f"poses[({nodes[0]!r}, ...)]" if is_group else f"poses[{key!r}]"
            values = arrays.validate_view_array(value, name)
            row_shape = (len(nodes), 4, 4) if is_group else (4, 4)
            self.shapes.append((name, shape := tuple(values.shape)))
            if shape[1:] != row_shape:
                expected = arrays.format_shape("V", *row_shape)
                raise Error(f"{name} must have shape {expected}, not {shape}")
            self.nodes += nodes
            parts.append((name, values))
        if len({*self.nodes}) < len(self.nodes):
            repeated = next(node for node in self.nodes if self.nodes.count(node) > 1)
            raise Error(f"poses has {repeated!r} more than once")
        self.shapes += [(each.name, each.shape) for each in transforms]
        view_count = arrays.resolve_view_count(self.shapes)
        overrides_by_node: dict[Node, list[Override]] = {}
        for each in transforms:
            overrides_by_node.setdefault(each.target, []).append(each)
        for node, overrides in overrides_by_node.items():
            if node in self.nodes:
                raise Error(f"{overrides[0].name}: this node's transform is also in poses")
            parts.append((overrides[0].name, compose_node_matrices(node, overrides)))
        self.nodes += overrides_by_node
        self._parts = [values.reshape(view_count, -1, 4, 4) for _, values in parts]
        extremes = np.concatenate([*map(arrays.compute_range, self._parts)], 1, dtype=np.float64)
        self._magnitudes = np.abs(extremes).max(axis=0)
        last_row_error = np.abs(extremes[..., 3, :] - _IDENTITY[3]).max()
        if not (self._magnitudes.max() <= MAX_MAGNITUDE and last_row_error <= 1e-6):
            for name, values in parts:
                _check_matrices(arrays.convert_to_host(values).astype(np.float64), name)

    def get_matrices(self, view_slice: slice) -> ViewArray:
        """Return the VxPx4x4 float64 that replace the nodes' `matrix` in some of the views."""
        return arrays.concatenate_columns([part[view_slice] for part in self._parts])

    def _get_node_matrices(self, pose_index: int) -> ViewArray:
        for part in self._parts:
            if pose_index < part.shape[1]:
                break
            pose_index -= part.shape[1]
        return part[:, pose_index]

    def compute_world_matrices(self, node: Node, view_slice: slice = slice(None)) -> ViewArray:
        """Return Vx4x4 float64, for a node in `hierarchy.links`."""
        pose_index, matrices = self.hierarchy.links[node]
        while pose_index != NO_POSE:
            poses = self._get_node_matrices(pose_index)[view_slice]
            pose_index, parent_matrix = self.hierarchy.parent_links[pose_index]
            parent, poses, matrices = arrays.convert_to_float64([parent_matrix, poses, matrices])
            matrices = parent @ (poses @ matrices)
        return matrices

    @functools.cached_property
    def hierarchy(self) -> PoseHierarchy:
        pose_indices = {node: index for index, node in enumerate(self.nodes)}
        parent_links: dict[int, PoseLink] = {}
        links: dict[Node, PoseLink] = {}
        bounds = []  # of the magnitude of each element of the world matrices
        for root in self.nodes:
            ancestor = root.parent
            while ancestor is not None and ancestor not in pose_indices:
                ancestor = ancestor.parent
            if ancestor is not None:
                continue
            world_from_parent = _IDENTITY if root.parent is None else root.parent.world_matrix
            stack = [(root, PoseLink(NO_POSE, world_from_parent), np.abs(world_from_parent))]
            while stack:
                node, link, bound = stack.pop()
                if (index := pose_indices.get(node)) is not None:
                    parent_links[index] = link
                    link, bound = PoseLink(index, _IDENTITY), bound @ self._magnitudes[index]
                else:
                    link = PoseLink(link.pose_index, link.matrix @ node.matrix)
                    bound = bound @ np.abs(node.matrix)
                links[node] = link
                bounds.append(bound)
                stack += [(child, link, bound) for child in node.children]
        return PoseHierarchy(
            [parent_links[index] for index in range(len(self.nodes))],
            links,
            bool(np.max(bounds) <= MAX_MAGNITUDE),
        )


def _check_matrices(matrices: Array, name: str) -> None:
    """Raise for a matrix that `Node.matrix` would reject."""
    validation.check_finite(matrices, name)
    errors = np.abs(matrices[..., 3, :] - _IDENTITY[3]).max(axis=-1)
    index = [int(each) for each in np.unravel_index(errors.argmax(), errors.shape)]
    validation.validate_affine_matrix(matrices[tuple(index)], f"{name}{index}")
