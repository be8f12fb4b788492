"""Writes instance segmentation datasets in COCO's format."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.datasets.segments import Segment, compress_counts, encode_segments
from ti_render.datasets.writer import Cameras, DatasetWriter, move_directory, require_absent
from ti_render.film.frame import Frame
from ti_render.scene.cameras.description import describe_camera

_LABEL_BITS = 31
_ANNOTATIONS_NAME, _IMAGES_NAME = "annotations.json", "images"
_validate_category_id = validation.make_int_validator(1)


class CocoDocument:
    """The contents of one annotation file."""

    def __init__(self) -> None:
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add_image(self, image_id: int, file_name: str, size: Size, **extras: Any) -> None:
        entry = {"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]}
        self.images.append(entry | extras)

    def add_annotation(self, label: int, segment: Segment, counts: Any, **extras: Any) -> None:
        """Annotate the last image. `counts` is the segment's, as a list or as a string."""
        image = self.images[-1]
        entry = {
            "id": len(self.annotations) + 1,  # pycocotools reads a match with ID 0 as no match
            "image_id": image["id"],
            "category_id": label,
            "iscrowd": 0,
            "area": segment.area,
            "bbox": segment.box,
            "segmentation": {"size": [image["height"], image["width"]], "counts": counts},
        }
        self.annotations.append(entry | extras)

    def build_json(self, categories: Mapping[int, str] | None = None) -> dict[str, Any]:
        """Without `categories`, each label that occurs is one, named by its number."""
        if categories is None:
            categories = {
                each["category_id"]: str(each["category_id"]) for each in self.annotations
            }
        return {
            "info": {"description": "Rendered with ti_render"},
            "licenses": [],
            "categories": [
                {"id": label, "name": name, "supercategory": "object"}
                for label, name in sorted(categories.items())
            ],
            "images": self.images,
            "annotations": self.annotations,
        }


class CocoWriter(DatasetWriter):
    """Writes `images/` and `annotations.json`, which appear in `directory` only on `close`.

    Each visible node with a label above 0 is an annotation, and its label is the category's ID.

    Args:
        categories: Maps the labels to annotate to their names. By default all are annotated.
        image_format: `png` or `jpg`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        categories: Mapping[int, str] | None = None,
        *,
        image_format: str = "png",
    ) -> None:
        super().__init__(directory, image_format)
        self._categories = None if categories is None else _validate_categories(categories)
        self._document = CocoDocument()
        self._check_targets()
        self._create_directories(_IMAGES_NAME)

    def add(self, frame: Frame, camera: Cameras | None = None) -> None:
        """Add an image, or each view of `frame`.

        Args:
            frame: With `color`, and either `instance` and `label`, or `objects`.
            camera: If given, it is recorded with the image. One for all views, or one for each.
        """
        has_objects = isinstance(frame, Frame) and "objects" in frame
        outputs = ("color", "objects") if has_objects else ("color", "instance", "label")
        views = [
            (view, {} if each is None else {"camera": describe_camera(each, view.size)})
            for view, each in self._pair_views(frame, camera, outputs)
        ]
        for view, extras in views:
            name = self._write_color(view, f"{_IMAGES_NAME}/{self.image_count:06d}")
            segments = encode_segments(_compute_object_keys(view))
            self.image_count += 1
            file_name = name.removeprefix(f"{_IMAGES_NAME}/")
            self._document.add_image(self.image_count - 1, file_name, view.size, **extras)
            for key, segment in segments.items():
                label = key & (1 << _LABEL_BITS) - 1
                if label and (self._categories is None or label in self._categories):
                    self._document.add_annotation(label, segment, compress_counts(segment.counts))

    def _check_targets(self) -> None:
        for name in (_ANNOTATIONS_NAME, _IMAGES_NAME):
            require_absent(self.directory / name, "choose another directory")

    def _commit(self) -> None:
        self._write_json(_ANNOTATIONS_NAME, self._document.build_json(self._categories))
        self._check_targets()
        move_directory(self._staging_directory / _IMAGES_NAME, self.directory / _IMAGES_NAME)
        (self._staging_directory / _ANNOTATIONS_NAME).rename(self.directory / _ANNOTATIONS_NAME)
        warn_if_empty(self._document)


def warn_if_empty(document: CocoDocument) -> None:
    if not document.annotations:
        message = "the dataset has no annotations: only nodes with a label above 0 are annotated"
        warnings.warn(message, stacklevel=4)


def _validate_categories(value: Any) -> dict[int, str]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value.values()):
        raise Error(f"categories must map labels to names, not {validation.describe_value(value)}")
    return {
        _validate_category_id(key, "a label in categories"): name for key, name in value.items()
    }


def _compute_object_keys(view: Frame) -> Array:
    """Return HxW int64: a node's ID above `_LABEL_BITS` of its label, or negative for none."""
    if "instance" in view and "label" in view:
        instance, label = view._get_host_array("instance"), view._get_host_array("label")
        return np.asarray(instance.astype(np.int64) << _LABEL_BITS | label)
    keys = np.full(view.size[::-1], -1, np.int64)
    for each in view.objects:
        each.paint_visible_pixels(keys, each.instance << _LABEL_BITS | each.label)
    return keys
