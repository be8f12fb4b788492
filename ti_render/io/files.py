"""Reads a model file, and resolves the files that it references within the allowed directories."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PureWindowsPath

from ti_render.core import memory, source_files
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging.read import read_image
from ti_render.io.read_policy import ReadPolicy
from ti_render.scene.texture import Texture, Wrap

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_MAX_DECODER_THREADS = 8

type FileSignature = list[int] | None
_input_signatures: ContextVar[dict[Path, FileSignature] | None] = ContextVar(
    "input_signatures", default=None
)


def get_file_signature(path: Path) -> FileSignature:
    """Return [size in bytes, mtime in nanoseconds], or None if `path` does not exist."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


@contextmanager
def record_input_files() -> Iterator[dict[Path, FileSignature]]:
    """Record every path that loads in this context look up, with its signature before the read."""
    signatures: dict[Path, FileSignature] = {}
    token = _input_signatures.set(signatures)
    try:
        yield signatures
    finally:
        _input_signatures.reset(token)


def read_bytes(path: Path) -> bytes:
    """Return the contents of a regular file."""
    try:
        require_regular_file(path)
        memory.check_available(path.stat().st_size, "the file")
        return path.read_bytes()
    except (OSError, ValueError) as cause:
        raise Error(_format_cause(cause)) from cause


