"""A glTF document under construction, and its binary buffer."""

from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.optional_imports import import_optional
from ti_render.core.validation import Array

_MAX_BUFFER_BYTES = 2**32 - 2**26  # a GLB's length is 32 bits, and includes its JSON


class DocumentBuilder:
    """Appends objects to a pygltflib document.

    Attributes:
        schema: The pygltflib module, which has a class for each kind of glTF object.
        omissions: What the scene has and the file lacks, as the keys of an ordered set.
    """

    def __init__(self) -> None:
        self.schema = import_optional("pygltflib", "glb", "saving a scene")
        self.root = self.schema.GLTF2(asset=self.schema.Asset(generator="ti_render"))
        self.omissions: dict[str, None] = {}
        self._buffer = bytearray()

    def append(self, table: str, item: Any) -> int:
        """Add `item` to a top-level array, such as `"nodes"`, and return its index."""
        items = getattr(self.root, table)
        items.append(item)
        return len(items) - 1

    def omit(self, description: str) -> None:
        self.omissions[description] = None

    def use_extension(self, name: str) -> str:
        if name not in self.root.extensionsUsed:
            self.root.extensionsUsed.append(name)
        return name

    def add_buffer_view(self, contents: bytes, target: int | None = None) -> int:
        if len(self._buffer) + len(contents) > _MAX_BUFFER_BYTES:
            raise Error("the scene is too large for a GLB file, whose limit is 4 GiB")
        view = self.schema.BufferView(
            buffer=0, byteOffset=len(self._buffer), byteLength=len(contents), target=target
        )
        self._buffer += contents
        return self.append("bufferViews", view)

    def add_attribute(self, rows: Array) -> int:
        """Store Nx2, Nx3 or Nx4 floats, and return their accessor."""
        values = np.ascontiguousarray(rows, "<f4")
        accessor = self.schema.Accessor(
            bufferView=self.add_buffer_view(values.tobytes(), self.schema.ARRAY_BUFFER),
            componentType=self.schema.FLOAT,
            count=len(values),
            type=f"VEC{values.shape[1]}",
            min=values.min(axis=0).tolist(),
            max=values.max(axis=0).tolist(),
        )
        return self.append("accessors", accessor)

    def add_indices(self, indices: Array) -> int:
        contents = indices.astype("<u4").tobytes()
        accessor = self.schema.Accessor(
            bufferView=self.add_buffer_view(contents, self.schema.ELEMENT_ARRAY_BUFFER),
            componentType=self.schema.UNSIGNED_INT,
            count=indices.size,
            type="SCALAR",
        )
        return self.append("accessors", accessor)

    def encode(self) -> list[bytes]:
        """Return the GLB file, in consecutive pieces."""
        self.append("buffers", self.schema.Buffer(byteLength=len(self._buffer)))
        self.root.set_binary_blob(self._buffer)
        return list(self.root.save_to_bytes())
