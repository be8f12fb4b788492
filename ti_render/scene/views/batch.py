"""A batch of views of one scene: their cameras, node matrices and overridden attributes."""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.scene.animation.constraints import CameraMount, Skin
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.batch import NDC_FROM_VIEW, CameraBatch, pack_lens
from ti_render.scene.cameras.models import Camera, Lens
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.cameras import AttachedCamera, PinholeCamera, PosedCamera, compose_views
from ti_render.scene.views.overrides import TRANSFORM_ATTRIBUTES, Override, validate_overrides
from ti_render.scene.views.poses import Poses


class ViewBatch:
    """The validated arguments of `Renderer.render_views`.

    Attributes:
        cameras: One for each view, or one for all.
        poses: Includes the overrides of nodes' transforms, which `overrides` lacks.
    """

    def __init__(
        self,
        scene: Scene,
        cameras: Camera | CameraBatch | Iterable[Camera] | None,
        size: Size | None,
        poses: Mapping[Any, Any] | None,
        overrides: Mapping[Any, Any] | None,
    ) -> None:
        for name, value in ("poses", poses), ("overrides", overrides):
            if not isinstance(value, Mapping | None):
                raise Error(f"{name} must be a mapping, not {validation.describe_value(value)}")
        if cameras is None or isinstance(cameras, Camera):
            cameras = [framing.resolve_camera_and_size(scene, cameras, size)[0]]
        self.scene = scene
        self.cameras = cameras if isinstance(cameras, CameraBatch) else CameraBatch(cameras)
        stored_cameras = self.cameras.get_stored_cameras()
        self.size = framing.resolve_camera_and_size(scene, stored_cameras[0], size)[1]
        if size is None and len(sizes := {camera.size for camera in stored_cameras}) > 1:
            raise Error(
                f"the cameras have different sizes, such as {list(sizes)[:2]}: "
                "give the renderer one"
            )
        self.overrides: list[Override] = []
        transforms: list[Override] = []
        for each in validate_overrides(scene, overrides) if overrides else ():
            is_transform = isinstance(each.target, Node) and each.attribute in TRANSFORM_ATTRIBUTES
            (transforms if is_transform else self.overrides).append(each)
        self.poses = Poses(scene, poses or {}, transforms) if poses or transforms else None
        shapes: list[tuple[str, tuple[int, ...]]] = []
        shapes += [("cameras", (len(self.cameras),))] if len(self.cameras) > 1 else []
        shapes += self.poses.shapes if self.poses else []
        self._count = arrays.resolve_view_count(
            [*shapes, *((each.name, each.shape) for each in self.overrides)]
        )
        self._pinhole: tuple[Lens, Size] | None = None  # with the size of the final image

    def __len__(self) -> int:
        return self._count

    def get_camera(self, index: int) -> Camera:
        camera = self.cameras[index % len(self.cameras)]
        if self._posed_cameras:
            view_rows = arrays.convert_to_host(self.packed_cameras[index, :NDC_FROM_VIEW])
            camera = PosedCamera(camera, view_rows.reshape(3, 4))
        return camera if self._pinhole is None else PinholeCamera(camera, *self._pinhole)

    @functools.cached_property
    def packed_cameras(self) -> ViewArray:
        """One packed camera for each view, or one for all. They lack any distortion."""
        rows = self.cameras.pack(self.size)
        if not self._posed_cameras:
            return rows
        assert self.poses is not None
        rows = arrays.convert_to_float64([rows, self.poses.get_matrices(slice(1))])[0]
        rows = arrays.concatenate_columns([rows], len(self)) + 0  # a copy
        for node, (indices, view_from_node) in self._posed_cameras.items():
            matrices = self.poses.compute_world_matrices(node)[indices]
            rows[indices, :NDC_FROM_VIEW] = arrays.convert_to_float64(
                [compose_views(view_from_node, matrices, node).reshape(-1, 12), rows]
            )[0]
        return rows

    @functools.cached_property
    def _posed_cameras(self) -> dict[Node, tuple[Any, ViewArray]]:
        """For each moved node with cameras: their views' indices, and their `view_from_node`."""
        if self.poses is None:
            return {}
        if (attachment := self.cameras.get_attachment(self.size)) is not None:
            node, view_from_node = attachment
            return {node: (slice(None), view_from_node)} if self.is_moved(node) else {}
        mounts = {
            each.camera: each.node
            for each in self.scene._dependents
            if isinstance(each, CameraMount)
        }
        cameras = self.cameras.get_stored_cameras()
        groups: dict[Node, dict[int, ViewArray]] = defaultdict(dict)
        for index, camera in enumerate(cameras):
            if isinstance(camera, AttachedCamera) and self.is_moved(camera.node):
                groups[camera.node][index] = camera.camera.view_from_world()[:3]
            elif camera in mounts and self.is_moved(mounts[camera]):
                groups[mounts[camera]][index] = np.eye(3, 4)
        return {
            node: (list(group) if len(cameras) > 1 else slice(None), np.array([*group.values()]))
            for node, group in groups.items()
        }

    def has_shared_lens(self) -> bool:
        """Whether all views have one projection, one clip range and one distortion."""
        lenses = self.packed_cameras[:, NDC_FROM_VIEW:]
        return len(self.cameras.list_distortions(self.size)) == 1 and bool(
            (lenses == lenses[0]).all()
        )

    def replace_lens(self, lens: Lens, size: Size) -> "ViewBatch":
        """Return these views through the pinhole `lens`, for resampling into their images."""
        view_rows, views = self.packed_cameras[:, :NDC_FROM_VIEW], copy.copy(self)
        views.size, views._pinhole = size, (lens, self.size)
        views.packed_cameras = arrays.concatenate_columns([view_rows, pack_lens(lens)[None]])
        return views

    def is_moved(self, node: Node) -> bool:
        """Whether the poses set the matrix of `node` or of an ancestor."""
        return self.poses is not None and node in self.poses.hierarchy.links

    def compute_world_matrices(self, node: Node, view_slice: slice = slice(None)) -> ViewArray:
        """Return Vx4x4 if the poses move `node`, or else 1x4x4."""
        if self.poses is not None and self.is_moved(node):
            return self.poses.compute_world_matrices(node, view_slice)
        return node.world_matrix[None]

    def find_moved_skins(self) -> list[Skin]:
        """Return the skins that the poses deform."""
        skins = [each for each in self.scene._dependents if isinstance(each, Skin)]
        return [each for each in skins if any(map(self.is_moved, (each.node, *each.source_nodes)))]
