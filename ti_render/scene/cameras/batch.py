"""`CameraBatch`: the cameras of many views, as arrays."""

import copy
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, overload
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation, vec3
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array, Size
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.models import Camera, Lens, _compute_ndc_from_pixel
from ti_render.scene.node import Node
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import MAX_VIEWS, ViewArray
from ti_render.scene.views.cameras import AttachedCamera, compose_views

# The columns of a packed camera: two 3x4 matrices, row by row, and the depths of two planes.
VIEW_FROM_WORLD, NDC_FROM_VIEW, CLIP_RANGE, PACKED_CAMERA_SIZE = 0, 12, 24, 26

_OPENCV_AXIS_SIGNS = np.array([1.0, -1.0, -1.0])
_packed_cameras: WeakKeyDictionary[Camera, "_PackedCamera"] = WeakKeyDictionary()


class CameraBatch:
    """V cameras for `Renderer.render_views`, from a list or from the static methods' arrays.

    It has a length. An index gives a `Camera`, and a slice another batch.
    """

    def __init__(self, cameras: Iterable[Camera]) -> None:
        if not isinstance(cameras, Iterable):
            raise Error(
                "cameras must be a Camera, a list of them or a CameraBatch, "
                f"not {validation.describe_value(cameras)}"
            )
        self._cameras = list(itertools.islice(cameras, MAX_VIEWS + 1))
        if not self._cameras:
            raise Error("cameras is empty: give at least one camera")
        self._count = arrays.resolve_view_count([("cameras", (len(self._cameras),))])
        for index, camera in enumerate(self._cameras):
            if not isinstance(camera, Camera):
                validation.make_type_validator(Camera)(camera, f"cameras[{index}]")

    @staticmethod
    def from_opencv(
        K: ArrayLike,
        camera_from_world: ArrayLike | None = None,
        size: Size | None = None,
        distortion: ArrayLike | None = None,
        near: float | None = None,
        far: float | None = None,
        *,
        fisheye: bool = False,
    ) -> "CameraBatch":
        """As `Camera.from_opencv`. `K` and `camera_from_world` may each lead with an axis of V."""
        extrinsics = np.eye(4) if camera_from_world is None else camera_from_world
        return _OpenCVBatch(
            Camera.from_opencv(np.eye(3), None, size, distortion, near, far, fisheye=fisheye),
            K=arrays.validate_shared_or_per_view(K, "K", (3, 3)),
            camera_from_world=arrays.validate_shared_or_per_view(
                extrinsics, "camera_from_world", (4, 4), (3, 4)
            ),
        )

    @staticmethod
    def perspective(
        eye: ArrayLike,
        target: ArrayLike = (0, 0, 0),
        up: ArrayLike = (0, 1, 0),
        fov: ArrayLike = 45.0,
        near: float | None = None,
        far: float | None = None,
    ) -> "CameraBatch":
        """As `Camera.perspective`. `eye`, `target`, `up` and `fov` may each lead with V."""
        return _PerspectiveBatch(
            Camera.perspective((0, 0, 1), near=near, far=far),
            eye=arrays.validate_shared_or_per_view(eye, "eye", (3,)),
            target=arrays.validate_shared_or_per_view(target, "target", (3,)),
            up=arrays.validate_shared_or_per_view(up, "up", (3,)),
            fov=arrays.validate_shared_or_per_view(fov, "fov", ()),
        )

    def attach_to_node(self, node: Node) -> "CameraBatch":
        """Return a batch of these cameras, each following `node` as an `AttachedCamera` does."""
        return _AttachedBatch(self, node)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Camera: ...
    @overload
    def __getitem__(self, index: slice) -> "CameraBatch": ...
    def __getitem__(self, index: int | slice) -> "Camera | CameraBatch":
        if isinstance(index, slice):
            return self._slice(index)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} cameras")
        return self._get_camera(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Camera]:
        return map(self._get_camera, range(len(self)))

    def __repr__(self) -> str:
        return f"CameraBatch({len(self)} cameras)"

    def _get_camera(self, index: int) -> Camera:
        return self._cameras[index]

    def _slice(self, views: slice) -> "CameraBatch":
        return CameraBatch(self._cameras[views])

    def get_stored_cameras(self) -> list[Camera]:
        """For `Renderer`: cameras that between them have every view's size and distortion."""
        return self._cameras

    def get_attachment(self, size: Size) -> tuple[Node, ViewArray] | None:
        """For `Renderer`: after `attach_to_node`, the node and the Vx3x4 `view_from_node`."""
        return None

    def pack(self, size: Size) -> ViewArray:
        """For `Renderer`: return V float64 packed cameras, without their distortion."""
        rows = b"".join([_pack_camera(camera, size).row for camera in self._cameras])
        return np.frombuffer(rows).reshape(len(self), PACKED_CAMERA_SIZE)

    def list_distortions(self, size: Size) -> set[Distortion | None]:
        """For `Renderer`: the distinct distortions of the cameras."""
        return {_pack_camera(camera, size).distortion for camera in self._cameras}


