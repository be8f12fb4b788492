"""Culls fully occluded faces, which are the majority, without clipping any polygon."""

import itertools

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing.fills.overlaps import Overlaps
from ti_render.drawing.hidden_lines import compute_edge_distances
from ti_render.drawing.screen import PIXEL_EPSILON, XY, ScreenTriangles, clip_parameter_range

_PAIRS_PER_BATCH = 1 << 14


def cull_occluded_faces(
    faces: ScreenTriangles, overlaps: Overlaps
) -> tuple[ScreenTriangles, Overlaps]:
    """Return `faces` and `overlaps` without the fully occluded faces, reindexed.

    A face is fully occluded if its centroid is covered and every occluder edge that crosses it is
    cancelled by the same edge in the opposite direction: the union of the occluders then has no
    boundary inside the face.
    """
    points = np.ascontiguousarray(faces.corners[..., XY])
    quantized_points = np.rint(points / PIXEL_EPSILON).view(complex)[..., 0]
    edge_starts = np.unique(quantized_points, return_inverse=True)[1].reshape(-1, 3)
    edge_ends = np.roll(edge_starts, -1, axis=1)
    edge_keys = np.minimum(edge_starts, edge_ends) * edge_starts.size + np.maximum(
        edge_starts, edge_ends
    )
    edge_ids = np.unique(edge_keys, return_inverse=True)[1].reshape(-1, 3)
    directions = np.sign(edge_ends - edge_starts)

    is_occluded = np.zeros(len(points), bool)
    back, front = overlaps.back[~overlaps.is_crossing], overlaps.front[~overlaps.is_crossing]
    batch_offsets = [*np.searchsorted(back, back[::_PAIRS_PER_BATCH]).tolist(), len(back)]
    for first, last in itertools.pairwise(batch_offsets):
        face, occluder = back[first:last], front[first:last]
        is_occluded[face[compute_centroid_distances(faces, face, occluder) >= 0]] = True
        distances = (
            compute_edge_distances(points[occluder], faces.compute_edge_equations(face))
            - 10 * PIXEL_EPSILON
        )
        start, stop = clip_parameter_range(
            distances.reshape(-1, 3), np.roll(distances, -1, 1).reshape(-1, 3)
        )
        crosses_face = start < stop
        face_edge_keys = (face[:, None] * edge_starts.size + edge_ids[occluder]).ravel()[
            crosses_face
        ]
        unique_keys, key_indices = np.unique(face_edge_keys, return_inverse=True)
        is_unmatched = np.bincount(key_indices, directions[occluder].ravel()[crosses_face]) != 0
        is_occluded[unique_keys[is_unmatched] // edge_starts.size] = False

    keep_mask = ~(is_occluded[overlaps.back] | is_occluded[overlaps.front])
    back, front, is_crossing = (column[keep_mask] for column in overlaps)
    new_indices = np.cumsum(~is_occluded) - 1
    remaining_faces = faces.select(~is_occluded)
    return remaining_faces, Overlaps(new_indices[back], new_indices[front], is_crossing)


def compute_centroid_distances(
    faces: ScreenTriangles, face_indices: Array, occluder_indices: Array
) -> Array:
    """Return each face's centroid's signed distance in pixels inside its occluder."""
    centroids = faces.corners[face_indices, :, XY].mean(axis=1, keepdims=True)
    return np.asarray(
        compute_edge_distances(centroids, faces.compute_edge_equations(occluder_indices))[:, 0].min(
            axis=1
        )
    )
