"""Builds a scene from a URDF file: a node for each link, and the joints that move them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.instancing import NODE_BYTES, ExpansionBudget
from ti_render.io.interchange.urdf.document import parse_robot
from ti_render.io.interchange.urdf.visuals import VisualConverter
from ti_render.scene.animation.joints import Joint, Mimic
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

_MOVABLE_TYPES = ("revolute", "continuous", "prismatic")
# The others stay at their origin: a user moves such a link through its node.
_validate_joint_type = validation.make_choice_validator(
    *_MOVABLE_TYPES, "fixed", "floating", "planar", "spherical"
)
_validate_number = validation.make_float_validator()


def read(data: bytes, files: ModelFiles) -> Scene:
    robot, scene = parse_robot(data, files), Scene(up="z")
    links = {
        name: scene.add(name=name, label=index + 1)
        for index, name in enumerate(_index_by_name(robot.links, "link"))
    }
    records, joints = _index_by_name(robot.joints, "joint"), {}
    for name, record in records.items():
        with _add_error_context(f"joint '{name}'"):
            if (joint := _connect_links(record, links)) is not None:
                joints[name] = joint
    _resolve_mimics(joints, records, files)
    scene.add_joints(joints.values())
    converter, budget = VisualConverter(robot, files), ExpansionBudget(len(data))
    warning_count = len(files.warnings)
    for link in robot.links:
        with _add_error_context(f"link '{link.name}'"):
            parts = (part for visual in link.visuals for part in converter.convert_visual(visual))
            for index, (drawable, matrix) in enumerate(parts):
                budget.reserve(NODE_BYTES, "a visual")
                name = f"{link.name}/visual{index}"
                node = scene.add(drawable, matrix=matrix, parent=links[link.name], name=name)
                node._record.owner_id = links[link.name].id  # so that a link is one object
    if len(scene.nodes) == len(links):
        causes = files.warnings[warning_count:] or files.warnings or ["no link has a shape"]
        raise Error(f"the robot has no geometry: {causes[0]}")
    return scene


@contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    try:
        yield
    except Error as cause:
        raise Error(f"{context}: {cause}") from cause.__cause__


def _index_by_name(records: list[Any], kind: str) -> dict[str, Any]:
    by_name: dict[str, Any] = {}
    for record in records:
        if by_name.setdefault(record.name, record) is not record:
            raise Error(f"{kind} '{record.name}' is defined twice")
    return by_name


def _connect_links(record: Any, links: dict[str, Node]) -> Joint | None:
    """Put the child link under the parent link, and return the joint if it is movable."""
    for name in (record.parent, record.child):
        if name not in links:
            raise Error(f"link '{name}' is not defined")
    child = links[record.child]
    if child.parent is not None:
        raise Error(f"link '{record.child}' already has the parent '{child.parent.name}'")
    child.parent = links[record.parent]
    child.matrix = np.eye(4) if record.origin is None else record.origin
    if _validate_joint_type(record.type, "type") not in _MOVABLE_TYPES:
        return None
    axis = transforms.normalize(validation.validate_direction(record.axis, "axis"))
    limits = -math.pi, math.pi
    if record.type != "continuous" and record.limit is not None:
        limits = record.limit.lower or 0.0, record.limit.upper or 0.0
    return Joint(record.name, child, child.matrix, axis, record.type == "prismatic", limits)


def _resolve_mimics(joints: dict[str, Joint], records: dict[str, Any], files: ModelFiles) -> None:
    """Reduce each chain of mimic joints to its first joint, and apply the offsets."""
    for name, joint in joints.items():
        source, multiplier, offset, visited = name, 1.0, 0.0, {name}
        while (mimic := records[source].mimic) is not None:
            if mimic.joint not in joints:
                files.add_warning(
                    f"joint '{source}' mimics '{mimic.joint}', which is not a movable joint"
                )
                break
            if mimic.joint in visited:
                raise Error(f"joint '{name}' mimics a joint that mimics itself")
            offset += multiplier * mimic.offset
            multiplier *= mimic.multiplier
            visited.add(source := mimic.joint)
        if source != name:
            for value in (multiplier, offset):
                _validate_number(value, f"joint '{name}': the mimic multiplier and offset")
            joint.mimic = Mimic(joints[source], multiplier, offset)
            joint.set_position(offset)
