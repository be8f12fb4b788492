"""Selects among many local lights by their estimated irradiance at the shading point.

The lights are the leaves of a complete tree with up to 64 children per node, in k-d order. A node's
children are weighted eight at a time in SIMD (after Conty Estevez and Kulla, 2018). So up to 64
lights are each weighted on their own, and 4,096 need two steps.
"""

import functools
from typing import NamedTuple

import numpy as np

from ti_render.backend.fastmath import dot, fast_max, fast_min
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import (
    LocalArray,
    Record,
    Row,
    allocate_local_array,
    as_words,
)
from ti_render.backend.types import F32, I32, Ref, Vec3, WordArray, func, ti
from ti_render.core.validation import Array

_COLUMN_BITS, _MAX_LEVEL_BITS = 3, 6
_COLUMNS = 1 << _COLUMN_BITS
# Floors that keep every light's probability positive, so that estimates stay unbiased.
_MIN_ISOTROPIC_FRACTION, _MIN_RECEIVER_COSINE = 1e-3, 0.01

_LightNode = Record(
    centre=Vec3,
    radius=F32,  # the root mean square distance of its flux from `centre`
    axis=Vec3,  # intensity is max(dot(axis, direction) - cutoff, 0) + isotropic
    cutoff=F32,
    isotropic=F32,
    depth=F32,  # how far its lights lie behind `centre`, times the length of `axis`
    light=I32,  # of a leaf
)

LocalLight = np.dtype(
    [
        ("centre", float, 3),
        ("radius", float),
        ("flux", float),
        ("direction", float, 3),  # the mean emitting normal, which is shorter if normals differ
        ("depth", float),
        ("cone_cosine", float),  # of a spot light's outer angle; 0 for other lights
    ]
)


class LightTree(NamedTuple):
    words: Array  # the nodes of each level in turn, without the root
    leaves: Array  # each light's index in the last level
    origin: Array  # the world position to which node centres are relative
    level_count: int
    level_bits: int  # log2 of the children per node


def _sort_spatially(centres: Array, leaves: Array, bit_count: int) -> Array:
    """Return the light for each of `leaves`: each bit of a leaf index splits the longest axis."""
    order = np.arange(len(centres))
    for shift in range(bit_count, 0, -1):
        is_start = np.diff(leaves >> shift, prepend=-1) != 0
        if is_start.all():
            break
        points, starts, groups = centres[order], np.flatnonzero(is_start), np.cumsum(is_start) - 1
        low = np.minimum.reduceat(points, starts)
        extents = np.maximum.reduceat(points, starts) - low
        axes = extents.argmax(axis=1)[groups]
        offsets = points[np.arange(len(points)), axes] - low[groups, axes]
        fractions = offsets / (2 * extents[groups, axes] + 1e-300)
        order = order[np.argsort(groups + fractions, kind="stable")]
    return order


def _summarize_lights(lights: Array, node_indices: Array, node_count: int) -> Array:
    """Return `node_count` `_LightNode` rows. `node_indices` has each light's, ascending."""
    is_start = np.diff(node_indices, prepend=-1) != 0
    starts, groups = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    fluxes = np.add.reduceat(lights["flux"], starts)
    fractions = lights["flux"] / fluxes[groups]
    centres = np.add.reduceat(lights["centre"] * fractions[:, None], starts)
    directions = np.add.reduceat(lights["direction"] * fractions[:, None], starts)
    offsets, lengths = centres[groups] - lights["centre"], np.linalg.norm(directions, axis=1)
    squared_radii = (offsets**2).sum(axis=1) + lights["radius"] ** 2
    depths = (offsets * directions[groups]).sum(axis=1) + lights["depth"] * lengths[groups]
    # A single spot light has a cone, widened so that its weight does not vanish at the edge.
    is_single = np.diff(starts, append=len(lights)) == 1
    cosines = np.where(is_single, 2 * lights["cone_cosine"][starts] - 1, 0).clip(0, 1 - 1e-4)
    peaks = fluxes / (1 - cosines) ** 2
    nodes, used = _LightNode.zeros(node_count), node_indices[starts]
    nodes["centre"][used], nodes["axis"][used] = centres, directions * peaks[:, None]
    nodes["radius"][used] = np.sqrt(np.add.reduceat(squared_radii * fractions, starts))
    nodes["cutoff"][used] = cosines * peaks
    nodes["depth"][used] = np.maximum.reduceat(depths, starts) * peaks
    nodes["isotropic"][used] = fluxes * np.maximum((1 - lengths) / 4, _MIN_ISOTROPIC_FRACTION)
    return nodes


def build_light_tree(lights: Array) -> LightTree:
    """Build the tree over `LocalLight` rows. A light with no flux gets leaf -1."""
    return _build_from_bytes(lights.tobytes())


