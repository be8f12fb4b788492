"""Repairs invalid optional data with a warning, so that the rest of a model still loads."""

import numpy as np

from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.io.files import ModelFiles


def is_finite(values: Array) -> bool:
    """Whether no element is NaN, infinite or larger in magnitude than `MAX_MAGNITUDE`."""
    if values.dtype.kind != "f" or not values.size:
        return True
    with np.errstate(invalid="ignore"):  # a signalling NaN warns
        return bool(np.abs(values).max() <= MAX_MAGNITUDE)


def find_finite_rows(values: Array) -> Array:
    """Return a mask of the rows of NxC `values` that satisfy `is_finite`."""
    with np.errstate(invalid="ignore"):
        return np.asarray((np.abs(values) <= MAX_MAGNITUDE).all(axis=1))


def repair_rows(values: Array, default: float, name: str, files: ModelFiles) -> Array | None:
    """Replace each non-finite row of the NxC attribute `name` with `default`, and warn.

    Returns None if no row is finite.
    """
    if is_finite(values):
        return values
    is_valid = find_finite_rows(values)
    warn_invalid_rows(is_valid, name, files)
    return np.where(is_valid[:, None], values, default) if is_valid.any() else None


def check_normals(normals: Array, files: ModelFiles) -> None:
    """Warn of non-finite `normals`. `Faces` drops all normals of a mesh that uses one."""
    if not is_finite(normals):
        warn_invalid_rows(find_finite_rows(normals), "normals", files)


def warn_invalid_rows(is_valid: Array, name: str, files: ModelFiles) -> None:
    """Warn of the rows of attribute `name` that `is_valid` excludes."""
    files.add_warning(
        f"{name}: {np.count_nonzero(~is_valid):,} of {len(is_valid):,} values are NaN or out of "
        f"range, and are ignored; the first is at index {np.argmin(is_valid)}"
    )


def find_polygons(corner_counts: Array, files: ModelFiles) -> Array | None:
    """Return a mask of the faces with 3 or more corners and warn, or None if all have as many."""
    if corner_counts.min(initial=3) >= 3:
        return None
    keep_mask = corner_counts >= 3
    warn_dropped_faces(keep_mask, corner_counts, files)
    return keep_mask


def warn_dropped_faces(keep_mask: Array, corner_counts: Array, files: ModelFiles) -> None:
    """Warn of the faces that `keep_mask` excludes for having too few corners."""
    first_index = np.argmin(keep_mask)
    files.add_warning(
        f"{np.count_nonzero(~keep_mask):,} of {len(keep_mask):,} faces have too few corners, and "
        f"are skipped; the first is face {first_index}, with {corner_counts[first_index]}"
    )
