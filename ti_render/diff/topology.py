"""Which triangles share each edge, for `antialias`."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from ti_render.diff.arguments import check_tensor
from ti_render.diff.launch import get_launcher


class Topology(NamedTuple):
    """The result of `antialias_construct_topology_hash`.

    Attributes:
        next_half_edges: Half-edge 3 t + k is opposite corner k of triangle t. Following these
            indices visits every half-edge on the same two vertices, and returns to the start.
    """

    next_half_edges: Tensor


_recent_topologies: deque[tuple[Tensor, Topology]] = deque(maxlen=4)


def antialias_construct_topology_hash(tri: Tensor) -> Topology:
    """Find the neighbours of the Tx3 triangles `tri`, for `antialias(topology_hash=...)`."""
    check_tensor(tri, "tri", ("T", 3), dtype=torch.int32)
    indices = get_launcher().move(tri).long()
    starts, ends = indices.roll(-1, dims=1).flatten(), indices.roll(1, dims=1).flatten()
    keys, order = torch.sort(starts.minimum(ends) << 32 | starts.maximum(ends), stable=True)
    following = torch.arange(1, len(keys) + 1, device=keys.device)
    is_last = following == torch.searchsorted(keys, keys, right=True)
    following = torch.where(is_last, torch.searchsorted(keys, keys), following)
    return Topology(torch.empty_like(order).scatter_(0, order, order[following]).int())


def get_or_create_topology(tri: Tensor) -> Topology:
    """Compare by value, since callers often pass a new `faces.int()` each time."""
    for cached_tri, topology in tuple(_recent_topologies):
        if cached_tri.device == tri.device and torch.equal(cached_tri, tri):
            return topology
    topology = antialias_construct_topology_hash(tri)
    _recent_topologies.appendleft((tri.clone(), topology))
    return topology
