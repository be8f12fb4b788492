"""Reads the cameras and images of a COLMAP model, as text or binary."""

import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ti_render.core import source_files, transforms
from ti_render.core.errors import Error
from ti_render.io.cameras.calibration import Calibration, validate_float_size
from ti_render.io.files import require_regular_file
from ti_render.scene.cameras.models import Camera

# Each model's parameters, in the order of COLMAP's model IDs. A term has OpenCV's name only if it
# has OpenCV's meaning.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 k3 k4 k5 k6 p1 p2 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k",
    "DIVISION": "fx fy cx cy k",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}
_OBSERVATION_BYTES = 24  # x, y and a 3D point's ID
_IMAGE_FIELD_COUNT = 10
_MAX_NAME_BYTES = 4096
_DECLARED_COUNT = re.compile(rb"# Number of images: (\d{1,18})")


class _Image(NamedTuple):
    pose: Sequence[float]  # of `camera_from_world`: a quaternion with w first, and a translation
    camera_id: int
    name: str


def read_model(directory: Path, suffix: str) -> dict[str, Camera]:
    """Return the cameras sorted by image name. `suffix` is `.bin` or `.txt`."""
    is_binary = suffix == ".bin"
    with _map_file(directory / f"cameras{suffix}") as data:
        calibrations = dict((_read_binary_cameras if is_binary else _read_text_cameras)(data))
    cameras: dict[str, Camera] = {}
    with _map_file(directory / f"images{suffix}") as data:
        for pose, camera_id, name in (_read_binary_images if is_binary else _read_text_images)(
            data
        ):
            if camera_id not in calibrations:
                raise Error(f"image '{name}' has camera {camera_id}, which is not defined")
            if name in cameras:
                raise Error(f"image '{name}' is listed twice")
            w, x, y, z, *translation = pose
            matrix = transforms.transform(translation, transforms.Quaternion(x, y, z, w))
            cameras[name] = calibrations[camera_id].create_camera(matrix)
    return dict(sorted(cameras.items()))


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    """Map the file, since most of a large one is 2D points, which are skipped."""
    try:
        require_regular_file(path)
        source_files.register_source(path)
        if not path.stat().st_size:
            raise Error("the file is empty")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except (Error, OSError) as cause:
        raise Error(f"{path.name}: {getattr(cause, 'strerror', None) or cause}") from cause


def _create_calibration(
    model: str, width: Any, height: Any, values: Sequence[float]
) -> Calibration:
    if model not in _MODELS:
        raise Error(f"unknown camera model {model[:40]!r}")
    if len(values) != len(names := _MODELS[model].split()):
        raise Error(f"the {model} model has {len(names)} parameters, not {len(values)}")
    return Calibration(
        model, validate_float_size(width, height), dict(zip(names, values, strict=True))
    )


def _unpack(data: mmap.mmap, layout: str) -> tuple[Any, ...]:
    chunk = data.read(size := struct.calcsize(layout))
    if len(chunk) < size:
        raise Error("the file is truncated")
    return struct.unpack(layout, chunk)


def _iterate_records(data: mmap.mmap) -> Iterator[int]:
    """Yield once for each declared record, and then check that the file has ended."""
    yield from range(_unpack(data, "<Q")[0])
    if extra_count := len(data) - data.tell():
        raise Error(f"{extra_count:,} bytes follow the last record")


def _read_binary_cameras(data: mmap.mmap) -> Iterator[tuple[int, Calibration]]:
    for _ in _iterate_records(data):
        camera_id, model_id, width, height = _unpack(data, "<IIQQ")
        if model_id >= len(_MODELS):
            raise Error(f"unknown camera model {model_id}")
        model = list(_MODELS)[model_id]
        values = _unpack(data, f"<{len(_MODELS[model].split())}d")
        yield camera_id, _create_calibration(model, width, height, values)


def _read_binary_images(data: mmap.mmap) -> Iterator[_Image]:
    for _ in _iterate_records(data):
        _, *pose, camera_id = _unpack(data, "<I7dI")
        if (end := data.find(b"\0", data.tell(), data.tell() + _MAX_NAME_BYTES)) < 0:
            raise Error("the file is truncated, or an image's name has no end")
        name, observation_count = _unpack(data, f"<{end - data.tell()}sxQ")
        if (next_offset := data.tell() + observation_count * _OBSERVATION_BYTES) > len(data):
            raise Error("the file is truncated")
        data.seek(next_offset)
        yield _Image(pose, camera_id, name.decode(errors="surrogateescape"))


def _iterate_lines(data: mmap.mmap) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and at most ten fields, except for comments and empty lines."""
    for number, line in enumerate(iter(data.readline, b""), 1):
        if (text := line.decode("utf-8-sig", "surrogateescape").strip()) and text[0] != "#":
            yield number, text.split(maxsplit=_IMAGE_FIELD_COUNT - 1)


@contextmanager
def _add_line_number(number: int, layout: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, Error) as cause:
        detail = cause if isinstance(cause, Error) else f"expected {layout}"
        raise Error(f"line {number}: {detail}") from cause


def _read_text_cameras(data: mmap.mmap) -> Iterator[tuple[int, Calibration]]:
    for number, fields in _iterate_lines(data):
        with _add_line_number(number, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS"):
            camera_id, model, *numbers = " ".join(fields).split()
            width, height, *values = map(float, numbers)
            entry = int(camera_id), _create_calibration(model.upper(), width, height, values)
        yield entry


def _read_text_images(data: mmap.mmap) -> Iterator[_Image]:
    """An image's line of 2D points may be empty, or be left out by a script."""
    declared, count, previous_number = _DECLARED_COUNT.search(data[:1024]), 0, -1
    for number, fields in _iterate_lines(data):
        if number == previous_number + 1 and _is_observation_list(fields):
            continue
        with _add_line_number(number, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"):
            _, qw, qx, qy, qz, tx, ty, tz, camera_id, name = fields
            image = _Image([*map(float, (qw, qx, qy, qz, tx, ty, tz))], int(camera_id), name)
        yield image
        count, previous_number = count + 1, number
    # Users delete images from the file and leave its header, so only a missing line end counts.
    if declared and count < int(declared[1]) and data[-1:] != b"\n":
        raise Error(f"the file is truncated: it holds {count} of {int(declared[1])} images")


def _is_observation_list(fields: list[str]) -> bool:
    """Whether a line holds (X, Y, POINT3D_ID) triples. An image's tenth field is its name."""
    if len(fields) < _IMAGE_FIELD_COUNT:
        return True
    return re.match(r"[-+.\de]+\s+[-+.\d]", fields[-1]) is not None
