"""Leaves the objects in front of refractive glass out of the image that the glass refracts."""

import numpy as np

from ti_render.backend.buffers import Buffer, copy_words
from ti_render.core.aabb import CORNER_SIGNS, OrientedBoxes
from ti_render.core.validation import Array
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.layout import SceneBuffers
from ti_render.raster.passes import visibility
from ti_render.raster.passes.rasterize import PrimitiveSource, count_triangle_tasks
from ti_render.raster.target import RasterBuffers

_MAX_PAIR_COUNT = 1 << 20  # beyond it, all glass counts as overlapping every object


def exclude_foreground(setup: FrameSetup, scene: SceneArrays) -> PrimitiveSource | None:
    """Return a source for the transmission view, or `None` if no object is in front of glass."""
    device, tables = setup.device, setup.tables
    if not len(indices := _find_foreground_instances(setup)):
        return None
    # That view draws no instance of a refractive material.
    rows, words = tables.instance_rows.copy(), Buffer(device, tables.word_count)
    rows["material"][indices] = tables.material_rows["is_refracting"].argmax()
    copy_words(device, scene.buffers.tables, words.array, 0, tables.word_count)
    words.write(rows, tables.starts["instances"])

    def draw(buffers: SceneBuffers, raster: RasterBuffers, tasks: visibility.TaskRange) -> None:
        visibility.draw_triangles(device, buffers._replace(tables=words.array), raster, tasks)

    return PrimitiveSource(count_triangle_tasks(device, scene), draw)


def _find_foreground_instances(setup: FrameSetup) -> Array:
    """Return the instances that overlap glass in the image, and are in front of all of that."""
    tables, view_from_world = setup.tables, setup.camera.view_from_world()
    boxes = tables.get_or_compute("instance_boxes", tables.compute_instance_boxes)
    instances = np.flatnonzero(tables.shape_rows["triangle_count"][tables.instance_rows["shape"]])
    materials = tables.instance_rows["material"][instances]
    is_glass = tables.material_rows["is_refracting"][materials] != 0
    depths = -(boxes.centers @ view_from_world[2, :3] + view_from_world[2, 3])
    half_depths = np.abs(boxes.axes @ view_from_world[2, :3]).sum(axis=1)
    near, far = depths - half_depths, depths + half_depths
    glass = np.flatnonzero(is_glass & (far > 0))
    candidates = np.flatnonzero(~is_glass & (far > 0) & (far < near[glass].max(initial=0)))
    if not len(candidates) or len(candidates) * len(glass) > _MAX_PAIR_COUNT:
        return np.asarray(instances[candidates[far[candidates] < near[glass].min(initial=np.inf)]])
    clip_from_world = setup.lens.ndc_from_view @ view_from_world
    low, high = _compute_ndc_bounds(boxes, candidates, clip_from_world)
    glass_low, glass_high = _compute_ndc_bounds(boxes, glass, clip_from_world)
    overlaps = ((low[:, None] < glass_high) & (glass_low < high[:, None])).all(axis=2)
    is_in_front = (far[candidates, None] < near[glass]) | ~overlaps
    return np.asarray(instances[candidates[overlaps.any(axis=1) & is_in_front.all(axis=1)]])


def _compute_ndc_bounds(
    boxes: OrientedBoxes, indices: Array, clip_from_world: Array
) -> tuple[Array, Array]:
    """Return Nx2 minima and maxima, which are infinite for a box that reaches behind the eye."""
    corners = boxes.centers[indices, None] + CORNER_SIGNS @ boxes.axes[indices]
    clip = corners @ clip_from_world[:, :3].T + clip_from_world[:, 3]
    ndc, is_bounded = clip[..., :2] / clip[..., 2:].clip(1e-30), (clip[..., 2:] > 0).all(axis=1)
    return np.where(is_bounded, ndc.min(axis=1), -np.inf), np.where(
        is_bounded, ndc.max(axis=1), np.inf
    )
