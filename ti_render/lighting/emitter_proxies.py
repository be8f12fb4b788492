"""Point lights that approximate a scene's emissive surfaces, for the rasterizer."""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core.color import decode_srgb
from ti_render.core.validation import Array
from ti_render.lighting.world_lights import WorldLight
from ti_render.scene.drawables import Mesh, Spheres
from ti_render.scene.flat_scene import FlattenedScene, compute_mean_scale
from ti_render.scene.materials import LitMaterial
from ti_render.scene.shaded_shapes import apply_vertex_shader
from ti_render.scene.texture import Texture

MAX_PROXY_LIGHTS = 8
_MAX_PROXIES_PER_EMITTER = 4
_SAMPLE_BUDGET = 4096


class _EmitterSamples(NamedTuple):
    """Area samples of emissive surfaces, one per row, in world space."""

    position: Array
    normal: Array  # zero on a sphere
    area: Array
    intensity: Array  # radiance times area
    back_face_weight: Array  # 1 if the back face emits too, else 0
    instance: Array


def create_proxy_lights(flat_scene: FlattenedScene) -> list[WorldLight]:
    """Cluster the surfaces whose emission exceeds 1, and return one light with each cluster's flux.

    The cluster of greatest variance is repeatedly split at its centroid, along its widest axis.
    """
    rows = find_emitter_instances(flat_scene)
    count = max(_SAMPLE_BUDGET // max(len(rows), 1), 8)
    parts = [_sample_emitter(flat_scene, row, count) for row in rows.tolist()]
    emitters = [part for part in parts if part is not None]
    if not emitters:
        return []
    samples = _EmitterSamples(*map(np.concatenate, zip(*emitters, strict=True)))
    weights = samples.intensity.sum(axis=1)
    clusters = [np.flatnonzero(weights > 0)]
    while len(clusters[0]) and len(clusters) < min(
        _MAX_PROXIES_PER_EMITTER * len(emitters), MAX_PROXY_LIGHTS
    ):
        variances = [_compute_variance(samples.position[rows], weights[rows]) for rows in clusters]
        widest = int(np.argmax([variance.sum() for variance in variances]))
        members = clusters[widest]
        coordinates = samples.position[members, np.argmax(variances[widest])]
        is_low = coordinates < np.average(coordinates, weights=weights[members])
        if is_low.all() or not is_low.any():
            break
        clusters[widest : widest + 1] = members[is_low], members[~is_low]
    return [
        _create_proxy_light(_EmitterSamples(*(column[rows] for column in samples)))
        for rows in clusters
        if len(rows)
    ]


def find_emitter_instances(flat_scene: FlattenedScene) -> Array:
    """Return the indices of the instances whose emission exceeds 1."""
    is_emitter = [
        isinstance(mesh, Mesh | Spheres)
        and isinstance(mesh.material, LitMaterial)
        and mesh.material.is_light_source
        for mesh in flat_scene.meshes
    ]
    return np.flatnonzero(np.array(is_emitter, bool)[flat_scene.mesh_index])


def compute_world_spheres(spheres: Spheres, world_from_local: Array) -> tuple[Array, Array]:
    """Return the Nx3 centres and N radii in world space."""
    radii = spheres.radii * compute_mean_scale(world_from_local[None])
    centers = (
        apply_vertex_shader(spheres).centers @ world_from_local[:3, :3].T + world_from_local[:3, 3]
    )
    return centers, np.broadcast_to(radii, len(centers))


def compute_world_triangles(mesh: Mesh, world_from_local: Array) -> Array:
    """Return the Tx3x3 posed corners in world space."""
    positions = apply_vertex_shader(mesh.geometry).compute_posed_positions()
    positions = positions @ world_from_local[:3, :3].T
    return np.asarray((positions + world_from_local[:3, 3])[mesh.geometry.triangles])


def _compute_variance(points: Array, weights: Array) -> Array:
    """Return the weighted sum of squared deviations along each axis."""
    return np.asarray(weights @ (points - np.average(points, axis=0, weights=weights)) ** 2)


def _create_proxy_light(cluster: _EmitterSamples) -> WorldLight:
    """Return a light that blends cosine and isotropic emission by the cluster's flatness."""
    weights = cluster.intensity.sum(axis=1)
    position, mean_normal, back_face_weight = (
        np.average(values, axis=0, weights=weights)
        for values in (cluster.position, cluster.normal, cluster.back_face_weight)
    )
    flatness = min(float(np.linalg.norm(mean_normal)), 1.0)
    radius = math.sqrt(cluster.area.sum() * (flatness + (1 - flatness) / 4) / math.pi)
    return WorldLight(
        (*position.tolist(), 1.0),
        tuple(cluster.intensity.sum(axis=0).tolist()),
        shadows=True,
        size=radius,
        emitter_normal=tuple(mean_normal.tolist()),
        back_face_weight=float(back_face_weight),
        isotropic_weight=(1 - flatness) * (1 + float(back_face_weight)) / 4,
        ignored_instances=tuple(np.unique(cluster.instance).tolist()),
    )


def _sample_emitter(
    flat_scene: FlattenedScene, instance: int, count: int
) -> _EmitterSamples | None:
    """Return `count` area samples of a mesh, or one per sphere; `None` if there is no area."""
    drawable = flat_scene.meshes[flat_scene.mesh_index[instance]]
    material, world_from_local = drawable.material, flat_scene.world_matrices[instance]
    assert isinstance(material, LitMaterial)
    if isinstance(drawable, Spheres):
        centers, radii = compute_world_spheres(drawable, world_from_local)
        areas, instances = 4 * math.pi * radii**2, np.full(len(radii), instance)
        return _EmitterSamples(
            centers, 0 * centers, areas, np.outer(areas, material.emission), 0 * areas, instances
        )
    assert isinstance(drawable, Mesh)
    geometry, corners = drawable.geometry, compute_world_triangles(drawable, world_from_local)
    vector_areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    vector_areas *= -1 if np.linalg.det(world_from_local[:3, :3]) < 0 else 1
    areas = np.linalg.norm(vector_areas, axis=1)
    if not areas.sum() > 0:
        return None

    # The triangle and one barycentric are stratified by area; the other uses the golden ratio.
    cumulative_areas, sample_area = np.cumsum(areas), areas.sum() / count
    area_offsets = (np.arange(count) + 0.5) * sample_area
    triangle_indices = np.searchsorted(cumulative_areas, area_offsets).clip(max=len(areas) - 1)
    sqrt_u = np.sqrt(
        ((cumulative_areas[triangle_indices] - area_offsets) / areas[triangle_indices]).clip(0, 1)
    )
    v = (np.arange(count) + 0.5) * (math.sqrt(5) - 1) / 2 % 1
    barycentrics = np.stack([1 - sqrt_u, sqrt_u * v, sqrt_u * (1 - v)], axis=1)[:, None]
    radiance = np.tile(material.emission, (count, 1))
    if (texture := material.emission_texture) is not None:
        uvs = (geometry.uvs, geometry.uvs2)[texture.uv_set]
        assert uvs is not None
        radiance *= sample_nearest_texels(
            texture, (barycentrics @ uvs[geometry.triangles[triangle_indices]])[:, 0]
        )
    is_closed = (
        np.linalg.norm(vector_areas.sum(axis=0)) < 1e-3 * areas.sum()
    )  # back faces are hidden
    samples = _EmitterSamples(
        (barycentrics @ corners[triangle_indices])[:, 0],
        vector_areas[triangle_indices] / areas[triangle_indices, None],
        np.full(count, sample_area),
        radiance * sample_area,
        np.full(count, float(material.double_sided and not is_closed)),
        np.full(count, instance),
    )
    volume = np.vdot(corners[:, 0] - corners[0, 0], vector_areas)
    return _convert_to_solid(samples) if is_closed and volume > 0 and texture is None else samples


def _convert_to_solid(samples: _EmitterSamples) -> _EmitterSamples:
    """Give each sample of a closed surface the emission profile of the whole surface.

    Its projected area is equal in opposite directions, so the profile is isotropic for a sphere and
    a two-sided cosine for a slab.
    """
    eigenvalues, axes = np.linalg.eigh(samples.normal.T @ samples.normal / len(samples.normal))
    flatness = (3 * eigenvalues[-1] - 1) / 2
    return samples._replace(
        normal=np.broadcast_to(flatness * axes[:, -1], samples.normal.shape),
        area=samples.area / 2,
        intensity=samples.intensity / 2,
        back_face_weight=np.ones_like(samples.back_face_weight),
    )


def sample_nearest_texels(texture: Texture, uvs: Array) -> Array:
    """Return the linear colours (Nx3, or Nx1 if grey) of the texels nearest to Nx2 `uvs`."""
    if texture.transform is not None:
        uvs = uvs @ texture.transform[:, :2].T + texture.transform[:, 2]
    pixels = texture.pixels.reshape(*texture.pixels.shape[:2], -1)
    uvs = np.where([mode == "clamp" for mode in texture.wrap_uv], uvs.clip(0, 1), uvs % 1)
    size = np.array(pixels.shape[1::-1])
    column, row = np.minimum(uvs * size, size - 1).astype(int).T
    texels = pixels[row, column, : 3 if pixels.shape[2] >= 3 else 1]
    return texels if texels.dtype.kind == "f" else decode_srgb(texels / np.iinfo(texels.dtype).max)
