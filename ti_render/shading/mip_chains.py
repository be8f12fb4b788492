"""Samples radiance mip chains: environment maps, the transmission buffer and the DFG table."""

from typing import Any

from ti_render.backend.fastmath import clamp, fast_max, fast_min, normalize, transform_vector
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import Lanes, Record
from ti_render.backend.types import F32, I32, Mat3, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.images.mip_chains import decode_rgb9e5
from ti_render.device_scene.layout import DeviceScene, MipChainHeader, MipLevel, Scalar
from ti_render.shading.bilinear import allocate_quad_lanes, compute_bilinear_weights, gather_quads

MipQuery = Record(uv=Vec2, level=F32, radiance=Vec3)
"""One trilinear lookup. `uv` in [0, 1] and `level` are inputs; `radiance` is the output."""

_LEVELS_OFFSET = MipChainHeader.get_word_offset("levels")


@func
def encode_octahedral(image_from_world: Mat3, direction: Vec3) -> Vec2:
    """Return a world direction's UV in an octahedral map (Engelhardt and Dachsbacher, 2008)."""
    local = transform_vector(image_from_world, direction)
    x, y, z = ti.abs(local)
    projected = local.xz / (x + y + z + 1e-30)
    folded = (1 - ti.abs(projected.yx)) * ti.select(projected < 0, -1.0, 1.0)
    return ti.select(local[1] < 0, folded, projected) * 0.5 + 0.5


@func
def decode_octahedral(uv: Vec2) -> Vec3:
    """The inverse of `encode_octahedral`: return the unit direction in the image's frame."""
    projected = 2 * uv - 1
    y = 1 - ti.abs(projected[0]) - ti.abs(projected[1])
    x, z = projected + ti.select(projected < 0, -1.0, 1.0) * fast_min(y, 0.0)
    return normalize(ti.Vector([x, y, z]))


@func
def evaluate_sh_irradiance(coefficients: Ref[Any], normal: Vec3) -> Vec3:
    """Return irradiance / pi from 9x3 spherical harmonic coefficients (Ramamoorthi and Hanrahan,
    2001)."""
    x, y, z = normal
    basis = [x, y, z, x * y, y * z, x * z, x * x - y * y, 3 * z * z - 1]
    irradiance = coefficients[0, :]
    for index in ti.static(range(8)):
        irradiance += coefficients[index + 1, :] * basis[index]
    return fast_max(irradiance, 0.0)


@func
def sample_mip_chain(
    queries: Ref[Lanes], count: I32, slot: I32, scene: Ref[DeviceScene], schedule: Ref[Schedule]
) -> None:
    """Resolve the first `count` queries trilinearly. `slot` is one of `layout.MIP_CHAIN_SLOTS`."""
    header, quads = scene.mip_chains[slot], allocate_quad_lanes(schedule.shading_batch_size)
    first_word = scene.view.mip_chains + slot * MipChainHeader.size + _LEVELS_OFFSET
    levels, last_level = MipLevel.table(scene.frame_words, first_word), header.level_count - 1
    scale = (
        header.intensity * Scalar.table(scene.radiance_texels)[ti.max(levels[0].start - 1, 0)].value
    )
    min_level, max_level = last_level, 0
    for k in range(count):
        query = queries[k]
        query.uv = clamp(query.uv, 0.0, 1.0)
        query.level = clamp(query.level, 0.0, ti.f32(last_level))
        query.radiance = 0.0
        min_level = ti.min(min_level, ti.i32(query.level))
        max_level = ti.max(max_level, ti.i32(ti.ceil(query.level)))
    for level in range(min_level, max_level + 1):
        start, size = levels[level].start, levels[level].size
        for k in range(count):
            position = queries[k].uv * size + 0.5
            column, row = ti.cast(position, ti.i32)
            level_weight = fast_max(1 - ti.abs(queries[k].level - level), 0.0) * scale
            quads[k].address = row * (size[0] + 2) + column
            quads[k].weights = compute_bilinear_weights(
                position - ti.Vector([column, row]), level_weight
            )
        gather_quads(quads, count, scene.radiance_texels, start, size[0] + 2)
        for k in range(count):
            texels, weights, radiance = quads[k].texels, quads[k].weights, queries[k].radiance
            for tap in ti.static(range(4)):
                radiance += decode_rgb9e5(texels[tap]) * weights[tap]
            queries[k].radiance = radiance
