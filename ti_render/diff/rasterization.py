"""`rasterize` and `DepthPeeler`."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ti_render.backend.buffers import Buffer, check_addressable
from ti_render.backend.runtime import Device, acquire_device
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.diff.arguments import check_tensor, check_triangles, describe_mesh
from ti_render.diff.contexts import RasterizeCudaContext
from ti_render.diff.kernels import barycentrics, coverage
from ti_render.diff.kernels.barycentrics import RastArrays
from ti_render.diff.launch import Launcher, get_launcher, plan_vertex_gradient
from ti_render.raster.grid import SampleGrid, pack_grid

QUEUE_CAPACITY = 1 << 17  # primitives of each size class
_validate_side = validation.make_int_validator(1, validation.MAX_IMAGE_DIMENSION)


class _Request(NamedTuple):
    """The validated arguments of `rasterize`. `ranges` is Nx2 in both modes."""

    pos: Tensor
    tri: Tensor
    height: int
    width: int
    ranges: Array
    has_db: bool
    has_db_gradient: bool


def rasterize(
    glctx: RasterizeCudaContext,
    pos: Tensor,
    tri: Tensor,
    resolution: Any,
    ranges: Tensor | None = None,
    grad_db: bool = True,
) -> tuple[Tensor, Tensor]:
    """Find the nearest triangle at each pixel centre.

    Args:
        pos: OpenGL clip-space positions: NxVx4, or Vx4 with `ranges`.
        tri: Tx3 vertex indices.
        resolution: (height, width).
        ranges: Nx2: each image's first triangle and triangle count. NxVx4 positions ignore it.
        grad_db: Whether `rast_db` passes gradients to `pos`.

    Returns:
        `rast`, NxHxWx4: (u, v, z/w, triangle index + 1), or zeros on the background. u and v are
        the perspective-correct weights of corners 0 and 1, and only they pass gradients. Then
        `rast_db`, NxHxWx4: (du/dX, du/dY, dv/dX, dv/dY) for a step of one pixel.
    """
    request = _validate_request(glctx, pos, tri, resolution, ranges, grad_db)
    if glctx.active_depth_peeler is not None:
        raise Error("glctx is in use by a DepthPeeler: call its rasterize_next_layer() instead")
    return _rasterize_layer(request, None)


class DepthPeeler:
    """A context manager that rasterizes layer after layer. It takes `rasterize`'s arguments."""

    def __init__(
        self,
        glctx: RasterizeCudaContext,
        pos: Tensor,
        tri: Tensor,
        resolution: Any,
        ranges: Tensor | None = None,
        grad_db: bool = True,
    ) -> None:
        self._request = _validate_request(glctx, pos, tri, resolution, ranges, grad_db)
        self._context = glctx
        self._depth_bounds: Tensor | None = None

    def __enter__(self) -> Self:
        if self._context.active_depth_peeler is not None:
            raise Error("glctx is already in use by a DepthPeeler")
        self._context.active_depth_peeler = self
        return self

    def __exit__(self, *_: object) -> None:
        self._context.active_depth_peeler = self._depth_bounds = None

    def rasterize_next_layer(self) -> tuple[Tensor, Tensor]:
        """As `rasterize`, without anything at or before the previous layer's depth."""
        if self._context.active_depth_peeler is not self:
            raise Error("rasterize_next_layer() must be called inside the DepthPeeler's with block")
        rast, rast_db = _rasterize_layer(self._request, self._depth_bounds)
        depth, triangle_id = rast.detach()[..., 2], rast.detach()[..., 3]
        self._depth_bounds = torch.where(triangle_id > 0, depth, math.inf)
        return rast, rast_db


def _validate_request(
    glctx: Any, pos: Tensor, tri: Tensor, resolution: Any, ranges: Tensor | None, grad_db: bool
) -> _Request:
    validation.make_type_validator(RasterizeCudaContext)(glctx, "glctx")
    check_tensor(pos, "pos", ("N", "V", 4), ("V", 4))
    check_triangles(tri, pos.shape[-2], "pos")
    if len(tri) > coverage.MAX_TRIANGLE_COUNT:
        raise Error(f"tri has {len(tri):,} triangles; the limit is {coverage.MAX_TRIANGLE_COUNT:,}")
    try:
        height, width = resolution
    except (TypeError, ValueError):
        description = validation.describe_value(resolution)
        raise Error(f"resolution must be (height, width), not {description}") from None
    if pos.ndim == 3:
        image_ranges = np.full((len(pos), 2), (0, len(tri)), np.int32)
    else:
        image_ranges = _validate_ranges(ranges, len(tri))
    return _Request(
        pos,
        tri,
        _validate_side(height, "resolution: the height"),
        _validate_side(width, "resolution: the width"),
        image_ranges,
        glctx.output_db,
        glctx.output_db and validation.validate_bool(grad_db, "grad_db"),
    )


