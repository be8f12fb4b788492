"""Conversion of unnormalized Phong coefficients (Kd, Ks, Ns) to `PhongMaterial` parameters."""

from typing import Any

from ti_render.core.validation import Array

MAX_SHININESS = 1e4
MAX_SPECULAR = 0.25  # a stronger broad highlight hides the diffuse colour


def get_texture_tint(kd: Array) -> Array | float:
    """Return a diffuse texture's multiplier. A black or grey `kd` is an exporter's default."""
    return 1.0 if kd.min() == kd.max() else kd


def convert_specular(ks: Array, ns: float) -> dict[str, Any]:
    """Return `specular` and `shininess` such that the normalized lobe peaks at `ks`."""
    if ns < 1:  # exporters' convention for no highlight
        return {"specular": 0.0, "shininess": 1.0}
    shininess = min(ns, MAX_SHININESS)
    return {
        "specular": limit_brightness(ks * 8 / (shininess + 8), MAX_SPECULAR),
        "shininess": shininess,
    }


def limit_brightness(color: Array, limit: float) -> Array:
    """Scale `color` so that no channel exceeds `limit`, preserving its hue."""
    return color / max(float(color.max()) / limit, 1.0)
