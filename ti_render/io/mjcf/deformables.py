"""The world-space surfaces of skins and flexes, as `mjv_updateScene` leaves them."""

from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.mjcf import primitives
from ti_render.io.mjcf.structs import mujoco
from ti_render.io.mjcf.surfaces import Surface, concatenate_surfaces, make_unindexed

SKIN, FLEX = int(mujoco.mjtGeom.mjGEOM_SKIN), int(mujoco.mjtGeom.mjGEOM_FLEX)
# A flex has thousands of spheres and tubes, each a few pixels wide.
_JOINT = primitives.make_sphere(primitives.Quality(10, 6, 1))
_EDGE = primitives.make_tube(primitives.Quality(10, 1, 1))


def capture_deformables(model: Any, scene: Any, geoms: Array) -> dict[int, Surface]:
    """Return a copy of the surface of each skin and flex, by its index in `geoms`."""
    if not (scene.nskin or scene.nflex):
        return {}
    kinds = {SKIN: _capture_skin, FLEX: _capture_flex}
    return {
        index: kinds[kind](model, scene, geoms[index])
        for index, kind in enumerate(geoms["type"].tolist())
        if kind in kinds
    }


def _capture_skin(model: Any, scene: Any, geom: Any) -> Surface:
    index = geom["objid"]
    start, count = scene.skinvertadr[index], scene.skinvertnum[index]
    uv_start = model.skin_texcoordadr[index]
    return Surface(
        scene.skinvert.reshape(-1, 3)[start : start + count].copy(),
        model.skin_face[model.skin_faceadr[index] :][: model.skin_facenum[index]],
        scene.skinnormal.reshape(-1, 3)[start : start + count].copy(),
        None if uv_start < 0 else model.skin_texcoord[uv_start : uv_start + count],
    )


def _capture_flex(model: Any, scene: Any, geom: Any) -> Surface:
    index, (radius, slice_start, slice_length) = geom["objid"], geom["size"].tolist()
    start, count = int(scene.flexfaceadr[index]), int(scene.flexfaceused[index])
    has_skin = scene.flexskinopt and count
    is_wire_skin = scene.flexskinopt and not count
    if geom["dataid"] >= 0:  # the faces of one of several materials
        start, count = start + int(slice_start), int(slice_length)
    rows = slice(3 * start, 3 * (start + count))
    parts = [
        make_unindexed(
            scene.flexface.reshape(-1, 3)[rows],
            scene.flexnormal.reshape(-1, 3)[rows],
            scene.flextexcoord.reshape(-1, 2)[rows] if geom["texcoord"] and count else None,
        )
    ]
    if radius > 0 and geom["dataid"] <= 0 and not has_skin:
        vertices = scene.flexvert.reshape(-1, 3)[scene.flexvertadr[index] :]
        vertices = vertices[: scene.flexvertnum[index]].astype(np.float64)
        if scene.flexvertopt or is_wire_skin:
            parts.append(_replicate(_JOINT, vertices, np.eye(3)[None], np.full((1, 3), radius)))
        if scene.flexedgeopt or is_wire_skin:
            edges = scene.flexedge.reshape(-1, 2)[scene.flexedgeadr[index] :]
            parts.append(_make_tubes(vertices[edges[: scene.flexedgenum[index]]], radius))
    return concatenate_surfaces(parts)


def _make_tubes(ends: Array, radius: float) -> Surface:
    """Return a tube between each of Ex2x3 `ends`."""
    axes = ends[:, 1] - ends[:, 0]
    lengths = np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-30)
    z = axes / lengths
    x = np.cross(z, np.eye(3)[np.abs(z).argmin(axis=1)])
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)
    scales = np.hstack([np.full((len(ends), 2), radius), lengths / 2])
    return _replicate(_EDGE, ends.mean(axis=1), np.stack([x, np.cross(z, x), z], axis=1), scales)


def _replicate(unit: Surface, centers: Array, axes: Array, scales: Array) -> Surface:
    """Return a copy of `unit` at each of `centers`. The rows of `axes` are its local axes."""
    positions = unit.positions * scales[:, None] @ axes + centers[:, None]
    normals = np.broadcast_to(unit.normals @ axes, positions.shape).reshape(-1, 3)
    triangles = unit.triangles + len(unit.positions) * np.arange(len(centers))[:, None, None]
    uvs = np.zeros((len(normals), 2))
    return Surface(positions.reshape(-1, 3), triangles.reshape(-1, 3), normals, uvs)