class _PackedCamera(NamedTuple):
    revision: int
    size: Size
    row: bytes
    distortion: Distortion | None


def _pack_camera(camera: Camera, size: Size) -> _PackedCamera:
    entry = _packed_cameras.get(camera)
    if entry is None or entry.revision != camera.revision or entry.size != size:
        lens = camera.compute_lens(size)
        row = np.concatenate((camera.view_from_world()[:3], pack_lens(lens)), axis=None)
        entry = _PackedCamera(camera.revision, size, row.tobytes(), lens.distortion)
        if type(camera).__module__ == Camera.__module__:  # a subclass may change without a revision
            _packed_cameras[camera] = entry
    return entry


def pack_lens(lens: Lens) -> Array:
    """Return a packed camera's columns from `NDC_FROM_VIEW` on."""
    clip_range = resolve_clip_range(lens.near, lens.far)
    return np.concatenate((lens.ndc_from_view, clip_range), axis=None, dtype=np.float64)


def resolve_clip_range(near: float | None, far: float | None) -> tuple[float, float]:
    """Return a lens's `near` and `far` as numbers."""
    return near or 0.0, MAX_MAGNITUDE if far is None else far


class _AttachedBatch(CameraBatch):
    def __init__(self, local_cameras: CameraBatch, node: Node) -> None:
        self._local_cameras, self._node, self._count = local_cameras, node, len(local_cameras)
        self._cameras = [AttachedCamera(each, node) for each in local_cameras.get_stored_cameras()]

    def _get_camera(self, index: int) -> Camera:
        return AttachedCamera(self._local_cameras[index], self._node)

    def _slice(self, views: slice) -> CameraBatch:
        return _AttachedBatch(self._local_cameras[views], self._node)

    def get_attachment(self, size: Size) -> tuple[Node, ViewArray]:
        rows = self._local_cameras.pack(size)
        return self._node, rows[:, :NDC_FROM_VIEW].reshape(-1, 3, 4)

    def pack(self, size: Size) -> ViewArray:
        rows, (node, view_from_node) = self._local_cameras.pack(size), self.get_attachment(size)
        views = compose_views(view_from_node, node.world_matrix[None], node)
        return arrays.concatenate_columns([views.reshape(-1, 12), rows[:, NDC_FROM_VIEW:]])


class _ArrayBatch(CameraBatch):
    """Copies of `template`, with attributes from arrays that have one row or V rows."""

    def __init__(self, template: Camera, **attributes: ViewArray) -> None:
        self._count = arrays.resolve_view_count(
            [(name, tuple(each.shape)) for name, each in attributes.items() if len(each) != 1]
        )
        self._cameras = [template]
        copies = arrays.convert_to_float64(list(attributes.values()), copy=True)
        self._attributes = dict(zip(attributes, copies, strict=True))
        self._host_attributes: dict[str, ViewArray] | None = None
        self._packed: tuple[Size, ViewArray] | None = None
        with np.errstate(all="ignore"):
            self._view_from_world, is_valid = self._compute_views(**self._attributes)
            for values in copies:
                is_valid = is_valid & (self._sum_magnitudes(values) <= MAX_MAGNITUDE)
        for index in np.flatnonzero(~arrays.convert_to_host(is_valid)).tolist():
            try:
                self._get_camera(index)._validate()
            except Error as cause:
                raise Error(f"CameraBatch: view {index}: {cause}") from None

    @property
    def _module(self) -> Any:
        return arrays.get_array_module(next(iter(self._attributes.values())))

    def _compute_views(self, **attributes: ViewArray) -> tuple[ViewArray, ViewArray]:
        """Return the 3x4 view matrices, and a mask of views that `Camera` need not validate."""
        raise NotImplementedError

    def _compute_lenses(self, size: Size) -> ViewArray:
        """Return the 3x4 `Lens.ndc_from_view` matrices."""
        raise NotImplementedError

    def _create_constant(self, values: ArrayLike) -> ViewArray:
        """Return `values` on the attributes' device."""
        attribute = next(iter(self._attributes.values()))
        return arrays.convert_to_float64([np.asarray(values), attribute])[0]

    def _sum_magnitudes(self, values: ViewArray) -> ViewArray:
        """Return a sum for each view. NumPy's own `sum` is slow along a short axis."""
        rows = abs(values).reshape(len(values), -1)
        return rows @ self._module.ones_like(rows[0])

    def _get_camera(self, index: int) -> Camera:
        if index and self._host_attributes is None:  # rendering reads only the first camera
            self._host_attributes = {
                name: arrays.convert_to_host(values) for name, values in self._attributes.items()
            }
        camera = copy.copy(self._cameras[0])
        for name, values in (self._host_attributes or self._attributes).items():
            setattr(camera, name, arrays.convert_to_host(values[index % len(values)]))
        return camera

    def _slice(self, views: slice) -> CameraBatch:
        indices = list(range(len(self))[views])  # a tensor takes no negative step
        attributes = {
            name: values if len(values) < len(self) else values[indices]
            for name, values in self._attributes.items()
        }
        return type(self)(self._cameras[0], **attributes)

    def pack(self, size: Size) -> ViewArray:
        lens, packed = self._cameras[0].compute_lens(size), self._packed
        if packed is None or packed[0] != size:
            columns = (
                self._view_from_world.reshape(-1, 12),
                self._compute_lenses(size).reshape(-1, 12),
                np.array([resolve_clip_range(lens.near, lens.far)]),
            )
            packed = self._packed = size, arrays.concatenate_columns(columns)
        return packed[1]


