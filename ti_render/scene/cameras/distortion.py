"""OpenCV's lens distortion models: ray directions in its axes to and from the plane before `K`."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array

_TABLE_SIZE = 16384  # entries in the lookup table that inverts the radial term
_MAX_ANGLE = {False: np.radians(89), True: np.pi}  # radians, keyed by is_fisheye
_DOUBLET_TOLERANCE = (
    0.2  # a pole this near a zero, relative to its magnitude, is a fitting artefact
)
_MAX_BRIDGES = 16  # rounding errors near a pole can add folds
_SLOPE_TOLERANCE = 0.5  # relative to the slope without doublets; see `_find_bridge`


class _RadiusTable(NamedTuple):
    """Off-axis angles and their distorted radii, both increasing.

    `bridges` are the angle intervals in which the table replaces the model's formula.
    Beyond `fold_angle` it does too, with the constant radial scale of a pinhole.
    """

    angles: Array
    radii: Array
    bridges: list[tuple[float, float]]
    fold_angle: float = math.inf


class Distortion(NamedTuple):
    """Coefficients (k1, k2, p1, p2, k3, k4, k5, k6), or for a fisheye (k1, k2, k3, k4)."""

    coefficients: tuple[float, ...]
    is_fisheye: bool

    def distort(self, rays: Array) -> Array:
        """Map [..., 3] rays to [..., 2] points; NaN beyond `get_max_angle`."""
        axis_distance = np.hypot(rays[..., 0], rays[..., 1])
        angle = np.arctan2(axis_distance, rays[..., 2])
        table = _build_radius_table(self)
        angle = np.where((angle <= table.angles[-1]) & rays.any(axis=-1), angle, np.nan)
        radius = self._compute_radius(angle)
        for low, high in (*table.bridges, (table.fold_angle, math.inf)):
            is_bridged = (angle > low) & (angle < high)
            radius = np.where(is_bridged, np.interp(angle, table.angles, table.radii), radius)
        radial_directions = rays[..., :2] / np.maximum(axis_distance, 1e-300)[..., None]
        return np.asarray(
            radial_directions * radius[..., None]
            + self._compute_tangential_offset(radial_directions, angle)
        )

    def undistort(self, points: Array) -> Array:
        """Map [..., 2] points to unit rays, by fixed-point iteration; NaN if there is no ray."""
        angles, radii, *_ = _build_radius_table(self)
        radial = points
        for _ in range(1 if self.is_fisheye or not any(self.coefficients[2:4]) else 24):
            radius = np.hypot(radial[..., 0], radial[..., 1])
            radial_directions = radial / np.maximum(radius, 1e-300)[..., None]
            angle = np.interp(radius, radii, angles)
            previous, radial = (
                radial,
                points - self._compute_tangential_offset(radial_directions, angle),
            )
            if np.abs(radial - previous).max(initial=0) < 1e-8:
                break
        angle = np.where(radius <= radii[-1], angle, np.nan)[..., None]
        return np.concatenate([radial_directions * np.sin(angle), np.cos(angle)], axis=-1)

    def get_max_angle(self) -> float:
        """Return the off-axis angle in radians at which the model's valid range ends."""
        return float(_build_radius_table(self).angles[-1])

    def get_fold_angle(self) -> float:
        """Return the angle beyond which a rational model's radial scale is constant, or inf."""
        return math.inf if self.is_fisheye else _build_radius_table(self).fold_angle

    def remove_spikes(self, max_angle: float) -> "Distortion":
        """Return a model whose formula has no spike within `max_angle` of the axis."""
        has_spike = any(low < max_angle for low, _ in _build_radius_table(self).bridges)
        return self._cancel_doublets()[0] if has_spike else self

    def _compute_radius(self, angle: Array) -> Array:
        if self.is_fisheye:
            return np.asarray(angle * np.polyval((*self.coefficients[::-1], 1), angle**2))
        k1, k2, _, _, k3, k4, k5, k6 = self.coefficients
        r = np.tan(angle)
        with np.errstate(divide="ignore", invalid="ignore"):  # at a pole
            return np.asarray(
                r * np.polyval((k3, k2, k1, 1), r * r) / np.polyval((k6, k5, k4, 1), r * r)
            )

    def _compute_tangential_offset(self, radial_directions: Array, angle: Array) -> Array:
        p = np.array((0, 0) if self.is_fisheye else self.coefficients[3:1:-1])
        return np.asarray(
            np.tan(angle)[..., None] ** 2
            * (p + 2 * (radial_directions @ p)[..., None] * radial_directions)
        )

    def _cancel_doublets(self) -> tuple["Distortion", list[float]]:
        """Return the model without its nearly coincident pole-zero pairs, and their angles.

        A rational fit to noisy data often has such pairs (Froissart doublets). Each is a narrow
        spike in an otherwise correct curve.
        """
        if self.is_fisheye:
            return self, []
        k1, k2, p1, p2, k3, k4, k5, k6 = self.coefficients
        # The reversed polynomials' roots are 1 / r^2, so missing terms give roots of 0.
        zeros, poles = np.roots((1, k1, k2, k3)).tolist(), np.roots((1, k4, k5, k6)).tolist()
        pole_angles = []
        while poles:
            zero, pole = min(itertools.product(zeros, poles), key=_compute_doublet_gap)
            if _compute_doublet_gap((zero, pole)) > _DOUBLET_TOLERANCE:
                break
            zeros.remove(zero)
            poles.remove(pole)
            pole_angles.append(math.atan(abs(pole) ** -0.5))
        k1, k2, k3, k4, k5, k6 = (
            coefficient
            for roots in (zeros, poles)
            for coefficient in np.poly([*roots, 0, 0, 0]).real[1:4].tolist()
        )
        return Distortion((k1, k2, p1, p2, k3, k4, k5, k6), False), pole_angles


