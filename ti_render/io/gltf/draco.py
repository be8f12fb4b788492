"""Decodes Draco-compressed primitives, after checking the sizes that their headers declare."""

from typing import Any

from ti_render.core import optional_imports
from ti_render.core.errors import Error
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject

_HEADER_BYTES = 11  # "DRACO", version (2), encoder type (1), method (1), flags (2)
_METADATA_FLAG = 0x80  # in the high byte of the flags
_ITEM_BYTES = 12  # per position, and per triangle


def decode(document: Document, draco: JsonObject) -> Any:
    """Return DracoPy's mesh or point cloud."""
    contents = bytes(
        document.get_view_bytes(draco.get_reference("bufferView", document.buffer_views))
    )
    with draco.add_error_context():
        library = optional_imports.import_optional("DracoPy", "draco", "Draco compression")
        item_count = _read_item_count(contents)
    # DracoPy allocates the declared sizes before it reads the data.
    document.reserve_memory(_ITEM_BYTES * item_count, draco)
    try:
        mesh = library.decode(contents)
        if not len(mesh.points):
            raise Error("it has no points")
    except Exception as cause:  # DracoPy's exceptions have no common base
        raise draco.make_error(f"cannot decode Draco data: {cause}") from cause
    return mesh


def _read_item_count(contents: bytes) -> int:
    """Return the vertex count plus the triangle count (Draco Bitstream Specification 2.2)."""
    if not contents.startswith(b"DRACO"):
        raise Error("cannot decode Draco data: it does not start with 'DRACO'")
    stream = _ByteReader(contents)
    _, _, _, _, _, major, minor, is_mesh, is_edgebreaker, _, flags = stream.read_bytes(
        _HEADER_BYTES
    )
    if (major, minor) < (2, 2):
        raise Error(f"cannot decode Draco data: glTF needs version 2.2, not {major}.{minor}")
    if flags & _METADATA_FLAG:
        for _ in range(stream.read_varint()):
            stream.read_varint()  # an attribute's id
            stream.skip_metadata()
        stream.skip_metadata()
    if not is_mesh:
        return int.from_bytes(stream.read_bytes(4), "little")
    if is_edgebreaker:
        stream.read_bytes(1)  # the traversal type
    return stream.read_varint() + stream.read_varint()


class _ByteReader:
    def __init__(self, contents: bytes) -> None:
        self._contents, self._offset = contents, 0

    def read_bytes(self, count: int) -> bytes:
        self._offset += count
        if self._offset > len(self._contents):
            raise Error("cannot decode Draco data: the header is truncated")
        return self._contents[self._offset - count : self._offset]

    def read_varint(self) -> int:
        """Read an unsigned LEB128 integer of at most five bytes."""
        value = 0
        for shift in range(0, 35, 7):
            (byte,) = self.read_bytes(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def skip_metadata(self) -> None:
        """Skip a metadata element: its key-value entries, then its named sub-elements."""
        pending = 0
        while True:
            for _ in range(self.read_varint()):
                self.read_bytes(self.read_bytes(1)[0])
                self.read_bytes(self.read_varint())
            pending += self.read_varint()
            if not pending:
                return
            pending -= 1
            self.read_bytes(self.read_bytes(1)[0])