class _OpenCVBatch(_ArrayBatch):
    def _compute_views(self, **attributes: ViewArray) -> tuple[ViewArray, ViewArray]:
        K, extrinsics = attributes["K"], attributes["camera_from_world"]
        x, y, z = (extrinsics[:, row, :3].T for row in range(3))
        squared_norm = vec3.dot(x, x) + vec3.dot(y, y) + vec3.dot(z, z)
        is_valid = vec3.dot(vec3.cross(x, y), z) ** 2 > 1e-24 * squared_norm**2 * squared_norm
        if extrinsics.shape[1] == 4:
            last_row_error = extrinsics[:, 3] - self._create_constant((0, 0, 0, 1))
            is_valid = is_valid & (self._sum_magnitudes(last_row_error) <= 1e-6)
        is_valid = is_valid & (K[:, 0, 0] * K[:, 1, 1] != 0) & (K[:, 1, 0] == 0)
        is_valid = is_valid & (K[:, 2, 0] == 0) & (K[:, 2, 1] == 0) & (K[:, 2, 2] == 1)
        return extrinsics[:, :3] * self._create_constant(_OPENCV_AXIS_SIGNS[:, None]), is_valid

    def _compute_lenses(self, size: Size) -> ViewArray:
        ndc_from_pixel = _compute_ndc_from_pixel(self._cameras[0].size or size)
        opencv_from_view = self._create_constant(np.eye(3, 4) * _OPENCV_AXIS_SIGNS[:, None])
        return self._create_constant(ndc_from_pixel) @ self._attributes["K"] @ opencv_from_view


class _PerspectiveBatch(_ArrayBatch):
    def _compute_views(self, **attributes: ViewArray) -> tuple[ViewArray, ViewArray]:
        """`transforms.compute_look_at_matrix` on arrays, whose first axis is here x, y and z."""
        module, fov = self._module, attributes["fov"]
        eye, target, up = (
            module.broadcast_to(attributes[name], (len(self), 3)).T
            for name in ("eye", "target", "up")
        )
        back = self._normalize(eye - target)
        right = self._cross(self._normalize(up), back)
        is_along_x = abs(back[0]) > 0.9
        fallback = module.where(
            is_along_x, *self._create_constant([[[0], [1], [0]], [[1], [0], [0]]])
        )
        right = module.where(
            vec3.dot(right, right) < 1e-18, self._cross(back, self._cross(fallback, back)), right
        )
        right = self._normalize(right)
        axes = right, self._cross(back, right), back
        views = module.stack([value for axis in axes for value in (*axis, -vec3.dot(axis, eye))], 1)
        return views, module.isfinite(self._sum_magnitudes(views)) & (fov > 0) & (fov < 180)

    def _cross(self, a: ViewArray, b: ViewArray) -> ViewArray:
        return self._module.stack(vec3.cross(a, b))

    def _normalize(self, vectors: ViewArray) -> ViewArray:
        return vectors / self._module.hypot(self._module.hypot(vectors[0], vectors[1]), vectors[2])

    def _compute_lenses(self, size: Size) -> ViewArray:
        focal = 1 / self._module.tan(self._module.deg2rad(self._attributes["fov"]) / 2)
        scaled, constant = np.zeros((2, 3, 4))
        scaled[0, 0], scaled[1, 1], constant[2, 2] = size[1] / size[0], 1, -1
        lenses = focal[:, None, None] * self._create_constant(scaled)
        return lenses + self._create_constant(constant)
