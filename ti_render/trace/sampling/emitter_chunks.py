"""Divides emissive instances into chunks of consecutive primitives, each sampled as one light."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.core.validation import Array
from ti_render.device_scene.tables import SceneTables
from ti_render.scene.drawables import Spheres
from ti_render.scene.geometry import Geometry, Shape
from ti_render.trace.sampling.light_tree import LocalLight

_CHUNK_BUDGET = 1024  # shared equally by the emissive instances, each of which has at least one


class _ShapeChunks(NamedTuple):
    lights: Array  # `LocalLight` rows in object space, whose flux is their area
    areas: Array  # chunks x primitives per chunk, padded with zeros


class EmitterChunks(NamedTuple):
    """The chunks of all emissive instances, in instance order."""

    lights: Array  # `LocalLight` rows
    instances: Array  # this and the next three have an entry for each chunk
    first_primitives: Array
    sizes: Array
    cdf_offsets: Array  # in the concatenated CDFs of `areas`
    areas: list[Array]  # as in `_ShapeChunks`, for each distinct shape


def _measure_primitives(shape: Shape) -> tuple[Array, Array, Array, Array]:
    """Return each primitive's area, centroid, area-weighted normal and mean squared radius."""
    if isinstance(shape, Geometry):
        corners = shape.compute_posed_positions().astype(np.float64)[shape.triangles.T]
        normals = np.cross(corners[1] - corners[0], corners[2] - corners[0]) / 2
        centroids = corners.mean(axis=0)
        squared_radii = ((corners - centroids) ** 2).sum(axis=(0, 2)) / 12
        return np.linalg.norm(normals, axis=1), centroids, normals, squared_radii
    centres, squared_radii = np.zeros((0, 3)), np.zeros(0)  # points and lines are not sampled
    if isinstance(shape, Spheres):
        centres = np.asarray(shape.centers, np.float64)
        squared_radii = np.broadcast_to(shape.radii, len(centres)).astype(np.float64) ** 2
    return 4 * math.pi * squared_radii, centres, np.zeros_like(centres), squared_radii


def _divide_shape(shape: Shape, max_chunks: int) -> _ShapeChunks:
    measures = _measure_primitives(shape)
    count, group = len(measures[0]), 1 + isinstance(shape, Geometry)  # a quad stays in one chunk
    size = max(-(-count // (max_chunks * group)), 1) * group
    areas, centroids, normals, squared_radii = (
        np.concatenate([each, np.zeros((-count % size, *each.shape[1:]))]).reshape(
            -1, size, *each.shape[1:]
        )
        for each in measures
    )
    lights = np.zeros(len(areas), LocalLight)
    lights["flux"] = areas.sum(axis=1)
    totals = np.maximum(lights["flux"], 1e-300)[:, None]
    lights["centre"] = np.einsum("ij,ijk->ik", areas, centroids) / totals
    lights["direction"] = normals.sum(axis=1) / totals
    offsets = (lights["centre"][:, None] - centroids) * (areas > 0)[..., None]
    squared_radii += (offsets**2).sum(axis=2)
    lights["radius"] = np.sqrt((squared_radii * areas / totals).sum(axis=1))
    lights["depth"] = np.einsum("ijk,ik->ij", offsets, lights["direction"]).max(axis=1)
    return _ShapeChunks(lights, areas)


_cache: WeakKeyDictionary[Shape, tuple[object, _ShapeChunks]] = WeakKeyDictionary()


def _get_shape_chunks(shape: Shape, max_chunks: int) -> _ShapeChunks:
    key = shape.revision, max_chunks
    if shape not in _cache or _cache[shape][0] != key:
        _cache[shape] = key, _divide_shape(shape, max_chunks)
    return _cache[shape][1]


def divide_emitters(tables: SceneTables, world_matrices: Array, radiances: Array) -> EmitterChunks:
    """Return the chunks in world space.

    `world_matrices` has each instance's, and `radiances` each material's sum over both sides.
    """
    rows = tables.instance_rows
    emitters = np.flatnonzero(radiances[rows["material"]])
    max_chunks = max(_CHUNK_BUDGET // max(len(emitters), 1), 1)
    shape_indices, emitter_shapes = np.unique(rows["shape"][emitters], return_inverse=True)
    shapes = [_get_shape_chunks(tables.shapes[index], max_chunks) for index in shape_indices]
    counts, sizes = np.array([shape.areas.shape for shape in shapes], int).reshape(-1, 2).T
    emitter_counts = counts[emitter_shapes]
    instances, chunk_shapes = np.repeat([emitters, emitter_shapes], emitter_counts, axis=1)
    ranks = np.arange(len(instances)) - np.repeat(_sum_preceding(emitter_counts), emitter_counts)
    lights = np.concatenate([np.zeros(0, LocalLight), *(shape.lights for shape in shapes)])
    lights = lights[_sum_preceding(counts)[chunk_shapes] + ranks]
    _transform_to_world(lights, instances, tables, world_matrices[instances])
    lights["flux"] *= math.pi * radiances[rows["material"][instances]]
    cdf_offsets = _sum_preceding(counts * (sizes + 1))[chunk_shapes]
    sizes = sizes[chunk_shapes]
    return EmitterChunks(
        lights,
        instances,
        first_primitives=ranks * sizes,
        sizes=sizes,
        cdf_offsets=cdf_offsets + ranks * (sizes + 1),
        areas=[shape.areas for shape in shapes],
    )


def _sum_preceding(counts: Array) -> Array:
    return np.asarray(np.cumsum(counts) - counts)


def _transform_to_world(
    lights: Array, instances: Array, tables: SceneTables, matrices: Array
) -> None:
    rows = tables.instance_rows[instances]
    scales = rows["scale"].astype(np.float64)
    lights["centre"] = np.einsum("ijk,ik->ij", matrices[:, :3, :3], lights["centre"])
    lights["centre"] += matrices[:, :3, 3]
    directions = np.einsum("ijk,ik->ij", rows["normal_matrix"], lights["direction"])
    lengths = np.linalg.norm(lights["direction"], axis=1)
    lengths *= tables.material_rows["is_double_sided"][rows["material"]] == 0
    lengths /= np.maximum(np.linalg.norm(directions, axis=1), 1e-300)
    lights["direction"] = directions * lengths[:, None]
    lights["radius"] *= scales
    lights["depth"] *= scales
    lights["flux"] *= scales**2
