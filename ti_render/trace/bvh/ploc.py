"""Builds a binary BVH by parallel locally-ordered clustering, PLOC (Meister and Bittner, 2018).

Boxes are sorted by Morton code. In each iteration, every cluster finds the neighbour in that order
whose union with it has the least surface area, and mutual nearest neighbours merge. The quality
matches that of SAH splitting, and each thread does little work.
"""

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import clamp, fast_max, fast_min
from ti_render.backend.hints import assume_below
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Table, allocate_local_array, as_words
from ti_render.backend.types import (
    F32,
    I32,
    InputArray,
    IVec2,
    IVec3,
    OutputArray,
    Ref,
    Vec3,
    WordArray,
    func,
    ti,
)
from ti_render.core.validation import Array
from ti_render.device_scene.layout import Scalar
from ti_render.trace.bvh.nodes import BVH_WIDTH

_SEARCH_RADIUS = 8  # neighbours tested on each side
_CHUNK_SIZE = 256  # clusters per merge task
_MORTON_BITS = 10  # per axis, in each half of a Morton code
# Low bits of an area that are ignored, or a slow gradient would need O(n) iterations.
_TIE_BITS = 18

UNSHARED_LEAF_COUNT = BVH_WIDTH + 1  # a cluster with at least this `count` cannot share a leaf
_LARGE_AREA_FRACTION = 1 / 32  # of the root's surface area

Cluster = Record(low=Vec3, high=Vec3, node=I32, count=I32)
"""`node` is a `BinaryNode` index, or the bitwise complement of a primitive index."""
BinaryNode = Record(children=IVec2, count=I32, area=F32)
_Box = Record(low=Vec3, high=Vec3)
_IntPair = Record(value=IVec2)


@func
def compute_half_area(low: Vec3, high: Vec3) -> F32:
    """Return half the surface area of an AABB."""
    x, y, z = high - low
    return x * (y + z) + y * z


@func
def _interleave_bits(cells: IVec3) -> I32:
    bits = cells & ((1 << _MORTON_BITS) - 1)
    for shift, mask in ti.static([(16, 0x30000FF), (8, 0x300F00F), (4, 0x30C30C3), (2, 0x9249249)]):
        bits = (bits | bits << shift) & mask
    return bits[0] << 2 | bits[1] << 1 | bits[2]


