"""Writes 6D pose datasets in BOP's scenewise format."""

import io
import json
import os
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.datasets.bop_models import ModelMesh, PosedModel, remove_scale
from ti_render.datasets.coco import CocoDocument, warn_if_empty
from ti_render.datasets.segments import encode_segments
from ti_render.datasets.silhouettes import measure_silhouette
from ti_render.datasets.writer import Cameras, DatasetWriter, move_directory, require_absent
from ti_render.film.frame import Frame
from ti_render.film.objects import Box, SeenObject
from ti_render.imaging import write
from ti_render.io.files import read_bytes
from ti_render.scene.cameras.models import Camera

_OUTPUTS = ("color", "depth", "objects")
_IMAGE_DIRECTORIES = ("rgb", "depth", "mask", "mask_visib")
_MAX_DEPTH_CODE = 65535
_MIN_EVALUATED_FRACTION = 0.1  # BOP's detection task ignores objects that are less visible
_MODEL_TOLERANCE = 1e-3  # of a model's size, within which two meshes count as the same
_NO_BOX = [-1, -1, -1, -1]
_validate_scene_id = validation.allow_none(validation.make_int_validator(0, 999_999))


class _ImageRecord(NamedTuple):
    """An image's entries in the three `scene_*.json` files, and the data of its images."""

    view: Frame
    camera: dict[str, Any]
    poses: list[dict[str, Any]]
    statistics: list[dict[str, Any]]
    objects: list[SeenObject]
    depth_codes: Array


class _StoredModel(NamedTuple):
    bounds: Array  # of `PosedModel.corners`
    info: dict[str, float]


