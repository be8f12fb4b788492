"""Environment maps, for image-based lighting (IBL) and backgrounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import memory, source_files, validation
from ti_render.core.color import Color, decode_srgb, validate_rgb
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.imaging import cubemap
from ti_render.scene.procedural import environments
from ti_render.scene.texture import Pixels, validate_pixels


@memory.translate_memory_error()
def _validate_radiance(value: Any, name: str) -> Array:
    """Return HxWx3 linear float32 from any kind of `Pixels`. Alpha is dropped."""
    pixels = np.atleast_3d(validate_pixels(value, name, keep_premultiplied=True))
    source_files.register_image_source(value)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if pixels.dtype.kind == "u":
        levels = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
        pixels = decode_srgb(levels).astype(np.float32)[pixels]
    return validation.make_read_only(np.ascontiguousarray(pixels))


def _validate_cube_faces(value: Any, name: str) -> list[Array]:
    if not isinstance(value, list | tuple) and getattr(value, "ndim", 0) < 4:
        cross = _validate_radiance(value, name)
        height, width = cross.shape[:2]
        if 3 * width != 4 * height:
            raise Error(f"{name}: a cross is 4 faces wide and 3 high, but this is {width}x{height}")
        return cubemap.split_horizontal_cross(cross)
    if len(value) != 6:
        raise Error(f"{name} must be six images (+X, -X, +Y, -Y, +Z, -Z), not {len(value)}")
    faces = [_validate_radiance(face, f"{name}[{index}]") for index, face in enumerate(value)]
    if any(face.shape[:2] != (len(faces[0]),) * 2 for face in faces):
        sizes = ", ".join(f"{face.shape[1]}x{face.shape[0]}" for face in faces)
        raise Error(f"{name} must be squares of one size, not {sizes}")
    return faces


class Environment(Editable):
    """Radiance from every direction, to light a scene with or to show behind it.

    Args:
        pixels: An equirectangular image: a path (`.hdr`, `.exr` or an LDR image), a Pillow
            image, or an array of linear floats or sRGB integers. It is stored as HxWx3 linear
            float32. The top row is up (+Y), and the centre looks along -Z with +X to its right.
        intensity: Multiplies the radiance.
        degrees: The rotation about the up axis.

    Attributes:
        shadows: Whether its suns cast shadows under `Raster` and `Whitted`. True by default.
    """

    pixels = Attribute(_validate_radiance)
    intensity = Attribute(validation.make_float_validator(0))
    degrees = Attribute(validation.make_float_validator())
    shadows = Attribute(validation.validate_bool, True)

    def __init__(self, pixels: Pixels, intensity: float = 1.0, degrees: float = 0.0) -> None:
        self.pixels, self.intensity, self.degrees = pixels, intensity, degrees

    @classmethod
    def from_cube(
        cls, faces: Sequence[Pixels] | Pixels, intensity: float = 1.0, degrees: float = 0.0
    ) -> "Environment":
        """From six faces (+X, -X, +Y, -Y, +Z, -Z), oriented as in an OpenGL cube map.

        One image is a horizontal cross: -X, +Z, +X and -Z, with +Y above +Z and -Y below it.
        """
        return cls(
            cubemap.convert_cube_to_equirect(_validate_cube_faces(faces, "faces")),
            intensity,
            degrees,
        )

    @classmethod
    def from_sphere_map(
        cls, pixels: Pixels, intensity: float = 1.0, degrees: float = 0.0
    ) -> "Environment":
        """From an image of a mirror ball, taken from +Z and cropped to the ball."""
        return cls(
            cubemap.convert_sphere_map_to_equirect(_validate_radiance(pixels, "pixels")),
            intensity,
            degrees,
        )

    @classmethod
    def studio(cls, intensity: float = 1.0, degrees: float = 0.0) -> "Environment":
        """A grey room with softboxes, arranged for a camera on +Z."""
        return cls(environments.generate_studio(), intensity, degrees)

    @classmethod
    def sky(
        cls,
        sun_direction: ArrayLike = environments.KEY_LIGHT_DIRECTION,
        *,
        sun_intensity: float = 2.0,
        haze: float = 0.2,
        ground: Color = (0.22, 0.2, 0.17),
        intensity: float = 1.0,
        degrees: float = 0.0,
    ) -> "Environment":
        """A cloudless sky, which reddens as the sun sinks and darkens once it has set.

        Args:
            sun_direction: Towards the sun, with +Y up.
            sun_intensity: The irradiance from the sun's disc when it is overhead. 0 leaves the disc
                out, so that a `DirectionalLight` can replace it.
            haze: From 0, for deep blue, to 1, for white haze.
            ground: The albedo of the ground below the horizon.
        """
        pixels = environments.generate_sky(
            validation.validate_direction(sun_direction, "sun_direction"),
            validation.make_float_validator(0, 1e20)(sun_intensity, "sun_intensity"),
            validation.make_float_validator(0, 1)(haze, "haze"),
            validate_rgb(ground, "ground"),
        )
        return cls(pixels, intensity, degrees)

    def __repr__(self) -> str:
        return f"Environment({self.pixels.shape[1]}x{self.pixels.shape[0]})"
