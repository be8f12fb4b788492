"""Collapses a binary BVH into one with eight children per node and eight primitives per leaf."""

from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import LocalArray, Table, allocate_local_array
from ti_render.backend.types import I32, Bool, Ref, WordArray, func, ti
from ti_render.core.validation import Array
from ti_render.device_scene.layout import ABSENT
from ti_render.trace.bvh.nodes import BVH_WIDTH, EMPTY, KIND_BITS, LEAF, NODE
from ti_render.trace.bvh.ploc import BinaryNode


class BVHTopology(NamedTuple):
    """The part of a BVH that refitting does not change."""

    links: Array  # Nx8: a link kind and a node or leaf index; node 0 is the root
    level_starts: list[int]  # the first node of each level, then the node count
    primitive_indices: Array  # Lx8; ABSENT in unused slots


@func
def _is_interior(binary_nodes: Ref[Table], node_index: I32, max_leaf_size: I32) -> Bool:
    is_interior = node_index >= 0
    if is_interior:
        is_interior = binary_nodes[node_index].count > max_leaf_size
    return is_interior


@func
def _expand_children(
    binary_nodes: Ref[Table], children: Ref[LocalArray], max_leaf_size: I32, is_balanced: I32
) -> I32:
    """Replace the largest of `children` with its own two, until there are eight or none holds more
    than `max_leaf_size` primitives. Returns the child count.
    """
    count = 1
    while count < BVH_WIDTH:
        largest_index, largest_size = ABSENT, -1.0
        for k in range(count):
            if _is_interior(binary_nodes, children[k], max_leaf_size):
                node = binary_nodes[children[k]]
                size = ti.select(is_balanced, ti.f32(node.count), node.area)
                largest_index = ti.select(size > largest_size, k, largest_index)
                largest_size = ti.max(size, largest_size)
        if largest_index == ABSENT:
            break
        left, right = binary_nodes[children[largest_index]].children
        children[largest_index], children[count] = left, right
        count += 1
    return count


@Kernel
def _collapse_subtrees(
    schedule: Ref[Schedule],
    binary_node_words: WordArray,
    subtree_roots: WordArray,
    max_leaf_size: I32,
    is_balanced: I32,
    children: WordArray,
    kinds: WordArray,
) -> None:
    """Write eight `children` per subtree root, and their `kinds`: NODE, LEAF or EMPTY."""
    ti.loop_config(block_dim=schedule.get_block_size(512))
    for index in range(subtree_roots.shape[0]):
        binary_nodes = BinaryNode.table(binary_node_words)
        local_children = allocate_local_array(ti.i32, BVH_WIDTH)
        local_children[0] = subtree_roots[index]
        count = _expand_children(binary_nodes, local_children, max_leaf_size, is_balanced)
        for k in range(BVH_WIDTH):
            kind = ti.select(
                _is_interior(binary_nodes, ti.select(k < count, local_children[k], -1), BVH_WIDTH),
                NODE,
                LEAF,
            )
            children[index * BVH_WIDTH + k] = ti.select(k < count, local_children[k], ~ABSENT)
            kinds[index * BVH_WIDTH + k] = ti.select(k < count, kind, EMPTY)


def collapse_binary_bvh(
    device: Device, binary_nodes: Buffer, primitive_count: int, is_balanced: bool
) -> BVHTopology:
    """Collapse the output of `build_binary_bvh` breadth-first, with one launch per level."""

    def expand_subtrees(subtree_roots: Array, max_leaf_size: int) -> tuple[Array, Array]:
        children, kinds = np.empty((2, len(subtree_roots) * BVH_WIDTH), np.int32)
        _collapse_subtrees(
            device, binary_nodes.array, subtree_roots, max_leaf_size, is_balanced, children, kinds
        )
        return children, kinds

    subtree_roots = np.array([primitive_count - 2 if primitive_count > 1 else ~0], np.int32)
    level_starts, level_kinds, leaves = [0], [], []
    while len(subtree_roots):
        level_starts.append(level_starts[-1] + len(subtree_roots))
        children, kinds = expand_subtrees(subtree_roots, BVH_WIDTH)
        level_kinds.append(kinds)
        leaves.append(children[kinds == LEAF])
        subtree_roots = children[kinds == NODE]
    links = np.concatenate(level_kinds)
    node_slots, leaf_slots = np.flatnonzero(links == NODE), np.flatnonzero(links == LEAF)
    links[node_slots] |= np.arange(1, len(node_slots) + 1, dtype=np.int32) << KIND_BITS
    links[leaf_slots] |= np.arange(len(leaf_slots), dtype=np.int32) << KIND_BITS
    primitive_indices = ~expand_subtrees(np.concatenate(leaves), 0)[0]
    return BVHTopology(
        links.reshape(-1, BVH_WIDTH), level_starts, primitive_indices.reshape(-1, BVH_WIDTH)
    )
