"""Gathers an MJCF file and all that it references, so that MuJoCo's compiler opens no file.

Every path then passes through `ModelFiles`, which enforces the read policy.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles, read_bytes

_MAX_NESTING = 32  # of includes and attached models
_MAX_DOCUMENTS = 1000
# MuJoCo's parser allows `--` in a comment, and whitespace before the XML declaration.
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_NAMED_ASSETS = ("mesh", "texture", "hfield", "skin")  # named after their file by default


def parse_document(data: bytes) -> Element:
    text = _COMMENT.sub(lambda match: b"\n" * match[0].count(b"\n"), data)
    try:
        return ElementTree.fromstring(text.lstrip() if b"<?xml" in text[:256] else text)
    except (ElementTree.ParseError, LookupError, ValueError) as cause:
        raise Error(f"invalid XML: {cause}") from None


class ModelBundle:
    """Rewrites the documents of one model.

    Attributes:
        assets: The contents of each referenced file, by the name that replaces its path.
    """

    def __init__(self, files: ModelFiles) -> None:
        self.assets: dict[str, bytes] = {}
        self._files, self._document_count = files, 0
        # Also keyed by whether it is a model, so that MuJoCo never parses an unrewritten document.
        self._names: dict[tuple[Path, bool], str] = {}

    def add_model(self, data: bytes, directory: Path, depth: int = 0) -> str:
        """Return the XML of the model in `data`, with includes expanded and paths replaced."""
        root = parse_document(data)
        if root.tag != "mujoco":
            raise Error(f"its root element is <{root.tag}>, but an MJCF model's is <mujoco>")
        source_directories: dict[Element, Path] = {}
        self._expand_includes(root, directory, directory, source_directories, depth)
        settings: dict[str, str] = {}
        for compiler in root.iter("compiler"):
            if (shared := compiler.attrib.pop("assetdir", None)) is not None:
                settings |= {"meshdir": shared, "texturedir": shared}
            for name in {"meshdir", "texturedir", "strippath"} & {*compiler.attrib}:
                settings[name] = compiler.attrib.pop(name)
        for element in root.iter():
            directories = directory, source_directories.get(element, directory)
            try:
                self._replace_paths(element, settings, directories, depth)
            except Error as cause:
                if element.tag != "texture":
                    raise
                self._files.add_warning(f"a texture is skipped: {cause}")
                kept = {
                    key: element.attrib[key] for key in ("name", "type") if key in element.attrib
                }
                element.attrib = kept | {"builtin": "flat", "width": "2", "height": "2"}
                element.attrib |= {"rgb1": "1 1 1", "rgb2": "1 1 1"}
        return ElementTree.tostring(root, "unicode")

    def _expand_includes(
        self,
        root: Element,
        model_directory: Path,
        directory: Path,
        source_directories: dict[Element, Path],
        depth: int,
    ) -> None:
        self._document_count += 1
        if depth > _MAX_NESTING or self._document_count > _MAX_DOCUMENTS:
            raise Error("its files include one another in a cycle, or too many times")
        source_directories |= dict.fromkeys(root.iter(), directory)
        for parent in [each for each in root.iter() if each.find("include") is not None]:
            children: list[Element] = []
            for child in parent:
                if child.tag != "include":
                    children.append(child)
                    continue
                name = child.get("file", "")
                path = self._find_file([(name, model_directory), (name, directory)])
                try:
                    included = parse_document(read_bytes(path))
                except Error as cause:
                    raise Error(f"'{name}': {cause}") from None
                self._expand_includes(
                    included, model_directory, path.parent, source_directories, depth + 1
                )
                children += included
            parent[:] = children

    def _replace_paths(
        self, element: Element, settings: dict[str, str], directories: tuple[Path, Path], depth: int
    ) -> None:
        paths = {key: name for key, name in element.items() if key.startswith("file") and name}
        for key, name in paths.items():
            if element.tag in _NAMED_ASSETS and key == "file":
                element.attrib.setdefault("name", PurePosixPath(name.replace("\\", "/")).stem)
            path = self._find_file(list(_list_references(element, name, settings, directories)))
            is_model = element.tag == "model"
            if (path, is_model) not in self._names:
                data = read_bytes(path)
                if is_model:
                    data = self.add_model(data, path.parent, depth + 1).encode()
                plain_name = re.sub(r"[^A-Za-z0-9_.-]", "_", path.name)
                self._names[path, is_model] = f"{len(self._names)}_{plain_name}"
                self.assets[self._names[path, is_model]] = data
            element.set(key, self._names[path, is_model])

    def _find_file(self, references: list[tuple[str, Path]]) -> Path:
        """Return the first of the (name, directory) `references` that exists and is allowed."""
        try:
            return self._files.find_image(*references[0])
        except Error as cause:
            for reference in references[1:]:
                with suppress(Error):
                    return self._files.find_image(*reference)
            raise Error(f"cannot read '{references[0][0]}': {cause}") from None


def _list_references(
    element: Element, name: str, settings: dict[str, str], directories: tuple[Path, Path]
) -> Iterator[tuple[str, Path]]:
    """`directories` are those of the model and of the file that contains `element`."""
    name = name.replace("\\", "/")
    if settings.get("strippath") == "true":
        name = PurePosixPath(name).name
    setting = {"texture": "texturedir", "model": ""}.get(element.tag, "meshdir")
    yield str(PurePosixPath(settings.get(setting, "").replace("\\", "/"), name)), directories[0]
    yield name, directories[1]