class BopWriter(DatasetWriter):
    """Adds one scene, and its objects' models, to the BOP dataset in `directory`, on `close`.

    Each node with a label above 0 is an object, and its label is the `obj_id`.

    Args:
        split: The subdirectory, such as `train_pbr` or `test`.
        scene_id: By default the next unused one, which is set on `close`.
        millimeters_per_unit: The scene's unit of length; by default metres.
        depth_scale: The millimetres per step of the 16-bit depth images.
        image_format: `png` or `jpg`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        split: str = "train",
        scene_id: int | None = None,
        *,
        millimeters_per_unit: float = 1000.0,
        depth_scale: float = 1.0,
        image_format: str = "png",
    ) -> None:
        super().__init__(directory, image_format)
        if not (isinstance(split, str) and re.fullmatch(r"\w[\w.-]*", split)) or split == "models":
            raise Error(
                f"split must be a name such as 'train', not {validation.describe_value(split)}"
            )
        self.scene_id = _validate_scene_id(scene_id, "scene_id")
        self._split_directory = self.directory / split
        self._unit = validation.validate_positive(millimeters_per_unit, "millimeters_per_unit")
        self._depth_scale = validation.validate_positive(depth_scale, "depth_scale")
        self._tables: dict[str, dict[int, Any]] = {"camera": {}, "gt": {}, "gt_info": {}}
        self._coco, self._models = CocoDocument(), dict[int, _StoredModel]()
        if self.scene_id is not None:
            self._get_free_scene_directory(self.scene_id)
        self._create_directories("models", *(f"scene/{name}" for name in _IMAGE_DIRECTORIES))

    def add(self, frame: Frame, camera: Cameras) -> None:
        """Add an image, or each view of `frame`. The poses are those that `frame` was rendered in.

        Args:
            frame: With `color`, `depth` and `objects`.
            camera: The pinhole camera that rendered it. One for all views, or one for each.
        """
        views = self._pair_views(frame, camera, _OUTPUTS)
        # All are measured first, so that an invalid view adds none.
        for record in [self._measure_view(*pair) for pair in views]:
            try:
                self._write_view(record)
            except BaseException:
                self._has_failed = True
                raise

    def _measure_view(self, view: Frame, camera: Camera) -> _ImageRecord:
        lens = validation.make_type_validator(Camera)(camera, "camera").compute_lens(view.size)
        if lens.distortion is not None:
            raise Error("camera has lens distortion, but BOP's cameras are pinholes")
        K, camera_from_world = camera.intrinsics(view.size), camera.extrinsics()
        if np.abs(remove_scale(camera_from_world, "camera") - camera_from_world).max() > 1e-4:
            raise Error("camera has a scaled or mirrored pose, but BOP's poses are rigid")
        depth = view._get_host_array("depth")
        codes = np.rint(depth * np.float32(self._unit / self._depth_scale))
        codes = np.where(codes > _MAX_DEPTH_CODE, 0, codes).astype(np.uint16)  # as a sensor's range
        entry = {"cam_K": K.ravel().tolist(), "depth_scale": self._depth_scale}
        entry |= self._describe_pose(camera_from_world, "w2c")
        objects = [each for each in view.objects if each.label]
        record = _ImageRecord(view, entry, [], [], objects, codes)
        for seen in objects:
            model = PosedModel(seen)
            statistics = self._measure_object(seen, model, camera, record)
            self._store_model(seen, model)
            pose = self._describe_pose(camera_from_world @ model.world_from_model, "m2c")
            record.poses.append(pose | {"obj_id": seen.label})
            record.statistics.append(statistics)
        return record

    def _describe_pose(self, matrix: Array, suffix: str) -> dict[str, Any]:
        return {
            f"cam_R_{suffix}": matrix[:3, :3].ravel().tolist(),
            f"cam_t_{suffix}": (matrix[:3, 3] * self._unit).tolist(),
        }

    def _measure_object(
        self, seen: SeenObject, model: PosedModel, camera: Camera, record: _ImageRecord
    ) -> dict[str, Any]:
        visible_codes = record.depth_codes[seen.visible_mask]
        if not visible_codes.all():
            step = self._depth_scale / self._unit
            raise Error(
                f"node {seen.instance} is outside the depths from {step:g} to "
                f"{_MAX_DEPTH_CODE * step:g} that 16 bits hold: set millimeters_per_unit to the "
                "scene's unit, or change depth_scale"
            )
        pixel_count, box = measure_silhouette(seen, model, camera, record.view.size)
        visible_box = seen.visible_box
        return {
            "bbox_obj": _convert_box(box) if visible_box else _NO_BOX,
            "bbox_visib": _convert_box(visible_box) if visible_box else _NO_BOX,
            "px_count_all": pixel_count,
            "px_count_valid": int(np.count_nonzero(record.depth_codes[seen.whole_mask])),
            "px_count_visib": len(visible_codes),
            "visib_fract": len(visible_codes) / pixel_count,
        }

    def _store_model(self, seen: SeenObject, model: PosedModel) -> None:
        """Stage the model of a new label, or check that it is the one that the label has."""
        bounds = np.array([model.corners.min(axis=0), model.corners.max(axis=0)])
        if (stored := self._models.get(seen.label)) is None:
            mesh = ModelMesh(model, self._unit)
            stored = _StoredModel(bounds, mesh.compute_info())
            self._is_model_present(seen.label, stored.info, self._read_models_info())
            self._submit(mesh.save_ply, self._staging_directory / _get_model_name(seen.label))
            self._models[seen.label] = stored
        if np.abs(bounds - stored.bounds).max() > _MODEL_TOLERANCE * np.ptp(bounds, axis=0).max():
            raise Error(
                f"node {seen.instance} differs in shape or scale from an earlier object with label "
                f"{seen.label}, but a BOP model is rigid: use another label, and add an object of "
                "several meshes as one Scene"
            )

    def _write_view(self, record: _ImageRecord) -> None:
        image_id, view = self.image_count, record.view
        stem, scene_directory = f"{image_id:06d}", self._staging_directory / "scene"
        name = self._write_color(view, f"scene/rgb/{stem}")
        self._submit(_save_depth, record.depth_codes, scene_directory / f"depth/{stem}.png")
        self._submit(_save_masks, record.objects, scene_directory, stem)
        self._coco.add_image(image_id, name.removeprefix("scene/"), view.size)
        indices = np.full(view.size[::-1], -1, np.int32)
        for index, seen in enumerate(record.objects):
            seen.paint_visible_pixels(indices, index)
        for index, segment in encode_segments(indices).items():
            left, top, right, bottom = (seen := record.objects[index]).whole_box
            self._coco.add_annotation(
                seen.label,
                segment._replace(box=[left, top, right - left, bottom - top]),
                segment.counts.tolist(),
                ignore=record.statistics[index]["visib_fract"] < _MIN_EVALUATED_FRACTION,
            )
        entries = record.camera, record.poses, record.statistics
        for table, entry in zip(self._tables.values(), entries, strict=True):
            table[image_id] = entry
        self.image_count += 1

    def _read_models_info(self) -> dict[str, Any]:
        if not os.path.lexists(path := self.directory / "models/models_info.json"):
            return {}
        try:
            return dict(json.loads(read_bytes(path)))
        except (Error, TypeError, ValueError) as cause:
            raise Error(f"{path}: cannot read the dataset's models: {cause}") from cause

    def _is_model_present(self, label: int, info: dict[str, float], known: dict[str, Any]) -> bool:
        """Whether the dataset has a file for this model. Raises if it has another for `label`."""
        path, entry = self.directory / _get_model_name(label), known.get(str(label))
        if entry is None and not os.path.lexists(path):
            return False
        tolerance = 10 * _MODEL_TOLERANCE * info["diameter"]  # the user's may be decimated
        if not isinstance(entry, dict) or not all(
            isinstance(other := entry.get(key, value), int | float)
            and abs(other - value) <= tolerance
            for key, value in info.items()
        ):
            raise Error(
                f"{path} is never replaced, and models_info.json does not give it the size and "
                f"origin of the object with label {label} (diameter {info['diameter']:g} mm)"
            )
        return os.path.lexists(path)

    def _get_free_scene_directory(self, scene_id: int) -> Path:
        require_absent(path := self._split_directory / f"{scene_id:06d}", "choose another scene_id")
        return path

    def _commit(self) -> None:
        for name, table in (*self._tables.items(), ("gt_coco", self._coco.build_json())):
            self._write_json(f"scene/scene_{name}.json", table)
        for directory in (self._split_directory, self.directory / "models"):
            directory.mkdir(exist_ok=True)
        with FileLock(self.directory / ".lock"):  # other processes may be adding scenes
            if self.scene_id is None:
                names = [path.name for path in self._split_directory.iterdir()]
                used_ids = [int(name) for name in names if re.fullmatch("[0-9]{6}", name)]
                self.scene_id = max(used_ids, default=-1) + 1
            target = self._get_free_scene_directory(self.scene_id)
            self._commit_models()
            if not os.path.lexists(path := self.directory / "camera.json"):
                write.save_text(json.dumps(self._describe_sensor(), indent=2), path)
            move_directory(self._staging_directory / "scene", target)
        warn_if_empty(self._coco)

    def _commit_models(self) -> None:
        known = self._read_models_info()
        new_labels = [
            label
            for label, stored in self._models.items()
            if not self._is_model_present(label, stored.info, known)
        ]
        if new_labels:
            merged = {str(label): self._models[label].info for label in sorted(new_labels)} | known
            write.save_text(
                json.dumps(merged, indent=2), self.directory / "models/models_info.json"
            )
        for name in map(_get_model_name, new_labels):
            (self._staging_directory / name).rename(self.directory / name)

    def _describe_sensor(self) -> dict[str, Any]:
        """Return `camera.json`, from the first image."""
        fx, _, cx, _, fy, cy, *_ = self._tables["camera"][0]["cam_K"]
        size = {name: self._coco.images[0][name] for name in ("width", "height")}
        return {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "depth_scale": self._depth_scale} | size


def _get_model_name(label: int) -> str:
    return f"models/obj_{label:06d}.ply"


def _convert_box(box: Box) -> list[int]:
    """BOP's width and height run between the centres of the outermost pixels."""
    left, top, right, bottom = box
    return [left, top, right - 1 - left, bottom - 1 - top]


def _save_depth(codes: Array, path: Path) -> None:
    Image.fromarray(codes).save(path, **write.LDR_SAVE_OPTIONS[".png"])


def _save_masks(objects: list[SeenObject], scene_directory: Path, stem: str) -> None:
    for index, seen in enumerate(objects):
        amodal = _encode_mask(seen.whole_mask)
        visible = amodal if seen.visible_fraction == 1 else _encode_mask(seen.visible_mask)
        for name, data in (("mask", amodal), ("mask_visib", visible)):
            (scene_directory / f"{name}/{stem}_{index:06d}.png").write_bytes(data)


def _encode_mask(mask: Array) -> bytes:
    stream, image = io.BytesIO(), Image.fromarray(mask.view(np.uint8) * np.uint8(255))
    image.save(stream, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return stream.getvalue()