def _compute_doublet_gap(zero_and_pole: tuple[complex, complex]) -> float:
    zero, pole = zero_and_pole
    return abs(zero - pole) / pole.real if pole.real > 0 else math.inf


@functools.lru_cache(maxsize=16)
def _build_radius_table(distortion: Distortion) -> _RadiusTable:
    """Tabulate the radial term, bridging the spikes of doublets.

    A polynomial model ends at its first fold. A rational model has enough freedom to fold within
    the image, where the calibration had no data, so it continues from there as a pinhole.
    """
    smooth, pole_angles = distortion._cancel_doublets()
    angles = np.linspace(0, _MAX_ANGLE[distortion.is_fisheye], _TABLE_SIZE)
    if pole_angles:  # a spike may be narrower than the table's step
        offsets = np.geomspace(1e-9, 0.1, 1024)
        refined = np.outer(pole_angles, 1 + np.append(-offsets, offsets))
        angles = np.union1d(angles, refined[refined < angles[-1]].round(12))
    radii, smooth_radii = distortion._compute_radius(angles), smooth._compute_radius(angles)
    smooth_count = _count_increasing(smooth_radii)
    bridges: list[tuple[float, float]] = []
    while (count := _count_increasing(radii)) < smooth_count and len(bridges) < _MAX_BRIDGES:
        bridge = _find_bridge(angles, radii, smooth_radii[:smooth_count], count - 1)
        if bridge is None:
            break
        ends, interior = list(bridge), slice(*bridge)
        radii[interior] = np.interp(smooth_radii[interior], smooth_radii[ends], radii[ends])
        bridges.append((float(angles[bridge[0]]), float(angles[bridge[1]])))
    if (
        1 < count < len(angles)
        and any(distortion.coefficients[5:])
        and np.isfinite(radii[count - 1])
    ):
        fold_angle = float(angles[count - 1])
        radii[count:] = np.tan(angles[count:]) * (radii[count - 1] / math.tan(fold_angle))
        return _RadiusTable(angles, radii, bridges, fold_angle)
    return _RadiusTable(angles[: max(count, 2)], radii[: max(count, 2)], bridges)


def _count_increasing(values: Array) -> int:
    """Return the length of the longest strictly increasing prefix."""
    return int(np.argmin(np.append(np.diff(values) > 0, False))) + 1


def _find_bridge(
    angles: Array, radii: Array, smooth_radii: Array, fold: int
) -> tuple[int, int] | None:
    """Return the table indices of the narrowest chord across the fold that starts at `fold`.

    The chord, and the curve at both of its ends, must rise about as fast as `smooth_radii`.
    """

    def is_regular(low: Array, high: Array) -> Array:
        smooth_rise = smooth_radii[high] - smooth_radii[low]
        error = radii[high] - radii[low] - smooth_rise
        return np.asarray(np.abs(error) < _SLOPE_TOLERANCE * smooth_rise)

    widths = angles[fold] * np.geomspace(1e-7, 0.9, 256)
    low = np.searchsorted(angles, angles[fold] - widths)[:, None]
    high = np.searchsorted(angles, angles[fold + 1] + widths)
    high = high[high < len(smooth_radii) - 1]
    is_valid = is_regular(low, high) & is_regular(low - 1, low) & is_regular(high, high + 1)
    if not is_valid.any():
        return None
    # Angles below the fold cost more: they are nearer to the calibration's data.
    costs = np.where(is_valid, angles[high] - 4 * angles[low], np.inf)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return int(low[row, 0]), int(high[column])
