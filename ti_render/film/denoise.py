"""Denoises traced images with Intel Open Image Denoise.

The filter rings at a step to black, and blurs each image that it is given differently. So colour,
coverage and catchers' shadows are filtered as separate layers, each extended beyond its silhouette,
and are then composited again.
"""

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ti_render.core import optional_imports
from ti_render.core.errors import Error
from ti_render.core.validation import Array

_COVERAGE_RADIUS = 2  # pixels
_SHADOW_RADIUS = 24  # pixels; shadow samples are sparse far from an object
_PADDING = 24  # pixels; the filter treats everything outside its input as black
_MIN_WEIGHT = 1e-3  # less coverage than this is rounding error


def import_denoiser() -> Any:
    return optional_imports.import_optional("pyoidn", "denoise", "denoising")


def denoise_image(
    hdr_image: Array,
    unshadowed_coverage: Array,
    albedo: Array,
    normal: Array,
    background: Array,
    has_transparency: bool,
) -> None:
    """Denoise the HxW `HDRPixel` rows `hdr_image` in place.

    Args:
        unshadowed_coverage: HxW, the coverage without catchers' shadows.
        albedo, normal: HxWx3, the mean of each pixel's samples.
        background: The RGB of a plain background, or else black.
        has_transparency: If false, only silhouettes have partial coverage, which is then kept.
    """
    coverage = unshadowed_coverage[..., None]
    coverage = np.where(np.abs(coverage - 0.5) > 0.5 - _MIN_WEIGHT, coverage.round(), coverage)
    transmittance = 1 - hdr_image["coverage"][..., None]
    foreground = (hdr_image["radiance"] - background * transmittance).clip(0)
    albedo = (albedo - background * (1 - coverage)).clip(0)
    color, straight_albedo = (_extend_layer(each, coverage) for each in (foreground, albedo))
    straight_normal = _extend_layer(normal, coverage)
    if has_transparency:  # the filter would take the AOVs' noise on translucent surfaces for detail
        is_translucent = _apply_box_filter((coverage > 0) & (coverage < 1)) > 0.6
        albedo, normal, straight_normal = (
            np.where(is_translucent, _apply_box_filter(each), each)
            for each in (albedo, normal, straight_normal)
        )
    color = _run_filter(color, straight_albedo, straight_normal)
    shadow = _denoise_shadow(1 - unshadowed_coverage[..., None] - transmittance, 1 - coverage)
    if has_transparency:
        coverage = _denoise_coverage(coverage, albedo, normal)
    transmittance = (1 - coverage) * (1 - shadow)
    hdr_image["radiance"] = color * coverage + background * transmittance
    hdr_image["coverage"] = 1 - transmittance[..., 0]


def _denoise_coverage(coverage: Array, albedo: Array, normal: Array) -> Array:
    """Keep each pixel of HxWx1 `coverage` within the range of its neighbourhood."""
    local_min, local_max = _compute_local_range(coverage, _COVERAGE_RADIUS)
    if np.array_equal(local_min, local_max):
        return coverage
    filtered = _run_filter(coverage, albedo, normal).mean(axis=2, keepdims=True)
    return np.asarray(filtered.clip(local_min, local_max))


def _denoise_shadow(premultiplied: Array, weights: Array) -> Array:
    """Return the HxWx1 fraction of the background that catchers' shadows hide."""
    if not (premultiplied > _MIN_WEIGHT).any():
        return np.zeros_like(weights)
    # A silhouette pixel has few samples of the shadow, so its neighbours' make up the rest.
    premultiplied = premultiplied.clip(0)
    local_mean = _extend_layer(_apply_box_filter(premultiplied), _apply_box_filter(weights))
    shadow = (premultiplied + (1 - weights) * local_mean).clip(0, 1)
    filtered = _run_filter(shadow, np.ones_like(shadow), np.zeros_like(shadow))
    local_range = _compute_local_range(shadow, _SHADOW_RADIUS)
    return np.asarray(filtered.mean(axis=2, keepdims=True).clip(*local_range))


def _reduce_windows(image: Array, radius: int, operation: np.ufunc) -> Array:
    """Reduce the square window around each pixel of HxWxC `image` with `operation`."""
    image = np.pad(image, [(radius, radius)] * 2 + [(0, 0)], "edge")
    for axis in 0, 1:
        windows = np.moveaxis(sliding_window_view(image, 2 * radius + 1, axis), -1, 0)
        image = functools.reduce(operation, windows)
    return image


def _compute_local_range(image: Array, radius: int) -> tuple[Array, Array]:
    return _reduce_windows(image, radius, np.minimum), _reduce_windows(image, radius, np.maximum)


def _apply_box_filter(image: Array) -> Array:
    sums = _reduce_windows(image.astype(np.float32), _COVERAGE_RADIUS, np.add)
    return sums / (2 * _COVERAGE_RADIUS + 1) ** 2


def _extend_layer(premultiplied: Array, weights: Array) -> Array:
    """Divide HxWxC `premultiplied` by HxWx1 `weights`, and fill in where those are zero.

    It is the pull-push algorithm (Gortler et al., 1996).
    """
    is_defined = weights > 1e-12
    values = premultiplied / np.where(is_defined, weights, np.inf)
    if is_defined.all() or not is_defined.any():
        return np.asarray(values)
    height, width = weights.shape[:2]
    coarse = _extend_layer(_sum_blocks(premultiplied * is_defined), _sum_blocks(weights))
    return np.where(is_defined, values, coarse.repeat(2, 0).repeat(2, 1)[:height, :width])


def _sum_blocks(image: Array) -> Array:
    """Return the sums of 2x2 blocks of pixels."""
    for axis in 0, 1:
        image = np.add.reduceat(image, np.arange(0, image.shape[axis], 2), axis)
    return image


def _run_filter(radiance: Array, albedo: Array, normal: Array) -> Array:
    """Return HxWx3 denoised HDR `radiance`. Each argument has one or three channels."""
    color, albedo, normal = (
        np.pad(
            np.broadcast_to(each, (*each.shape[:2], 3)).astype(np.float32, "C"),
            [(_PADDING, _PADDING)] * 2 + [(0, 0)],
            "reflect",
        )
        for each in (radiance, albedo.clip(0, 1), normal.clip(-1, 1))
    )
    try:
        filtered = import_denoiser().denoise(color, albedo=albedo, normal=normal, hdr=True)
    except RuntimeError as cause:
        raise Error(f"Open Image Denoise failed: {cause}") from cause
    return np.asarray(filtered[_PADDING:-_PADDING, _PADDING:-_PADDING].clip(0))
