"""Vectorized tokenizer and number parser for line-based text formats.

The text stays as bytes: keywords and numbers are ASCII, and only names are decoded.
"""

import codecs
import re
from contextlib import suppress

import numpy as np

from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array, make_read_only
from ti_render.io import repair
from ti_render.io.ragged import Ragged, concatenate_ranges

SPACE = ord(" ")  # every byte up to and including this one separates tokens

_LOWER_CASE_BIT = 0x20
_NON_FINITE_MESSAGE = "is NaN, infinite or too large"
_PEAK_BYTES_PER_BYTE = 8  # peak memory per byte of text while a model is parsed
_COMMENT = re.compile(rb"#(?<!\.#)[^\n]*")  # except in 1.#IND, which is NaN on Windows
_CONTINUATION = re.compile(rb"\\[ \t]*\n")
_COMMENT_AFTER_NAME = re.compile(rb"(?:^#\s|\s#(?!\d)).*")  # "Material #25" is a name
# How Microsoft's C runtime prints NaN and infinity: 1.#QNAN0, -1.#IND00, 1.#INF, -nan(ind), 1.#J
_MSVC_NON_FINITE = re.compile(rb"(?i)1\.#(?:Q|S|I|J|R)[A-Z0-9+]*|nan\(\w*\)")
_NUMBER = rb"(?i:[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity))"


class TokenizedText:
    """The tokens of a text file, without its comments and blank lines.

    Tokens and lines are addressed by index. Lines joined by a trailing backslash count as one.
    `line_offset` is added to the line numbers in error messages.

    Attributes:
        first_tokens: The index of each line's first token.
        token_counts: The number of tokens on each line.
    """

    def __init__(self, data: bytes, line_offset: int = 0) -> None:
        if b"\0" in data:
            raise Error("expected text, but found binary data or UTF-16 (save it as UTF-8)")
        memory.check_available(_PEAK_BYTES_PER_BYTE * len(data), "parsing the file")
        self._line_offset = line_offset
        self._source = b"".join([b"\n", normalize_newlines(data), b"\n"])
        self._stripped = (
            _blank_matches(_CONTINUATION, _blank_matches(_COMMENT, self._source)) + b"\n"
        )
        self._bytes: Array = np.frombuffer(self._stripped, np.uint8)
        self._token_starts = np.append(find_token_starts(self._bytes <= SPACE), len(self._stripped))
        tokens_after_newline = np.searchsorted(
            self._token_starts, np.flatnonzero(self._bytes == ord("\n"))
        )
        counts = np.diff(tokens_after_newline)
        self.first_tokens: Array = tokens_after_newline[:-1][counts > 0]
        self.token_counts: Array = counts[counts > 0]
        self._line_starts: Array = self._token_starts[self.first_tokens]
        self._first_letters = self._bytes[self._line_starts] | _LOWER_CASE_BIT
        self._lines_by_keyword: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self.first_tokens)

    def find_lines(self, keyword: str) -> Array:
        """Return the indices of the lines whose first token is `keyword`, ignoring case."""
        if keyword not in self._lines_by_keyword:
            self._lines_by_keyword[keyword] = make_read_only(self._scan_lines(keyword))
        return self._lines_by_keyword[keyword]

    def _scan_lines(self, keyword: str) -> Array:
        lines = np.flatnonzero(self._first_letters == ord(keyword[0]))
        if not len(lines):
            return lines
        for offset, letter in enumerate(keyword[1:].encode(), 1):
            characters = self._bytes[self._line_starts[lines] + offset]
            lines = lines[(characters | _LOWER_CASE_BIT) == (letter | _LOWER_CASE_BIT)]
        return lines.compress(self._bytes[self._line_starts[lines] + len(keyword)] <= SPACE)

    def get_keyword(self, line: int) -> str:
        """Return the first token of `line`, in lower case."""
        return decode_name(self._get_token(self.first_tokens[line])).lower()

    def get_name(self, line: int) -> str:
        """Return the rest of `line` after its first token, keeping interior spaces."""
        start = self._line_starts[line] + len(self._get_token(self.first_tokens[line]))
        rest = self._source[start : self._stripped.index(b"\n", start)]
        return decode_name(
            _COMMENT_AFTER_NAME.sub(b"", _CONTINUATION.sub(b" ", rest).strip()).strip()
        )

    def get_arguments(self, lines: Array) -> Ragged:
        """Return the token indices of each line, without its first token."""
        sizes = self.token_counts[lines] - 1
        return Ragged(concatenate_ranges(self.first_tokens[lines] + 1, sizes), sizes)

    def parse_rows(self, lines: Array, widths: tuple[int, ...], *, finite: bool = True) -> Ragged:
        """Parse each line's arguments as numbers. Their count must be one of `widths`."""
        tokens, sizes = self.get_arguments(lines)
        values = self.parse_numbers(tokens, finite=finite)
        for row in np.flatnonzero(~np.logical_or.reduce([sizes == width for width in widths]))[:1]:
            expected_widths = " or ".join(map(str, widths))
            keyword = self.get_keyword(lines[row])
            raise self.make_line_error(
                lines[row], f"'{keyword}' needs {expected_widths} numbers, not {sizes[row]}"
            )
        return Ragged(values, sizes)

    def parse_row(self, line: int, widths: tuple[int, ...]) -> Array:
        """Like `parse_rows` for a single line, without the vectorization overhead."""
        first, count = self.first_tokens[line], self.token_counts[line]
        numbers = self._stripped[self._token_starts[first + 1] : self._token_starts[first + count]]
        values = try_parse_numbers(numbers, np.float64, count - 1)
        if values is not None and len(values) in widths and np.abs(values).max() <= MAX_MAGNITUDE:
            return values
        return self.parse_rows(np.array([line]), widths).values  # raises the error

    def parse_numbers(self, tokens: Array, *, finite: bool = True) -> Array:
        """Parse the token indices `tokens`, which must be ascending, as float64."""
        joined = self.join_tokens(tokens)
        values = try_parse_numbers(joined, np.float64, len(tokens))
        if values is None:
            joined = _MSVC_NON_FINITE.sub(b"nan", joined)
            values = try_parse_numbers(joined, np.float64, len(tokens))
        if values is None:
            raise self.make_mismatch_error(tokens, _NUMBER, "a number")
        if finite:
            for token in tokens[~(np.abs(values) <= MAX_MAGNITUDE)][:1]:
                raise self.make_token_error(token, _NON_FINITE_MESSAGE)
        return values

    def check_finite(self, values: Array, first_tokens: Array) -> None:
        """Raise unless NxC `values` are finite. Row i was parsed from token `first_tokens[i]`."""
        if not repair.is_finite(values):
            row, column = np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0]
            raise self.make_token_error(first_tokens[row] + column, _NON_FINITE_MESSAGE)

    def join_tokens(self, tokens: Array) -> bytes:
        """Concatenate ascending `tokens`, each with its trailing whitespace."""
        if not len(tokens):
            return b""
        if tokens[-1] - tokens[0] == len(tokens) - 1:  # contiguous
            return self._stripped[
                self._token_starts[tokens[0]] : self._token_starts[tokens[-1] + 1]
            ]
        breaks = np.flatnonzero(np.diff(tokens) > 1)
        run_firsts, run_lasts = tokens[np.append(0, breaks + 1)], tokens[np.append(breaks, -1)]
        run_bounds = self._token_starts[np.column_stack([run_firsts, run_lasts + 1]).ravel()]
        keep_mask: Array = np.repeat(np.arange(len(run_bounds) - 1) % 2 == 0, np.diff(run_bounds))
        return self._bytes[run_bounds[0] : run_bounds[-1]][keep_mask].tobytes()

    def make_line_error(self, line: int, message: str) -> Error:
        """Return an error prefixed with the 1-based line number in the file."""
        line_number = self._line_offset + self._source.count(b"\n", 0, self._line_starts[line])
        return Error(f"line {line_number}: {message}")

    def make_token_error(self, token: int, message: str) -> Error:
        """Return an error that quotes `token` and gives its line number."""
        line = int(np.searchsorted(self.first_tokens, token, side="right")) - 1
        return self.make_line_error(line, f"{decode_name(self._get_token(token)[:40])!r} {message}")

    def make_mismatch_error(self, tokens: Array, pattern: bytes, expected: str) -> Error:
        """Return an error for the first of `tokens` that does not match `pattern`."""
        joined = _MSVC_NON_FINITE.sub(b"nan", self.join_tokens(tokens))
        bad_match = re.search(rb"(?<!\S)(?!(?:%s)\s)\S+" % pattern, joined)
        preceding_count = len(joined[: bad_match.start()].split()) if bad_match else 0
        token = tokens[min(preceding_count, len(tokens) - 1)]
        hint = "; use decimal points, and spaces between numbers" * (b"," in self._get_token(token))
        return self.make_token_error(token, f"is not {expected}{hint}")

    def _get_token(self, token: int) -> bytes:
        return self._stripped[self._token_starts[token] : self._token_starts[token + 1]].rstrip()


