"""Per-object visible and amodal masks, boxes and visible fractions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.scene.drawables import Drawable

Box = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class SeenObject:
    """A node that projects into the image, whether or not others occlude it.

    Boxes are (left, top, right, bottom), so that `image[top:bottom, left:right]` contains the mask.
    "Whole" means amodal: what the image would show of the node if it were alone.

    Attributes:
        truncation: The fraction of its silhouette that lies outside the image, from 0 to 1.
        world_matrix: The node's 4x4 matrix when the frame was rendered.
        parts: What the node drew, each with its world matrix. Pickling sets it to None.
    """

    instance: int
    label: int
    whole_box: Box
    truncation: float
    _size: Size = field(repr=False)
    _amodal_crop: Array = field(repr=False)  # both masks are cropped to `whole_box`
    _visible_crop: Array = field(repr=False)
    world_matrix: Array = field(repr=False, default_factory=lambda: np.eye(4))
    parts: tuple[tuple[Drawable, Array], ...] | None = field(repr=False, default=None)

    @classmethod
    def from_masks(
        cls,
        instance: int,
        label: int,
        size: Size,
        top_left: tuple[int, int],
        amodal_mask: Array,
        visible_mask: Array,
        outside_area: float,
    ) -> "SeenObject | None":
        """Build from cropped masks whose first pixel is at `top_left`.

        `outside_area` is the silhouette's area beyond the image, in pixels. Returns None if the
        masks are empty.
        """
        if (box := compute_mask_box(amodal_mask, (0, 0))) is None:
            return None
        crop = (slice(box[1], box[3]), slice(box[0], box[2]))
        image_box = compute_mask_box(amodal_mask, top_left)
        assert image_box is not None
        truncation = outside_area / (outside_area + np.count_nonzero(amodal_mask))
        crops = amodal_mask[crop].copy(), visible_mask[crop].copy()
        return cls(instance, label, image_box, float(truncation), size, *crops)

    @property
    def visible_box(self) -> Box | None:
        """The box of its visible pixels; None if it is fully occluded."""
        return compute_mask_box(self._visible_crop, self.whole_box[:2])

    @property
    def visible_fraction(self) -> float:
        """Its visible pixel count divided by its amodal pixel count, within the image."""
        return float(self._visible_crop.sum() / self._amodal_crop.sum())

    @property
    def whole_mask(self) -> Array:
        """HxW bool."""
        return self._expand_to_image(self._amodal_crop)

    @property
    def visible_mask(self) -> Array:
        """HxW bool."""
        return self._expand_to_image(self._visible_crop)

    def paint_visible_pixels(self, image: Array, value: int) -> None:
        """Set `image[visible_mask] = value`, without building the full mask."""
        left, top, right, bottom = self.whole_box
        image[top:bottom, left:right][self._visible_crop] = value

    def __getstate__(self) -> dict[str, Any]:
        """Keep meshes and textures out of a frame that is sent to another process."""
        return vars(self) | {"parts": None}

    def _expand_to_image(self, crop: Array) -> Array:
        mask, (left, top, right, bottom) = np.zeros(self._size[::-1], bool), self.whole_box
        mask[top:bottom, left:right] = crop
        return mask


def compute_mask_box(mask: Array, top_left: tuple[int, int]) -> Box | None:
    columns, rows = (np.flatnonzero(mask.any(axis=axis)) + top_left[axis] for axis in (0, 1))
    return (
        (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
        if len(rows)
        else None
    )
