"""Reads Niantic's SPZ: quantised Gaussian splats, in gzip (versions 1 to 3) or Zstandard (4)."""

import gzip
import io
import itertools
import math
import struct
import zlib
from typing import NamedTuple

import numpy as np
from backports import zstd

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.faces import make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.text import replace_surrogates
from ti_render.scene.scene import Scene
from ti_render.scene.splats import SH_COEFFICIENT_COUNTS, GaussianSplats

_MAGIC = b"NGSP"
_HEADER, _TOC_ENTRY = struct.Struct("<4sIIBBBB"), struct.Struct("<QQ")
_IS_ANTIALIASED = 1
_COLOR_SCALE = 0.15


class _Header(NamedTuple):
    magic: bytes
    version: int
    splat_count: int
    sh_degree: int
    fractional_bits: int
    flags: int
    stream_count: int

    @property
    def row_sizes(self) -> list[int]:
        """The bytes per splat of positions, opacities, colours, scales, rotations and harmonics."""
        position_size, rotation_size = 6 if self.version == 1 else 9, 3 + (self.version > 2)
        return [position_size, 1, 3, 3, rotation_size, 3 * ((self.sh_degree + 1) ** 2 - 1)]


def read(data: bytes, files: ModelFiles) -> Scene:
    try:
        header, streams = _read_streams(data)
    except (OSError, EOFError, struct.error, zlib.error, zstd.ZstdError) as cause:
        raise Error(f"the SPZ data is truncated or corrupt: {cause}") from cause
    positions, opacities, colors, scales, rotations, harmonics = streams
    coefficient_count = min((header.sh_degree + 1) ** 2, SH_COEFFICIENT_COUNTS[-1])
    if header.sh_degree == 4:
        files.add_warning("spherical harmonics of degree 4 are ignored")
    sh_coefficients = np.hstack([colors, harmonics[:, : 3 * coefficient_count - 3]], dtype="f4")
    sh_coefficients -= 128
    sh_coefficients /= 128
    sh_coefficients[:, :3] = (colors / np.float32(255) - 0.5) / _COLOR_SCALE
    splats = GaussianSplats(
        _decode_positions(positions, header),
        np.exp(scales / np.float32(16) - 10),
        _decode_smallest_three(rotations) if header.version > 2 else _decode_first_three(rotations),
        opacities[:, 0] / np.float32(255),
        sh_coefficients.reshape(len(positions), -1, 3),
        antialiased=bool(header.flags & _IS_ANTIALIASED),
    )
    scene = Scene()
    scene.add(splats, name=replace_surrogates(files.model_path.stem))
    return scene


def _read_streams(data: bytes) -> tuple[_Header, list[Array]]:
    """Return the header, and NxC bytes for each of its `row_sizes`."""
    file = io.BytesIO(data) if data.startswith(_MAGIC) else gzip.GzipFile(fileobj=io.BytesIO(data))
    header = _Header(*_HEADER.unpack(file.read(_HEADER.size)))
    if header.magic != _MAGIC:
        raise Error("it is not an SPZ file")
    if header.version not in ((4,) if data.startswith(_MAGIC) else (1, 2, 3)):
        raise Error(f"SPZ version {header.version} is not supported")
    if header.sh_degree > 4:
        raise Error(f"the degree of spherical harmonics must be at most 4, not {header.sh_degree}")
    if not header.splat_count:
        raise make_empty_model_error()
    ExpansionBudget(len(data)).reserve(
        4 * sum(header.row_sizes) * header.splat_count, f"a count of {header.splat_count:,} splats"
    )
    sources = itertools.repeat(file) if header.version < 4 else iter(_open_streams(data, header))
    streams = []
    for row_size in header.row_sizes:
        size = row_size * header.splat_count
        stream = next(sources, io.BytesIO()).read(size)
        if len(stream) < size:
            raise Error(f"the data of its {header.splat_count:,} splats is truncated")
        streams.append(np.frombuffer(stream, np.uint8).reshape(header.splat_count, row_size))
    return header, streams


def _open_streams(data: bytes, header: _Header) -> list[io.BufferedIOBase]:
    """Return a reader of each Zstandard stream in the table of contents."""
    (toc_start,) = struct.unpack_from("<I", data, _HEADER.size)
    toc_end = toc_start + header.stream_count * _TOC_ENTRY.size
    sizes = (size for size, _ in _TOC_ENTRY.iter_unpack(data[toc_start:toc_end]))
    ranges = itertools.pairwise(itertools.accumulate(sizes, initial=toc_end))
    return [zstd.ZstdFile(io.BytesIO(data[start:end])) for start, end in ranges]


def _decode_positions(rows: Array, header: _Header) -> Array:
    if header.version == 1:
        return rows.view("<f2")
    words = np.zeros((len(rows), 3, 4), np.uint8)
    words[..., 1:] = rows.reshape(-1, 3, 3)  # as the high bytes, which keeps the sign
    return np.asarray(np.ldexp(words.view("<i4")[..., 0], -8 - header.fractional_bits), np.float32)


def _compute_missing_component(others: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", others, others), 0)))


def _decode_first_three(rows: Array) -> Array:
    vectors = rows / np.float32(127.5) - 1
    return np.column_stack([vectors, _compute_missing_component(vectors)])


def _decode_smallest_three(rows: Array) -> Array:
    """From its top, a word has the largest component's index, then each other's sign and 9 bits."""
    words = rows.view("<u4")
    fields = words >> np.array([20, 10, 0], np.uint32)
    others = np.asarray(fields & 511, np.float32) * (math.sqrt(0.5) / 511)
    others[fields & 512 != 0] *= -1
    is_largest, rotations = words >> 30 == np.arange(4), np.empty((len(rows), 4), np.float32)
    rotations[is_largest], rotations[~is_largest] = (
        _compute_missing_component(others),
        others.ravel(),
    )
    return rotations
