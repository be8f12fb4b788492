"""Composes the transform elements of a `<node>`, in float64."""

import math

import numpy as np

from ti_render.core import transforms
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.interchange.collada.document import Element, describe_element, parse_numbers

VALUE_COUNTS = {"matrix": 16, "translate": 3, "rotate": 4, "scale": 3, "lookat": 9, "skew": 7}


def compute_node_matrix(node: Element) -> Array:
    """Return `parent_from_node`."""
    matrix = np.eye(4)
    for element in node.iterchildren(*VALUE_COUNTS):
        values = parse_numbers(element, VALUE_COUNTS[element.tag])
        try:
            with np.errstate(all="ignore"):  # `Scene.add` rejects a matrix that is not finite
                matrix = matrix @ convert_transform(element.tag, values)
        except Error as cause:
            raise Error(f"{describe_element(element)}: {cause}") from cause
    return matrix


def convert_transform(tag: str, values: Array) -> Array:
    matrix = np.eye(4)
    match tag:
        case "matrix":
            matrix[:3] = values[:12].reshape(3, 4)
        case "translate":
            matrix[:3, 3] = values
        case "scale":
            matrix[:3, :3] *= values
        case "rotate" if values[:3].any():  # exporters write a zero axis for no rotation
            matrix[:3, :3] = transforms.rotation(values[:3], values[3]).matrix
        case "lookat":
            eye, target, up = values.reshape(3, 3)
            matrix[:3, :3] = transforms.compute_look_at_matrix(eye, target, up)[:3, :3].T
            matrix[:3, 3] = eye
        case "skew":
            matrix[:3, :3] += _compute_shear(values[0], values[1:4], values[4:])
    return matrix


def _compute_shear(degrees: float, rotated_axis: Array, shear_axis: Array) -> Array:
    """RenderMan's skew: shift along `shear_axis`, so that `rotated_axis` rotates by `degrees`."""
    shear_axis = transforms.normalize(shear_axis)
    along = rotated_axis @ shear_axis
    perpendicular = rotated_axis - along * shear_axis
    across = np.linalg.norm(perpendicular)
    slope = np.tan(math.atan2(along, across) + math.radians(degrees)) - along / across
    return np.asarray(slope * np.outer(shear_axis, perpendicular / across))
