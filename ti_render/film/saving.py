"""The methods of `Frame` that save its outputs as data, and preview them."""

import copy
import os
from typing import Self

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.film import previews
from ti_render.imaging import write_layers
from ti_render.imaging.metadata import DisplayMetadata, convert_profile

_validate_limit = validation.allow_none(validation.make_float_validator())


class FrameExportMixin:
    """Saves named arrays. The storage format of each follows from its dtype and shape."""

    _arrays: dict[str, Array]
    _display_metadata = DisplayMetadata()  # of `color`; `over` takes it from the photo
    view_count: int | None

    def __getitem__(self, name: str) -> Array:
        raise NotImplementedError

    def save_outputs(self, path: str | os.PathLike[str]) -> None:
        """Write every output to one `.npz` file, or as the layers of one `.exr` file."""
        target = write_layers.validate_layers_path(path, ".npz", ".exr")
        if target.suffix.lower() == ".npz":
            write_layers.save_npz(
                {name: self._get_host_array(name) for name in self._arrays}, target
            )
        else:
            arrays = {name: self._get_single_view_array(name) for name in self._arrays}
            if profile := self._display_metadata.icc_profile:
                arrays["color"] = convert_profile(arrays["color"], profile, None)
            write_layers.save_exr(arrays, target)

    def save_depth(self, path: str | os.PathLike[str], scale: float = 1000.0) -> None:
        """Write `round(depth * scale)` as a 16-bit PNG: by default, metres as millimetres.

        0 is the background. A depth that would round to 0, or pass 65535, is an error.
        """
        target = write_layers.validate_layers_path(path, ".png")
        write_layers.save_depth(
            self._get_single_view_array("depth"),
            target,
            validation.validate_positive(scale, "scale"),
        )

    def preview(
        self,
        output: str,
        *,
        colors: str = "viridis",
        low: float | None = None,
        high: float | None = None,
    ) -> Self:
        """A frame whose `color` visualises one of this frame's outputs, to save or to show.

        Args:
            colors: The colour map of `depth` and `distance`, as in `colormap`.
            low, high: The values at the two ends of the colours, for those and for `position`. By
                default, the visible minimum and maximum. For `flow`, `high` is the top speed.
        """
        limits = _validate_limit(low, "low"), _validate_limit(high, "high")
        values = self._get_host_array(output)
        values = values.reshape(*values.shape[: 2 + (self.view_count is not None)], -1)
        frame = copy.copy(self)
        frame._display_metadata = self._display_metadata._replace(icc_profile=None)
        frame._arrays = {"color": previews.make_preview(output, values, colors, *limits)}
        return frame

    def _get_host_array(self, name: str) -> Array:
        return validation.validate_numeric_array(self[name], name)

    def _get_single_view_array(self, name: str) -> Array:
        if (count := self.view_count) is not None:
            raise Error(f"this format holds one view, not {count}: save frame.view(index)")
        return self._get_host_array(name)
