"""Opens a stage whose layers and images are all found through the model's `ReadPolicy`.

OpenUSD resolves no path. Each layer is copied into memory, and its sublayers, references and
payloads are rewritten to the identifiers of other such copies before anything is composed.
"""

import codecs
import posixpath
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.io.interchange.archive import ZIP_MAGIC, Archive
from ti_render.io.interchange.isolation import ProcessBudget
from ti_render.io.interchange.usd.library import Sdf, Tf, Usd, describe_library_error

_LAYER_EXTENSIONS = (".usd", ".usda", ".usdc", ".usdz")
_CRATE_MAGIC, _TEXT_MAGIC = b"PXR-USDC", b"#usda"
_MAX_PACKAGE_DEPTH = 8


class Member(NamedTuple):
    """A file in a USDZ package."""

    archive: Archive
    name: str

    def read_bytes(self) -> bytes:
        return self.archive.read_member(self.name)


type Location = Path | Member


class LayerLoader:
    def __init__(self, files: ModelFiles, budget: ProcessBudget) -> None:
        self._files, self._budget = files, budget
        self._layers: dict[Location, Any] = {}
        self._locations: dict[str, Location] = {}  # by layer identifier
        self._unlinked_layers: list[Any] = []

    def open_stage(self, data: bytes) -> Any:
        root_location = self._files.model_directory / self._files.model_path.name
        root = self._layers[root_location] = self._parse_layer(data, root_location)
        while self._unlinked_layers:
            self._link_layer(self._unlinked_layers.pop())
        stage = Usd.Stage.Open(root, sessionLayer=None)
        for error in stage.GetCompositionErrors():
            cause = type(error).__name__.removeprefix("Error")
            self._files.add_warning(f"a sublayer, reference or payload is skipped: {cause}")
        return stage

    def find_asset(self, name: str, layer: Any) -> Location:
        """Resolve the asset path `name`, which `layer` authored. A package is self-contained."""
        anchor = self._locations[layer.identifier]
        if isinstance(anchor, Path):
            return self._files.find_image(name, anchor.parent)
        for directory in (posixpath.dirname(anchor.name), ""):
            if member_name := anchor.archive.find_member(posixpath.join(directory, name)):
                return Member(anchor.archive, member_name)
        raise Error("the package has no such file")

    def _parse_layer(self, data: bytes, location: Location) -> Any:
        for _ in range(_MAX_PACKAGE_DEPTH):
            if data.startswith(ZIP_MAGIC):
                archive = Archive(data, self._budget)
                names = (name for name in archive.names if name.lower().endswith(_LAYER_EXTENSIONS))
                if (root_name := next(names, None)) is None:
                    raise Error("the package has no USD layer")
                location = Member(archive, root_name)
                data = location.read_bytes()
        layer = _parse_into_memory(data.removeprefix(codecs.BOM_UTF8))
        self._locations[layer.identifier] = location
        self._unlinked_layers.append(layer)
        return layer

    def _link_layer(self, layer: Any) -> None:
        """Replace every path that composition would open, and drop those that cannot be read."""
        paths: list[Any] = []
        layer.Traverse("/", paths.append)
        if isinstance(location := self._locations[layer.identifier], Path):
            for spec in filter(None, map(layer.GetAttributeAtPath, paths)):
                if spec.typeName == "asset" and hasattr(spec.default, "path"):  # even if unused
                    self._files.protect_file(spec.default.path, location.parent)
        for prim in filter(None, map(layer.GetPrimAtPath, paths)):
            if prim.HasInfo("clips"):  # their templates make OpenUSD list directories
                self._files.add_warning("value clips are skipped")
                prim.ClearInfo("clips")
            for key, arc_type in (("references", Sdf.Reference), ("payload", Sdf.Payload)):
                if prim.HasInfo(key):
                    prim.SetInfo(key, self._link_arcs(prim.GetInfo(key), arc_type, layer))
        offsets = {
            self._load_identifier(name, layer): Sdf.LayerOffset(offset.offset, offset.scale)
            for name, offset in zip(layer.subLayerPaths, layer.subLayerOffsets, strict=True)
        }
        offsets.pop(None, None)
        layer.subLayerPaths = list(offsets)
        for index, offset in enumerate(offsets.values()):
            layer.subLayerOffsets[index] = offset

    def _link_arcs(self, list_op: Any, arc_type: Any, layer: Any) -> Any:
        linked = type(list_op)()
        edits = ("added", "prepended", "appended", "deleted")
        for edit in ("explicit",) if list_op.isExplicit else edits:
            arcs = []
            for arc in getattr(list_op, f"{edit}Items"):
                identifier = arc.assetPath and self._load_identifier(arc.assetPath, layer)
                if identifier is not None:
                    arcs.append(arc_type(identifier, arc.primPath, arc.layerOffset))
            setattr(linked, f"{edit}Items", list(dict.fromkeys(arcs)))
        return linked

    def _load_identifier(self, name: str, parent: Any) -> str | None:
        """Return the identifier of the layer at the asset path `name`, or None after a warning."""
        try:
            if not name.lower().endswith(_LAYER_EXTENSIONS):
                raise Error(f"its extension is not one of {', '.join(_LAYER_EXTENSIONS)}")
            location = self.find_asset(name, parent)
            if location not in self._layers:
                if isinstance(location, Path):
                    data = read_bytes(location)
                    self._budget.add_input(len(data))
                else:
                    data = location.read_bytes()
                self._layers[location] = self._parse_layer(data, location)
        except Error as cause:
            self._files.add_warning(f"layer '{name}' is skipped: {cause}")
            return None
        return str(self._layers[location].identifier)


def _parse_into_memory(data: bytes) -> Any:
    """The copy has only the specs under the root, so none can hide from `Sdf.Layer.Traverse`."""
    if not data.startswith((_CRATE_MAGIC, _TEXT_MAGIC)):
        raise Error("it is not a USD layer: it starts with neither '#usda' nor 'PXR-USDC'")
    layer = Sdf.Layer.CreateAnonymous()
    # OpenUSD reads the binary format only from a file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "layer.usdc" if data.startswith(_CRATE_MAGIC) else "layer.usda")
        path.write_bytes(data)
        try:
            source = Sdf.Layer.OpenAsAnonymous(str(path))
            if not (source and Sdf.CopySpec(source, "/", layer, "/")):
                raise Error("it is truncated or corrupt")
            del source
        except Tf.ErrorException as cause:
            reason = describe_library_error(cause).replace(str(path), "line")
            raise Error(f"it is truncated or corrupt: {reason[:300]}") from None
    return layer
