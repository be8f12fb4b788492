"""A COLLADA file's XML tree: its container, its references and its numbers."""

import posixpath
import re
import warnings
from typing import Any
from urllib.parse import unquote

import numpy as np

from ti_render.core import memory, optional_imports, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.archive import ZIP_MAGIC, Archive
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.libraries import translate_library_errors
from ti_render.io.text import try_parse_numbers

type Element = Any
"""An lxml element. Its tag has no namespace."""

_PEAK_BYTES_PER_BYTE = 8  # the tree, and the arrays that are parsed from it
_NUMERIC_TAGS = (
    *("float_array", "color", "float", "float3", "float4", "bind_shape_matrix"),
    *("matrix", "translate", "rotate", "scale", "lookat", "skew"),
    *("xfov", "yfov", "xmag", "ymag", "aspect_ratio", "znear", "zfar"),
    *("falloff_angle", "falloff_exponent"),
    *("constant_attenuation", "linear_attenuation", "quadratic_attenuation"),
)
_MSVC_NAN = re.compile(r"1\.#\w+|nan\(\w+\)", re.IGNORECASE)


class Document:
    """The parsed file.

    Attributes:
        collada: The `collada` module of pycollada.
        context: The `Collada` object that pycollada's loaders take. Elements are loaded one by
            one, on use: loading the whole file drops each mesh whose material pycollada rejects.
        archive: The container of a `.zae` file, in which the document is `member_name`.
    """

    def __init__(self, data: bytes, files: ModelFiles) -> None:
        self.collada = optional_imports.import_optional("collada", "collada", "a COLLADA file")
        warnings.filterwarnings("ignore", "Setting the shape", DeprecationWarning, r"collada\.")
        self.files, self.budget = files, ExpansionBudget(len(data))
        self.archive = Archive(data, self.budget) if data.startswith(ZIP_MAGIC) else None
        self.member_name = ""
        if self.archive is not None:
            self.member_name = _find_root_member(self.archive)
            data = self.archive.read_member(self.member_name)
        self.root = _parse_xml(data)
        if self.root.tag != "COLLADA":
            raise Error(f"not a COLLADA file: its root element is <{self.root.tag}>")
        for element in self.root.iter(*_NUMERIC_TAGS):
            element.text = _normalize_numbers(element.text or "")
        self.context = self.collada.Collada()
        self.context.tag = str  # the tags have no namespace
        self.authoring_tool: str = self.root.findtext("asset/contributor/authoring_tool", "")
        self._elements: dict[tuple[str, str], Element] = {}
        for element in self.root.xpath("//*[@id]"):  # exporters reuse an ID for different tags
            self._elements.setdefault((element.tag, element.get("id")), element)

    def find_element(self, url: str | None, *tags: str) -> Element | None:
        """Return the element with one of `tags` that `url`, such as `#id`, refers to."""
        name = (url or "").strip().removeprefix("#")
        keys = ((tag, spelling) for tag in tags for spelling in (name, unquote(name)))
        return next((self._elements[key] for key in keys if key in self._elements), None)

    def resolve_reference(self, element: Element, attribute: str, *tags: str) -> Element | None:
        """Like `find_element` for the URL in `attribute`, with a warning if there is no target."""
        url = element.get(attribute, "")
        if (target := self.find_element(url, *tags)) is None:
            is_external = "#" in url[1:]
            cause = "other documents are not read" if is_external else "the file does not define it"
            self.files.add_warning(f"{tags[0]} '{url}' is skipped: {cause}")
        return target


def describe_element(element: Element) -> str:
    """Return the line and tag of `element`, to start an error message."""
    return f"line {element.sourceline}: <{element.tag}>"


def parse_numbers(element: Element, *counts: int) -> Array:
    """Return the finite numbers in `element`. If `counts` are given, there must be that many."""
    text = element.text or ""
    values = try_parse_numbers(text.encode(), np.float64, len(text.split()))
    if values is None or (counts and len(values) not in counts):
        expected = " or ".join(map(str, counts)) + " " * bool(counts)
        raise Error(f"{describe_element(element)} needs {expected}numbers, not {text[:60]!r}")
    validation.check_finite(values, describe_element(element))
    return values


def _parse_xml(data: bytes) -> Element:
    """Parse without loading a DTD or an entity, and strip the namespace of each tag."""
    etree = optional_imports.import_optional("lxml.etree", "collada", "a COLLADA file")
    memory.check_available(_PEAK_BYTES_PER_BYTE * len(data), "parsing the file")
    parser = etree.XMLParser(
        resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True
    )
    with translate_library_errors("truncated, or not valid XML"):
        root = etree.fromstring(data.lstrip(), parser)
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2]
    return root


def _find_root_member(archive: Archive) -> str:
    """Return the document that the manifest names, or else the least deeply nested one."""
    if manifest_name := archive.find_member("manifest.xml"):
        url = "".join(_parse_xml(archive.read_member(manifest_name)).xpath("//dae_root/text()"))
        if name := archive.find_member(unquote(url.strip().partition("#")[0])):
            return name
    names = [name for name in archive.names if posixpath.splitext(name)[1].lower() == ".dae"]
    if not names:
        raise Error("the archive holds no .dae file")
    return min(names, key=lambda name: name.count("/"))


def _normalize_numbers(text: str) -> str:
    """Replace what C runtimes print instead of XML numbers: decimal commas and MSVC's NaNs."""
    if "." not in text:
        text = text.replace(",", ".")
    return _MSVC_NAN.sub("nan", text) if "#" in text or "(" in text else text
