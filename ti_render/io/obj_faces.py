"""Parses the vertices, faces, lines and points of an OBJ file."""

from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.colors import extract_colors
from ti_render.io.faces import ABSENT, Faces, IndexedAttribute, make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.ragged import Ragged, compute_row_starts
from ti_render.io.text import SPACE, TokenizedText, find_token_starts, try_parse_numbers

_SLASH = ord("/")
_CORNER = rb"[-+]?\d+(?:/(?:[-+]?\d+)?){0,2}"
_OMITTED = np.iinfo(np.int64).min


class ObjVertices(NamedTuple):
    """The `v` statements. If only some are `v x y z r g b`, the others are white."""

    lines: Array
    positions: Array
    colors: Array | None


def read_vertices(text: TokenizedText, files: ModelFiles) -> ObjVertices:
    lines = text.find_lines("v")
    if not len(lines):
        raise make_empty_model_error()
    rows = text.parse_rows(lines, (3, 4, 6, 7), finite=False)
    positions = rows.get_columns(0, 3)
    text.check_finite(positions, text.first_tokens[lines] + 1)
    color_starts = compute_row_starts(rows.sizes) + 3
    colors = extract_colors(rows.values, color_starts, rows.sizes - 3, "vertex colours", files)
    return ObjVertices(lines, positions, colors)


def read_index_lists(text: TokenizedText, lines: Array, vertices: ObjVertices) -> Ragged:
    """Return the vertex indices of the `l` or `p` statements on `lines`, which are not empty."""
    tokens = text.get_arguments(lines)
    raw_indices = _parse_raw_indices(text, tokens.values)[0]
    return Ragged(_resolve_vertex_indices(text, lines, tokens, raw_indices, vertices), tokens.sizes)


def read_faces(
    text: TokenizedText, face_lines: Array, vertices: ObjVertices, files: ModelFiles
) -> Faces:
    """Parse the `f` statements on `face_lines`, and the `vt` and `vn` tables that they index.

    Each face must have at least 3 corners.
    """
    corners = text.get_arguments(face_lines)
    raw_indices = _parse_raw_indices(text, corners.values)
    vertex_indices = _resolve_vertex_indices(text, face_lines, corners, raw_indices[0], vertices)
    uvs = normals = colors = None
    if len(raw_indices) > 1:
        uvs = _read_attribute(text, "vt", face_lines, corners, raw_indices[1], files)
        normals = _read_attribute(text, "vn", face_lines, corners, raw_indices[2], files)
    if vertices.colors is not None:
        colors = IndexedAttribute(vertices.colors, vertex_indices)
    return Faces(
        corners.sizes, IndexedAttribute(vertices.positions, vertex_indices), normals, uvs, colors
    )


def _resolve_vertex_indices(
    text: TokenizedText, lines: Array, corners: Ragged, raw_indices: Array, vertices: ObjVertices
) -> Array:
    indices = _resolve_indices(raw_indices, np.searchsorted(vertices.lines, lines), corners.sizes)
    count = len(vertices.lines)
    for corner in np.flatnonzero((indices < 0) | (indices >= count))[:1]:
        message = _format_range_error("v", raw_indices[corner], count)
        raise text.make_token_error(corners.values[corner], message)
    return indices


