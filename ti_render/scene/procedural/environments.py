"""Procedural equirectangular environments: a photographic studio and a clear sky."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging import equirect

KEY_LIGHT_DIRECTION = (-0.55, 0.62, 0.56)
"""The direction towards the studio's key softbox."""


class _Softbox(NamedTuple):
    """An upright rectangular emitter that faces the origin. Sizes are at distance 1."""

    direction: tuple[float, float, float]
    half_width: float
    half_height: float
    radiance: float
    soft_edge: float = 0.05


_SOFTBOXES = (
    _Softbox(KEY_LIGHT_DIRECTION, 0.30, 0.22, 4.3),
    _Softbox((0.80, 0.14, 0.58), 0.18, 0.46, 2.5),  # fill
    _Softbox((0.22, 0.78, -0.58), 0.70, 0.085, 2.2),  # strip, for rims and top faces
    _Softbox((-0.86, 0.10, -0.50), 0.07, 0.42, 1.7),  # kicker, for the left outline
    _Softbox((0.12, 0.06, 1.0), 0.55, 0.40, 0.46, 0.4),  # reflector, for metal that faces +Z
)
# The room's radiance by the direction's y component, from nadir to zenith.
_ROOM_HEIGHTS = (-1.0, -0.6, -0.25, -0.05, 0.04, 0.3, 0.7, 1.0)
_ROOM_RADIANCE = (0.22, 0.18, 0.10, 0.05, 0.17, 0.11, 0.15, 0.28)

# Optical depths at the zenith, for red, green and blue.
_AIR_DEPTH = np.array([0.046, 0.108, 0.265], np.float32)
_OZONE_DEPTH = np.array([0.012, 0.035, 0.0], np.float32)  # keeps dusk from turning green
_HAZE_DEPTH = 0.12
_SKY_GAIN = 11.0  # gives a daylight radiance of about 0.5, as in the studio
_SUN_RADIANS = 0.015  # standard deviation; wider than the real sun, to span several pixels


def generate_studio() -> Array:
    """Return 128x256x3 grey radiance. White Lambert facing +Z or +Y reflects about 0.5."""
    directions = equirect.compute_directions(128)
    room = np.interp(directions[:, :1, 1], _ROOM_HEIGHTS, _ROOM_RADIANCE).astype(np.float32)
    grey = room + sum(_compute_softbox_radiance(softbox, directions) for softbox in _SOFTBOXES)
    return np.repeat(grey[..., None], 3, axis=-1)


def generate_sky(sun_direction: Array, sun_intensity: float, haze: float, ground: Array) -> Array:
    """Return 256x512x3 radiance: sunlight scattered by air and haze, over a Lambertian ground."""
    directions = equirect.compute_directions(256)
    sun = (sun_direction / np.linalg.norm(sun_direction)).astype(np.float32)
    cos_zenith, cosines = directions[:, :1, 1:2], (directions @ sun)[..., None]
    pixels = _compute_inscattering(cos_zenith, cosines, float(sun[1]), haze)

    sunlight = sun_intensity * _compute_sun_transmittance(float(sun[1]), haze)
    solid_angles = equirect.compute_solid_angles(*pixels.shape[:2])[:, None, None]
    disc = np.exp(np.maximum((cosines - 1) / _SUN_RADIANS**2, -50))
    irradiance = (pixels * solid_angles * cos_zenith.clip(0)).sum((0, 1)) + sunlight * max(
        sun[1], 0
    )
    ground_weight = _smoothstep(0.0, 0.16, -cos_zenith) ** 0.4
    pixels += disc / (disc * solid_angles).sum() * sunlight * (cos_zenith > 0)
    return np.asarray(
        pixels * (1 - ground_weight) + ground * irradiance / np.pi * ground_weight, np.float32
    )


def _smoothstep(start: float, end: float, values: Array) -> Array:
    t = ((values - start) / (end - start)).clip(0, 1)
    return np.asarray(t * t * (3 - 2 * t))


def _compute_softbox_radiance(softbox: _Softbox, directions: Array) -> Array:
    """Return the HxW radiance of `softbox`, which falls off from its centre like a diffuser's."""
    forward = np.array(softbox.direction) / np.linalg.norm(softbox.direction)
    right = np.array([-forward[2], 0, forward[0]]) / np.hypot(forward[0], forward[2])
    axes = np.array([forward, right, np.cross(right, forward)], np.float32)
    depth, offset_x, offset_y = axes @ directions.reshape(-1, 3).T
    radiance = softbox.radiance * (depth > 0).astype(np.float32)
    for offset, half_size in ((offset_x, softbox.half_width), (offset_y, softbox.half_height)):
        tangent = np.abs(offset) / np.maximum(depth, 1e-3)
        radiance *= _smoothstep(
            half_size + softbox.soft_edge, half_size - softbox.soft_edge, tangent
        )
        radiance *= 1 - 0.15 * np.minimum(tangent / half_size, 1) ** 2
    return np.asarray(radiance.reshape(directions.shape[:2]))


def _compute_air_mass(cos_zenith: Array) -> Array:
    """Return the optical air mass relative to the zenith, for a spherical shell atmosphere."""
    radius = 250.0  # of the planet, in shell thicknesses
    cos_zenith = np.maximum(cos_zenith, 0)
    return np.asarray(np.sqrt((radius * cos_zenith) ** 2 + 2 * radius + 1) - radius * cos_zenith)


def _compute_sun_transmittance(
    sun_cos_zenith: float, haze: float, path_fraction: Array | float = 1.0
) -> Array:
    """Return the transmittance over `path_fraction` of the sun's path, relative to the zenith's."""
    dusk = _smoothstep(-0.2, 0.0, np.array(sun_cos_zenith)) ** 2
    depth = (_AIR_DEPTH + _OZONE_DEPTH + 0.2 * _HAZE_DEPTH * haze) * (
        _compute_air_mass(np.array(sun_cos_zenith)) - 1
    )
    return np.asarray(np.exp(-depth * path_fraction) * dusk, np.float32)


def _compute_inscattering(
    cos_zenith: Array, cosines: Array, sun_cos_zenith: float, haze: float
) -> Array:
    """Return single-scattered radiance, with Rayleigh and Henyey-Greenstein phase functions."""
    haze_depth, anisotropy = _HAZE_DEPTH * haze, 0.7
    air_phase = (1 + 0.4 * cosines**2) / (4.5 * np.pi)  # flattened for multiple scattering
    denominator = (1 + anisotropy**2 - 2 * anisotropy * cosines) ** 1.5
    haze_phase = (1 - anisotropy**2) / (4 * np.pi * denominator)
    depth = _AIR_DEPTH + haze_depth
    scattered_fraction = 1 - np.exp(
        -1.5 * depth * _compute_air_mass(cos_zenith) ** 0.7
    )  # also flattened
    # Light that is scattered high up, or away from the sun, has been reddened less.
    path_fraction = (0.1 + 0.6 * np.exp(-5 * cos_zenith.clip(0))) * (0.7 + 0.3 * cosines)
    sun_transmittance = _compute_sun_transmittance(sun_cos_zenith, haze, path_fraction)
    phase = (_AIR_DEPTH * air_phase + haze_depth * (0.25 * haze_phase + 0.75 * air_phase)) / depth
    return np.asarray(
        _SKY_GAIN * sun_transmittance * phase * scattered_fraction + 0.02 * _AIR_DEPTH
    )  # night sky floor
