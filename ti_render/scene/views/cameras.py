"""Cameras that follow a node."""

from typing import Any

import numpy as np

from ti_render.core import validation, vec3
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.models import Camera, Lens
from ti_render.scene.node import Node
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray


class AttachedCamera(Camera):
    """`camera`, moved with `node`: what `camera` calls world space is the node's local space.

    The node's scale and mirroring are ignored, so depth stays in world units. Under
    `Renderer.render_views` the camera follows the node's pose in each view.
    """

    camera = Attribute(validation.make_type_validator(Camera))
    node = Attribute(validation.make_type_validator(Node))

    def __init__(self, camera: Camera, node: Node) -> None:
        self.camera, self.node = camera, node
        if isinstance(camera, AttachedCamera):
            raise Error(f"AttachedCamera.camera is already attached to {camera.node!r}")
        self.size, self.aperture, self.focus = camera.size, camera.aperture, camera.focus

    def view_from_world(self) -> Array:
        view_from_node = self.camera.view_from_world()[None, :3]
        rows = compose_views(view_from_node, self.node.world_matrix[None], self.node)[0]
        return np.vstack([rows, (0, 0, 0, 1)])

    def _build_lens(self, size: Size) -> Lens:
        return self.camera._build_lens(size)

    def get_focus_depth(self) -> float:
        return self.focus or self.camera.get_focus_depth()


def compose_views(view_from_node: ViewArray, world_from_node: ViewArray, node: Node) -> ViewArray:
    """Return Vx3x4 `view_from_world`, from Vx3x4 and Vx4x4. Either may have one row for all."""
    view_from_node, world_from_node = arrays.convert_to_float64([view_from_node, world_from_node])
    module = arrays.get_array_module(view_from_node)
    up, back, origin = (world_from_node[:, :3, column].T for column in (1, 2, 3))
    with np.errstate(all="ignore"):
        back = back / vec3.dot(back, back) ** 0.5
        right = module.stack(vec3.cross(up, back))
        right = right / vec3.dot(right, right) ** 0.5
    if not module.isfinite(right).all():
        raise Error(f"{node!r} has a scale of 0, which leaves its camera no orientation")
    axes = right, module.stack(vec3.cross(back, right)), back
    rows = []
    for row in view_from_node.swapaxes(0, 1):
        direction: Any = sum(row[:, index] * axis for index, axis in enumerate(axes))
        rows += [*direction, row[:, 3] - vec3.dot(direction, origin)]
    return module.stack(rows, 1).reshape(-1, 3, 4)


class PosedCamera(Camera):
    """`camera` with another view matrix."""

    def __init__(self, camera: Camera, view_rows: Array) -> None:
        self._camera, self._view_from_world = camera, np.vstack([view_rows, (0, 0, 0, 1)])
        self.size, self.aperture = camera.size, camera.aperture
        self._resolution_scale = camera._resolution_scale

    def view_from_world(self) -> Array:
        return self._view_from_world

    def _build_lens(self, size: Size) -> Lens:
        return self._camera._build_lens(size)

    def get_focus_depth(self) -> float:
        return self._camera.get_focus_depth()


class PinholeCamera(PosedCamera):
    """One of the undistorted views that are resampled into `camera`'s image of `output_size`."""

    def __init__(self, camera: Camera, lens: Lens, output_size: Size) -> None:
        super().__init__(camera, camera.view_from_world()[:3])
        self._output_lens, self._pinhole_lens = (
            (camera.compute_lens(output_size), output_size),
            lens,
        )

    def _build_lens(self, size: Size) -> Lens:
        return self._pinhole_lens

    def get_output_lens(self, lens: Lens, size: Size) -> tuple[Lens, Size]:
        return self._output_lens
