"""The ICC profile and EXIF orientation, which say how a photo's bytes are displayed."""

import functools
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ti_render.core.errors import Error
from ti_render.core.validation import Array

_UPRIGHT = 1
_PROFILE_SPACES = {"L": "GRAY", "LA": "GRAY", "CMYK": "CMYK"}  # by image mode; the rest are RGB


class DisplayMetadata(NamedTuple):
    """The defaults describe an upright sRGB image.

    Attributes:
        orientation: EXIF's, from 1 to 8. From 5, the displayed width is the stored height.
    """

    icc_profile: bytes | None = None
    orientation: int = _UPRIGHT

    def make_save_options(self) -> dict[str, Any]:
        """Return the arguments of `Image.save` that embed the metadata."""
        options: dict[str, Any] = {"icc_profile": self.icc_profile} if self.icc_profile else {}
        if self.orientation != _UPRIGHT:
            options["exif"] = Image.Exif()
            options["exif"][ExifTags.Base.Orientation] = self.orientation
        return options


def read_metadata(image: Image.Image, pixels: Array) -> tuple[Array, DisplayMetadata]:
    """Return the decoded HxWxC uint8 `pixels` of `image`, and their metadata.

    Only an RGB image can embed the profile of an RGB result, so others are converted to sRGB.
    """
    orientation = image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
    if orientation not in range(1, 9) or image.format == "TIFF":  # Pillow rotates a TIFF itself
        orientation = _UPRIGHT
    profile, space = image.info.get("icc_profile"), _PROFILE_SPACES.get(image.mode, "RGB")
    if not profile or _get_color_space(profile) != space:  # viewers ignore such a profile too
        return pixels, DisplayMetadata(None, int(orientation))
    if space == "RGB":
        return pixels, DisplayMetadata(profile, int(orientation))
    source = image if space == "CMYK" else image.getchannel(0)
    colors = _apply_transform(source, profile, None)
    return np.dstack([colors, pixels[..., 3:]]), DisplayMetadata(None, int(orientation))


def convert_profile(rgba: Array, source: bytes | None, target: bytes | None) -> Array:
    """Convert [..., 4] uint8 between two RGB profiles. None is sRGB."""
    if source == target:
        return rgba
    image = Image.fromarray(np.ascontiguousarray(rgba[..., :3]).reshape(-1, rgba.shape[-2], 3))
    colors = _apply_transform(image, source, target).reshape(*rgba.shape[:-1], 3)
    return np.concatenate([colors, rgba[..., 3:]], axis=-1)


def rotate_upright(pixels: Array, orientation: int) -> Array:
    """Return HxWxC `pixels` as they are displayed."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    return pixels[::row_step, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _get_color_space(profile: bytes) -> str | None:
    """Return the device colour space of `profile`, or None if it is damaged."""
    from PIL import ImageCms  # imported lazily: few photos have a profile

    try:
        return ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
    except (OSError, ValueError):
        return None


def _apply_transform(image: Image.Image, source: bytes | None, target: bytes | None) -> Array:
    return np.asarray(_build_transform(image.mode, source, target).apply(image))


@functools.lru_cache(maxsize=4)  # a sequence of photos shares one profile
def _build_transform(mode: str, source: bytes | None, target: bytes | None) -> Any:
    from PIL import ImageCms

    source_profile, target_profile = (
        ImageCms.createProfile("sRGB") if profile is None else io.BytesIO(profile)
        for profile in (source, target)
    )
    try:
        return ImageCms.buildTransform(source_profile, target_profile, mode, "RGB")
    except ImageCms.PyCMSError as cause:
        raise Error(f"photo has an ICC profile that cannot be converted: {cause}") from cause
