"""Parses the MTL material libraries of an OBJ file."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.io.mtl_maps import TextureMap, parse_texture_map
from ti_render.io.text import TokenizedText

_VALUE_COUNTS = {
    **dict.fromkeys(("ka", "kd", "ks", "ke", "tf"), (1, 3, 4)),
    **dict.fromkeys(("ns", "ni", "illum"), (1,)),
    **dict.fromkeys(("pr", "pm", "ps", "pc", "pcr"), (1, 3)),
}
_MAP_KEYS = {
    **{f"map_{key}": key for key in ("kd", "ks", "ke", "ns", "d", "bump", "norm", "refl")},
    **{f"map_{key}": key for key in ("pr", "pm", "ps", "pc", "pcr")},
    **{"bump": "bump", "norm": "norm", "refl": "refl", "map_kn": "norm"},
}
_IGNORED_MAP_PREFIXES = ("map_", "disp", "decal")  # not rendered, but their images are the model's
_LIBRARY_SEPARATOR = re.compile(r'(?:(?<=\.mtl)|(?<=\.mtl"))\s+', re.IGNORECASE)
_BLENDER_HEADER = re.compile(rb"\W*Blender\b.*MTL File", re.IGNORECASE)


@dataclass
class MaterialDefinition:
    """The statements of one `newmtl` block, keyed by lower-case keyword without `map_`."""

    numbers: dict[str, Array] = field(default_factory=dict)
    maps: dict[str, TextureMap] = field(default_factory=dict)

    def get_scalar(self, key: str, default: float) -> float:
        return float(self.numbers[key][0]) if key in self.numbers else default

    def get_rgb(self, key: str, default: float) -> Array:
        return np.resize(self.numbers.get(key, float(default)), 3)


def read_libraries(statements: list[str], files: ModelFiles) -> dict[str, MaterialDefinition]:
    """Return the material definitions, by name, of the libraries in the `mtllib` statements."""
    names = [
        name for statement in statements for name in _LIBRARY_SEPARATOR.split(statement) if name
    ]
    definitions: dict[str, MaterialDefinition] = {}
    for name in dict.fromkeys(names):
        try:
            path = files.find_data_file(name)
            data = read_bytes(path)
            library, errors = _parse_library(TokenizedText(data), path.parent, files)
        except Error as cause:
            files.add_warning(f"material library '{name}' is skipped: {cause}")
            continue
        if errors:
            files.add_warning(f"material library '{name}' is read only in part: {errors[0]}")
        if _BLENDER_HEADER.match(data):
            library = {
                key: _convert_blender_definition(definition) for key, definition in library.items()
            }
        definitions = library | definitions  # libraries are searched in the order listed
    return definitions


def _parse_library(
    text: TokenizedText, directory: Path, files: ModelFiles
) -> tuple[dict[str, MaterialDefinition], list[Error]]:
    """Return one library's definitions, and an error for each statement that was skipped."""
    definitions: dict[str, MaterialDefinition] = {}
    errors = []
    current = MaterialDefinition()
    for line in range(len(text)):
        keyword = text.get_keyword(line)
        try:
            if keyword == "newmtl":
                current = definitions[text.get_name(line)] = MaterialDefinition()
            elif keyword in _VALUE_COUNTS:
                current.numbers[keyword] = np.maximum(
                    text.parse_row(line, _VALUE_COUNTS[keyword]), 0
                )
            elif keyword in ("d", "tr"):
                current.numbers[keyword] = np.maximum(_parse_first_number(text, line), 0)
            elif keyword in _MAP_KEYS and (
                texture_map := parse_texture_map(text.get_name(line), keyword, directory)
            ):
                current.maps[_MAP_KEYS[keyword]] = texture_map
                files.protect_file(texture_map.name, directory)
            elif keyword.startswith(_IGNORED_MAP_PREFIXES):
                with suppress(Error):
                    if texture_map := parse_texture_map(text.get_name(line), keyword, directory):
                        files.protect_file(texture_map.name, directory)
        except Error as error:
            errors.append(error)
    return definitions, errors


def _parse_first_number(text: TokenizedText, line: int) -> Array:
    """Parse the value of `d` or `Tr`, skipping a leading `-halo` and any trailing tokens."""
    token_offset = 2 if text.get_name(line).lower().startswith("-halo") else 1
    if text.token_counts[line] <= token_offset:
        raise text.make_line_error(line, f"'{text.get_keyword(line)}' needs a number")
    return text.parse_numbers(text.first_tokens[[line]] + token_offset)


def _convert_blender_definition(definition: MaterialDefinition) -> MaterialDefinition:
    """Add PBR keys for the values that Blender exports in Phong keys.

    Blender marks a metal with `illum` 3 or 6, writes metalness as `Ka` or a reflection map, and
    writes roughness as `Ns = 1000 (1 - roughness)^2` or `map_Ns`. When it also writes PBR keys,
    `Tf` is the transmission factor, for which MTL has no key.
    """
    numbers, maps = dict(definition.numbers), dict(definition.maps)
    for phong_key, pbr_key in (("ns", "pr"), ("refl", "pm")):
        if phong_key in maps:
            maps.setdefault(pbr_key, maps[phong_key])
    if (
        definition.get_scalar("illum", 2) in (3, 6)
        and definition.get_scalar("ka", 0)
        and "pm" not in maps
    ):
        numbers.setdefault("pm", numbers["ka"])
    if ("pm" in numbers or "pm" in maps) and "ns" in numbers and "pr" not in maps:
        roughness = 1 - math.sqrt(min(definition.get_scalar("ns", 0) / 1000, 1))
        numbers.setdefault("pr", np.array([roughness]))
    if "pc" in numbers and "tf" in numbers:
        numbers["transmission"] = numbers.pop("tf")
    return MaterialDefinition(numbers, maps)
