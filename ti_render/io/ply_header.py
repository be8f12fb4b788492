"""Parses a PLY header: the format, the elements and their properties."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.io.text import decode_name, normalize_newlines

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_DTYPES = {
    **{"char": "i1", "short": "i2", "int": "i4", "float": "f4", "double": "f8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "float32": "f4", "float64": "f8"},
    **{f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
}
_MAGIC = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply\s", re.IGNORECASE)
_END_HEADER = re.compile(
    rb"[\r\n][ \t]*end_header[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n|\Z)", re.IGNORECASE
)
_TEXTURE_COMMENT = re.compile(r"\s*comment\s+TextureFile\s+(\S.*)", re.IGNORECASE)


class Property(NamedTuple):
    """A scalar property or, if `size_type` is set, a length-prefixed list."""

    name: str
    type: np.dtype[Any]
    size_type: np.dtype[Any] | None


class Element(NamedTuple):
    """A table, such as the vertices or the faces."""

    name: str
    row_count: int
    properties: list[Property]


@dataclass
class Header:
    """Element and property names are in lower case. `size` is the header's length in bytes."""

    size: int
    line_count: int
    format: str = ""
    elements: list[Element] = field(default_factory=list)
    texture_names: list[str] = field(default_factory=list)


def read_header(data: bytes) -> Header:
    if not _MAGIC.match(data):
        raise Error("not a PLY file: it does not start with 'ply' in ASCII or UTF-8")
    end = _END_HEADER.search(data)
    if end is None:
        raise Error("truncated: the header has no 'end_header' line")
    lines = normalize_newlines(data[: end.end()]).replace(b"\0", b" ").splitlines()
    header = Header(end.end(), len(lines))
    for line_number, line in enumerate(map(decode_name, lines), 1):
        if texture := _TEXTURE_COMMENT.match(line):
            header.texture_names.append(texture[1].strip())
        elif not _parse_declaration(header, line.partition("#")[0].lower().split()):
            raise Error(
                f"line {line_number}: {line.strip()[:60]!r} is not valid here in a PLY header"
            )
    if not header.format:
        raise Error("the header has no 'format' line")
    header.elements = [element for element in header.elements if element.properties]
    return header


def _parse_declaration(header: Header, tokens: list[str]) -> bool:
    """Add one line's declaration to `header`. Returns False if the line is malformed."""
    match tokens:
        case ["format", name, *_] if name in _BYTE_ORDERS and not header.format:
            header.format = name
        case ["element", name, count] if header.format and re.fullmatch("[0-9]{1,20}", count):
            header.elements.append(Element(name, int(count), []))
        case ["property", "list", size, item, name] if size in _DTYPES and _DTYPES[size][0] != "f":
            return _add_property(header, name, item, size)
        case ["property", item, name]:
            return _add_property(header, name, item, None)
        case ["format" | "element" | "property", *_]:
            return False
    return True  # any other line is a comment: some exporters omit that keyword


def _add_property(header: Header, name: str, item: str, size: str | None) -> bool:
    if not header.elements or item not in _DTYPES:
        return False
    byte_order = _BYTE_ORDERS[header.format]
    # List lengths are read as unsigned, so a negative one is reported as truncation.
    size_type = np.dtype(byte_order + _DTYPES[size].replace("i", "u")) if size else None
    header.elements[-1].properties.append(
        Property(name, np.dtype(byte_order + _DTYPES[item]), size_type)
    )
    return True
