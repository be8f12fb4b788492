"""State derived from node transforms: skins, and cameras attached to nodes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ti_render.core.transforms import normalize
from ti_render.core.validation import Array
from ti_render.scene.animation.deformed_shapes import DeformableShape
from ti_render.scene.cameras.models import OrthographicCamera, PerspectiveCamera
from ti_render.scene.drawables import Drawable
from ti_render.scene.geometry import Geometry
from ti_render.scene.graph import make_invertible
from ti_render.scene.node import Node


class TransformDependent:
    """State of `node` that depends on its world transform and on those of `source_nodes`."""

    def __init__(self, node: Node, source_nodes: Iterable[Node] = ()) -> None:
        self.node, self.source_nodes = node, tuple(source_nodes)
        self._dependency_ids: set[int] = set()

    def update(self, edited_ids: set[int] | None) -> None:
        """Recompute if a dependency is among `edited_ids`, or if that is None."""
        if edited_ids is None or not edited_ids.isdisjoint(self._dependency_ids):
            world_matrices = _compute_world_matrices((self.node, *self.source_nodes))
            self._dependency_ids = {node.id for node in world_matrices}
            self._recompute(world_matrices)

    def _recompute(self, world_matrices: dict[Node, Array]) -> None:
        raise NotImplementedError


class Skin(TransformDependent):
    """Updates the `joint_matrices` of the geometries that `node` draws.

    The matrices map to the node's local space, so the node's own transform cancels out, as glTF
    requires. If that transform is nearly singular, both they and the instances use
    `make_invertible` of it. `joint_from_mesh` is Jx4x4, glTF's inverse bind matrices.

    The renderer takes the winding order from the handedness of `node`, and glTF from that of
    `skeleton`, the joints' root. While they differ, the geometries' winding is reversed.
    """

    def __init__(
        self,
        node: Node,
        joints: Iterable[Node],
        joint_from_mesh: Array,
        geometries: Iterable[DeformableShape],
        skeleton: Node,
    ) -> None:
        self.joints, self.skeleton = tuple(joints), skeleton
        super().__init__(node, (*self.joints, skeleton))
        self._is_reversed = False
        self.joint_from_mesh, self.geometries = joint_from_mesh, tuple(geometries)
        skinned = set(self.geometries)
        for each in (node, *node.children):
            if isinstance(each.thing, Drawable) and each.thing.geometry in skinned:
                each._record.is_skinned = True

    def copy(self, copies: Mapping[Any, Any]) -> "Skin":
        """Return this skin for the nodes and geometries in `copies` (original to copy)."""
        joints = [copies.get(joint, joint) for joint in self.joints]
        geometries = [copies[geometry] for geometry in self.geometries if geometry in copies]
        skeleton = copies.get(self.skeleton, self.skeleton)
        skin = Skin(copies[self.node], joints, self.joint_from_mesh, geometries, skeleton)
        skin._is_reversed = self._is_reversed
        return skin

    def _recompute(self, world_matrices: dict[Node, Array]) -> None:
        world_from_joint = np.array([world_matrices[joint] for joint in self.joints])
        world_from_node = make_invertible(world_matrices[self.node])
        matrices = np.linalg.inv(world_from_node) @ world_from_joint @ self.joint_from_mesh
        for geometry in self.geometries:
            previous = geometry.joint_matrices
            if previous is None or not np.array_equal(previous, matrices.astype(previous.dtype)):
                geometry.joint_matrices = matrices
        determinants = np.linalg.det([world_from_node, world_matrices[self.skeleton]])
        if bool((determinants[0] < 0) != (determinants[1] < 0)) != self._is_reversed:
            self._reverse_winding()

    def _reverse_winding(self) -> None:
        self._is_reversed = not self._is_reversed
        for geometry in self.geometries:
            if not isinstance(geometry, Geometry):
                continue
            geometry.triangles = geometry.triangles[:, ::-1]
            if geometry.tangents is not None:
                geometry.tangents = geometry.tangents * (1, 1, 1, -1)


class CameraMount(TransformDependent):
    """Keeps `camera` at the origin of `node`, looking down the node's -Z axis."""

    def __init__(self, node: Node, camera: PerspectiveCamera | OrthographicCamera) -> None:
        super().__init__(node)
        self.camera = camera
        self._world_matrix = np.zeros((4, 4))

    def _recompute(self, world_matrices: dict[Node, Array]) -> None:
        if np.array_equal(world_matrices[self.node], self._world_matrix):
            return
        self._world_matrix = world_matrices[self.node]
        _, up, back, eye = self._world_matrix[:3].T
        if not (up.any() and back.any()):  # zero scale: keep the previous orientation
            _, up, back = self.camera.view_from_world()[:3, :3]
        camera = self.camera
        min_distance = 1e-9 * np.abs(eye).max()  # survives float64 rounding far from the origin
        target_distance = max(math.dist(camera.eye, camera.target), min_distance)
        camera.eye, camera.target, camera.up = (
            eye,
            eye - target_distance * normalize(back),
            normalize(up),
        )


def _compute_world_matrices(nodes: Iterable[Node]) -> dict[Node, Array]:
    """Return the world matrices of `nodes` and all their ancestors."""
    world_matrices: dict[Node, Array] = {}
    for start in nodes:
        node: Node | None = start
        while node is not None and node not in world_matrices:
            world_matrices[node], node = node.world_matrix, node.parent
    return world_matrices
