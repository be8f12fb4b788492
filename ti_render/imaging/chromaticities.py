"""Converts linear RGB with other primaries to Rec. 709, the renderer's working space."""

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array

# CIE xy of red, green, blue and white.
REC_709 = np.array([(0.64, 0.33), (0.3, 0.6), (0.15, 0.06), (0.3127, 0.329)])
_XYZ_PRIMARIES = np.array([(1, 0), (0, 1), (0, 0)])
_BRADFORD_CONE_FROM_XYZ = np.array(
    [(0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296)]
)


def compute_xyz_from_rgb(chromaticities: Array) -> Array:
    """Return the 3x3 matrix of 4x2 `chromaticities`, under which RGB white has a Y of 1."""
    columns = np.vstack([chromaticities.T, 1 - chromaticities.sum(axis=1)])
    primaries, white = columns[:, :3], columns[:, 3]
    if not (
        np.isfinite(columns).all() and abs(np.linalg.det(primaries)) > 1e-6 and white[1] > 1e-6
    ):
        raise Error(f"the chromaticities {chromaticities.tolist()} define no colour space")
    return np.asarray(primaries * np.linalg.solve(primaries, white / white[1]))


def convert_to_rec709(pixels: Array, chromaticities: Array) -> Array:
    """Convert [..., 3] `pixels`. White stays white (Bradford), unless the channels are CIE XYZ."""
    if np.allclose(chromaticities, REC_709, atol=1e-4):
        return pixels
    xyz_from_source, xyz_from_target = map(compute_xyz_from_rgb, (chromaticities, REC_709))
    if not np.allclose(chromaticities[:3], _XYZ_PRIMARIES):
        cones = _BRADFORD_CONE_FROM_XYZ
        gains = (cones @ xyz_from_target.sum(axis=1)) / (cones @ xyz_from_source.sum(axis=1))
        xyz_from_source = np.linalg.solve(cones, gains[:, None] * cones @ xyz_from_source)
    matrix = np.linalg.solve(xyz_from_target, xyz_from_source)
    return np.asarray(pixels @ matrix.T.astype(np.float32))
