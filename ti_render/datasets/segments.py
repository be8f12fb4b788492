"""COCO's run-length encoding of masks, for all the objects of an image in one pass."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array

_CHUNK_BITS = 5
_MAX_CHUNKS = 7  # enough for the difference of two 32-bit counts
_CHARACTER_OFFSET = ord("0")


class Segment(NamedTuple):
    """The pixels of one object.

    Attributes:
        counts: The lengths of alternate runs outside and inside it, column by column.
        box: (left, top, width, height).
    """

    counts: Array
    area: int
    box: list[int]


def encode_segments(ids: Array) -> dict[int, Segment]:
    """Return a segment for each value of the HxW image `ids` that is not negative."""
    height, column_major = len(ids), ids.T.ravel()
    starts = np.append(0, np.flatnonzero(column_major[1:] != column_major[:-1]) + 1)
    runs, run_ids = np.column_stack([starts, np.append(starts[1:], ids.size)]), column_major[starts]
    order = np.argsort(run_ids, kind="stable")
    values, first_runs = np.unique(run_ids[order], return_index=True)
    segments = {}
    for value, group in zip(values.tolist(), np.split(runs[order], first_runs[1:]), strict=True):
        if value >= 0:
            counts = np.diff(group.ravel(), prepend=0, append=ids.size)
            columns, rows = np.divmod(group - (0, 1), height)
            is_wrapped = (columns[:, 0] != columns[:, 1]).any()
            top, bottom = (0, height - 1) if is_wrapped else (rows.min(), rows.max())
            box = columns[0, 0], top, columns[-1, 1] - columns[0, 0] + 1, bottom - top + 1
            area = int(counts[1::2].sum())
            segments[value] = Segment(counts if counts[-1] else counts[:-1], area, [*map(int, box)])
    return segments


def compress_counts(counts: Array) -> str:
    """Return COCO's string form: signed LEB128 with 5-bit chunks, as printable characters.

    From the fourth on, a count is stored as its difference from the count two before it.
    """
    values = counts.astype(np.int64)
    values[3:] -= counts[1:-2]
    shifted = values[:, None] >> _CHUNK_BITS * np.arange(_MAX_CHUNKS)
    # Another chunk follows unless all further bits repeat this chunk's sign bit.
    has_more = (shifted < -(1 << _CHUNK_BITS - 1)) | (shifted >= 1 << _CHUNK_BITS - 1)
    characters = (shifted & (1 << _CHUNK_BITS) - 1) + (has_more << _CHUNK_BITS) + _CHARACTER_OFFSET
    is_used = np.column_stack([np.ones(len(values), bool), has_more[:, :-1]])
    return str(characters[is_used].astype(np.uint8).tobytes(), "ascii")
