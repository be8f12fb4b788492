"""Reads ASCII and binary STL. Facet normals are ignored."""

import codecs
import re

import numpy as np

from ti_render.core.color import decode_srgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.faces import make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.text import TokenizedText, replace_surrogates
from ti_render.scene.drawables import DEFAULT_GREY, Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.scene import Scene

_HEADER_SIZE = 84  # 80 arbitrary bytes, then the uint32 triangle count
_TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_COLOR_FLAG = 0x8000  # bit 15 of a facet's attribute word
_CHANNEL_LEVELS = decode_srgb(np.arange(32) / 31).astype(np.float32)  # 5 bits per channel
_HEADER_COLORS = (re.compile(rb"MATERIAL=(...)", re.DOTALL), re.compile(rb"COLOR=(...)", re.DOTALL))


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return one mesh per solid. Triangles share no vertices."""
    colors = None
    if _is_binary(data):
        facets = _read_binary_facets(data)
        solids = [("", facets["corners"].reshape(-1, 3))]
        colors = _decode_facet_colors(data[: _HEADER_SIZE - 4], facets["attribute"])
    else:
        solids = _read_ascii_solids(TokenizedText(data), files)
    scene = Scene(up="z")
    for name, corners in solids:
        if len(corners):
            scene.add(
                _build_mesh(corners, colors), name=replace_surrogates(name or files.model_path.stem)
            )
    if not scene.nodes:
        raise make_empty_model_error()
    return scene


def _build_mesh(corners: Array, colors: Array | None) -> Mesh:
    """`colors` has one row for each facet, or a single row for all of them."""
    geometry = Geometry(corners, np.arange(len(corners), dtype=np.int32).reshape(-1, 3))
    if colors is None:
        return Mesh(geometry)
    if len(colors) == 1:
        return Mesh(geometry, PhongMaterial(colors[0]))
    geometry.colors = colors.repeat(3, axis=0)
    return Mesh(geometry)


def _decode_facet_colors(header: bytes, attributes: Array) -> Array | None:
    """Return linear Tx3 colours, 1x3 if they are uniform, or None if the file has none.

    Materialise Magics writes `COLOR=` in the header. Red is then in the low bits of a facet's
    attribute word, and `_COLOR_FLAG` selects the header's colour. Without `COLOR=`, the convention
    is VisCAM's: blue is in the low bits, and `_COLOR_FLAG` marks a valid colour.
    """
    header_colors = [match[1] for pattern in _HEADER_COLORS if (match := pattern.search(header))]
    if not len(attributes) or (not header_colors and attributes.max() < _COLOR_FLAG):
        return None
    if (attributes == attributes[0]).all():
        attributes = attributes[:1]
    colors = _CHANNEL_LEVELS[attributes[:, None] >> np.array([0, 5, 10], np.uint16) & 31]
    is_flagged = attributes[:, None] >= _COLOR_FLAG
    if not header_colors:
        return np.where(is_flagged, colors[:, ::-1], DEFAULT_GREY)
    header_color = decode_srgb(np.frombuffer(header_colors[0], np.uint8) / 255)
    is_unset = not attributes.any()  # exporters that write only the header's colour leave zeros
    return np.where(is_flagged | is_unset, header_color, colors)


def _read_triangle_count(data: bytes) -> int:
    return int.from_bytes(data[_HEADER_SIZE - 4 : _HEADER_SIZE], "little")


def _is_binary(data: bytes) -> bool:
    """A binary header can also start with `solid`, so test the size and for NUL bytes."""
    if len(data) == _HEADER_SIZE + _read_triangle_count(data) * _TRIANGLE_DTYPE.itemsize:
        return True
    return b"\0" in data and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _read_binary_facets(data: bytes) -> Array:
    if len(data) < _HEADER_SIZE:
        raise Error(f"truncated: the header of a binary STL takes {_HEADER_SIZE} bytes")
    declared_count = _read_triangle_count(data)
    stored_count = (len(data) - _HEADER_SIZE) // _TRIANGLE_DTYPE.itemsize
    if not declared_count and _has_content(data, 0) and not _has_content(data, stored_count):
        declared_count = stored_count  # a streaming exporter cannot seek back to write the count
    mismatch = (
        f"the header declares {declared_count:,} triangles, but the file holds {stored_count:,}"
    )
    if stored_count < declared_count:
        raise Error(f"truncated, or not an STL file: {mismatch}")
    if stored_count > declared_count and _has_content(data, declared_count):
        raise Error(mismatch)
    return np.frombuffer(data, _TRIANGLE_DTYPE, declared_count, _HEADER_SIZE)


def _has_content(data: bytes, facet_count: int) -> bool:
    """Whether anything but padding follows the first `facet_count` facets."""
    return bool(data[_HEADER_SIZE + facet_count * _TRIANGLE_DTYPE.itemsize :].strip(b"\0 \r\n"))


def _read_ascii_solids(text: TokenizedText, files: ModelFiles) -> list[tuple[str, Array]]:
    solids, facets, vertices = map(text.find_lines, ("solid", "facet", "vertex"))
    if not len(solids):
        raise Error("truncated, or not an STL file: it is not binary, and has no 'solid' line")
    last_line = len(text) - 1
    if not re.match(
        "end ?solid", f"{text.get_keyword(last_line)} {text.get_name(last_line).lower()}"
    ):
        raise text.make_line_error(last_line, "truncated: the file does not end with 'endsolid'")
    corners = text.parse_rows(vertices, (3,)).values.reshape(-1, 3)
    sizes = _count_facet_vertices(text, facets, vertices)
    if (keep_mask := repair.find_polygons(sizes, files)) is not None:
        facets, corners = facets[keep_mask], corners[np.repeat(keep_mask, sizes)]
    solid_starts = 3 * np.searchsorted(facets, solids[1:])
    return list(zip(map(text.get_name, solids), np.split(corners, solid_starts), strict=True))


def _count_facet_vertices(text: TokenizedText, facets: Array, vertices: Array) -> Array:
    vertex_offsets = np.append(np.searchsorted(vertices, facets), len(vertices))
    if vertex_offsets[0]:
        raise text.make_line_error(vertices[0], "a vertex lies outside any facet")
    sizes = np.diff(vertex_offsets)
    for facet in np.flatnonzero(sizes > 3)[:1]:
        raise text.make_line_error(facets[facet], f"a facet needs 3 vertices, not {sizes[facet]}")
    return sizes