@functools.lru_cache(maxsize=1)
def _build_from_bytes(data: bytes) -> LightTree:
    lights = np.frombuffer(data, LocalLight)
    indices, light_leaves = np.flatnonzero(lights["flux"] > 0), np.full(len(lights), -1)
    if len(indices) < 2:
        light_leaves[indices] = 0
        return LightTree(np.zeros(0, np.int32), light_leaves, np.zeros(3), 0, 0)
    bit_count = (len(indices) - 1).bit_length()
    level_count = -(-bit_count // _MAX_LEVEL_BITS)
    level_bits = max(-(-bit_count // level_count), _COLUMN_BITS)
    leaves = (np.arange(len(indices)) << level_count * level_bits) // len(indices)
    indices = indices[_sort_spatially(lights["centre"][indices], leaves, level_count * level_bits)]
    light_leaves[indices], lights = leaves, lights[indices]
    lights["flux"] /= lights["flux"].sum()
    origin = lights["flux"] @ lights["centre"]
    lights["centre"] -= origin
    parts = []
    for level in range(1, level_count + 1):
        shift = (level_count - level) * level_bits
        nodes = _summarize_lights(lights, leaves >> shift, 1 << level * level_bits)
        if level == level_count:
            nodes["light"][leaves] = indices
        # From (parent, column, row, word) to one wide table for each row.
        words = as_words(nodes).reshape(
            -1, _COLUMNS, 1 << level_bits - _COLUMN_BITS, _LightNode.size
        )
        parts.append(as_words(words.transpose(0, 2, 3, 1)))
    return LightTree(np.concatenate(parts), light_leaves, origin, level_count, level_bits)


@func
def _estimate_irradiance(node: Ref[Row], position: Vec3, normal: Vec3, min_cosine: F32) -> F32:
    offset, radius = node.centre - position, node.radius
    inverse_distance = ti.rsqrt(dot(offset, offset) + radius * radius + 1e-30)
    intensity = node.isotropic + fast_max(
        (node.depth - dot(node.axis, offset)) * inverse_distance - node.cutoff, 0.0
    )
    cosine = fast_max((dot(normal, offset) + radius) * inverse_distance, min_cosine)
    return intensity * cosine * inverse_distance * inverse_distance


@func
def _find_interval(
    sums: Ref[LocalArray], first: I32, stride: Ref[int], count: I32, value: F32
) -> I32:
    """Return the interval that holds `value`, given `count` ascending upper bounds in `sums`."""
    index = 0
    for k in range(count - 1):
        index += sums[first + k * stride] <= value
    return index


@func
def descend_light_tree(
    words: Ref[WordArray], params: Ref[Row], position: Vec3, normal: Vec3, u: F32, leaf: I32
) -> tuple[I32, F32, F32]:
    """Select a light with `u`, or if `leaf` is not negative, the light of that leaf.

    `normal` is zero for a surface that is lit from both sides. Returns the light's index, its
    probability, and `u` remapped for reuse.
    """
    # Running sums down each column of children, after a row of zeros; then across the columns.
    sums = allocate_local_array(ti.f32, _COLUMNS + (1 << _MAX_LEVEL_BITS), is_indexed=True)
    totals = allocate_local_array(ti.f32, _COLUMNS + 1, is_indexed=True)
    level_bits, level_start = params.light_level_bits, params.light_tree_start
    row_bits, local_position = level_bits - _COLUMN_BITS, position - params.light_tree_origin
    row_count, min_cosine = (
        1 << row_bits,
        ti.select(dot(normal, normal) > 0, _MIN_RECEIVER_COSINE, 1.0),
    )
    node, probability, light = 0, 1.0, 0
    for k in ti.static(range(_COLUMNS)):
        sums[k] = 0.0
    totals[0] = 0.0
    for level in range(params.light_level_count):
        start, row = level_start + (node << level_bits) * _LightNode.size, 0
        while row < row_count:
            children = _LightNode.wide_table(
                words, start + row * _COLUMNS * _LightNode.size, _COLUMNS
            )
            for k in range(_COLUMNS):
                weight = _estimate_irradiance(children[k], local_position, normal, min_cosine)
                sums[row * _COLUMNS + _COLUMNS + k] = sums[row * _COLUMNS + k] + weight
            row = assume_below(row + 1, 16)
        for k in ti.static(range(_COLUMNS)):
            totals[k + 1] = totals[k] + sums[row * _COLUMNS + k]
        child = leaf >> (params.light_level_count - 1 - level) * level_bits
        value = u * totals[_COLUMNS]
        column = _find_interval(totals, 1, 1, _COLUMNS, value)
        column = assume_below(ti.select(leaf < 0, column, child >> row_bits), _COLUMNS)
        value -= totals[column]
        row = _find_interval(sums, _COLUMNS + column, _COLUMNS, row_count, value)
        row = assume_below(ti.select(leaf < 0, row, child & row_count - 1), _COLUMNS)
        low = sums[row * _COLUMNS + column]
        weight = sums[row * _COLUMNS + _COLUMNS + column] - low
        probability = ti.select(weight > 0, probability * (weight / totals[_COLUMNS]), 0.0)
        u = fast_min((value - low) / weight, 1 - 2.0**-24)
        light = _LightNode.wide_table(words, start + row * _COLUMNS * _LightNode.size, _COLUMNS)[
            column
        ].light
        node = node << level_bits | column << row_bits | row
        level_start += _LightNode.size << (level + 1) * level_bits
    return light, probability, u
