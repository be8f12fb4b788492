"""A robot's movable joints, and their forward kinematics for one state or for many views."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray

if TYPE_CHECKING:
    from ti_render.scene.node import Node

type JointPositions = Mapping[str, ArrayLike] | ArrayLike

_MAX_LISTED_NAMES = 12
_validate_position = validation.make_float_validator()


class Mimic(NamedTuple):
    """A joint's position is `multiplier` times that of `source`, plus `offset`."""

    source: "Joint"
    multiplier: float
    offset: float


class Joint:
    """One degree of freedom, which sets the matrix of `node`.

    Args:
        origin: The 4x4 matrix at position 0.
        axis: A unit vector in the node's local space.
        limits: (lower, upper), in radians or, if `is_prismatic`, in lengths.

    Attributes:
        basis: 4x16. The flattened matrix at position q is (1, sin q, cos q, q) times it.
        mimic: Its `source` does not itself mimic a joint.
    """

    def __init__(
        self,
        name: str,
        node: "Node",
        origin: Array,
        axis: Array,
        is_prismatic: bool,
        limits: tuple[float, float],
    ) -> None:
        self.name, self.node, self.limits, self.position = name, node, limits, 0.0
        self.mimic: Mimic | None = None
        terms = np.zeros((4, 4, 4))
        terms[0] = np.eye(4)
        if is_prismatic:
            terms[3, :3, 3] = axis
        else:  # Rodrigues' formula
            terms[1, :3, :3] = np.cross(np.eye(3), axis)
            terms[2, :3, :3] = np.eye(3) - np.outer(axis, axis)
            terms[0] -= terms[2]
        self.basis = (origin @ terms).reshape(4, 16)

    def set_position(self, position: float) -> None:
        weights = 1, math.sin(position), math.cos(position), position
        self.node._set_transform(np.dot(weights, self.basis).reshape(4, 4), None)
        self.position = position


def copy_joints(joints: Sequence[Joint], node_copies: Mapping[Any, Any]) -> list[Joint]:
    """Return `joints` for the nodes in `node_copies`, which maps originals to copies."""
    copies = {joint: copy.copy(joint) for joint in joints}
    for joint in copies.values():
        joint.node = node_copies[joint.node]
        if joint.mimic is not None:
            source = joint.mimic.source
            joint.mimic = joint.mimic._replace(source=copies.get(source, source))
    return list(copies.values())


class JointControls:
    """The joint methods of `Scene`, and of `Node` for the joints in its subtree."""

    def _get_joints(self) -> Sequence[Joint]:
        raise NotImplementedError

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The joints that move and mimic no other, in the file's order."""
        return tuple(self._get_independent_joints())

    @property
    def joint_limits(self) -> Array:
        """2xJ: the lower and the upper limit of each of `joint_names`, which are not enforced."""
        limits = [joint.limits for joint in self._get_independent_joints().values()]
        return np.reshape(limits, (-1, 2)).T

    @property
    def joint_positions(self) -> dict[str, float]:
        """The position last set for each of `joint_names`, in radians or lengths."""
        return {name: joint.position for name, joint in self._get_independent_joints().items()}

    def set_joint_positions(self, positions: JointPositions) -> None:
        """Move joints, given `{name: position}` or a position for each of `joint_names`.

        Other joints keep their positions. A mimic joint follows its source, unless it is named too.
        """
        if not isinstance(positions, Mapping):
            values = validation.validate_numeric_array(positions, "positions")
            positions = self._split_by_joint(values, ())
        by_name = {
            name: _validate_position(value, f"positions[{name!r}]")
            for name, value in positions.items()
        }
        for joint, position in self._assign_positions(by_name).items():
            joint.set_position(position)

    def compute_joint_poses(self, positions: JointPositions) -> dict[tuple["Node", ...], Any]:
        """Return the `poses` of `Renderer.render_views`, without editing the scene.

        `positions` is `{name: V positions}`, or VxJ in the order of `joint_names`. Tensors give a
        tensor on their device.
        """
        if not isinstance(positions, Mapping):
            values = arrays.validate_view_array(positions, "positions")
            positions = self._split_by_joint(values, ("V",))
        by_name = {
            name: arrays.validate_shared_or_per_view(value, f"positions[{name!r}]", ())
            for name, value in positions.items()
        }
        arrays.resolve_view_count(
            [(f"positions[{n!r}]", tuple(v.shape)) for n, v in by_name.items() if len(v) != 1]
        )
        converted = dict(zip(by_name, arrays.convert_to_float64([*by_name.values()]), strict=True))
        assigned = self._assign_positions(converted)
        if not assigned:
            raise Error("positions must name at least one joint, but it is empty")
        columns = arrays.concatenate_columns([values[:, None] for values in assigned.values()])
        for joint, bounds in zip(assigned, arrays.compute_range(columns).T, strict=True):
            if not np.isfinite(bounds).all():
                raise Error(f"positions[{joint.name!r}] is not finite (NaN or infinity)")
        bases = np.array([joint.basis for joint in assigned])
        return {tuple(joint.node for joint in assigned): _compute_matrices(columns, bases)}

    def _get_independent_joints(self) -> dict[str, Joint]:
        joints: dict[str, Joint] = {}
        for joint in self._get_joints():
            if joint.mimic is None:
                joints.setdefault(joint.name, joint)
        return joints

    def _split_by_joint(self, values: ViewArray, leading_axes: tuple[str, ...]) -> dict[str, Any]:
        names, shape = self.joint_names, tuple(values.shape)
        if shape[len(leading_axes) :] != (len(names),):
            expected = arrays.format_shape(*leading_axes, len(names))
            raise Error(f"positions must be a dict, or have shape {expected}, not {shape}")
        return {name: values[..., index] for index, name in enumerate(names)}

    def _assign_positions(self, by_name: Mapping[str, Any]) -> dict[Joint, Any]:
        """Return the position of each joint that `by_name` names, or moves through a mimic."""
        joints = self._get_joints()
        known_names = dict.fromkeys(joint.name for joint in joints)
        for name in by_name:
            if name not in known_names:
                listed = ", ".join(map(repr, list(known_names)[:_MAX_LISTED_NAMES])) or "none"
                ellipsis = ", ..." * (len(known_names) > _MAX_LISTED_NAMES)
                raise Error(
                    f"positions: {name!r} is not a movable joint; those are {listed}{ellipsis}"
                )
        assigned = {joint: by_name[joint.name] for joint in joints if joint.name in by_name}
        for joint in joints:
            if (mimic := joint.mimic) and joint not in assigned and mimic.source in assigned:
                assigned[joint] = mimic.multiplier * assigned[mimic.source] + mimic.offset
        return assigned


def _compute_matrices(positions: ViewArray, bases: Array) -> ViewArray:
    """Return VxJx4x4 matrices, from VxJ `positions` and each joint's `basis`."""
    module = arrays.get_array_module(positions)
    angles, bases = arrays.convert_to_float64([positions.T, bases])
    terms = module.ones_like(angles), module.sin(angles), module.cos(angles), angles
    return (module.stack(terms, -1) @ bases).reshape(len(bases), -1, 4, 4).swapaxes(0, 1)
