"""Decodes buffer views that use `EXT_meshopt_compression` or `KHR_meshopt_compression`."""

from typing import Any

from ti_render.io.gltf.json_object import JsonObject

_EXTENSIONS = ("KHR_meshopt_compression", "EXT_meshopt_compression")
_STRIDES_BY_MODE = {"ATTRIBUTES": range(4, 257, 4), "TRIANGLES": (2, 4), "INDICES": (2, 4)}
_FILTERS = ("NONE", "OCTAHEDRAL", "QUATERNION", "EXPONENTIAL", "COLOR")


def find_compression(view: JsonObject) -> JsonObject | None:
    """Return the extension object of `view`, or None if it is not compressed."""
    for name in _EXTENSIONS:
        if (compression := view.get_extension(name)).values:
            return compression
    return None


def decode_view(compression: JsonObject, stream: memoryview) -> memoryview:
    """Return the `count` x `byteStride` bytes that `stream` encodes."""
    import meshopt  # imported lazily: most files do not need it

    count, stride = compression.get_integer("count"), compression.get_integer("byteStride")
    mode: Any = compression.get_choice("mode", {name: name for name in _STRIDES_BY_MODE})
    filters = _FILTERS if mode == "ATTRIBUTES" else _FILTERS[:1]
    filter_name: Any = compression.get_choice("filter", {name: name for name in filters}, "NONE")
    if stride not in _STRIDES_BY_MODE[mode]:
        raise compression.make_error(f"byteStride {stride} is not valid in mode {mode}")
    if not count:
        return memoryview(b"")
    try:
        decoded = meshopt.decode_gltf_buffer(bytes(stream), count, stride, mode, filter_name)
    except (ValueError, RuntimeError) as cause:
        raise compression.make_error(f"cannot decode meshopt data: {cause}") from cause
    return memoryview(decoded.tobytes())
