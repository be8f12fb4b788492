"""The mip levels of a texture tensor. Levels above 0 are packed in one row for each texture."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.diff.arguments import check_tensor
from ti_render.diff.kernels.mipmaps import TextureArrays, filter_levels, get_levels_per_launch
from ti_render.diff.launch import Launcher, convert_arguments, get_launcher

_validate_max_level = validation.allow_none(validation.make_int_validator(0))


class MipLayout(NamedTuple):
    """The levels 0 to `max_level` of a texture tensor of `shape`."""

    shape: torch.Size
    max_level: int

    def get_level_shape(self, level: int) -> tuple[int, ...]:
        *leading, height, width, channel_count = self.shape
        return *leading, max(height >> level, 1), max(width >> level, 1), channel_count

    def describe_arrays(
        self, launcher: Launcher, base: Tensor, mips: Tensor | None
    ) -> TextureArrays:
        base_size, offsets = _compute_level_offsets(self)
        image_count, *_, height, width, channel_count = self.shape
        return TextureArrays(
            base,
            mips,
            launcher.upload_integers((0, *offsets[:-1])),
            image_count,
            6 if len(self.shape) == 5 else 1,
            width,
            height,
            channel_count,
            self.max_level,
            base_size,
            offsets[-1],
        )


@functools.lru_cache(maxsize=256)
def _compute_level_offsets(layout: MipLayout) -> tuple[int, tuple[int, ...]]:
    """Return the floats in one texture's level 0, and the boundaries of its other levels."""
    sizes = [math.prod(layout.get_level_shape(level)[1:]) for level in range(layout.max_level + 1)]
    return sizes[0], tuple(itertools.accumulate(sizes[1:], initial=0))


class MipStack(NamedTuple):
    """The result of `texture_construct_mip`."""

    layout: MipLayout
    levels: Tensor


def check_texture(tex: Any, is_cube: bool, image_counts: tuple[int | str, ...] = ("N",)) -> None:
    texel_axes = (6, "S", "S", "C") if is_cube else ("H", "W", "C")
    check_tensor(tex, "tex", *((count, *texel_axes) for count in image_counts))
    height, width = tex.shape[-3:-1]
    if height == 0 or width == 0 or (is_cube and height != width):
        requirement = "square faces that are not empty" if is_cube else "at least one texel"
        raise Error(f"tex must have {requirement}, but has shape {list(tex.shape)}")


def plan_levels(tex: Tensor, max_mip_level: int | None) -> MipLayout:
    """Return the levels down to one texel, or to `max_mip_level`."""
    last_level = max(tex.shape[-3:-1]).bit_length() - 1
    limit = _validate_max_level(max_mip_level, "max_mip_level")
    return MipLayout(tex.shape, last_level if limit is None else min(limit, last_level))


def texture_construct_mip(
    tex: Tensor, max_mip_level: int | None = None, cube_mode: bool = False
) -> MipStack:
    """Build the mip levels of `tex` once, for `texture(mip=...)`. Rebuild them if it changes."""
    check_texture(tex, validation.validate_bool(cube_mode, "cube_mode"))
    launcher, layout = get_launcher(), plan_levels(tex, max_mip_level)
    return MipStack(layout, _build_levels(launcher, layout, launcher.move(tex.detach())))


def prepare_levels(
    launcher: Launcher, tex: Tensor, mip: MipStack | Sequence[Tensor] | None, layout: MipLayout
) -> tuple[MipLayout, Tensor | None]:
    """Return the levels to sample, at most `layout`'s, and those above 0 as a packed tensor."""
    if isinstance(mip, MipStack):
        if mip.layout.shape != tex.shape:
            raise Error(
                f"mip was built from a texture of shape {list(mip.layout.shape)}, "
                f"but tex has shape {list(tex.shape)}"
            )
        layout = min(layout, mip.layout)
        levels = mip.levels[:, : _compute_level_offsets(layout)[1][-1]]
        return layout, _BuildLevels.apply(tex, launcher.move(levels), layout, launcher)
    if mip is None:
        return layout, _BuildLevels.apply(tex, None, layout, launcher) if layout.max_level else None
    if not isinstance(mip, list | tuple):
        description = validation.describe_value(mip)
        raise Error(
            f"mip must be a list of tensors or from texture_construct_mip, not {description}"
        )
    for level, tensor in enumerate(mip, start=1):
        check_tensor(tensor, f"mip[{level - 1}]", layout.get_level_shape(level))
    rows = [launcher.move(tensor).flatten(1) for tensor in mip[: layout.max_level]]
    return MipLayout(tex.shape, len(rows)), torch.cat(rows, dim=1) if rows else None


def _build_levels(launcher: Launcher, layout: MipLayout, tex: Tensor) -> Tensor:
    levels = launcher.allocate_zeros(len(tex), _compute_level_offsets(layout)[1][-1])
    (arrays,) = convert_arguments([layout.describe_arrays(launcher, tex, levels)])
    for level in range(1, layout.max_level + 1, get_levels_per_launch(launcher.device.schedule)):
        launcher.launch(filter_levels, arrays, level, False)
    return levels


class _BuildLevels(torch.autograd.Function):
    """Levels above 0 as a function of `tex`. They are computed unless `prebuilt` is given."""

    @staticmethod
    def forward(
        ctx: Any, tex: Tensor, prebuilt: Tensor | None, layout: MipLayout, launcher: Launcher
    ) -> Tensor:
        ctx.layout = layout
        return _build_levels(launcher, layout, tex) if prebuilt is None else prebuilt.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        launcher, layout = get_launcher(), ctx.layout
        if layout.max_level == 0:
            return None, None, None, None
        tex_gradient = launcher.allocate_zeros(*layout.shape)
        level_gradients = launcher.allocate(*gradients[0].shape).copy_(gradients[0])
        (arrays,) = convert_arguments(
            [layout.describe_arrays(launcher, tex_gradient, level_gradients)]
        )
        step = get_levels_per_launch(launcher.device.schedule)
        for level in range(layout.max_level - 1, -1, -step):
            launcher.launch(filter_levels, arrays, level, True)
        return tex_gradient, None, None, None
