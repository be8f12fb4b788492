"""Reads a primitive's vertex attributes and indices, uncompressed or from Draco."""

import re

import numpy as np

from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.gltf import accessors, draco
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject

DRACO_EXTENSION = "KHR_draco_mesh_compression"
_UV_ATTRIBUTE = re.compile("TEXCOORD_([0-9]{1,9})")


class VertexReader:
    """Reads a primitive's vertex attributes, and checks that their counts agree.

    Attributes:
        attributes: The primitive's `attributes` object.
        faces: Tx3 triangles decoded by Draco, which replace the primitive's indices, or None.
    """

    def __init__(self, document: Document, primitive: JsonObject) -> None:
        self._document, self._primitive = document, primitive
        self.attributes = primitive.get_object("attributes")
        self._draco = primitive.get_extension(DRACO_EXTENSION)
        self.count = self._get_accessor("POSITION").get_integer("count")
        self.faces: Array | None = None
        self._decoded: dict[int, Array] | None = None
        if self._draco.values and "bufferView" not in self._get_accessor("POSITION"):  # Draco only
            mesh = draco.decode(document, self._draco)
            self._decoded = {
                attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes
            }
            self.count, self.faces = len(mesh.points), getattr(mesh, "faces", None)

    def read_raw(self, name: str, *types: str) -> Array:
        """Return VxC components in their stored dtype."""
        if self._decoded is not None and name in (
            draco_ids := self._draco.get_object("attributes")
        ):
            values = draco_ids.get_choice(name, self._decoded)
            if f"VEC{values.shape[1]}" not in types:
                raise draco_ids.make_error(f"{name} has {values.shape[1]} components")
        else:
            values = accessors.read(self._document, self._get_accessor(name), *types)
        if len(values) != self.count:
            raise self.attributes.make_error(
                f"{name} has {len(values)} items for {self.count} positions"
            )
        return values

    def read_floats(self, name: str, *types: str) -> Array:
        """Return VxC float32."""
        normalized = self._get_accessor(name).get_bool("normalized") or name.startswith("COLOR")
        return accessors.convert_to_floats(self.read_raw(name, *types), normalized)

    def read_optional_floats(self, name: str, default: float, *types: str) -> Array | None:
        """Return VxC float32, with `default` in non-finite rows. None if absent or unusable."""
        if name not in self.attributes:
            return None
        accessor, path = self._get_accessor(name), f"{self.attributes.path}.{name}"
        accessor_type, count = accessor.get_string("type"), accessor.get_integer("count")
        files = self._document.files
        if accessor_type not in types:
            cause = f"its type is {accessor_type[:20]!r}, not {' or '.join(types)}"
        elif count != self.count and self._decoded is None:
            cause = f"it has {count} items for {self.count} positions"
        else:
            return repair.repair_rows(self.read_floats(name, *types), default, path, files)
        files.add_warning(f"{path} is skipped: {cause}")
        return None

    def _get_accessor(self, name: str) -> JsonObject:
        return self.attributes.get_reference(name, self._document.accessors)


def get_uv_accessors(primitive: JsonObject) -> dict[int, int]:
    """Return the accessor index of each `TEXCOORD_n` attribute, by n."""
    attributes = primitive.get_object("attributes")
    matches = filter(None, map(_UV_ATTRIBUTE.fullmatch, attributes.values))
    return {
        int(each[1]): attributes.get_integer(each[0]) for each in matches if each[0] in attributes
    }


def read_indices(document: Document, primitive: JsonObject, vertex_count: int) -> Array:
    """Return the primitive's flat index array, which is sequential if it has no `indices`."""
    if "indices" not in primitive:
        document.reserve_memory(4 * vertex_count, primitive)
        return np.arange(vertex_count, dtype=np.int32)
    index_array = accessors.read(
        document, primitive.get_reference("indices", document.accessors), "SCALAR"
    )
    if index_array.dtype.kind == "f":
        raise primitive.make_error("its indices must be integers")
    if index_array.size and not 0 <= index_array.min() <= index_array.max() < vertex_count:
        bad_index = index_array.min() if index_array.min() < 0 else index_array.max()
        raise primitive.make_error(
            f"the index {bad_index} is out of range for {vertex_count} positions"
        )
    return index_array.ravel()
