"""The settings of the ray tracing methods."""

from ti_render.core import validation
from ti_render.core.revisions import Attribute, Editable
from ti_render.trace.sampling.pixel_filters import PIXEL_FILTERS

MAX_SAMPLES = 1 << 24
MAX_WHITTED_BOUNCES = 12


class TraceMethod(Editable):
    """The settings that `Whitted` and `PathTrace` share."""

    samples = Attribute(validation.make_int_validator(1, MAX_SAMPLES))
    filter = Attribute(validation.make_choice_validator(*PIXEL_FILTERS))
    seconds = Attribute(validation.allow_none(validation.validate_positive))
    bloom = Attribute(validation.make_float_validator(0, 1), 0.0)
    adaptive = Attribute(validation.validate_bool, True)


class Whitted(TraceMethod):
    """Render by casting rays, with hard shadows, mirrors and glass, and no noise (Whitted, 1980).

    Surfaces are lit as under `Raster`.

    Args:
        samples: Rays per pixel.
        bounces: The maximum number of consecutive reflections and refractions.
        filter, seconds, bloom: As for `PathTrace`.
        adaptive: If `samples` is a multiple of 4, stop after a quarter of them where the image
            shows no contrast. An isolated object smaller than a pixel is then missed more often.
    """

    bounces = Attribute(validation.make_int_validator(0, MAX_WHITTED_BOUNCES))

    def __init__(
        self,
        samples: int = 4,
        bounces: int = 8,
        *,
        filter: str = "box",
        seconds: float | None = None,
        bloom: float = 0.0,
        adaptive: bool = False,
    ) -> None:
        self.samples, self.bounces, self.filter, self.seconds = samples, bounces, filter, seconds
        self.bloom, self.adaptive = bloom, adaptive

    def __repr__(self) -> str:
        return f"Whitted(samples={self.samples}, bounces={self.bounces})"


class PathTrace(TraceMethod):
    """Render by Monte Carlo path tracing, which converges to the exact image.

    Args:
        samples: Paths per pixel. Four times as many halve the noise, or better.
        bounces: The maximum number of scattering events; 1 is direct light. None is no limit.
        seed: The same seed gives the same image.
        filter: The pixel filter: `box`, `tent`, `gaussian` or `mitchell`.
        denoise: Denoise with Intel Open Image Denoise (the `denoise` extra).
        seconds: A time limit: stop after about this long, even if samples remain.
        clamp: The maximum radiance of one indirect contribution. It trades fireflies for bias.
        bloom: As for `Raster`.
        adaptive: With 16 or more `samples`, give noisy regions two or four times as many paths.
            It adds no bias.
    """

    bounces = Attribute(validation.allow_none(validation.make_int_validator(0)))
    seed = Attribute(validation.make_int_validator(0, 2**63 - 1))
    denoise = Attribute(validation.validate_bool)
    clamp = Attribute(validation.allow_none(validation.validate_positive))

    def __init__(
        self,
        samples: int = 64,
        bounces: int | None = None,
        seed: int = 0,
        filter: str = "box",
        denoise: bool = False,
        *,
        seconds: float | None = None,
        clamp: float | None = None,
        bloom: float = 0.0,
        adaptive: bool = True,
    ) -> None:
        self.samples, self.bounces, self.seed, self.filter = samples, bounces, seed, filter
        self.denoise, self.seconds, self.clamp, self.bloom = denoise, seconds, clamp, bloom
        self.adaptive = adaptive

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}(samples={self.samples}, bounces={self.bounces}, seed={self.seed})"


class LightTrace(PathTrace):
    """Render by tracing paths from the lights, which finds even the caustics of point lights.

    A light path cannot connect to a pinhole camera through a mirror or glass, so what those show is
    path traced. `samples` is light paths per pixel; the rest is as for `PathTrace`.
    """

    filter = Attribute(validation.make_choice_validator("box"))

    def __init__(
        self,
        samples: int = 64,
        bounces: int | None = None,
        seed: int = 0,
        *,
        denoise: bool = False,
        seconds: float | None = None,
        bloom: float = 0.0,
    ) -> None:
        super().__init__(samples, bounces, seed, denoise=denoise, seconds=seconds, bloom=bloom)
        self.adaptive = False
