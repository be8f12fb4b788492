"""Resolves the `<texture>` of an effect to a `Texture`, in COLLADA 1.4 and 1.5."""

import copy
import io
import posixpath
import re
from pathlib import PureWindowsPath
from urllib.parse import unquote

import numpy as np

from ti_render.core.errors import Error
from ti_render.imaging.read import read_image
from ti_render.io.interchange.collada.document import Document, Element, parse_numbers
from ti_render.scene.texture import Texture, Wrap

_WRAP_MODES: dict[str, Wrap] = {"MIRROR": "mirror", "CLAMP": "clamp", "BORDER": "clamp"}
_FILE_SCHEME = re.compile(r"file:(//(localhost)?)?(/(?=[a-z]:))?", re.IGNORECASE)


class TextureLoader:
    """Decodes each `<image>` once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._textures: dict[Element | str, Texture | None] = {}
        if document.archive is None:
            for image in document.root.iter("image"):  # also those that the scene does not use
                for name in _list_file_names(image):
                    document.files.protect_file(name)

    def load_texture(self, reference: Element, parameters: dict[str, Element]) -> Texture | None:
        """Return the texture of a `<texture>`, or None after a warning.

        Args:
            parameters: The effect's `<newparam>` elements by `sid`.
        """
        name, sampler = reference.get("texture", ""), None
        if name in parameters and (sampler := parameters[name].find("sampler2D")) is not None:
            instance = sampler.find("instance_image")
            name = (
                sampler.findtext("source", "").strip() if instance is None else instance.get("url")
            )
        if name in parameters:
            name = parameters[name].findtext("surface/init_from", name)
        if (image := self._document.find_element(name, "image")) is None:
            self._document.files.add_warning(f"texture '{name}' is skipped: it has no <image>")
            return None
        if image not in self._textures:
            self._textures[image] = self._load_image(image)
        if (texture := copy.copy(self._textures[image])) is None:
            return None
        if sampler is not None:
            wrap_u, wrap_v = (
                _WRAP_MODES.get(sampler.findtext(f"wrap_{axis}", "").strip(), "repeat")
                for axis in "st"
            )
            texture.wrap = wrap_u if wrap_u == wrap_v else (wrap_u, wrap_v)
        _apply_placement(texture, reference)
        return texture

    def _load_image(self, image: Element) -> Texture | None:
        files, names = self._document.files, _list_file_names(image)
        try:
            if embedded := image.findtext("data") or image.findtext("init_from/hex"):
                return _decode_texture(bytes.fromhex("".join(embedded.split())))
            if not names:
                raise Error("its <image> has no file name")
            if member_name := self._find_archive_member(names):
                return self._load_member(member_name)
        except (Error, ValueError) as cause:
            files.add_warning(f"texture '{image.get('id')}' is skipped: {cause}")
            return None
        return files.load_texture(next(filter(self._is_readable, names), names[0]))

    def _is_readable(self, name: str) -> bool:
        try:
            self._document.files.find_image(name)
        except Error:
            return False
        return True

    def _find_archive_member(self, names: list[str]) -> str | None:
        if (archive := self._document.archive) is None:
            return None
        directory = posixpath.dirname(self._document.member_name)
        paths = (
            posixpath.join(directory, path)
            for name in names
            for path in (name, PureWindowsPath(name).name)
        )
        return next(filter(None, map(archive.find_member, paths)), None)

    def _load_member(self, name: str) -> Texture | None:
        assert self._document.archive is not None
        if name not in self._textures:
            self._textures[name] = _decode_texture(self._document.archive.read_member(name))
        return self._textures[name]


def _decode_texture(contents: bytes) -> Texture:
    return Texture(read_image(io.BytesIO(contents)))


def _list_file_names(image: Element) -> list[str]:
    """Return the decoded URI, and then its literal text: many exporters do not escape it."""
    uri = (image.findtext("init_from/ref") or image.findtext("init_from", "")).strip()
    if scheme := _FILE_SCHEME.match(uri):
        uri = uri[scheme.end() :]
    return list(dict.fromkeys([unquote(uri, errors="surrogateescape"), uri])) if uri else []


def _apply_placement(texture: Texture, reference: Element) -> None:
    """Apply the tiling that Maya, 3ds Max and Cinema 4D write in an `<extra>`."""
    values = {
        element.tag: float(parse_numbers(element, 1)[0])
        for element in reference.iter("repeatU", "repeatV", "offsetU", "offsetV")
    }
    scale_u, scale_v = values.get("repeatU") or 1.0, values.get("repeatV") or 1.0
    # COLLADA's v axis points up the image, and that of `Texture` points down.
    transform = [
        (scale_u, 0, values.get("offsetU", 0)),
        (0, scale_v, 1 - scale_v - values.get("offsetV", 0)),
    ]
    if not np.array_equal(transform, np.eye(2, 3)):
        texture.transform = transform
