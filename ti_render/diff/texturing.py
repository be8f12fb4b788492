"""`texture`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.diff.arguments import check_tensor
from ti_render.diff.kernels import sampling
from ti_render.diff.kernels.sampling import BOUNDARY_MODES, FILTER_MODES, LookupArrays, Sampler
from ti_render.diff.kernels.sampling_gradients import TexelGradients, backpropagate_samples
from ti_render.diff.launch import GradientSum, Launcher, get_launcher
from ti_render.diff.mipmaps import MipLayout, MipStack, check_texture, plan_levels, prepare_levels

_validate_filter_mode = validation.make_choice_validator("auto", *FILTER_MODES)
_validate_boundary_mode = validation.make_choice_validator(*BOUNDARY_MODES)


def texture(
    tex: Tensor,
    uv: Tensor,
    uv_da: Tensor | None = None,
    mip_level_bias: Tensor | None = None,
    mip: MipStack | Sequence[Tensor] | None = None,
    filter_mode: str = "auto",
    boundary_mode: str = "wrap",
    max_mip_level: int | None = None,
) -> Tensor:
    """Sample a texture, and return an NxHxWxC image.

    Args:
        tex: NxHxWxC of any size, or a cube map of Nx6xSxSxC. N may be 1, for all images.
        uv: NxHxWx2 coordinates, where texel i is centred at (i + 0.5) / size. For a cube map,
            NxHxWx3 directions; a zero direction gives 0.
        uv_da: The derivatives of `uv` from `interpolate`, which select the mip level.
        mip_level_bias: NxHxW, added to the level. Without `uv_da`, it is the level.
        mip: From `texture_construct_mip`; or levels 1, 2, ... as tensors, which then get their own
            gradients. By default the levels are built from `tex`.
        filter_mode: `nearest`, `linear`, `linear-mipmap-nearest` or `linear-mipmap-linear`. `auto`
            is the last if `uv_da` or `mip_level_bias` is given, and else `linear`.
        boundary_mode: `wrap`, `clamp`, `zero`, or `cube` for a cube map.
        max_mip_level: The coarsest level to use.
    """
    has_level = uv_da is not None or mip_level_bias is not None
    if _validate_filter_mode(filter_mode, "filter_mode") == "auto":
        filter_mode = "linear-mipmap-linear" if has_level else "linear"
    is_cube = _validate_boundary_mode(boundary_mode, "boundary_mode") == "cube"
    coordinate_count = 3 if is_cube else 2
    check_tensor(uv, "uv", ("N", "H", "W", coordinate_count))
    check_texture(tex, is_cube, (len(uv), 1))
    launcher, layout = get_launcher(), plan_levels(tex, max_mip_level)
    base, levels, derivatives, bias = launcher.move(tex), None, None, None
    if "mipmap" not in filter_mode:
        layout = MipLayout(tex.shape, 0)
    elif not has_level:
        raise Error(f"filter_mode {filter_mode!r} needs uv_da or mip_level_bias")
    else:
        if uv_da is not None:
            check_tensor(uv_da, "uv_da", (*uv.shape[:3], 2 * coordinate_count))
            derivatives = launcher.move(uv_da)
        if mip_level_bias is not None:
            check_tensor(mip_level_bias, "mip_level_bias", uv.shape[:3])
            bias = launcher.move(mip_level_bias)
        layout, levels = prepare_levels(launcher, base, mip, layout)
    sampler = Sampler(FILTER_MODES.index(filter_mode), BOUNDARY_MODES.index(boundary_mode), is_cube)
    image: Tensor = _Sample.apply(
        base, levels, launcher.move(uv), derivatives, bias, layout, sampler, launcher
    )
    return image.to(uv.device)


def _describe_lookups(uv: Tensor | None, uv_da: Tensor | None, bias: Tensor | None) -> LookupArrays:
    return LookupArrays(uv, uv is not None, uv_da, uv_da is not None, bias, bias is not None)


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        base: Tensor,
        levels: Tensor | None,
        uv: Tensor,
        uv_da: Tensor | None,
        bias: Tensor | None,
        layout: MipLayout,
        sampler: Sampler,
        launcher: Launcher,
    ) -> Tensor:
        image = launcher.allocate(*uv.shape[:3], base.shape[-1])
        launcher.launch(
            sampling.sample_texture,
            launcher.plan_tasks(uv.shape),
            layout.describe_arrays(launcher, base, levels),
            sampler,
            _describe_lookups(uv, uv_da, bias),
            image,
        )
        ctx.save_for_backward(base, levels, uv, uv_da, bias)
        ctx.layout, ctx.sampler = layout, sampler
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        base, levels, *lookups = ctx.saved_tensors
        launcher, image_shape = get_launcher(), gradients[0].shape
        arrays = ctx.layout.describe_arrays(launcher, base, levels)
        tasks, base_gradient, level_gradient = launcher.plan_tasks(image_shape), None, None
        if any(ctx.needs_input_grad[:2]):
            tasks = launcher.plan_tasks(image_shape, len(base), arrays.base_size + arrays.mips_size)
            base_gradient = GradientSum(launcher, tasks, base.shape, len(base))
            if levels is not None:
                level_gradient = GradientSum(launcher, tasks, levels.shape, len(base))
        lookup_gradients = [
            launcher.allocate(*tensor.shape) if is_needed else None
            for tensor, is_needed in zip(lookups, ctx.needs_input_grad[2:5], strict=True)
        ]
        sums = (base_gradient, level_gradient)
        base_blocks, level_blocks = (each and each.blocks for each in sums)
        launcher.launch(
            backpropagate_samples,
            tasks,
            arrays,
            ctx.sampler,
            _describe_lookups(*lookups),
            gradients[0],
            TexelGradients(base_blocks, level_blocks, any(sums)),
            _describe_lookups(*lookup_gradients),
        )
        totals = [each.compute_total() if each else None for each in sums]
        return *totals, *lookup_gradients, None, None, None
