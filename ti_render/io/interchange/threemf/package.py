"""Opens a 3MF package with lib3mf, and converts that library's values to arrays."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ti_render.core import optional_imports
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.archive import Archive
from ti_render.io.interchange.libraries import translate_library_errors

_HARMLESS_WARNING = re.compile("metadata|uuid|thumbnail", re.IGNORECASE)


def import_lib3mf() -> Any:
    return optional_imports.import_optional("lib3mf", "3mf", "a .3mf file")


def read_model(archive: Archive, files: ModelFiles) -> Any:
    """Return the package's `lib3mf.Model`."""
    model = import_lib3mf().get_wrapper().CreateModel()
    reader = model.QueryReader("3mf")
    with translate_library_errors("lib3mf cannot read it"), tempfile.TemporaryDirectory() as name:
        # lib3mf gets an uncompressed copy, so it cannot inflate more than the checked sizes. It is
        # a file because `ReadFromBuffer` makes a Python object of every byte.
        path = Path(name, "model.3mf")
        with zipfile.ZipFile(path, "w") as copy:
            for member_name in archive.names:
                copy.writestr(member_name, archive.read_member(member_name))
        reader.ReadFromFile(str(path))
        for index in range(reader.GetWarningCount()):
            if not _HARMLESS_WARNING.search(message := reader.GetWarning(index)[1]):
                files.add_warning(f"it is read only in part: {message}")
    return model


def iterate_items(iterator: Any) -> Iterator[Any]:
    while iterator.MoveNext():
        yield iterator.GetCurrent()


def convert_structures(structures: list[Any], dtype: DTypeLike, width: int) -> Array:
    """Return ctypes structures, each of `width` values of `dtype`, as the rows of an array."""
    return np.frombuffer(b"".join(structures), dtype).reshape(-1, width)


def convert_transform(transform: Any) -> Array:
    """Return the 4x4 matrix of a `Transform`, which is 4x3 and acts on row vectors."""
    return np.vstack([convert_structures([transform], np.float32, 3).T, (0, 0, 0, 1)])
