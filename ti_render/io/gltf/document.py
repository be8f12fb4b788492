"""A glTF file's top-level arrays, and the buffers that they reference."""

import base64
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.io.gltf import container, extensions, meshopt_views
from ti_render.io.gltf.json_object import JsonObject

# Sparse accessors, shared views and instancing let a tiny file request any amount of memory.
BASE_BUDGET_BYTES = 256 << 20
MAX_EXPANSION_RATIO = 200  # budget added per byte of input


class Document:
    """The file's top-level arrays as `JsonObject` lists. Buffers are read on first use."""

    def __init__(self, data: bytes, files: ModelFiles) -> None:
        root, self._binary_chunk = container.unpack(data)
        _check_version(root)
        extensions.check_file_extensions(root, files)
        self.root, self.files = root, files
        self.accessors = root.get_objects("accessors")
        self.buffer_views = root.get_objects("bufferViews")
        self.buffers, self.images = root.get_objects("buffers"), root.get_objects("images")
        self.textures, self.samplers = root.get_objects("textures"), root.get_objects("samplers")
        self.meshes, self.materials = root.get_objects("meshes"), root.get_objects("materials")
        self.nodes, self.scenes = root.get_objects("nodes"), root.get_objects("scenes")
        self.skins, self.animations = root.get_objects("skins"), root.get_objects("animations")
        self.cameras = root.get_objects("cameras")
        self.lights = root.get_extension("KHR_lights_punctual").get_objects("lights")
        self._buffer_cache: dict[JsonObject, memoryview] = {}
        self._decoded_views: dict[JsonObject, memoryview] = {}
        self._file_cache: dict[Path, bytes] = {}
        self._remaining_budget = BASE_BUDGET_BYTES + MAX_EXPANSION_RATIO * len(data)
        # Protect every external file, including those that the scene does not use.
        for resource in (*self.buffers, *self.images):
            if isinstance(uri := resource.values.get("uri"), str) and not is_data_uri(uri):
                files.protect_file(decode_file_uri(uri))

    def reserve_memory(self, size: int, requester: JsonObject) -> None:
        """Charge `size` bytes to the load's memory budget, before they are allocated."""
        self._remaining_budget -= size
        if self._remaining_budget < 0:
            raise requester.make_error(
                f"{size:,} more bytes make the scene far too large for its file"
            )
        memory.check_available(size, requester.path)

    def get_view_bytes(self, view: JsonObject) -> memoryview:
        """Return the contents of a buffer view, decompressed if necessary."""
        if "extensions" not in view or not (compression := meshopt_views.find_compression(view)):
            return self._slice_buffer(view)
        if view not in self._decoded_views:
            stream = self._slice_buffer(compression)
            size = compression.get_integer("count") * compression.get_integer("byteStride")
            self.reserve_memory(size, compression)
            self._decoded_views[view] = meshopt_views.decode_view(compression, stream)
        return self._decoded_views[view]

    def _slice_buffer(self, view: JsonObject) -> memoryview:
        contents = self.get_buffer_bytes(view.get_reference("buffer", self.buffers))
        start = view.get_integer("byteOffset", 0)
        end = start + view.get_integer("byteLength")
        if end > len(contents):
            raise view.make_error(f"ends at byte {end} of a buffer that has only {len(contents)}")
        return contents[start:end]

    def get_buffer_bytes(self, buffer: JsonObject) -> memoryview:
        if buffer not in self._buffer_cache:
            self._buffer_cache[buffer] = self._read_buffer(buffer)
        return self._buffer_cache[buffer]

    def _read_buffer(self, buffer: JsonObject) -> memoryview:
        if "uri" not in buffer and self._binary_chunk is not None and buffer is self.buffers[0]:
            return self._binary_chunk
        uri = buffer.get_string("uri")
        try:
            return memoryview(decode_data_uri(uri) if is_data_uri(uri) else self._read_file(uri))
        except Error as cause:
            name = "its data URI" if is_data_uri(uri) else f"'{decode_file_uri(uri)}'"
            raise buffer.make_error(f"cannot read {name}: {cause}") from cause.__cause__

    def _read_file(self, uri: str) -> bytes:
        path = self.files.find_data_file(decode_file_uri(uri)).resolve()
        if path not in self._file_cache:
            self._file_cache[path] = read_bytes(path)
            self._remaining_budget += MAX_EXPANSION_RATIO * len(self._file_cache[path])
        return self._file_cache[path]


def is_data_uri(uri: str) -> bool:
    return uri[:5].lower() == "data:"


def decode_file_uri(uri: str) -> str:
    return unquote(uri, errors="surrogateescape")


def decode_data_uri(uri: str) -> bytes:
    """Return the contents of a data URI (RFC 2397)."""
    header, _, payload = uri.partition(",")
    try:
        contents = unquote_to_bytes(payload)
        return base64.b64decode(contents + b"==") if header.endswith(";base64") else contents
    except ValueError as cause:
        raise Error(str(cause)) from cause


def _check_version(root: JsonObject) -> None:
    version = root.get_object("asset").get_string("version")
    if version.partition(".")[0] != "2":
        raise Error(f"glTF version {version[:20]} is not supported, only 2")
