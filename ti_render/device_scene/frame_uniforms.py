"""Packs the per-frame tables: camera uniforms, lights, shadow maps and mip chain headers."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.transfer import upload_array
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core.validation import Array, Size
from ti_render.core.vec3 import Vec3, combine_rows, cross, divide, dot
from ti_render.device_scene import layout
from ti_render.device_scene.arithmetic import SCALAR_ARITHMETIC, Arithmetic, Real
from ti_render.device_scene.features import Features
from ti_render.device_scene.images.mip_chains import MipChainPool
from ti_render.device_scene.layout import SceneBuffers
from ti_render.device_scene.tables import SceneTables
from ti_render.scene.cameras.batch import resolve_clip_range
from ti_render.scene.cameras.models import Lens

_MIN_NEAR = 1e-18  # replaces a near distance of 0; its inverse times any w fits float32
_ZERO = (0.0, 0.0, 0.0)
_NO_ROWS = np.zeros(0, np.int32)


class SceneArrays(NamedTuple):
    """A frame's scene on the device.

    Attributes:
        uniform_words: The host's copy of the first view's part of `buffers.uniforms`.
        uniforms: The `FrameUniforms` row at its start.
    """

    buffers: SceneBuffers
    uniform_words: Array
    uniforms: Array

    @property
    def features(self) -> Features:
        return self.buffers.features

    @property
    def geometry_buffers(self) -> SceneBuffers:
        """For kernels that run before shading, whose variant does not depend on materials."""
        features, uniforms, tables, geometry, *images = self.buffers
        unused_images = [UNUSED_ARRAY] * len(images)
        return SceneBuffers(features.geometry_only, uniforms, tables, geometry, *unused_images)


class CameraFields(NamedTuple):
    """The camera's part of `FrameUniforms`: its first words, and `handedness`, which follows."""

    floats: Sequence[Real]
    handedness: Real


def pack_camera_uniforms(view_from_world: Array, lens: Lens, size: Size) -> tuple[Array, Array]:
    """Return a `FrameUniforms` row with the camera fields set, and the device world's origin."""
    view_rows = view_from_world.tolist()[:3]
    origin = compute_camera_origin(view_rows, SCALAR_ARITHMETIC)
    fields = compute_camera_fields(
        view_rows,
        origin,
        lens.ndc_from_view.tolist(),
        lens.is_perspective,
        resolve_clip_range(lens.near, lens.far),
        (size[0] / 2, size[1] / 2),
        SCALAR_ARITHMETIC,
    )
    uniforms = layout.FrameUniforms.zeros()
    as_words(uniforms).view(np.float32)[: len(fields.floats)] = fields.floats
    uniforms["handedness"] = fields.handedness
    return uniforms, np.array(origin)


def compute_camera_origin(view_rows: Sequence[Vec3], arithmetic: Arithmetic) -> Vec3:
    """Return the world position of view space's origin, from the rows of a 3x4 view matrix."""
    return combine_rows(_invert_rows(view_rows, arithmetic), [-row[3] for row in view_rows])


def compute_camera_fields(
    view_rows: Sequence[Vec3],
    origin: Vec3,
    ndc_rows: Sequence[Vec3],
    is_perspective: bool,
    clip_range: Sequence[Real],
    half_size: Sequence[Real],
    arithmetic: Arithmetic,
) -> CameraFields:
    """`view_rows` and `ndc_rows` are those of `view_from_world` and `Lens.ndc_from_view`."""
    near, far = clip_range
    x, y, w = ((*combine_rows(view_rows, row), row[3]) for row in ndc_rows)
    origins: Sequence[Vec3]  # `origins` and `rays` are matrix columns
    rays: Sequence[Vec3]
    depth_row: Sequence[float]
    if is_perspective:
        depth_row, rays = (0.0, 0.0, 0.0, 1.0), _invert_rows((x, y, w), arithmetic)
        origins = _ZERO, _ZERO, combine_rows(rays, (-x[3], -y[3], -w[3]))
        eye, depth_range = (*origins[2], 1), (1 / far, 1 / arithmetic.maximum(near, _MIN_NEAR))
        determinant = -dot(cross(x, y), w)
    else:
        depth_row = (*view_rows[2][:3], 0.0)
        right, up, backwards = axes = _invert_rows((x, y, depth_row), arithmetic)
        origins = right, up, combine_rows(axes, (-x[3], -y[3], 0))
        rays = _ZERO, _ZERO, divide(backwards, -1)
        eye = (*divide(backwards, arithmetic.compute_length(*backwards)), 0)
        depth_range = -far, -near
        determinant = dot(cross(x, y), depth_row)
    ray_matrices = itertools.chain(*zip(*origins, strict=True), *zip(*rays, strict=True))
    floats = (
        *(*x, *y, *depth_row, *w, *ray_matrices),
        *(*eye, *depth_range, *half_size, *origin),
        *(value - arithmetic.round_to_float32(value) for value in origin),
    )
    return CameraFields(floats, arithmetic.compute_sign(determinant))


def _invert_rows(rows: Sequence[Vec3], arithmetic: Arithmetic) -> list[Vec3]:
    """Return the columns of a 3x3 matrix's inverse. Normalizing the rows avoids overflow."""
    a, b, c = (divide(row, arithmetic.compute_length(row[0], row[1], row[2])) for row in rows)
    normals = cross(b, c), cross(c, a), cross(a, b)
    return [divide(normal, dot(normal, row)) for normal, row in zip(normals, rows, strict=True)]


def pack_scene_arrays(
    features: Features,
    tables: SceneTables,
    uniforms: Array,
    lights: Array = _NO_ROWS,
    shadow_maps: Array = _NO_ROWS,
    mip_chains: Array = _NO_ROWS,
    shadow_words: Buffer | None = None,
) -> SceneArrays:
    """Upload `uniforms` followed by the other per-frame tables, whose offsets it receives."""
    uniforms["light_count"], uniforms["cluster_count"] = len(lights), tables.cluster_count
    uniforms["has_cluster_tables"] = tables.has_shape_cluster_tables
    uniforms["has_light_ranges"] = len(lights) and lights["range"].any()
    for name, start in tables.starts.items():
        uniforms[name] = start
    parts = [as_words(part) for part in (uniforms, lights, shadow_maps, mip_chains)]
    uniforms["shadow_maps"] = start = len(parts[0]) + len(parts[1])
    uniforms["mip_chains"] = start + len(parts[2])
    uniforms["word_count"] = start + len(parts[2]) + len(parts[3])
    device, words = tables.device, np.concatenate(parts)
    buffers = SceneBuffers(
        features=features,
        uniforms=upload_array(device, words),
        tables=tables.buffer.array,
        geometry=tables.geometry_pool.buffer.array,
        texels=tables.texel_pool.buffer.array,
        radiance_texels=device.get_or_create(MipChainPool).buffer.array,
        shadow_texels=(shadow_words or tables.shadow_texels).array,
    )
    return SceneArrays(buffers, words, uniforms.copy())
