"""Reads ZIP containers in memory."""

import io
import posixpath

from ti_render.core.errors import Error
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.libraries import translate_library_errors

ZIP_MAGIC = b"PK"


class Archive:
    """A ZIP file whose unpacked size fits in `budget`.

    Attributes:
        names: The file members, without the resource forks that macOS adds.
    """

    def __init__(self, data: bytes, budget: ExpansionBudget) -> None:
        import zipfile  # imported lazily: few formats need it

        with translate_library_errors("truncated, or not a ZIP archive"):
            self._zip_file = zipfile.ZipFile(io.BytesIO(data))
        members = [member for member in self._zip_file.infolist() if not member.is_dir()]
        budget.reserve(sum(member.file_size for member in members), "unpacking the archive")
        for member in members:
            # `zipfile` does not bound the output of its other decompressors.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Error(
                    f"'{member.filename}' uses ZIP compression method {member.compress_type}; "
                    "only Deflate is supported"
                )
        self._members = {
            member.filename: member
            for member in members
            if not member.filename.startswith("__MACOSX/")
        }
        self.names = list(self._members)
        self._names_by_key = {_normalize_name(name): name for name in self.names}

    def find_member(self, name: str) -> str | None:
        """Return the member at the path `name`, in any letter case and with either separator."""
        return name if name in self._members else self._names_by_key.get(_normalize_name(name))

    def read_member(self, name: str) -> bytes:
        member = self._members[name]
        with (
            translate_library_errors(f"cannot unpack '{name}'"),
            self._zip_file.open(member) as stream,
        ):
            return stream.read(member.file_size + 1)  # a size bounds the decompressor's output


def _normalize_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/").casefold()
