"""Pixel filters, applied by filter importance sampling (Ernst et al., 2006).

Each sample belongs to one pixel, and has weight 1, or -1 in a negative lobe.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array

INVERSE_CDF_STEPS = 256


class PixelFilter(NamedTuple):
    radius: float  # in pixels
    weight: Callable[[Array], Array]  # by distance along one axis
    negative_lobe_radius: float = 9.0


def _evaluate_mitchell(x: Array) -> Array:
    """The filter of Mitchell and Netravali (1988), with B = C = 1/3."""
    inner, outer = (21 * x - 36) * x * x + 16, ((36 - 7 * x) * x - 60) * x + 32
    return np.asarray(np.where(x < 1, inner, outer))


PIXEL_FILTERS = {
    "box": PixelFilter(0.5, np.ones_like),
    "tent": PixelFilter(1.0, lambda x: 1 - x),
    "gaussian": PixelFilter(2.0, lambda x: np.exp(-2 * x * x)),  # sigma = 0.5 pixels
    "mitchell": PixelFilter(2.0, _evaluate_mitchell, negative_lobe_radius=8 / 7),
}


@functools.cache
def compute_inverse_cdf(name: str) -> Array:
    """Return `INVERSE_CDF_STEPS + 1` float32 offsets from the pixel centre, equally spaced in
    probability.
    """
    radius, weight, _ = PIXEL_FILTERS[name]
    edges = np.linspace(-radius, radius, 16 * INVERSE_CDF_STEPS + 1)
    cdf = np.append(0, np.cumsum(np.abs(weight(np.abs(edges[1:] + edges[:-1]) / 2))))
    return np.asarray(
        np.interp(np.linspace(0, cdf[-1], INVERSE_CDF_STEPS + 1), cdf, edges), np.float32
    )
