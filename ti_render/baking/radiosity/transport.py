"""Monte Carlo form factors between patches, and the solver of the radiosity equation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity.direct import compute_tangent_frame
from ti_render.baking.radiosity.receivers import Receivers
from ti_render.core.validation import Array
from ti_render.rendering.queries import cast_rays
from ti_render.scene.scene import Scene

MAX_BOUNCES = 200
_CONVERGENCE_THRESHOLD = 1e-3  # stop when a bounce adds less than this fraction
_ROWS_PER_BATCH = 1024


class FormFactors(NamedTuple):
    """Cosine-weighted rays from each vertex. A patch's form factor is its fraction of the hits."""

    hit_patches: Array
    """V x 2 sides x rays: 2 x the patch that each ray hit, plus 1 for its back; or -1."""
    environment_irradiance: Array
    """V x 2 x RGB: the irradiance from rays that hit nothing."""

    def gather_irradiance(self, radiance: Array) -> Array:
        """V x 2 x RGB irradiance, from each patch's radiance (T x 2 x RGB)."""
        table = np.zeros((2 * len(radiance) + 1, 4), np.float32)  # rows of 16 bytes copy fastest
        table[:-1, :3] = radiance.reshape(-1, 3)
        weights = np.full(
            self.hit_patches.shape[-1], np.pi / self.hit_patches.shape[-1], np.float32
        )
        parts = np.split(
            self.hit_patches, range(_ROWS_PER_BATCH, len(self.hit_patches), _ROWS_PER_BATCH)
        )
        return np.concatenate([weights @ table.take(part, axis=0) for part in parts])[..., :3]


def compute_form_factors(
    scene: Scene,
    first_patch: Array,
    face_normals: Array,
    receivers: Receivers,
    ray_count: int,
    environment_radiance: Callable[[Array], Array],
) -> FormFactors:
    """Cast the rays. `first_patch` is the index of the first patch of each node in `scene`."""
    hit_patches = np.empty((len(receivers), 2, ray_count), np.int32)
    environment_irradiance = np.zeros((len(receivers), 2, 3), np.float32)
    face_normals = face_normals.astype(np.float32)
    for samples in receivers.generate_samples(ray_count, spread=0.1):
        (u, v) = samples.unit_square
        axes = np.hstack([*compute_tangent_frame(samples.normals), samples.normals])
        # Nusselt's analogue: lift a disk point to the hemisphere.
        radius, angle = np.sqrt(u), 2 * np.pi * v
        local = np.stack([radius * np.cos(angle), radius * np.sin(angle), np.sqrt(1 - u)], axis=-1)
        directions = local @ axes.astype(np.float32)
        hits = cast_rays(scene, samples.origins, directions)
        patch, is_miss = first_patch[hits.instance] + hits.triangle, ~hits.mask
        is_back = (
            np.einsum("vsk,vsk->vs", directions, face_normals.take(patch, axis=0, mode="clip")) > 0
        )
        hit_patches[samples.vertices, samples.side] = np.where(is_miss, -1, 2 * patch + is_back)
        radiance = np.zeros_like(directions)
        radiance[is_miss] = environment_radiance(directions[is_miss])
        environment_irradiance[samples.vertices, samples.side] = (
            np.full(ray_count, np.pi / ray_count, np.float32) @ radiance
        )
    return FormFactors(hit_patches, environment_irradiance)


def solve_radiosity(
    factors: FormFactors,
    triangles: Array,
    albedo: Array,
    emission: Array,
    direct: Array,
    bounces: int | None,
) -> Array:
    """Return the irradiance at each vertex, excluding `direct`, by adding one bounce at a time.

    `albedo` is T x RGB. `emission` (T x 2 x RGB) is that of emitters not included in `direct`.
    """
    total = factors.environment_irradiance + factors.gather_irradiance(emission)
    bounce_irradiance = total + direct
    for _ in range((bounces or MAX_BOUNCES) - 1):
        bounce_irradiance = factors.gather_irradiance(
            bounce_irradiance[triangles].mean(axis=1) * albedo[:, None] / np.pi
        )
        total += bounce_irradiance
        if (
            bounce_irradiance.sum()
            <= _CONVERGENCE_THRESHOLD * (total - factors.environment_irradiance).sum()
        ):
            break
    return np.asarray(total)


def fill_occluded_vertices(irradiance: Array, factors: FormFactors, triangles: Array) -> Array:
    """Give vertices inside a solid, such as a floor's under a box, their neighbours' irradiance.

    Their darkness would otherwise leak out along the triangles that extend into the open.
    """
    back_face_fraction = (
        (factors.hit_patches[:, 0] >= 0) & (factors.hit_patches[:, 0] % 2 == 1)
    ).mean(axis=1)
    vertex, neighbour = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, 3).ravel()
    is_filled = (back_face_fraction[vertex] > 0.95) & (back_face_fraction[neighbour] < 0.05)
    total = np.zeros((len(irradiance), 3))
    count = np.bincount(vertex[is_filled], None, len(irradiance))
    np.add.at(total, vertex[is_filled], irradiance[neighbour[is_filled], 0])
    result = irradiance.copy()
    result[count > 0, 0] = total[count > 0] / count[count > 0, None]
    return result
