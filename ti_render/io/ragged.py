"""Ragged arrays: rows of varying length, such as faces or tokenized lines, stored flat."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array


class Ragged(NamedTuple):
    """`values` holds `sizes[0]` items of the first row, then those of the second, and so on."""

    values: Array
    sizes: Array

    def get_columns(self, first: int, count: int, default: float = 0.0) -> Array:
        """Return `count` columns from index `first`, padding short rows with `default`."""
        if len(self.sizes) and first + count <= self.sizes.min() == self.sizes.max():
            return self.values.reshape(len(self.sizes), -1)[:, first : first + count]
        column_indices = np.arange(first, first + count)
        items = self.values.take(
            compute_row_starts(self.sizes)[:, None] + column_indices, mode="clip"
        )
        is_present: Array = column_indices < self.sizes[:, None]
        padded: Array = np.where(is_present, items, default)
        return padded

    def select_rows(self, keep_mask: Array) -> "Ragged":
        """Return the rows whose `keep_mask` is true."""
        return Ragged(self.values[np.repeat(keep_mask, self.sizes)], self.sizes[keep_mask])


def compute_row_starts(sizes: Array) -> Array:
    """Return the flat index of each row's first item (an exclusive prefix sum)."""
    return np.asarray(np.cumsum(sizes) - sizes)


def group_by_key(keys: Array) -> list[Array]:
    """Return the ascending indices of each distinct key, in order of first occurrence."""
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return sorted(groups, key=lambda indices: indices[0])


def find_row(item_index: int, sizes: Array) -> int:
    """Return the row that contains the flat index `item_index`."""
    return int(np.searchsorted(np.cumsum(sizes), item_index, side="right"))


def concatenate_ranges(starts: Array, sizes: Array, step: int = 1) -> Array:
    """Concatenate `starts[i] + step * arange(sizes[i])` over all i."""
    offsets = np.arange(0, step * sizes.sum(), step)
    return np.asarray(offsets + np.repeat(starts - step * compute_row_starts(sizes), sizes))
