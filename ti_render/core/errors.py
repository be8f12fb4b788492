"""The exception and the warning that ti_render raises, and the escaping of untrusted text."""

import re

# C0 and C1 controls, DEL, the line and paragraph separators, the bidirectional embeddings,
# overrides and isolates, and the surrogates that represent undecodable bytes in a file name.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` as one printable line, with control characters written as `\n` or `\x1b`.

    Backslashes are kept, so Windows paths stay readable and escaping twice changes nothing.
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class _EscapedException(Exception):
    """Messages quote file names and file contents, and tracebacks print them to a terminal."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class Error(_EscapedException):
    """Bad input, a missing backend or a missing display. The message names the cause."""


class AssetWarning(_EscapedException, UserWarning):
    """A model loaded, but without something that it refers to, such as a texture."""
