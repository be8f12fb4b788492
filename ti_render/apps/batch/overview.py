"""Collects the first view of each model into named thumbnails, and into a contact sheet."""

import itertools
import math
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ti_render.apps.batch import output_files
from ti_render.apps.batch.job import get_relative_directory
from ti_render.apps.batch.manifest import Manifest
from ti_render.imaging.write import translate_write_errors

_MAX_NAME_BYTES = 200
_MODELS_PER_PAGE = 100
_MAX_CELL_SIZE, _MIN_CELL_WIDTH, _GAP, _LABEL_HEIGHT, _FONT_SIZE = 256, 128, 8, 24, 13
_PAGE_COLOR, _CELL_COLOR, _TEXT_COLOR, _FAILURE_COLOR = "#ffffff", "#e4e6e9", "#202124", "#b3261e"


def choose_model_names(model_paths: Sequence[Path]) -> dict[Path, str]:
    """Return a file stem for each model, unique even on a case-insensitive file system.

    Models that share a stem also get their extensions, or else their parent directories' names.
    """
    names = {path: _sanitize_name(path.stem) for path in model_paths}
    stem_counts = Counter(path.with_suffix("") for path in model_paths)
    for depth in range(5):
        counts = Counter(name.casefold() for name in names.values())
        for path in [path for path, name in names.items() if counts[name.casefold()] > 1]:
            leaf = path.name if stem_counts[path.with_suffix("")] > 1 else path.stem
            names[path] = _sanitize_name("_".join([*path.parts[1:][-1 - depth : -1], leaf]))
    counts = Counter(name.casefold() for name in names.values())
    return {
        path: name if counts[name.casefold()] == 1 else get_relative_directory(path).name
        for path, name in names.items()
    }


def _sanitize_name(text: str) -> str:
    name = re.sub(r"[^\w. -]+", "_", unicodedata.normalize("NFC", text))
    return name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "_"


def write_thumbnails(image_paths: Mapping[str, Path | None], directory: Path) -> None:
    """Copy each model's image under its name. A model that failed has None, and gets no file."""
    with (
        output_files.stage_outputs(directory, Manifest()) as staging_directory,
        translate_write_errors(directory),
    ):
        for name, image_path in image_paths.items():
            if image_path is not None:
                shutil.copyfile(image_path, staging_directory / f"{name}{image_path.suffix}")


def write_contact_sheet(image_paths: Mapping[str, Path | None], directory: Path) -> None:
    """Write labelled grids of the images, in alphabetical order."""
    entries = sorted(image_paths.items(), key=lambda entry: entry[0].casefold())
    with (
        output_files.stage_outputs(directory, Manifest()) as staging_directory,
        translate_write_errors(directory),
    ):
        for number, page in enumerate(itertools.batched(entries, _MODELS_PER_PAGE), 1):  # noqa: B911
            images = {name: _read_reduced_image(path) if path else None for name, path in page}
            _draw_page(images).save(staging_directory / f"page_{number:03}.png")


def _read_reduced_image(path: Path) -> Image.Image:
    with Image.open(path) as file:
        image = file.convert("RGBA")
    image.thumbnail((_MAX_CELL_SIZE, _MAX_CELL_SIZE), Image.Resampling.LANCZOS)
    return image


def _draw_page(images: Mapping[str, Image.Image | None]) -> Image.Image:
    sizes = [image.size for image in images.values() if image is not None]
    cell_width = max([_MIN_CELL_WIDTH, *(width for width, _ in sizes)])
    cell_height = max([_LABEL_HEIGHT, *(height for _, height in sizes)])
    column_count = math.ceil(math.sqrt(len(images)))
    row_count = math.ceil(len(images) / column_count)
    step_x, step_y = cell_width + _GAP, cell_height + _LABEL_HEIGHT + _GAP
    page = Image.new("RGB", (_GAP + column_count * step_x, _GAP + row_count * step_y), _PAGE_COLOR)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(_FONT_SIZE)
    for index, (name, image) in enumerate(images.items()):
        left, top = _GAP + index % column_count * step_x, _GAP + index // column_count * step_y
        center_x, center_y = left + cell_width // 2, top + cell_height // 2
        page.paste(_CELL_COLOR, (left, top, left + cell_width, top + cell_height))
        if image is None:
            draw.text((center_x, center_y), "failed", _FAILURE_COLOR, font, anchor="mm")
        else:
            page.paste(image, (center_x - image.width // 2, center_y - image.height // 2), image)
        label, kept_count = name, len(name) // 2
        while font.getlength(label) > cell_width and kept_count > 1:
            kept_count -= 1
            label = f"{name[:kept_count]}...{name[-kept_count:]}"
        label_y = top + cell_height + _LABEL_HEIGHT // 2
        draw.text((center_x, label_y), label, _TEXT_COLOR, font, anchor="mm")
    return page


WRITERS = {"thumbnails": write_thumbnails, "contact_sheet": write_contact_sheet}
"""By the name of the argument of `batch`, which is also that of the directory."""
