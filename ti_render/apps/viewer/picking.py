"""Finds the node under the cursor, and computes its selection outline."""

from typing import NamedTuple

import numpy as np

from ti_render.apps.viewer.windows.interface import Point
from ti_render.core.validation import Array, Size
from ti_render.raster.method import Raster
from ti_render.rendering.renderer import render
from ti_render.scene.cameras.models import Camera
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

OUTLINE_COLOR = (255, 170, 40, 255)
_PICK_RADIUS = 3  # pixels; makes thin points and lines clickable


class Pick(NamedTuple):
    """The surface point under a click."""

    node: Node
    point: Array
    """In world space."""
    triangle: int
    """Its index in the geometry, as in `Frame.triangle`."""


def pick_node(scene: Scene, camera: Camera, size: Size, position: Point) -> Pick | None:
    outputs = "instance", "depth", "triangle"
    frame = render(scene, camera, size=size, method=Raster(1), outputs=outputs)
    left, top = (max(int(coordinate) - _PICK_RADIUS, 0) for coordinate in position)
    neighborhood = frame.instance[
        top : int(position[1]) + _PICK_RADIUS + 1, left : int(position[0]) + _PICK_RADIUS + 1
    ]
    hits = np.argwhere(neighborhood >= 0) + np.array([top, left])
    if not len(hits):
        return None
    row, column = hits[np.square(hits - position[::-1]).sum(axis=1).argmin()]
    node = next(node for node in scene.nodes if node.id == frame.instance[row, column])
    point = _unproject(camera, size, (column, row), float(frame.depth[row, column]))
    return Pick(node, point, int(frame.triangle[row, column]))


def compute_outline(scene: Scene, camera: Camera, size: Size, node: Node) -> tuple[Array, Array]:
    """Return the rows and columns of the pixels on both sides of `node`'s visible boundary."""
    frame = render(scene, camera, size=size, method=Raster(1), outputs="instance")
    inside = frame.instance == node.id
    edge = np.zeros_like(inside)
    differs_in_x, differs_in_y = inside[:, 1:] != inside[:, :-1], inside[1:] != inside[:-1]
    edge[:, 1:] = differs_in_x
    edge[:, :-1] |= differs_in_x
    edge[1:] |= differs_in_y
    edge[:-1] |= differs_in_y
    return np.divmod(np.flatnonzero(edge), size[0])


def _unproject(camera: Camera, size: Size, pixel: Point, depth: float) -> Array:
    ndc = ((np.array(pixel) + 0.5) / size * 2 - 1) * (1, -1)
    matrix = camera.compute_lens(size).ndc_from_view
    planes = matrix[:2] - ndc[:, None] * matrix[2]  # their intersection is the pixel's ray
    x, y = np.linalg.solve(planes[:, :2], planes[:, 2] * depth - planes[:, 3])
    return np.asarray(np.linalg.solve(camera.view_from_world(), (x, y, -depth, 1))[:3])
