"""Splits a file into its JSON and, for GLB, its binary chunk."""

import json
import struct

from ti_render.core.errors import Error
from ti_render.io.gltf.json_object import JsonObject

_GLB_HEADER = struct.Struct("<4sII")  # magic, version, length
_CHUNK_HEADER = struct.Struct("<I4s")  # length, type


def unpack(data: bytes) -> tuple[JsonObject, memoryview | None]:
    """Return (JSON root, binary chunk). GLB is detected by its magic, not by the extension."""
    if not data.startswith(b"glTF"):
        return _parse_json(data), None
    text, remaining = _read_chunk(_read_glb_body(memoryview(data)), b"JSON")
    if text is None:
        raise Error("the first GLB chunk is not JSON")
    return _parse_json(bytes(text).rstrip(b"\0")), _read_chunk(remaining, b"BIN\0")[0]


def _read_glb_body(data: memoryview) -> memoryview:
    if len(data) < _GLB_HEADER.size:
        raise Error("the file is truncated within its GLB header")
    _, version, length = _GLB_HEADER.unpack_from(data)
    if version != 2:
        raise Error(f"GLB version {version} is not supported, only 2")
    if length > len(data):
        raise Error(f"the file is truncated: it has {len(data)} of {length} bytes")
    return data[_GLB_HEADER.size : length]


def _read_chunk(data: memoryview, expected_type: bytes) -> tuple[memoryview | None, memoryview]:
    """Return (the next chunk, or None unless its type is `expected_type`; the remaining data)."""
    if len(data) < _CHUNK_HEADER.size:
        return None, data
    length, chunk_type = _CHUNK_HEADER.unpack_from(data)
    end = _CHUNK_HEADER.size + length
    if end > len(data):
        raise Error(f"a GLB chunk of {length} bytes runs past the end of the file")
    return data[_CHUNK_HEADER.size : end] if chunk_type == expected_type else None, data[end:]


def _parse_json(text: bytes) -> JsonObject:
    try:
        return JsonObject(json.loads(text.decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError) as cause:
        raise Error(f"the file is not valid JSON: {cause}") from cause