def _validate_ranges(ranges: Tensor | None, triangle_count: int) -> Array:
    if ranges is None:
        raise Error("pos has shape [V, 4], which needs ranges; for one image, pass pos[None]")
    check_tensor(ranges, "ranges", ("N", 2), dtype=torch.int32)
    values = np.array(ranges.numpy(force=True), order="C")
    is_invalid = (values < 0).any(axis=1) | (values.sum(axis=1, dtype=np.int64) > triangle_count)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise Error(
            f"ranges[{index}] is {values[index].tolist()} (first, count), "
            f"but tri has {triangle_count} triangles"
        )
    return values


def _rasterize_layer(request: _Request, depth_bounds: Tensor | None) -> tuple[Tensor, Tensor]:
    launcher = get_launcher()
    pos, tri = launcher.move(request.pos), launcher.move(request.tri)
    bounds = None if depth_bounds is None else launcher.move(depth_bounds)
    rast, rast_db = _Rasterize.apply(pos, tri, bounds, request, launcher)
    return rast.to(request.pos.device), rast_db.to(request.pos.device)


class _Workspace:
    """The z-buffer and the queues, which are kept between calls."""

    def __init__(self, device: Device) -> None:
        self.phase_count = 1 if device.schedule.has_64_bit_atomics else 2  # each fills one element
        dtype = np.uint64 if device.schedule.has_64_bit_atomics else np.uint32
        self.zbuffer = Buffer(device, 1, dtype, is_contiguous=True)
        self.queue = Buffer(device, coverage.count_queue_words(QUEUE_CAPACITY), is_contiguous=True)

    def reserve_pixels(self, pixel_count: int) -> None:
        self.zbuffer = self.zbuffer.ensure_capacity(pixel_count * self.phase_count)


def _cover_pixels(
    launcher: Launcher, request: _Request, pos: Tensor, tri: Tensor, depth_bounds: Tensor | None
) -> Any:
    """Return the filled z-buffer, which is valid until the device is released."""
    image_count, size = len(request.ranges), (request.width, request.height)
    pixel_count, workspace = (
        image_count * math.prod(size),
        launcher.device.get_or_create(_Workspace),
    )
    workspace.reserve_pixels(pixel_count)
    batch_size = launcher.device.schedule.triangle_batch_size
    tasks_per_image = max(-(-int(request.ranges[:, 1].max()) // batch_size), 1)
    check_addressable(tasks_per_image * image_count, "a batch with this many triangles")
    tasks = coverage.TriangleTasks(request.ranges, tasks_per_image, tasks_per_image * image_count)
    buffers = coverage.CoverageBuffers(
        pack_grid(SampleGrid.for_image(size, ssaa=1, msaa=1, has_centres=True)),
        workspace.zbuffer.array,
        pixel_count,
        depth_bounds,
        depth_bounds is not None,
        workspace.queue.array,
        QUEUE_CAPACITY,
    )
    for phase in range(workspace.phase_count):
        launcher.launch(coverage.cover_pixels, describe_mesh(pos, tri), tasks, buffers, phase)
    return workspace.zbuffer.array


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        pos: Tensor,
        tri: Tensor,
        depth_bounds: Tensor | None,
        request: _Request,
        launcher: Launcher,
    ) -> tuple[Tensor, Tensor]:
        shape = (len(request.ranges), request.height, request.width)
        rast, rast_db = launcher.allocate(*shape, 4), launcher.allocate(*shape, 4 * request.has_db)
        if len(rast):
            with acquire_device():
                launcher.launch(
                    barycentrics.resolve_barycentrics,
                    launcher.plan_tasks(rast.shape),
                    describe_mesh(pos, tri),
                    _cover_pixels(launcher, request, pos, tri, depth_bounds),
                    RastArrays(rast, True, rast_db, request.has_db),
                )
        ctx.save_for_backward(pos, tri, rast)
        ctx.set_materialize_grads(False)
        ctx.has_db_gradient = request.has_db_gradient
        return rast, rast_db

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        pos, tri, rast = ctx.saved_tensors
        rast_gradient, db_gradient = gradients[0], gradients[1] if ctx.has_db_gradient else None
        launcher = get_launcher()
        tasks, pos_gradient = plan_vertex_gradient(launcher, rast, pos)
        launcher.launch(
            barycentrics.backpropagate_barycentrics,
            tasks,
            describe_mesh(pos, tri),
            rast,
            RastArrays(
                rast_gradient, rast_gradient is not None, db_gradient, db_gradient is not None
            ),
            pos_gradient.blocks,
        )
        return pos_gradient.compute_total(), None, None, None, None