class ModelFiles:
    """Resolves the files that a model references, and collects the warnings of its load.

    Every lookup obeys the `ReadPolicy`, and protects the file from being overwritten by an output.

    Attributes:
        model_path: The model file, as the user gave it.
        policy: Shared with the model that references this one, if any.
        warnings: One message for each part of the model that was skipped.
        protected_references: The arguments of every call of `protect_file`.
        executor: Decodes images while the model is parsed. `close` shuts it down.
    """

    def __init__(
        self, model_path: Path, root: Path | None, policy: ReadPolicy | None = None
    ) -> None:
        self.model_path, self.root = model_path, root
        self.warnings: list[str] = []
        self.model_directory = model_path.absolute().parent.resolve()
        self.policy = policy or ReadPolicy(self.model_directory, root)
        self.protected_references: set[tuple[str, Path]] = set()
        self._names_by_directory: dict[Path, dict[str, str]] = {}
        self._textures: dict[tuple[Path, Wrap], Texture] = {}
        self._decode_futures: dict[Path, Future[Array]] = {}
        self.executor = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DECODER_THREADS))
        self._signatures = _input_signatures.get()
        self._record_input(model_path.absolute())
        source_files.register_source(model_path)

    def close(self) -> None:
        self.executor.shutdown(cancel_futures=True)

    def add_warning(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def adopt_inputs(self, signatures: dict[Path, FileSignature]) -> None:
        """Record and protect the files that another process looked up for this model."""
        for path, signature in signatures.items():
            source_files.register_source(path)
            if self._signatures is not None:
                self._signatures.setdefault(path, signature)

    def find_data_file(self, name: str) -> Path:
        """Return the path of a material library or a glTF buffer."""
        return self._find_file(name, self.model_directory)

    def find_image(self, name: str, directory: Path | None = None) -> Path:
        """Return the path of an image, searching `directory` and then the model's directory."""
        return self._find_file(name, directory or self.model_directory).resolve()

    def find_in_directories(self, name: str, directories: Iterable[Path]) -> Path:
        """Return the first allowed file at the relative path `name` in one of `directories`."""
        is_refused = False
        try:
            for directory in directories:
                path = self._join_ignoring_case(directory, PureWindowsPath(name).parts)
                if not self.policy.allows(path.resolve()):
                    is_refused |= path.exists()
                    continue
                self._record_input(path)
                if path.exists():
                    source_files.register_source(path)
                    return path
        except (OSError, ValueError, RuntimeError) as cause:
            raise Error(_format_cause(cause)) from cause
        raise Error(f"it {self.policy.describe_refusal()}" if is_refused else "no such file")

    def protect_file(self, name: str, directory: Path | None = None) -> None:
        """Keep outputs from overwriting a referenced file, whether or not it is then read."""
        reference = name, directory or self.model_directory
        if reference in self.protected_references or _URL.match(name):
            return
        self.protected_references.add(reference)
        with suppress(OSError, ValueError):
            for path in self._list_candidates(*reference):
                source_files.register_source(path)

    def prefetch_image(self, name: str, directory: Path | None = None) -> None:
        """Start decoding an image in the background. `load_texture` reports any error."""
        with suppress(Error):
            path = self.find_image(name, directory)
            if path not in self._decode_futures:
                self._decode_futures[path] = self.executor.submit(read_image, path)

    def load_texture(
        self, name: str, directory: Path | None = None, wrap: Wrap = "repeat"
    ) -> Texture | None:
        """Return the texture that a file in `directory` references, or None after a warning."""
        try:
            path = self.find_image(name, directory)
            if (path, wrap) not in self._textures:
                pixels = (
                    self._decode_futures[path].result()
                    if path in self._decode_futures
                    else read_image(path)
                )
                self._textures[path, wrap] = Texture(pixels, wrap=wrap)
            return self._textures[path, wrap]
        except Error as cause:
            self.add_warning(f"texture '{name}' is skipped: {cause}")
            return None

    def _record_input(self, path: Path) -> None:
        if self._signatures is not None:
            self._signatures.setdefault(path, get_file_signature(path))

    def _find_file(self, name: str, directory: Path) -> Path:
        if _URL.match(name):
            raise Error("URLs are never fetched")
        self.protect_file(name, directory)
        try:
            candidates = self._list_candidates(name, directory)
            allowed = [path for path in candidates if self.policy.allows(path.resolve())]
            for path in allowed:
                self._record_input(path)
                if path.exists():
                    return path
        except (OSError, ValueError, RuntimeError) as cause:  # RuntimeError: a symlink loop
            raise Error(_format_cause(cause)) from cause
        if candidates[0] not in allowed:
            raise Error(f"it {self.policy.describe_refusal()}")
        literal_path = Path(name.strip('"'))
        if literal_path.is_absolute() and not self.policy.allows(literal_path):
            refusal = self.policy.describe_refusal()
            raise Error(f"no such file beside the model, and the absolute path {refusal}")
        raise Error("no such file")

    def _list_candidates(self, name: str, directory: Path) -> list[Path]:
        """Return the paths that `name` may refer to, in search order."""
        name = name.strip('"')
        windows_path = PureWindowsPath(name)  # accepts both / and \ as separators
        parts = (windows_path.name,) if windows_path.anchor else windows_path.parts
        search_directories = dict.fromkeys([directory, self.model_directory])
        candidates = [self._join_ignoring_case(base, parts) for base in search_directories]
        if windows_path.anchor and self.policy.allows(Path(name)) and Path(name).exists():
            candidates.insert(0, Path(name))
        return candidates

    def _join_ignoring_case(self, directory: Path, parts: tuple[str, ...]) -> Path:
        """`directory` joined with `parts`, in the letter case that they have on disk."""
        path = directory
        for part in parts:
            if not (path / part).exists():
                part = self._list_names(path).get(part.casefold(), part)
            path /= part
        return path

    def _list_names(self, directory: Path) -> dict[str, str]:
        """Maps each case-folded name in `directory` to the first such name in sorted order."""
        if directory not in self._names_by_directory:
            names: list[str] = []
            with suppress(OSError):
                names = sorted((entry.name for entry in directory.iterdir()), reverse=True)
            self._names_by_directory[directory] = {name.casefold(): name for name in names}
        return self._names_by_directory[directory]


def require_regular_file(path: Path) -> None:
    """Reject non-regular files: opening a pipe can block, and a device can be endless."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise Error("it is a directory" if stat.S_ISDIR(mode) else "it is not a regular file")


def _format_cause(cause: Exception) -> str:
    return str(getattr(cause, "strerror", None) or cause)
