"""Reads Geomview's ASCII OFF format, with one vertex or face per line."""

import re
from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import primitives, repair
from ti_render.io.colors import extract_colors, select_corner_colors
from ti_render.io.faces import Faces, IndexedAttribute, make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.ragged import Ragged, compute_row_starts, concatenate_ranges, find_row
from ti_render.io.text import TokenizedText, replace_surrogates
from ti_render.scene.drawables import Drawable, Mesh, Points
from ti_render.scene.scene import Scene

# ModelNet's files have no space between the keyword and the first count.
_KEYWORD = re.compile(r"(?P<uvs>st)?(?P<colors>c)?(?P<normals>n)?off(?P<count>[0-9]{0,18})")


class _Header(NamedTuple):
    line_count: int
    vertex_count: int
    face_count: int
    edge_count: int
    has_normals: bool
    has_colors: bool
    has_uvs: bool


class _Vertices(NamedTuple):
    positions: Array
    normals: Array | None
    colors: Array | None
    uvs: Array | None


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return a mesh, or a point cloud if the file has no faces."""
    if re.match(rb"\w*OFF\s+BINARY", data):
        raise Error("binary OFF is not supported; export the model as ASCII")
    text = TokenizedText(data)
    header = _parse_header(text)
    first_face_line = header.line_count + header.vertex_count
    vertices = _parse_vertices(text, np.arange(header.line_count, first_face_line), header, files)
    face_lines = first_face_line + np.arange(header.face_count)
    scene = Scene()
    for drawable in _build_drawables(text, face_lines, vertices, files):
        scene.add(drawable, name=replace_surrogates(files.model_path.stem))
    return scene


def _parse_header(text: TokenizedText) -> _Header:
    keyword = _KEYWORD.fullmatch(text.get_keyword(0)) if len(text) else None
    if keyword is None:
        raise Error("not a 3D OFF file: it does not start with OFF, COFF, NOFF, STOFF or a mix")
    line_count = min(1 if keyword["count"] or text.token_counts[0] > 1 else 2, len(text))
    counts = [float(keyword["count"])] if keyword["count"] else []
    counts += text.parse_numbers(np.arange(1, text.token_counts[:line_count].sum())).tolist()
    if len(counts) not in (2, 3) or any(count < 0 or count % 1 for count in counts):
        raise text.make_line_error(
            line_count - 1, "expected the numbers of vertices, faces and edges"
        )
    vertex_count, face_count, edge_count = (*map(int, counts), 0)[:3]
    flags = map(bool, keyword.group("normals", "colors", "uvs"))
    header = _Header(line_count, vertex_count, face_count, edge_count, *flags)
    _validate_line_count(text, header)
    return header


def _validate_line_count(text: TokenizedText, header: _Header) -> None:
    end = header.line_count + header.vertex_count + header.face_count
    declared = f"{header.vertex_count:,} vertices and {header.face_count:,} faces"
    if end > len(text):
        raise Error(f"truncated: the file ends within its {declared}")
    if end < len(text) and (end + header.edge_count != len(text) or text.token_counts[end] != 2):
        raise text.make_line_error(end, f"the file holds more than the {declared} that it declares")
    if not header.vertex_count:
        raise make_empty_model_error()


def _parse_rows(text: TokenizedText, lines: Array) -> Ragged:
    sizes = text.token_counts[lines]
    tokens = text.first_tokens[lines[0]] + np.arange(sizes.sum())
    return Ragged(text.parse_numbers(tokens, finite=False), sizes)


def _parse_vertices(
    text: TokenizedText, lines: Array, header: _Header, files: ModelFiles
) -> _Vertices:
    """Parse lines of a position, then an optional normal, colour and UV."""
    rows = _parse_rows(text, lines)
    color_start = 6 if header.has_normals else 3
    min_count = color_start + 2 * header.has_uvs
    for row in np.flatnonzero(rows.sizes < min_count)[:1]:
        raise text.make_line_error(
            lines[row], f"a vertex needs {min_count} numbers, not {rows.sizes[row]}"
        )
    starts = compute_row_starts(rows.sizes)
    color_sizes = (rows.sizes - min_count) * header.has_colors
    positions = rows.get_columns(0, 3)
    text.check_finite(positions, text.first_tokens[lines])
    colors = extract_colors(rows.values, starts + color_start, color_sizes, "vertex colours", files)
    uvs = normals = None
    if header.has_uvs:
        uvs = rows.values[(starts + rows.sizes)[:, None] - (2, 1)]
        uvs = repair.repair_rows(uvs, 0, "UVs", files)
    if header.has_normals:
        normals = rows.get_columns(3, 3)
        repair.check_normals(normals, files)
    return _Vertices(positions, normals, colors, uvs)


def _build_drawables(
    text: TokenizedText, lines: Array, vertices: _Vertices, files: ModelFiles
) -> list[Drawable]:
    """Build the drawables. A face with two vertices is a line, and one with one is a point."""
    positions, colors = vertices.positions, vertices.colors
    if not len(lines):
        return [Points(positions, colors)]
    corners, face_colors = _parse_faces(text, lines, len(positions), files)
    if not corners.sizes.all():
        repair.warn_dropped_faces(corners.sizes > 0, corners.sizes, files)
    drawables: list[Drawable] = []
    if (is_polygon := corners.sizes > 2).any():
        polygon_colors = None if face_colors is None else face_colors[is_polygon]
        drawables.append(_build_mesh(vertices, corners.select_rows(is_polygon), polygon_colors))
    if (is_line := corners.sizes == 2).any():
        drawables.append(primitives.build_lines(positions, colors, corners.select_rows(is_line)))
    if (is_point := corners.sizes == 1).any():
        drawables.append(
            primitives.build_points(positions, colors, corners.select_rows(is_point).values)
        )
    return drawables or [Points(positions, colors)]


def _parse_faces(
    text: TokenizedText, lines: Array, vertex_count: int, files: ModelFiles
) -> tuple[Ragged, Array | None]:
    """Parse lines of a corner count, the vertex indices, then an optional colour."""
    rows = _parse_rows(text, lines)
    starts = compute_row_starts(rows.sizes)
    sizes = rows.values[starts]
    for row in np.flatnonzero((sizes < 0) | (sizes >= rows.sizes) | (sizes != sizes.round()))[:1]:
        message = f"a face declares {sizes[row]:g} corners, and lists {rows.sizes[row] - 1} numbers"
        raise text.make_line_error(lines[row], message)
    sizes = sizes.astype(np.intp)
    vertex_indices = rows.values[concatenate_ranges(starts + 1, sizes)]
    for corner in np.flatnonzero(
        vertex_indices != vertex_indices.round().clip(0, vertex_count - 1)
    )[:1]:
        message = (
            f"{vertex_indices[corner]:.15g} is not an index of one of {vertex_count:,} vertices"
        )
        raise text.make_line_error(lines[find_row(int(corner), sizes)], message)
    colors = extract_colors(
        rows.values, starts + 1 + sizes, rows.sizes - 1 - sizes, "face colours", files
    )
    return Ragged(vertex_indices.astype(np.intp), sizes), colors


def _build_mesh(vertices: _Vertices, corners: Ragged, face_colors: Array | None) -> Mesh:
    normals, uvs = (
        None if rows is None else IndexedAttribute(rows, corners.values)
        for rows in (vertices.normals, vertices.uvs)
    )
    colors = select_corner_colors(vertices.colors, face_colors, corners)
    positions = IndexedAttribute(vertices.positions, corners.values)
    return Mesh(Faces(corners.sizes, positions, normals, uvs, colors).build_geometry())
