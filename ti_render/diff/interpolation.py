"""`interpolate`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.diff.arguments import (
    check_rast,
    check_tensor,
    check_triangles,
    describe_mesh,
    report_invalid_ids,
)
from ti_render.diff.kernels import attributes
from ti_render.diff.kernels.attributes import AttributeImages
from ti_render.diff.kernels.barycentrics import RastArrays
from ti_render.diff.launch import Launcher, get_launcher, plan_vertex_gradient


def interpolate(
    attr: Tensor,
    rast: Tensor,
    tri: Tensor,
    rast_db: Tensor | None = None,
    diff_attrs: Iterable[int] | str | None = None,
) -> tuple[Tensor, Tensor]:
    """Interpolate vertex attributes over an image.

    Args:
        attr: NxVxA, or 1xVxA or VxA for all images.
        rast: From `rasterize`.
        tri: Tx3 indices into `attr`, which may differ from those of the positions.
        rast_db: From `rasterize`; needed for `diff_attrs`.
        diff_attrs: The channels whose screen-space derivatives to compute, or `"all"`.

    Returns:
        The NxHxWxA image, which is 0 on the background. Then an image of (dA/dX, dA/dY) for each of
        `diff_attrs` in turn, which has no channels if there are none.
    """
    image_count, height, width = check_rast(rast)
    check_tensor(attr, "attr", (image_count, "V", "A"), (1, "V", "A"), ("V", "A"))
    check_triangles(tri, attr.shape[-2], "attr")
    channels = _validate_channels(diff_attrs, attr.shape[-1])
    launcher, db_input = get_launcher(), None
    if channels:
        if rast_db is None:
            raise Error("diff_attrs needs rast_db, the second result of rasterize")
        check_tensor(rast_db, "rast_db", (image_count, height, width, 4))
        db_input = launcher.move(rast_db)
    inputs = map(launcher.move, (attr, rast, tri))
    values, derivatives = _Interpolate.apply(*inputs, db_input, channels, launcher)
    return values.to(rast.device), derivatives.to(rast.device)


def _validate_channels(diff_attrs: Any, channel_count: int) -> tuple[int, ...]:
    if diff_attrs is None:
        return ()
    if isinstance(diff_attrs, str):
        validation.make_choice_validator("all")(diff_attrs, "diff_attrs")
        return tuple(range(channel_count))
    validate_channel = validation.make_int_validator(-channel_count, channel_count - 1)
    return tuple(
        validate_channel(channel, f"diff_attrs[{index}]") % channel_count
        for index, channel in enumerate(validation.validate_bounded_list(diff_attrs, "diff_attrs"))
    )


def _describe_images(
    launcher: Launcher,
    values: Tensor,
    derivatives: Tensor | None,
    channels: tuple[int, ...],
) -> AttributeImages:
    channel_indices = launcher.upload_integers(channels)
    return AttributeImages(values, values.shape[-1], derivatives, channel_indices, len(channels))


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attr: Tensor,
        rast: Tensor,
        tri: Tensor,
        rast_db: Tensor | None,
        channels: tuple[int, ...],
        launcher: Launcher,
    ) -> tuple[Tensor, Tensor]:
        values = launcher.allocate(*rast.shape[:3], attr.shape[-1])
        derivatives = launcher.allocate(*rast.shape[:3], 2 * len(channels))
        with report_invalid_ids(launcher, rast, tri) as error_flag:
            launcher.launch(
                attributes.interpolate_attributes,
                launcher.plan_tasks(rast.shape),
                describe_mesh(attr, tri),
                RastArrays(rast, True, rast_db, rast_db is not None),
                _describe_images(launcher, values, derivatives, channels),
                error_flag,
            )
        ctx.save_for_backward(attr, rast, tri, rast_db)
        ctx.set_materialize_grads(False)
        ctx.channels = channels
        return values, derivatives

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        attr, rast, tri, rast_db = ctx.saved_tensors
        needs_attr, needs_rast, _, needs_db = ctx.needs_input_grad[:4]
        launcher, (values_gradient, derivatives_gradient) = get_launcher(), gradients
        if values_gradient is None:
            values_gradient = launcher.allocate_zeros(*rast.shape[:3], attr.shape[-1])
        channels = () if derivatives_gradient is None else ctx.channels
        tasks, attr_gradient = launcher.plan_tasks(rast.shape), None
        if needs_attr:
            tasks, attr_gradient = plan_vertex_gradient(launcher, rast, attr)
        rast_gradient = launcher.allocate(*rast.shape) if needs_rast else None
        db_gradient = launcher.allocate(*rast.shape) if needs_db and channels else None
        launcher.launch(
            attributes.backpropagate_attributes,
            tasks,
            describe_mesh(attr, tri),
            RastArrays(rast, True, rast_db, rast_db is not None),
            _describe_images(launcher, values_gradient, derivatives_gradient, channels),
            RastArrays(rast_gradient, needs_rast, db_gradient, db_gradient is not None),
            attr_gradient and attr_gradient.blocks,
            needs_attr,
        )
        attr_total = attr_gradient.compute_total() if attr_gradient else None
        return attr_total, rast_gradient, None, db_gradient, None, None
