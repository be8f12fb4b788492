"""Oriented bounding boxes of a scene's instances, used to fit shadow frusta."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from ti_render.core.validation import Array

CORNER_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_MAX_SEPARATE_BOXES = 512  # larger selections are merged into one AABB
_MAX_PLANAR_BOXES = 32
_MAX_COARSE_BOXES = 12
_SMALL_CASTER_RATIO = 1 / 6  # of a group's diagonal; smaller casters form a nested group


@dataclass
class OrientedBoxes:
    """N oriented boxes, each spanning `centers` (Nx3) plus or minus three half-`axes` (Nx3x3)."""

    centers: Array
    axes: Array
    casts_shadow: Array  # N bools
    emitter_indices: Array  # N; the instance index of an emitter, and -1 for any other box

    def compute_corners(self, selection: Array | slice) -> Array:
        """Return Mx3 points whose convex hull contains the boxes in `selection`."""
        rows = np.arange(len(self.centers))[selection]
        if len(rows) > _MAX_SEPARATE_BOXES:
            centers, axes = self._compute_merged_box(rows)
        else:
            centers, axes = self.centers[rows], self.axes[rows]
        return np.asarray((centers[:, None] + CORNER_SIGNS @ axes).reshape(-1, 3))

    def assign_rows(self, rows: Array, boxes: "OrientedBoxes") -> None:
        """Overwrite `rows` with `boxes`, in time that does not depend on N."""
        cached = vars(self)
        for name in ("slabs", "_planar_boxes"):
            cached.pop(name, None)
        for name, values in cached.items():
            if name == "_aabb_bounds":
                values[0][:, rows], values[1][:, rows] = boxes._aabb_bounds
            else:
                values[rows] = getattr(boxes, name)

    def merge_small_boxes(self) -> "OrientedBoxes":
        """Return the few largest boxes, and one AABB around all the others."""
        if len(self.centers) <= _MAX_COARSE_BOXES:
            return self
        small, large = np.split(
            np.argpartition(self.diagonals, -_MAX_COARSE_BOXES), [-_MAX_COARSE_BOXES]
        )
        center, axes = self._compute_merged_box(small)
        return OrientedBoxes(
            np.concatenate([self.centers[large], center]),
            np.concatenate([self.axes[large], axes]),
            np.append(self.casts_shadow[large], self.casts_shadow[small].any()),
            np.append(self.emitter_indices[large], -1),
        )

    def select_shadow_casters(self, ignored_instances: tuple[int, ...]) -> Array:
        """Return N bools: the casters, but for the emitters with the instance indices given."""
        if not ignored_instances:
            return self.casts_shadow.copy()
        return np.asarray(self.casts_shadow & ~np.isin(self.emitter_indices, ignored_instances))

    def test_occlusion(
        self, points: Array, light_position: Array, paddings: Array, tolerances: Array
    ) -> tuple[Array, Array]:
        """Return two PxN masks that tell whether a box may be between a point and the light.

        The first is whether its bounding sphere is within `paddings` of the ray to the light. The
        second is whether both are outside one face of it, or the point only `tolerances` inside.
        """
        normals, centers, half_extents = self.slabs
        position, w = light_position[:3], light_position[3]
        light_heights = normals @ position - w * centers
        sides = np.where(light_heights < 0, -1, 1)
        is_light_outside = (np.abs(light_heights) >= w * half_extents) & normals.any(axis=2)
        heights = points @ (normals * sides[..., None]).reshape(-1, 3).T + tolerances[:, None]
        is_outside = heights >= np.where(
            is_light_outside, centers * sides + half_extents, np.inf
        ).reshape(-1)
        is_separated = is_outside[:, ::3] | is_outside[:, 1::3] | is_outside[:, 2::3]

        directions = position - w * points
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-30)
        offsets = (self.centers - points[0]).T, points - points[0]  # avoids cancellation
        along = directions @ offsets[0] - (directions * offsets[1]).sum(axis=1)[:, None]
        squared_distances = (offsets[0] ** 2).sum(axis=0) - 2 * offsets[1] @ offsets[0]
        squared_distances += (offsets[1] ** 2).sum(axis=1)[:, None] - np.maximum(along, 0) ** 2
        is_near = squared_distances <= (self.diagonals / 2 + paddings[:, None]) ** 2
        return is_near, is_separated

    def group_shadow_casters(
        self, light_position: Array, ignored_instances: tuple[int, ...]
    ) -> list[Array]:
        """Return the corner points of up to three nested groups of shadow casters, smallest first.

        `light_position` is homogeneous. Small objects clustered in a large scene form a separate
        group, which can then get a shadow map of higher resolution.
        """
        is_caster = self.select_shadow_casters(ignored_instances)
        for index, normal, low, high in self._planar_boxes:
            light_side = normal @ (light_position[:3] - light_position[3] * self.centers[index])
            is_caster[index] &= (low if light_side > 0 else -high) < 0  # has a receiver
        groups: list[Array] = []
        while is_caster.any() and len(groups) < 3:
            corners = self.compute_corners(is_caster)
            diagonal = np.linalg.norm(np.ptp(corners, axis=0))
            if groups and diagonal > np.linalg.norm(np.ptp(groups[0], axis=0)) / 2:
                break
            groups.insert(0, corners)
            is_small = is_caster & (self.diagonals < _SMALL_CASTER_RATIO * diagonal)
            if np.array_equal(is_small, is_caster):
                break
            is_caster = is_small
        return groups

    @functools.cached_property
    def slabs(self) -> tuple[Array, Array, Array]:
        """The Nx3x3 unit face normals, and the boxes' Nx3 centres and half extents along them.

        A face without area has a zero normal.
        """
        first, second = self.axes[:, [1, 2, 0]], self.axes[:, [2, 0, 1]]
        normals = first[..., [1, 2, 0]] * second[..., [2, 0, 1]]
        normals -= first[..., [2, 0, 1]] * second[..., [1, 2, 0]]
        normals /= np.sqrt((normals * normals).sum(axis=2, keepdims=True)) + 1e-300
        half_extents = np.abs(normals @ self.axes.transpose(0, 2, 1)).sum(axis=2)
        return normals, (normals * self.centers[:, None]).sum(axis=2), half_extents

    @functools.cached_property
    def is_planar(self) -> Array:
        """Whether each box is flat to within float32 rounding, and not merely long."""
        shortest, longest = self._axis_lengths.min(axis=1), self._axis_lengths.max(axis=1)
        return np.asarray(shortest <= 1e-7 * (self._axis_lengths.sum(axis=1) - longest))

    @functools.cached_property
    def _axis_lengths(self) -> Array:
        return np.asarray(np.linalg.norm(self.axes, axis=2))

    @property
    def max_planar_diagonal(self) -> float:
        """The size of the largest planar box, such as a ground, or 0 if there is none."""
        return float(self.diagonals[self._planar_boxes[0][0]]) if self._planar_boxes else 0.0

    def _compute_merged_box(self, rows: Array) -> tuple[Array, Array]:
        """Return the 1x3 centre and 1x3x3 half-axes of the AABB around the boxes `rows`."""
        lows, highs = self._aabb_bounds
        if len(rows) < len(self.centers):
            lows, highs = np.take(lows, rows, axis=1), np.take(highs, rows, axis=1)
        low, high = lows.min(axis=1), highs.max(axis=1)
        return ((low + high) / 2)[None], np.diag((high - low) / 2)[None]

    @functools.cached_property
    def _aabb_bounds(self) -> tuple[Array, Array]:
        """The minimum and maximum corners of each box's AABB, 3xN each."""
        half_extent = np.abs(self.axes).sum(axis=1)
        return (self.centers - half_extent).T, (self.centers + half_extent).T

    @functools.cached_property
    def diagonals(self) -> Array:
        return np.asarray(2 * np.linalg.norm(self._axis_lengths, axis=1))

    @functools.cached_property
    def _planar_boxes(self) -> list[tuple[int, Array, float, float]]:
        """(index, normal, low, high) of the largest planar boxes.

        `low` and `high` are the scene's extreme signed distances from the plane, shrunk by an
        epsilon. A plane with nothing behind it casts no visible shadow.
        """
        planar_indices = np.flatnonzero(self.is_planar)
        planar_boxes = []
        for index in planar_indices[np.argsort(-self.diagonals[planar_indices])][
            :_MAX_PLANAR_BOXES
        ].tolist():
            _, tangent, bitangent = self.axes[index][np.argsort(self._axis_lengths[index])]
            normal = np.cross(tangent, bitangent)
            normal /= np.linalg.norm(normal) or 1
            distances = (self.centers - self.centers[index]) @ normal
            half_extent, epsilon = (
                np.abs(np.einsum("nij,j->ni", self.axes, normal)).sum(axis=1),
                1e-5 * self.diagonals[index],
            )
            low, high = (
                (distances - half_extent).min() + epsilon,
                (distances + half_extent).max() - epsilon,
            )
            planar_boxes.append((index, normal, float(low), float(high)))
        return planar_boxes
