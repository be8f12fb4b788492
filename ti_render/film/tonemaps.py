"""Tone mapping operators, from linear HDR radiance to linear display range."""

from ti_render.backend.fastmath import fast_max, fast_min, max_component, mix, transform_vector
from ti_render.backend.types import I32, Vec3, func, ti

TONEMAPS = ("none", "neutral", "aces", "reinhard")
NONE, NEUTRAL, ACES, REINHARD = range(len(TONEMAPS))

_F0 = 0.04
_KNEE = 0.8 - _F0
_DESATURATION = 0.15

_ACES_FROM_SRGB = (
    (0.59719, 0.35458, 0.04823),
    (0.07600, 0.90834, 0.01566),
    (0.02840, 0.13383, 0.83777),
)
_SRGB_FROM_ACES = (
    (1.60475, -0.53108, -0.07367),
    (-0.10208, 1.10813, -0.00605),
    (-0.00327, -0.07276, 1.07602),
)


@func
def _tonemap_neutral(color: Vec3) -> Vec3:
    """Khronos PBR Neutral: preserves base colours and compresses only highlights."""
    min_channel = fast_min(fast_min(color[0], color[1]), color[2])
    color -= ti.select(
        min_channel <= 2 * _F0, min_channel - min_channel * min_channel / (4 * _F0), _F0
    )
    peak = fast_max(max_component(color), _KNEE)
    new_peak = 1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)
    return mix(new_peak, color * (new_peak / peak), 1 / (_DESATURATION * (peak - new_peak) + 1))


@func
def _tonemap_aces(color: Vec3) -> Vec3:
    """Stephen Hill's fit to the ACES reference and sRGB output transforms."""
    v = transform_vector(ti.Matrix(_ACES_FROM_SRGB), color)
    curve = (v * (v + 0.0245786) - 0.000090537) / (v * (0.983729 * v + 0.432951) + 0.238081)
    return transform_vector(ti.Matrix(_SRGB_FROM_ACES), curve)


@func
def apply_tonemap(color: Vec3, tonemap: I32) -> Vec3:
    """Apply operator `tonemap`, which must not be NONE. Reinhard (2002) is applied per channel."""
    other = ti.select(tonemap == ACES, _tonemap_aces(color), color / (1 + color))
    return ti.select(tonemap == NEUTRAL, _tonemap_neutral(color), other)
