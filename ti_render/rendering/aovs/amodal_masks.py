"""Computes each object's amodal mask, by casting rays against it alone."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array, download_arrays
from ti_render.core.aabb import CORNER_SIGNS
from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.tables import SceneTables
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.objects import SeenObject, compute_mask_box
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene
from ti_render.trace.passes.ray_launch import PixelCaster

_MAX_OUTSIDE_EXTENT = 4  # truncation is measured up to this many image sizes beyond each border
_MAX_OUTSIDE_SAMPLES = 256  # along each axis
_TOLERANCE = 1e-4  # relative, of distances


def find_objects(
    device: Device, scene: Scene, camera: Camera, size: Size, hits: Mapping[str, Array]
) -> tuple[SeenObject, ...]:
    """Return the objects in the image, sorted by node ID.

    `hits` must hold `instance` and `distance`.
    """
    caster = PixelCaster(device, scene, camera, size)
    rows, objects = caster.tables.instance_rows, []
    ids, first_instances, node_indices = np.unique(
        rows["node_id"], return_index=True, return_inverse=True
    )
    corners, is_mesh = _compute_box_corners(caster.tables)
    instance_bounds, is_conservative = _compute_pixel_bounds(corners, is_mesh, camera, size)
    max_distances = np.zeros(len(ids))
    np.maximum.at(
        max_distances, node_indices, _compute_max_distances(corners, is_mesh, camera, size)
    )
    labels = rows["label"][first_instances]
    instance_windows = np.where(is_conservative[:, None], instance_bounds, [0, 0, *size])
    bounds, windows = (
        _merge_boxes(boxes, node_indices, len(ids))
        for boxes in (instance_bounds, instance_windows.clip(0, [*size, *size]))
    )
    for node_id, label, node_bounds, max_distance, (left, top, right, bottom) in zip(
        ids.tolist(), labels.tolist(), bounds, max_distances.tolist(), windows.tolist(), strict=True
    ):
        if left < right and top < bottom:
            crop = slice(top, bottom), slice(left, right)
            visible_ids, distances = hits["instance"][crop], hits["distance"][crop]
            visible_mask = visible_ids == node_id
            may_occlude = (visible_ids >= 0) & ~visible_mask & (distances <= max_distance)
            amodal_mask = visible_mask | _find_occluded_pixels(
                caster, node_id, (left, top), may_occlude, distances
            )
            if amodal_mask.any():
                outside_area = _measure_outside_area(device, caster, node_id, node_bounds, size)
                objects.append(
                    SeenObject.from_masks(
                        node_id, label, size, (left, top), amodal_mask, visible_mask, outside_area
                    )
                )
    return tuple(_record_pose(each, scene) for each in objects if each is not None)


def _find_occluded_pixels(
    caster: PixelCaster,
    node_id: int,
    top_left: tuple[int, int],
    candidates: Array,
    distances: Array,
) -> Array:
    """Return the `candidates` at which the node is behind the surface at `distances`.

    Both are crops of the image from `top_left`. Rays are cast only in the candidates' box.
    """
    is_occluded = np.zeros_like(candidates)
    if (box := compute_mask_box(candidates, (0, 0))) is not None:
        (left, top, right, bottom), device = box, caster.tables.device
        crop, hits = (
            np.s_[top:bottom, left:right],
            _allocate_hits(device, (right - left, bottom - top)),
        )
        caster.cast_window(hits, (top_left[0] + left, top_left[1] + top), only_node_id=node_id)
        isolated = download_arrays(device, hits.arrays)
        # Rays and the z-buffer can disagree at silhouettes, so count only true occlusion.
        is_behind = distances[crop] <= isolated["distance"] + _TOLERANCE * np.abs(distances[crop])
        is_occluded[crop] = candidates[crop] & (isolated["instance"] >= 0) & is_behind
    return is_occluded


def _record_pose(seen: SeenObject, scene: Scene) -> SeenObject:
    """Return `seen` with its node's current matrix and drawables."""
    flattened = scene.placement()
    rows = np.flatnonzero(flattened.node_id == seen.instance)
    matrices = flattened.world_matrices[rows]
    drawables = [flattened.meshes[index] for index in flattened.mesh_index[rows]]
    node = scene._nodes.get(seen.instance)  # a part may have been moved out of a removed object
    return dataclasses.replace(
        seen,
        world_matrix=matrices[0] if node is None else node.world_matrix,
        parts=tuple(zip(drawables, matrices, strict=True)),
    )


def _allocate_hits(device: Device, size: Size) -> HitAOVArrays:
    allocate = functools.partial(allocate_array, device)
    return HitAOVArrays.allocate(["distance", "instance"], size, allocate)