def normalize_newlines(data: bytes) -> bytes:
    """Convert line ends to LF, and strip a UTF-8 BOM and a DOS end-of-file marker."""
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decode_name(name: bytes) -> str:
    """Decode UTF-8 with surrogate escapes, so that names in other encodings still compare equal."""
    return name.decode("utf-8", "surrogateescape")


def replace_surrogates(name: str) -> str:
    """Replace each surrogate (a byte that was not UTF-8) with U+FFFD, so that it can be printed."""
    return re.sub("[\ud800-\udfff]", "\ufffd", name)


def find_token_starts(is_separator: Array) -> Array:
    """Return the index of each non-separator byte that follows a separator."""
    return np.flatnonzero(is_separator[:-1] > is_separator[1:]) + 1


def try_parse_numbers(numbers: bytes, dtype: type[np.number], count: int) -> Array | None:
    """Parse exactly `count` whitespace-separated numbers, or return None."""
    # Older NumPy stops at a bad token with only a warning. The sentinel 0 proves a complete parse.
    with suppress(ValueError, DeprecationWarning):
        values = np.fromstring(numbers + b" 0", dtype, sep=" ")
        if len(values) == count + 1:
            return values[:-1]
    return None


def _blank_matches(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    """Replace each match with as many spaces, which preserves byte offsets."""
    return pattern.sub(lambda match: b" " * len(match[0]), text)
