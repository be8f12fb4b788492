"""Reads XYZ point clouds: a row of numbers per point, under an optional header."""

import itertools
import re

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import primitives
from ti_render.io.colors import decode_colors
from ti_render.io.faces import make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.text import TokenizedText, decode_name, normalize_newlines, replace_surrogates
from ti_render.scene.scene import Scene

_NUMBER = re.compile(rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(rb"(?:#|//).*")
_SEPARATOR = re.compile(rb"[,;|]")
_SPACE_IN_FIELD = re.compile(rb"(?<=[^\s,;|]) +(?=[^\s,;|])")
_DECIMAL_COMMA_ROW = re.compile(
    rb".*[;|].*|\s*(?:[-+\de]+(?:,[-+\de]+)?[ \t]+){2}.*", re.IGNORECASE
)
_EMPTY_FIELD = re.compile(rb"(?:^|[,;|])[ \t]*[,;|][ \t,;|]*[^\s,;|]", re.MULTILINE)
_UNIT_SUFFIX = re.compile(r"\s*(\(.*?\)|\[.*?\])")
_SEPARATORS_TO_SPACES = bytes.maketrans(b',;|"', b"    ")
_POSITION_NAMES = (("x", "y", "z"), ("easting", "northing", "elevation"))
_COLOR_NAMES = (("r", "g", "b"), ("red", "green", "blue"), ("rf", "gf", "bf"))
_MAX_HEADER_BYTES = 1 << 16
_SAMPLE_ROW_COUNT = 100
_NORMAL_TOLERANCE = 0.02  # of the length, for normals that are written with two decimals


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return one `Points`. Rows with a NaN position are dropped, and so are unknown columns."""
    names, rows = _parse_table(normalize_newlines(data))
    position_columns = _find_columns(names, _POSITION_NAMES) or [0, 1, 2][: rows.shape[1]]
    rows = rows[np.isfinite(rows[:, position_columns]).all(axis=1)]
    if not len(rows):
        raise make_empty_model_error()
    positions = np.pad(rows[:, position_columns], ((0, 0), (0, 3 - len(position_columns))))
    color_columns = _find_columns(names, _COLOR_NAMES) if names else _infer_colors(rows, files)
    colors = decode_colors(np.nan_to_num(rows[:, color_columns])) if color_columns else None
    scene = Scene()
    scene.add(
        primitives.build_points(positions, colors, None),
        name=replace_surrogates(files.model_path.stem),
    )
    return scene


def _parse_table(data: bytes) -> tuple[list[str], Array]:
    """Return the names of the numeric columns, if a header gives them, and their rows."""
    if b"\0" in data:
        raise Error("expected text, but found binary data or UTF-16 (save it as UTF-8)")
    lines = data[:_MAX_HEADER_BYTES].split(b"\n")
    line_offset = _find_first_row(lines)
    first_row = _COMMENT.sub(b"", lines[line_offset])
    header = b"".join(line + b"\n" for line in lines[:line_offset])
    body = _COMMENT.sub(b"", data[len(header) :])
    if _DECIMAL_COMMA_ROW.fullmatch(first_row) and b"." not in first_row:
        body, first_row = body.replace(b",", b"."), first_row.replace(b",", b".")
    if _SEPARATOR.search(first_row):
        if empty := _EMPTY_FIELD.search(body):
            line_number = line_offset + body.count(b"\n", 0, empty.start()) + 1
            raise Error(f"line {line_number}: a field is empty")
        if not all(_classify_fields(first_row)):
            body = _SPACE_IN_FIELD.sub(b"_", body)  # keeps a label in one token
    text = TokenizedText(body.translate(_SEPARATORS_TO_SPACES), line_offset)
    column_count = int(text.token_counts[0])
    for line in np.flatnonzero(text.token_counts != column_count)[:1]:
        message = f"it has {text.token_counts[line]} fields, and the first row has {column_count}"
        raise text.make_line_error(int(line), message)
    # A column is skipped as labels if none of its first fields is a number.
    fields = text.join_tokens(np.arange(column_count * min(len(text), _SAMPLE_ROW_COUNT))).split()
    columns = [
        column
        for column in range(column_count)
        if any(map(_NUMBER.fullmatch, fields[column::column_count]))
    ]
    if len(columns) < min(column_count, 3):
        raise text.make_line_error(0, "a point needs 3 numbers")
    numbers = text.parse_numbers((text.first_tokens[:, None] + columns).ravel(), finite=False)
    names = _find_column_names(header, column_count)
    return [names[column] for column in columns if names], numbers.reshape(len(text), -1)


def _classify_fields(line: bytes) -> list[bool]:
    """Return whether each token of `line` is a number."""
    tokens = _COMMENT.sub(b"", line).translate(_SEPARATORS_TO_SPACES).split()
    return [_NUMBER.fullmatch(token) is not None for token in tokens]


def _find_first_row(lines: list[bytes]) -> int:
    """Return the index of the first line that holds a point, even a malformed one."""
    rows = [(index, flags) for index, line in enumerate(lines) if (flags := _classify_fields(line))]
    for (index, flags), (_, following) in itertools.pairwise([*rows, *rows[-1:]]):
        # A title can hold numbers too, but not in the layout of the line after it.
        is_like_following = len(flags) == len(following) or sum(flags) == sum(following)
        if sum(flags) >= 2 and (all(flags) or is_like_following):
            return index
    raise Error("not an XYZ point cloud: it has no line of two or more numbers")


def _find_column_names(header: bytes, column_count: int) -> list[str]:
    """Return the names in the last header line that has one per column and names the position."""
    for line in reversed(decode_name(header).lower().splitlines()):
        line = _UNIT_SUFFIX.sub("", line).replace('"', "").strip("/#%! \t,;|")
        for separator in (r"[\s,;|]+", r"\s*[\t,;|]\s*"):  # the second allows spaces in names
            names = re.split(separator, line)
            if len(names) == column_count and _find_columns(names, _POSITION_NAMES):
                return names
    return []


def _find_columns(names: list[str], name_sets: tuple[tuple[str, ...], ...]) -> list[int]:
    """Return the indices of the first of `name_sets` that `names` has in full."""
    for name_set in name_sets:
        if set(name_set) <= set(names):
            return [names.index(name) for name in name_set]
    return []


def _infer_colors(rows: Array, files: ModelFiles) -> list[int]:
    """Return three adjacent columns that hold colour values and are not a normal, if any."""
    sample = np.nan_to_num(rows[:: len(rows) // 10_000 + 1]).clip(-1e9, 1e9)
    triples = [list(range(first, first + 3)) for first in range(3, rows.shape[1] - 2)]
    normals = [triple for triple in triples if _is_normal(sample[:, triple])]
    # A normal overlaps a shifted copy of itself if a component is constant, so prefer alignment.
    normal_columns = min(normals, key=lambda triple: triple[0] % 3, default=[])
    candidates = [
        triple
        for triple in triples
        if not set(triple) & set(normal_columns) and _is_color(sample[:, triple])
    ]
    if len(candidates) > 1 and np.isin(sample[:, candidates[0][-1] + 1], (1, 255)).all():
        return candidates[0]  # an opaque alpha follows
    # The channels of a colour differ less from each other than from an intensity.
    best = min(candidates, key=lambda triple: np.ptp(sample[:, triple], axis=1).mean(), default=[])
    if len(candidates) > 1:
        files.add_warning(
            f"columns {best[0] + 1} to {best[-1] + 1} are read as the colour, but others could be; "
            "name the columns in a first line such as 'x y z intensity r g b'"
        )
    return best


def _is_normal(values: Array) -> bool:
    """Whether the rows are unit vectors, or zero where a normal is unknown."""
    lengths = np.linalg.norm(values, axis=1)
    return bool(lengths.any() and (np.abs(lengths[lengths > 0] - 1) < _NORMAL_TOLERANCE).all())


def _is_color(values: Array) -> bool:
    is_integer = (values == values.round()).all()
    return bool(values.min() >= 0 and values.max() <= (65535 if is_integer else 1))
