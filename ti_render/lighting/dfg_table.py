"""The DFG lookup table: directional albedo of the PBR lobes, by view angle and roughness.

It is the second factor of the split-sum approximation (Karis, 2013), for the lobes in
`shading/pbr.py`.
"""

import numpy as np

from ti_render.core.validation import Array

MIN_ROUGHNESS = 0.045  # below this, float32 cannot resolve a highlight (as in Filament)
MIN_SHEEN_ROUGHNESS = 0.07
DFG_TABLE_SIZE = 24
_SAMPLE_COUNT = 256


def compute_dfg_table() -> Array:
    """Return the table as float32 of shape (DFG_TABLE_SIZE, DFG_TABLE_SIZE, 3).

    Rows are perceptual roughness and columns sqrt(n.v), both from 0 to 1. The GGX albedo is `f0 *
    red + f90 * green`; the albedo of a white sheen lobe is `blue`.
    """
    steps = np.linspace(0, 1, DFG_TABLE_SIZE, dtype=np.float32)
    roughness, n_dot_v = steps[:, None, None], np.maximum(steps**2, 1e-3)[None, :, None]
    index = np.arange(_SAMPLE_COUNT, dtype=np.float32)
    u, phi, sin_theta_v = (
        (index + 0.5) / _SAMPLE_COUNT,
        index * np.float32(2.399963),
        np.sqrt(1 - n_dot_v**2),
    )

    # Visible-normal (VNDF) sampling keeps the weights near 1 (Dupuy and Benyoub, 2023).
    alpha = np.maximum(roughness, MIN_ROUGHNESS) ** 2
    view_length = np.hypot(sin_theta_v * alpha, n_dot_v)
    cap_z = (1 - u) * (1 + n_dot_v / view_length) - n_dot_v / view_length
    cap_radius = np.sqrt(1 - np.minimum(cap_z**2, 1))
    x, y = (
        (cap_radius * np.cos(phi) + sin_theta_v * alpha / view_length) * alpha,
        cap_radius * np.sin(phi) * alpha,
    )
    z = cap_z + n_dot_v / view_length
    inverse_length = 1 / np.sqrt(x * x + y * y + z * z)
    v_dot_h = (x * sin_theta_v + z * n_dot_v) * inverse_length
    n_dot_l = np.maximum(2 * v_dot_h * z * inverse_length - n_dot_v, 0)
    light_length = np.hypot(alpha * np.sqrt(1 - np.minimum(n_dot_l**2, 1)), n_dot_l)
    weight = n_dot_l * (n_dot_v + view_length) / (n_dot_l * view_length + n_dot_v * light_length)
    schlick_weight = (1 - v_dot_h.clip(0, 1)) ** 5

    # The sheen lobe peaks near the horizon, so sample the hemisphere uniformly.
    l_dot_v = sin_theta_v * np.sqrt(1 - u * u) * np.cos(phi) + n_dot_v * u
    sin2_theta_h = (1 - (u + n_dot_v) ** 2 / (2 + 2 * l_dot_v)).clip(1e-6, 1)
    inverse_alpha = 1 / np.maximum(roughness, MIN_SHEEN_ROUGHNESS) ** 2
    charlie_lobe = np.exp(np.maximum(np.log(sin2_theta_h) * inverse_alpha / 2, -40))
    sheen = (2 + inverse_alpha) * charlie_lobe * u / (4 * (u + n_dot_v - u * n_dot_v))
    means = [
        integrand.mean(axis=-1)
        for integrand in (weight * (1 - schlick_weight), weight * schlick_weight, sheen)
    ]
    return np.stack(means, axis=-1).clip(0, 1)
