"""One BVH: built when its set of primitives changes, and refitted when they move."""

from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.core.validation import Array
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.trace.bvh import nodes, ploc, refit
from ti_render.trace.bvh.collapse import BVHTopology, collapse_binary_bvh

_MAX_AREA_RATIO_DRIFT = 0.3  # mean absolute change in log(area ratio) that triggers a rebuild


class BVHInput(NamedTuple):
    """The primitives of a BVH: the triangles of `shape` for a BLAS, or `tlas_entries` if `shape` is
    ABSENT.
    """

    scene: SceneArrays
    shape: int
    tlas_entries: Buffer
    primitive_count: int
    bounds: Array  # 2x3 min and max corners that enclose all primitives
    revision: object  # changes when the primitives move relative to each other

    @property
    def primitives(self) -> refit.PrimitiveBuffers:
        return refit.PrimitiveBuffers(self.shape, self.tlas_entries.array)


class BVH:
    """The topology of a BVH. `refit` writes its nodes and leaves to a device buffer."""

    def __init__(self, device: Device, bvh_input: BVHInput) -> None:
        self._device = device
        topology = _build_topology(device, bvh_input, is_balanced=False)
        # It would overflow the traversal stack.
        if len(topology.level_starts) - 1 > nodes.MAX_BVH_DEPTH:
            topology = _build_topology(device, bvh_input, is_balanced=True)
        assert len(topology.level_starts) - 1 <= nodes.MAX_BVH_DEPTH
        self._links = Buffer.from_array(device, topology.links)
        self._primitive_indices = Buffer.from_array(device, topology.primitive_indices)
        self._level_starts = topology.level_starts
        self._leaf_count = len(topology.primitive_indices)
        self.word_count = (
            self._level_starts[-1] * nodes.NODE_WORDS + self._leaf_count * nodes.LEAF_WORDS
        )
        self._initial_log_area_ratios: Array | None = None
        self._checked_revision: object = None

    def write_views(
        self, bvh_input: BVHInput, buffer: Buffer, start: int, view_count: int, view_word_count: int
    ) -> tuple[int, Buffer]:
        """Write a copy of the BVH for each view of the scene, `view_word_count` words apart.

        Return the word count of the `RefitResult` rows, and their buffer.
        """
        device, node_count = self._device, self._level_starts[-1]
        result_words = view_count * (node_count + self._leaf_count) * refit.RefitResult.size
        scratch = device.get_or_create(_RefitScratch)
        scratch.results = results = scratch.results.ensure_capacity(result_words)
        views = self._leaf_count, view_count, view_word_count
        target = refit.RefitTarget(buffer.array, start, node_count, results.array, *views)
        refit.refit_leaves(
            device,
            bvh_input.scene.geometry_buffers,
            bvh_input.primitives,
            primitive_indices=self._primitive_indices.array,
            target=target,
        )
        for first, end in zip(self._level_starts[-2::-1], self._level_starts[:0:-1], strict=True):
            refit.refit_nodes(
                device, self._links.array, first=first, count=end - first, target=target
            )
        return result_words, results

    def refit(self, bvh_input: BVHInput, buffer: Buffer, start: int) -> bool:
        """Write the BVH to `buffer` from word `start`, with bounds for the current primitives.

        Returns False if the bounds have degraded enough since the build to justify a rebuild.
        """
        result_words, results = self.write_views(bvh_input, buffer, start, 1, 0)
        if bvh_input.revision == self._checked_revision:  # only the camera has moved
            return True
        log_area_ratios = np.log(
            np.nan_to_num(refit.RefitResult.rows(results.read(result_words))["area_ratio"]).clip(
                1e-9, 1e9
            )
        )
        if self._initial_log_area_ratios is None:
            self._initial_log_area_ratios = log_area_ratios
        drift = np.abs(log_area_ratios - self._initial_log_area_ratios).mean()
        if not drift <= _MAX_AREA_RATIO_DRIFT:
            return False
        self._checked_revision = bvh_input.revision
        return True


class _RefitScratch:
    def __init__(self, device: Device) -> None:
        self.results = Buffer(device, 0)


def _build_topology(device: Device, bvh_input: BVHInput, is_balanced: bool) -> BVHTopology:
    clusters = Buffer(device, bvh_input.primitive_count * ploc.Cluster.size)
    refit.compute_primitive_bounds(
        device,
        bvh_input.scene.geometry_buffers,
        bvh_input.primitives,
        count=bvh_input.primitive_count,
        clusters=clusters.array,
    )
    clusters = ploc.sort_by_morton_code(
        device, clusters, bvh_input.primitive_count, bvh_input.bounds
    )
    binary_nodes = ploc.build_binary_bvh(
        device, clusters, bvh_input.primitive_count, bvh_input.bounds, is_balanced
    )
    return collapse_binary_bvh(device, binary_nodes, bvh_input.primitive_count, is_balanced)