@Kernel
def _compute_morton_codes(
    schedule: Ref[Schedule], clusters: WordArray, count: I32, cube: InputArray, keys: OutputArray
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(count):
        box, bounds = Cluster.table(clusters)[index], _Box.table(cube)[0]
        normalized = clamp(
            ((box.low + box.high) * 0.5 - bounds.low) / (bounds.high - bounds.low), 0.0, 0.9999
        )
        cells = ti.cast(normalized * (1 << 2 * _MORTON_BITS), ti.i32)
        _IntPair.table(keys)[index].value = [
            _interleave_bits(cells),
            _interleave_bits(cells >> _MORTON_BITS),
        ]


@Kernel
def _reorder_clusters(
    schedule: Ref[Schedule], source: WordArray, order: InputArray, target: WordArray
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(order.shape[0]):
        Cluster.table(target)[index].copy_from(Cluster.table(source)[order[index]])


@func
def _find_nearest_neighbours(
    clusters: Ref[Table],
    first: I32,
    cluster_count: I32,
    search_radius: I32,
    partners: Ref[WordArray],
    schedule: Ref[Schedule],
) -> None:
    """Write `partners` for one task's clusters, from index `first`.

    The cost is symmetric and a cluster's candidates never tie, so the cheapest pair always merges.
    """
    boxes = _Box.lanes(schedule.shading_batch_size + 2 * _SEARCH_RADIUS)
    best_cost = allocate_local_array(ti.i32, schedule.shading_batch_size)
    count = round_up_to_simd(cluster_count - first, schedule)
    for k in range(count + 2 * _SEARCH_RADIUS):
        boxes[k].copy_from(
            clusters[ti.min(ti.max(first + k - _SEARCH_RADIUS, 0), cluster_count - 1)]
        )
    for k in range(count):
        best_cost[k] = 2**31 - 1
    for candidate in range(2 * ti.max(search_radius, 1)):
        offset = ti.select(candidate & 1, (candidate >> 1) + 1, -1 - (candidate >> 1))
        for k in range(count):
            cluster = boxes[k + _SEARCH_RADIUS]
            other = boxes[k + assume_below(_SEARCH_RADIUS + offset, 32)]
            index = first + k
            area = compute_half_area(
                fast_min(cluster.low, other.low), fast_max(cluster.high, other.high)
            )
            cost = ti.select(search_radius, ti.bit_cast(area, ti.i32) & -(1 << _TIE_BITS), 0)
            cost |= (candidate >> 1) << 2 | (index + ti.min(offset, 0) & 1) << 1 | candidate & 1
            is_in_range = ti.u32(index + offset) < ti.u32(cluster_count)
            best_cost[k] = ti.min(best_cost[k], ti.select(is_in_range, cost, 2**31 - 1))
    for k in range(ti.min(cluster_count - first, schedule.shading_batch_size)):
        distance = (best_cost[k] >> 2 & _SEARCH_RADIUS - 1) + 1
        partners[first + k] = first + k + ti.select(best_cost[k] & 1, distance, -distance)


@Kernel
def _pair_clusters(
    schedule: Ref[Schedule],
    clusters: WordArray,
    cluster_count: I32,
    search_radius: I32,
    partners: WordArray,
    merge_counts: OutputArray,
) -> None:
    """Find `partners`, and write each chunk's numbers of removed clusters and new nodes to
    `merge_counts`.
    """
    ti.loop_config(block_dim=schedule.get_block_size(64))
    for task in range(
        (cluster_count + schedule.shading_batch_size - 1) // schedule.shading_batch_size
    ):
        _find_nearest_neighbours(
            Cluster.table(clusters),
            task * schedule.shading_batch_size,
            cluster_count,
            search_radius,
            partners,
            schedule,
        )
    ti.loop_config(block_dim=schedule.get_block_size(32))
    for chunk in range(merge_counts.shape[0] >> 1):
        merge_count = ti.Vector([0, 0])
        for index in range(chunk * _CHUNK_SIZE, ti.min((chunk + 1) * _CHUNK_SIZE, cluster_count)):
            partner = partners[index]
            merge_count += ti.select(
                partners[partner] == index, ti.Vector([partner < index, partner > index]), 0
            )
        _IntPair.table(merge_counts)[chunk].value = merge_count


@Kernel
def _merge_clusters(
    schedule: Ref[Schedule],
    source: WordArray,
    cluster_count: I32,
    partners: WordArray,
    prefix_counts: InputArray,
    target: WordArray,
    binary_nodes: WordArray,
    node_count: I32,
    large_area: InputArray,
) -> None:
    """Merge mutual partners and compact.

    `prefix_counts` is the exclusive scan of `merge_counts`.
    """
    ti.loop_config(block_dim=schedule.get_block_size(16))
    for chunk in range(prefix_counts.shape[0] >> 1):
        removed_count, created_count = _IntPair.table(prefix_counts)[chunk].value
        for index in range(chunk * _CHUNK_SIZE, ti.min((chunk + 1) * _CHUNK_SIZE, cluster_count)):
            partner = partners[index]
            is_mutual = partners[partner] == index
            if is_mutual & (partner < index):
                removed_count += 1
            else:
                cluster = Cluster.table(source)[index].snapshot()
                if is_mutual:
                    other, node_index = Cluster.table(source)[partner], node_count + created_count
                    max_child_area = fast_max(
                        compute_half_area(cluster.low, cluster.high),
                        compute_half_area(other.low, other.high),
                    )
                    cluster.low = fast_min(cluster.low, other.low)
                    cluster.high = fast_max(cluster.high, other.high)
                    area = compute_half_area(cluster.low, cluster.high)
                    # Most rays start inside a large box, so keep walls in separate, flat leaves.
                    is_mostly_empty = (area > Scalar.table(large_area)[0].value) & (
                        0.8 * area > max_child_area
                    )
                    cluster.count = ti.max(
                        cluster.count + other.count, is_mostly_empty * UNSHARED_LEAF_COUNT
                    )
                    node = BinaryNode.table(binary_nodes)[node_index]
                    node.children, node.count = [cluster.node, other.node], cluster.count
                    node.area, cluster.node = area, node_index
                    created_count += 1
                Cluster.table(target)[index - removed_count].copy_from(cluster)


def sort_by_morton_code(device: Device, clusters: Buffer, count: int, bounds: Array) -> Buffer:
    """Return a sorted copy of `clusters`. `bounds` (2x3) encloses all their boxes."""
    side = max(float(np.ptp(bounds, axis=0).max()), 1e-6 * float(np.abs(bounds).max()), 1e-30)
    keys, cube = np.empty(count, np.int64), np.array([bounds[0], bounds[0] + side], np.float32)
    _compute_morton_codes(device, clusters.array, count, as_words(cube), as_words(keys))
    sorted_clusters = Buffer(device, count * Cluster.size)
    _reorder_clusters(
        device, clusters.array, np.argsort(keys).astype(np.int32), sorted_clusters.array
    )
    return sorted_clusters


def build_binary_bvh(
    device: Device, clusters: Buffer, count: int, bounds: Array, is_balanced: bool
) -> Buffer:
    """Return the `count - 1` `BinaryNode` rows over sorted `clusters`, with the root last.

    Overwrites `clusters`. If `is_balanced`, areas are ignored and clusters are paired in order.
    """
    binary_nodes, partners = Buffer(device, count * BinaryNode.size), Buffer(device, count)
    next_clusters, remaining_count = Buffer(device, count * Cluster.size), count
    x, y, z = np.ptp(bounds, axis=0).tolist()
    large_area = np.array(
        [min(_LARGE_AREA_FRACTION * (x * (y + z) + y * z) + is_balanced * 1e38, 1e38)], np.float32
    )
    while remaining_count > 1:
        merge_counts = np.empty((-(-remaining_count // _CHUNK_SIZE), 2), np.int32)
        search_radius = 0 if is_balanced else _SEARCH_RADIUS
        _pair_clusters(
            device,
            clusters.array,
            remaining_count,
            search_radius,
            partners.array,
            as_words(merge_counts),
        )
        cumulative_counts = np.cumsum(merge_counts, axis=0, dtype=np.int32)
        _merge_clusters(
            device,
            source=clusters.array,
            cluster_count=remaining_count,
            partners=partners.array,
            prefix_counts=as_words(cumulative_counts - merge_counts),
            target=next_clusters.array,
            binary_nodes=binary_nodes.array,
            node_count=count - remaining_count,
            large_area=as_words(large_area),
        )
        clusters, next_clusters, remaining_count = (
            next_clusters,
            clusters,
            remaining_count - int(cumulative_counts[-1, 0]),
        )
    return binary_nodes
