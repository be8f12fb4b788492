"""Lambertian reflection plus a normalised Blinn-Phong or Phong highlight.

For shininess s, Blinn's (1977) lobe is scaled by (s + 8) / (8 pi), and Phong's (1975) by (s + 2) /
(2 pi) (Lafortune and Willems, 1994).
"""

import math

from ti_render.backend.fastmath import clamp, exp2, log2
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, Ref, Vec3, func, ti
from ti_render.scene.materials import HIGHLIGHT_MODELS

BLINN = HIGHLIGHT_MODELS.index("blinn")


@func
def compute_log2_highlight(material: Ref[Row], n_dot_l: F32, n_dot_v: F32, l_dot_v: F32) -> F32:
    """Return log2(cosine ** shininess). Using the squared cosine avoids a square root."""
    is_blinn = material.highlight == BLINN
    cosine = ti.select(is_blinn, n_dot_l + n_dot_v, 2 * n_dot_l * n_dot_v - l_dot_v)
    length_squared = ti.select(is_blinn, 2.0000002 + 2 * l_dot_v, 1.0)
    cosine_squared = clamp(cosine * ti.abs(cosine) / length_squared, 1e-30, 1.0)
    return 0.5 * material.shininess * log2(cosine_squared)


@func
def evaluate_brdf(material: Ref[Row], color: Vec3, specular: Vec3, log2_highlight: F32) -> Vec3:
    """Return the BRDF, given the result of `compute_log2_highlight`."""
    s = material.shininess
    peak = specular * ti.select(material.highlight == BLINN, (s + 8) / 8, (s + 2) / 2)
    return (color + peak * exp2(log2_highlight)) * (1 / math.pi)