def _read_attribute(
    text: TokenizedText,
    keyword: str,
    face_lines: Array,
    corners: Ragged,
    raw_indices: Array,
    files: ModelFiles,
) -> IndexedAttribute | None:
    """Read the `vt` or `vn` table. A face with an invalid index gets `ABSENT` at every corner."""
    is_present, lines = raw_indices != _OMITTED, text.find_lines(keyword)
    if not is_present.any():
        return None
    if not len(lines):
        files.add_warning(f"faces refer to '{keyword}' lines, but the file has none")
        return None
    values = _read_attribute_table(text, keyword, files)
    if values is None:
        return None
    indices = _resolve_indices(raw_indices, np.searchsorted(lines, face_lines), corners.sizes)
    is_valid = (indices >= 0) & (indices < len(lines))
    if is_valid.all():
        return IndexedAttribute(values, indices)
    starts = compute_row_starts(corners.sizes)
    is_expected = np.repeat(np.logical_or.reduceat(is_present, starts), corners.sizes)
    for corner in np.flatnonzero(is_expected & ~is_valid)[:1]:
        message = (
            _format_range_error(keyword, raw_indices[corner], len(lines))
            if is_present[corner]
            else f"has no '{keyword}' index, unlike another corner of its face"
        )
        error = text.make_token_error(corners.values[corner], message)
        files.add_warning(f"'{keyword}' is skipped of faces with an invalid index: {error}")
    keep_mask = np.repeat(np.logical_and.reduceat(is_valid, starts), corners.sizes)
    return IndexedAttribute(values, np.where(keep_mask, indices, ABSENT))


def _read_attribute_table(text: TokenizedText, keyword: str, files: ModelFiles) -> Array | None:
    """Return Nx2 UVs or Nx3 normals, or None after a warning if the table is unusable."""
    widths = (1, 2, 3) if keyword == "vt" else (3,)
    try:
        rows = text.parse_rows(text.find_lines(keyword), widths, finite=False)
    except Error as cause:
        files.add_warning(f"all '{keyword}' lines are skipped: {cause}")
        return None
    if keyword == "vt":
        return repair.repair_rows(rows.get_columns(0, 2), 0, "UVs", files)
    normals = rows.get_columns(0, 3)
    repair.check_normals(normals, files)
    return normals


def _parse_raw_indices(text: TokenizedText, tokens: Array) -> Array:
    """Return the file's v (1xC), or v, vt and vn (3xC), index of each of C corners."""
    joined = text.join_tokens(tokens)
    if b"/" in joined:
        raw_indices = _parse_slash_separated(joined, len(tokens))
    else:
        raw_indices = try_parse_numbers(joined, np.int64, len(tokens))
    if raw_indices is None or (raw_indices := np.atleast_2d(raw_indices))[0].min() == _OMITTED:
        raise text.make_mismatch_error(tokens, _CORNER, "a face corner (v, v/vt, v//vn or v/vt/vn)")
    return raw_indices


def _parse_slash_separated(joined: bytes, corner_count: int) -> Array | None:
    """Return 3xC indices from corners in any mix of layouts, or None if one is malformed."""
    characters = np.frombuffer(b"  " + joined, np.uint8)
    is_slash = characters == _SLASH
    starts = find_token_starts(is_slash | (characters <= SPACE))
    values = try_parse_numbers(joined.replace(b"/", b" "), np.int64, len(starts))
    after_slash = is_slash[starts - 1]
    corner_starts = np.flatnonzero(~after_slash)
    if values is None or len(corner_starts) != corner_count or corner_starts[0] or b"///" in joined:
        return None
    corners = np.cumsum(~after_slash) - 1
    slash_counts = np.cumsum(after_slash.astype(np.int8) + (after_slash & is_slash[starts - 2]))
    attribute_indices = slash_counts - slash_counts[corner_starts][corners]
    if attribute_indices.max() > 2:
        return None
    raw_indices = np.full((3, corner_count), _OMITTED)
    raw_indices[attribute_indices, corners] = values
    return raw_indices


def _resolve_indices(raw_indices: Array, defined_before: Array, sizes: Array) -> Array:
    """Convert OBJ indices (1-based, or negative and relative to their line) to 0-based."""
    if raw_indices.min() >= 0:
        return raw_indices - 1
    indices = raw_indices + np.where(raw_indices < 0, np.repeat(defined_before, sizes), -1)
    return np.asarray(np.where(raw_indices == _OMITTED, ABSENT, indices))


def _format_range_error(keyword: str, raw_index: int, count: int) -> str:
    reason = "indices start at 1" if raw_index == 0 else f"there are {count:,} in all"
    return f"has a '{keyword}' index that is out of range: {reason}"
