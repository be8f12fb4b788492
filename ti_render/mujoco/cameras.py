"""Converts `mjvGLCamera` rows to cameras.

They render bottom row first, as OpenGL does, so that multisampling uses the same sample locations.
"""

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras import batch
from ti_render.scene.cameras.batch import CameraBatch
from ti_render.scene.cameras.models import Camera, Lens


def compute_view_matrices(cameras: Array) -> Array:
    """Return Vx4x4 `view_from_world`, with OpenGL's axes."""
    forward, up = cameras["forward"].astype(np.float64), cameras["up"].astype(np.float64)
    right = np.cross(forward, up)
    axes = np.stack([right, np.cross(right, forward), -forward], axis=1)
    lengths = np.linalg.norm(axes, axis=2, keepdims=True)
    if not (lengths > 0).all():
        raise Error("the camera has no orientation: call mujoco.mj_forward before update_scene")
    matrices = np.zeros((len(cameras), 4, 4))
    matrices[:, :3, :3], matrices[:, 3, 3] = axes / lengths, 1
    matrices[:, :3, 3:] = -matrices[:, :3, :3] @ cameras["pos"][..., None]
    return matrices


def compute_mirror_matrices(planes: Array) -> Array:
    """Return the Vx4x4 reflections in Vx4 `planes`, which have unit normals."""
    return np.asarray(np.eye(4) - 2 * (planes * (1, 1, 1, 0))[:, :, None] * planes[:, None])


def _compute_windows(cameras: Array, size: Size) -> tuple[Array, Array]:
    """Return the Vx2 centres and half sizes of the frusta's near faces."""
    top, bottom = cameras["frustum_top"].astype(np.float64), cameras["frustum_bottom"]
    half_height, given_width = (top - bottom) / 2, cameras["frustum_width"]
    half_width = np.where(given_width != 0, given_width, half_height * size[0] / size[1])
    centers = np.column_stack([cameras["frustum_center"], (top + bottom) / 2])
    return centers, np.column_stack([half_width, half_height])


class _FrustumCamera(Camera):
    def __init__(self, view_from_world: Array, lens: Lens, size: Size) -> None:
        self._view_from_world, self._lens = view_from_world, lens
        vars(self)["size"] = size  # already validated

    def view_from_world(self) -> Array:
        return self._view_from_world

    def _build_lens(self, size: Size) -> Lens:
        return self._lens


class FrustumCameraBatch(CameraBatch):
    """`cameras`, which share their kind of projection and their near and far planes.

    Unlike `CameraBatch.from_opencv` it can be orthographic, and it repeats no validation.
    """

    def __init__(self, cameras: Array, view_from_world: Array, size: Size) -> None:
        centers, half_sizes = _compute_windows(cameras, size)
        near, far = float(cameras["frustum_near"][0]), float(cameras["frustum_far"][0])
        if not (half_sizes.min() > 0 and 0 < near < far):
            raise Error(
                f"the camera's frustum is empty: its half size is {half_sizes.min():g}, "
                f"near is {near:g} and far is {far:g}"
            )
        is_orthographic = cameras["orthographic"][0]
        w_row = np.array((0, 0, 0, 1) if is_orthographic else (0, 0, -1, 0))
        lenses = np.empty((len(cameras), 3, 4))
        xy_rows = np.eye(2, 4) * (1 if is_orthographic else near) - centers[..., None] * w_row
        lenses[:, :2], lenses[:, 2] = xy_rows * ((1, -1) / half_sizes)[..., None], w_row
        self._views, self._lenses, self._clip_range = view_from_world, lenses, (near, far)
        self._count, self._size = len(cameras), size
        self._cameras = [self._get_camera(0)]

    def _get_camera(self, index: int) -> Camera:
        lens = Lens(self._lenses[index], *self._clip_range)
        return _FrustumCamera(self._views[index], lens, self._size)

    def _slice(self, views: slice) -> CameraBatch:
        return CameraBatch(map(self._get_camera, range(len(self))[views]))

    def pack(self, size: Size) -> Array:
        rows = np.empty((len(self), batch.PACKED_CAMERA_SIZE))
        rows[:, batch.VIEW_FROM_WORLD :][:, :12] = self._views[:, :3].reshape(-1, 12)
        rows[:, batch.NDC_FROM_VIEW :][:, :12] = self._lenses.reshape(-1, 12)
        rows[:, batch.CLIP_RANGE :][:, :2] = self._clip_range
        return rows


def compute_pixel_sizes(cameras: Array, depths: Array, size: Size) -> Array:
    """Return the shorter side of each camera's pixels, in world units, at its one of `depths`."""
    near = cameras["frustum_near"]
    sizes = (2 * _compute_windows(cameras, size)[1] / size).min(axis=1)
    return np.asarray(sizes * np.where(cameras["orthographic"], 1, np.maximum(depths / near, 1)))