def _measure_outside_area(
    device: Device, caster: PixelCaster, node_id: int, bounds: Array, size: Size
) -> float:
    """Return the area in pixels that a node covers within `bounds` but outside the image."""
    if (bounds[:2] >= 0).all() and (bounds[2:] <= size).all():
        return 0.0
    extents = bounds[2:] - bounds[:2]
    counts = extents.clip(1, _MAX_OUTSIDE_SAMPLES)
    steps = extents / counts
    axes = [bounds[axis] - 0.5 + (np.arange(counts[axis]) + 0.5) * steps[axis] for axis in (0, 1)]
    pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    pixels = pixels[((pixels < -0.5) | (pixels > np.subtract(size, 0.5))).any(axis=1)]
    if not len(pixels):
        return 0.0
    hits = _allocate_hits(device, (len(pixels), 1))
    caster.cast_through_pixels(hits, pixels, only_node_id=node_id)
    hit_count = np.count_nonzero(download_arrays(device, hits.arrays)["instance"] >= 0)
    return float(hit_count * steps.prod())


def _merge_boxes(boxes: Array, group_indices: Array, group_count: int) -> Array:
    """Return the union of each group's (left, top, right, bottom) `boxes`."""
    limit = np.iinfo(np.int32).max
    merged = np.tile([limit, limit, -limit, -limit], (group_count, 1))
    np.minimum.at(merged[:, :2], group_indices, boxes[:, :2])
    np.maximum.at(merged[:, 2:], group_indices, boxes[:, 2:])
    return merged


def _compute_box_corners(tables: SceneTables) -> tuple[Array, Array]:
    """Return the Nx8x3 world corners of the instances' boxes, and whether each is a mesh's.

    Only a mesh always lies within its box.
    """
    instances = tables.instance_rows
    shapes = tables.shape_rows[instances["shape"]]
    local = shapes["box_centre"][:, None] + CORNER_SIGNS * shapes["box_half_size"][:, None]
    corners = local @ instances["linear"].transpose(0, 2, 1) + tables.translations[:, None]
    return corners, shapes["kind"] == layout.TRIANGLES


def _compute_max_distances(corners: Array, is_mesh: Array, camera: Camera, size: Size) -> Array:
    """Return an upper bound on each instance's `distance` output."""
    lens, eye = camera.compute_lens(size), np.linalg.inv(camera.view_from_world())[:3, 3]
    starts_at_eye = lens.is_perspective and not lens.ndc_from_view[:, 3].any()
    distances = np.linalg.norm(corners - eye, axis=-1).max(axis=1) * (1 + 2 * _TOLERANCE)
    return np.asarray(np.where(is_mesh & starts_at_eye, distances, np.inf))


def _compute_panorama_bounds(corners: Array, is_mesh: Array, camera: Camera, size: Size) -> Array:
    """Return Nx4 pixel bounds under an equirectangular camera, from bounding spheres."""
    centers, (width, height) = corners.mean(axis=1), size
    radii = np.linalg.norm(corners - centers[:, None], axis=-1).max(axis=1)
    distances = np.linalg.norm(centers - np.linalg.inv(camera.view_from_world())[:3, 3], axis=1)
    pixels = np.nan_to_num(camera.project(centers, size))
    sines = np.where(is_mesh & (radii < distances), radii / distances.clip(1e-300), np.inf)
    latitude_cosines = np.sin((pixels[:, 1] + 0.5) * (np.pi / height)).clip(1e-9)
    sines = np.column_stack([sines / latitude_cosines, sines])  # above 1 if it covers a pole
    half_sizes = (
        np.where(sines < 1, np.arcsin(sines.clip(0, 1)), 2 * np.pi) * (width / 2, height) / np.pi
    )
    bounds = np.hstack([np.floor(pixels - half_sizes), np.ceil(pixels + half_sizes) + 1])
    bounds[(bounds[:, 0] < 0) | (bounds[:, 2] > width), ::2] = 0, width  # it crosses the seam
    return np.asarray(bounds.clip(0, [*size, *size]), np.int64)


def _compute_pixel_bounds(
    corners: Array, is_mesh: Array, camera: Camera, size: Size
) -> tuple[Array, Array]:
    """Return the Nx4 pixel bounds of the instances' boxes, which may exceed the image, and whether
    each is conservative. Those that are not are padded.
    """
    if (lens := camera.compute_lens(size)).is_equirectangular:
        return _compute_panorama_bounds(corners, is_mesh, camera, size), np.ones_like(is_mesh)
    pixels, is_conservative = camera.project(corners, size), is_mesh & (lens.distortion is None)
    padding = np.where(is_conservative[:, None], 0, np.ptp(pixels, axis=1) / 4 + 2)
    low, high = np.floor(pixels.min(axis=1) - padding), np.ceil(pixels.max(axis=1) + padding) + 1
    margin = _MAX_OUTSIDE_EXTENT * np.array(size)
    bounds = np.hstack([low, high]).clip(np.tile(-margin, 2), np.tile(size + margin, 2))
    bounds[np.isnan(bounds).any(axis=1)] = *-margin, *(size + margin)
    return bounds.astype(np.int64), is_conservative
