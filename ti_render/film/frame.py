"""The result of a render."""

import copy
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.film.composite import composite_over_photo, is_photo_batch, load_photo
from ti_render.film.saving import FrameExportMixin
from ti_render.imaging import write
from ti_render.imaging.metadata import DisplayMetadata, convert_profile
from ti_render.scene.texture import Pixels

SHADED_OUTPUTS = ("color", "radiance")
HIT_OUTPUTS = ("depth", "distance", "label", "instance", "triangle", "barycentric")
SURFACE_OUTPUTS = ("position", "normal", "albedo", "uv", "flow")
OUTPUTS = *SHADED_OUTPUTS, *HIT_OUTPUTS, *SURFACE_OUTPUTS, "objects"

_validate_output_name = validation.make_choice_validator(*OUTPUTS)


def validate_output_names(value: Any, name: str) -> tuple[str, ...]:
    """Validate one output name or several, and return them as a tuple."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    items = validation.validate_bounded_list(value if is_collection else [value], name)
    names = tuple(_validate_output_name(each, name) for each in items)
    if not names:
        raise Error(f"{name} must name at least one output, not {value!r}")
    return names


class Frame(FrameExportMixin):
    """The requested outputs, as arrays indexed `[row, column]`, which later renders do not change.

    Only `color` and `radiance` are anti-aliased. The others are AOVs, exact at pixel centres. A
    frame from `render_views` has a leading axis of views.
    """

    _is_view_of_batch = False

    def __init__(
        self, arrays: dict[str, Array], size: Size | None = None, objects: Any = None
    ) -> None:
        self._arrays, self._objects = arrays, objects
        self._size = size or next(iter(arrays.values())).shape[1::-1]
        self.view_count: int | None = None

    @classmethod
    def from_views(
        cls, arrays: dict[str, Array], size: Size, count: int, objects: Any = None
    ) -> "Frame":
        """A frame whose arrays have a leading axis of `count` views."""
        frame = cls(arrays, size, objects)
        frame.view_count = count
        return frame

    def view(self, index: int) -> "Frame":
        """One of the views from `render_views`, which shares their memory."""
        if self.view_count is None:
            raise Error(f"cannot take view {index!r}: this frame is a single view")
        validation.make_int_validator(-self.view_count, self.view_count - 1)(index, "index")
        arrays = {name: array[index] for name, array in self._arrays.items()}
        frame = Frame(arrays, self._size, self._objects and self._objects[index])
        frame._display_metadata, frame._is_view_of_batch = self._display_metadata, True
        return frame

    @property
    def views(self) -> tuple["Frame", ...]:
        """Each `view` in turn; or this frame alone, if it is a single view."""
        return (self,) if self.view_count is None else tuple(map(self.view, range(self.view_count)))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of its arrays."""
        return tuple(self._arrays)

    @property
    def size(self) -> Size:
        """(width, height)."""
        return self._size

    @property
    def color(self) -> Array:
        """HxWx4 uint8: sRGB, with straight alpha."""
        return self["color"]

    @property
    def radiance(self) -> Array:
        """HxWx3 float32: linear light, before exposure."""
        return self["radiance"]

    @property
    def depth(self) -> Array:
        """HxW float32: distance along the camera's axis; 0 for the background."""
        return self["depth"]

    @property
    def distance(self) -> Array:
        """HxW float32: distance along the pixel's ray; 0 for the background."""
        return self["distance"]

    @property
    def label(self) -> Array:
        """HxW int32: the node's label; -1 for the background."""
        return self["label"]

    @property
    def instance(self) -> Array:
        """HxW int32: the node's id; -1 for the background."""
        return self["instance"]

    @property
    def triangle(self) -> Array:
        """HxW int32: the triangle's index in its geometry; -1 for the background."""
        return self["triangle"]

    @property
    def barycentric(self) -> Array:
        """HxWx3 float32: the weights of the triangle's corners; 0 for the background."""
        return self["barycentric"]

    @property
    def position(self) -> Array:
        """HxWx3 float32, or float64 for a scene far from the origin, in world space.

        It is 0 for the background, as are the next four.
        """
        return self["position"]

    @property
    def normal(self) -> Array:
        """HxWx3 float32: the unit shading normal in world space, on the visible side."""
        return self["normal"]

    @property
    def albedo(self) -> Array:
        """HxWx3 float32: the surface's linear base colour, without lighting."""
        return self["albedo"]

    @property
    def uv(self) -> Array:
        """HxWx2 float32."""
        return self["uv"]

    @property
    def flow(self) -> Array:
        """HxWx2 float32: optical flow in pixels (right, down), from `motion(0)` to `motion(1)`."""
        return self["flow"]

    @property
    def objects(self) -> Any:
        """A `SeenObject` for each node in the image: its masks, boxes and visible fraction."""
        if self._objects is None:
            requested = (*self._arrays, "objects")
            raise Error(f"this frame has no objects: ask for them with outputs={requested!r}")
        return self._objects

    def over(self, photo: "Pixels | Frame", opacity: float = 1.0) -> "Frame":
        """Return a frame with this one's `color` composited over a same-sized photo or frame.

        `color` is then in the photo's ICC profile, which `save` embeds with its EXIF orientation.
        A photo of floats is sRGB-encoded, from 0 to 1. A frame of V views also takes V photos.
        """
        color = self._get_host_array("color")
        if self.view_count is not None and is_photo_batch(photo):
            return self._composite_views(photo, opacity)
        background = photo._get_single_view_array("color") if isinstance(photo, Frame) else photo
        pixels, metadata = load_photo(background, (color.shape[-2], color.shape[-3]))
        if isinstance(photo, Frame):
            metadata = photo._display_metadata
        color = composite_over_photo(
            convert_profile(color, self._display_metadata.icc_profile, metadata.icc_profile),
            pixels,
            validation.make_float_validator(0, 1)(opacity, "opacity"),
        )
        return self._replace_color(color, metadata)

    def _composite_views(self, photos: Any, opacity: float) -> "Frame":
        if len(photos) != self.view_count:
            raise Error(f"photo holds {len(photos)} images, for {self.view_count} views")
        frames = [view.over(each, opacity) for view, each in zip(self.views, photos, strict=True)]
        colors = [
            convert_profile(frame.color, frame._display_metadata.icc_profile, None)
            for frame in frames
        ]
        return self._replace_color(np.stack(colors), DisplayMetadata())

    def _replace_color(self, color: Array, metadata: DisplayMetadata) -> "Frame":
        frame = copy.copy(self)
        frame._display_metadata = metadata
        frame._arrays = {**self._arrays, "color": color}
        frame._arrays.pop("radiance", None)
        return frame

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """`np.asarray(frame)` is `color`."""
        return np.array(self._get_host_array("color"), dtype, copy=copy)

    def __contains__(self, name: object) -> bool:
        return name in self.outputs or (name == "objects" and self._objects is not None)

    __iter__ = None  # or Python would try frame[0], frame[1] and so on

    def __getitem__(self, name: str) -> Array:
        """An output, or one of the `attributes` that were interpolated."""
        if not (isinstance(name, str) and name in self._arrays):
            if _validate_output_name(name, "the output") == "objects":
                raise Error("objects are not an array: read frame.objects")
            raise Error(
                f"this frame has no {name}: ask for it with outputs={(*self._arrays, name)!r}"
            )
        return self._arrays[name]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `color` as PNG, JPEG or WebP, or `radiance` as EXR or HDR, by the extension.

        JPEG gets a white background.
        """
        target = write.validate_image_path(path)
        write.save_image(
            self._get_single_view_array("radiance" if write.needs_radiance(target) else "color"),
            target,
            self._display_metadata,
        )

    def _repr_png_(self) -> bytes | None:
        """Display `color` in a notebook."""
        return (
            write.encode_image(self._get_host_array("color"), ".png", self._display_metadata)
            if "color" in self._arrays and self.view_count is None
            else None
        )

    def __repr__(self) -> str:
        count = "" if self.view_count is None else f"{self.view_count} views of "
        return f"Frame({count}{self.size[0]}x{self.size[1]}: {', '.join(self._arrays)})"
