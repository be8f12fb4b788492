"""Runs a classical hidden-surface algorithm instead of the z-buffer."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.backend import runtime
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.transfer import allocate_array, download_arrays
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.film.aovs import HitAOVArrays
from ti_render.raster.passes.hits import resolve_hits
from ti_render.rendering.pipeline import depth_sort, scanline, warnock
from ti_render.rendering.pipeline.results import HIT_NAMES, Hits, Triangles
from ti_render.rendering.pipeline.screen_triangles import ScreenTriangles

MAX_PIXELS = 4096 * 4096
MAX_BOUNDING_BOX_PIXELS = 1 << 29  # summed over all triangles, which bounds overdraw


class _Algorithm(NamedTuple):
    compute_visible_keys: Callable[[ScreenTriangles, Size], Array]
    max_triangles: int


_ALGORITHMS = {
    "scanline": _Algorithm(scanline.compute_visible_keys, 2_000_000),
    "warnock": _Algorithm(warnock.compute_visible_keys, 1_000_000),
    "depth_sort": _Algorithm(depth_sort.compute_visible_keys, 50_000),
}


def compute_classical_hits(triangles: Triangles, name: str) -> Hits:
    algorithm = _ALGORITHMS[
        validation.make_choice_validator("zbuffer", *_ALGORITHMS)(name, "algorithm")
    ]
    context, primitives = triangles.context, triangles.primitives
    if primitives["is_sphere"].any() or primitives["is_transparent"].any():
        raise Error(f"{name} takes only opaque triangles, points and lines: use the z-buffer")
    _check_limit(len(primitives), algorithm.max_triangles, name, "triangles")
    _check_limit(context.grid.pixel_count, MAX_PIXELS, name, "pixels")
    screen_triangles = ScreenTriangles.from_primitives(primitives, context.grid.size)
    box_pixel_count = int(np.prod(screen_triangles.last - screen_triangles.first + 1, axis=1).sum())
    _check_limit(box_pixel_count, MAX_BOUNDING_BOX_PIXELS, name, "bounding-box pixels")
    primitive_keys = algorithm.compute_visible_keys(screen_triangles, context.grid.size)

    with runtime.acquire_device() as device:
        allocate = functools.partial(allocate_array, device)
        hits = HitAOVArrays.allocate(HIT_NAMES, context.grid.size, allocate)
        resolve_hits(
            device,
            context.prepare_geometry(device),
            context.grid._replace(msaa=0),
            as_words(primitive_keys),
            hits,
        )
        return Hits(download_arrays(device, hits.arrays), context, triangles)


def _check_limit(count: int, limit: int, name: str, unit: str) -> None:
    if count > limit:
        raise Error(f"{name} takes at most {limit:,} {unit}, not {count:,}: use the z-buffer")
