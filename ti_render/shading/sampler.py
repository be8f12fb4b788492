"""Samples a material's textures for a shading batch.

Every filter is a weighted sum of bilinear lookups: one for nearest and bilinear, one in each of two
mip levels for trilinear, and a row of trilinear taps along the footprint for anisotropic.
"""

from ti_render.backend.fastmath import clamp, fast_max, fast_min, log2
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Bool, IVec2, Ref, Vec2, Vec3, WordArray, func, ti
from ti_render.device_scene.features import Feature
from ti_render.device_scene.images.texels import (
    CHANNEL_MAX,
    HDR_SLICE_BITS,
    PADDING_COLUMNS,
    compute_atlas_word_count,
    compute_level_layout,
    decode_texel,
)
from ti_render.device_scene.layout import (
    ABSENT,
    MAX_MAP_GROUP_SIZE,
    PBR,
    BasicMaterialSample,
    DeviceScene,
    MaterialSample,
)
from ti_render.scene.texture import FILTERS, WRAP_MODES
from ti_render.shading.batch import ShadingBatch, UVFootprint
from ti_render.shading.bilinear import allocate_quad_lanes, compute_bilinear_weights, gather_quads
from ti_render.shading.user_shaders import run_surface_shaders

NEAREST, TRILINEAR, ANISOTROPIC, NEAREST_MIPMAP = (
    FILTERS.index(name) for name in ("nearest", "trilinear", "anisotropic", "nearest_mipmap")
)
REPEAT, MIRROR = WRAP_MODES.index("repeat"), WRAP_MODES.index("mirror")
MAX_ANISOTROPIC_TAPS = 16

# Blend weights have 8 bits, as on a GPU. A lookup within rounding error of a texel centre
# then returns exactly that texel.
_WEIGHT_BITS = 8
_WEIGHT_STEPS = 1 << _WEIGHT_BITS
_FIRST_PBR_WORD = MaterialSample.get_word_offset("metallic")

_TextureLookup = Record(
    **UVFootprint.types,  # after the UV transform; `dx` and `dy` are in texels
    level=I32,  # mip level, in fixed point with _WEIGHT_BITS fractional bits
    tap_count=F32,
    major_axis=Vec2,  # of the footprint, in UV units
    tap_uv=Vec2,  # of the current tap, after wrapping
    tap_weight=F32,
)
_FilteredSum = Record(value=Vec3)


@func
def _wrap_uv(uv: Vec2, mode: IVec2) -> Vec2:
    half_uv = uv * 0.5
    mirrored = 1 - ti.abs(1 - 2 * (half_uv - ti.floor(half_uv)))
    wrapped = ti.select(mode == REPEAT, uv - ti.floor(uv), ti.select(mode == MIRROR, mirrored, uv))
    return clamp(wrapped, 0.0, 1.0)


@func
def _compute_footprint_ellipse(dx: Vec2, dy: Vec2) -> tuple[Vec2, F32]:
    """Return the major axis and the anisotropy ratio of a pixel's footprint (Heckbert, 1989)."""
    uu, vv = dx * dx + dy * dy
    uv = dx[0] * dx[1] + dy[0] * dy[1]
    major_squared = 0.5 * (uu + vv + ti.sqrt((uu - vv) * (uu - vv) + 4 * uv * uv))
    axis = ti.select(
        uu > vv, ti.Vector([major_squared - vv, uv]), ti.Vector([uv, major_squared - uu])
    )
    area = ti.abs(dx[0] * dy[1] - dx[1] * dy[0])
    length = ti.sqrt(major_squared / (axis[0] * axis[0] + axis[1] * axis[1] + 1e-20))
    return axis * length, major_squared / (area + 1e-20)


@func
def _initialize_lookups(
    lookups: Ref[Lanes], batch: Ref[ShadingBatch], count: I32, texture_map: Ref[Row]
) -> None:
    """Apply the map's UV transform to each footprint, and convert its derivatives to texels."""
    size = ti.cast(texture_map.size, ti.f32)
    first_lane = assume_below(texture_map.uv_set, 2) * batch.capacity
    for k in range(count):
        footprint, lookup = batch.footprints[first_lane + k], lookups[k]
        uv, dx, dy = footprint.uv, footprint.dx, footprint.dy
        if ti.static(batch.features.includes(Feature.TEXTURE_MAPS)):
            u_column, v_column, translation = [
                ti.Vector([texture_map.u_from_uv[i], texture_map.v_from_uv[i]])
                for i in ti.static(range(3))
            ]
            uv = u_column * uv[0] + v_column * uv[1] + translation
            dx, dy = u_column * dx[0] + v_column * dx[1], u_column * dy[0] + v_column * dy[1]
        lookup.uv, lookup.dx, lookup.dy = uv, dx * size, dy * size


@func
def compute_mip_level(dx: Vec2, dy: Vec2) -> F32:
    """Return the unclamped mip level for screen-space derivatives in texels."""
    return 0.5 * log2(fast_max(dx[0] * dx[0] + dx[1] * dx[1], dy[0] * dy[0] + dy[1] * dy[1]))


@func
def _plan_anisotropic_taps(lookups: Ref[Lanes], count: I32, texture_map: Ref[Row]) -> I32:
    """Set each lookup's `tap_count` and `major_axis`, and return the largest tap count."""
    max_tap_count = 1
    for k in range(count):
        lookup = lookups[k]
        axis, anisotropy = _compute_footprint_ellipse(lookup.dx, lookup.dy)
        length = ti.sqrt(axis[0] * axis[0] + axis[1] * axis[1])
        tap_count = clamp(
            ti.ceil(fast_min(anisotropy, length) - 0.05), 1.0, float(MAX_ANISOTROPIC_TAPS)
        )
        lookup.tap_count, lookup.major_axis = tap_count, axis / texture_map.size
        max_tap_count = ti.max(max_tap_count, ti.i32(tap_count))
        # Each tap covers its own section of the footprint.
        lookup.dx = ti.select(tap_count > 1, axis / tap_count, lookup.dx)
        lookup.dy = ti.select(tap_count > 1, 0.0, lookup.dy)
    return max_tap_count


@func
def _select_mip_levels(lookups: Ref[Lanes], count: I32, texture_map: Ref[Row]) -> I32:
    """Set each lookup's `level`. Return 2 if any lies between two levels, else 1."""
    coarsest_level = 31 - ti.math.clz(texture_map.size[0] | texture_map.size[1])
    last_level = ti.select(texture_map.filter >= TRILINEAR, ti.f32(coarsest_level), 0.0)
    fraction_bits = 0
    for k in range(count):
        exact_level = compute_mip_level(lookups[k].dx, lookups[k].dy)
        level = ti.i32(clamp(exact_level, 0.0, last_level) * _WEIGHT_STEPS + 0.5)
        lookups[k].level = level
        fraction_bits |= level & (_WEIGHT_STEPS - 1)
    return ti.select(fraction_bits, 2, 1)


@func
def _position_taps(
    lookups: Ref[Lanes], count: I32, tap: I32, is_anisotropic: Bool, texture_map: Ref[Row]
) -> None:
    """Set `tap_uv` and `tap_weight` for tap number `tap`.

    The clamp in `_wrap_uv` also keeps the undefined values of unused lanes in bounds.
    """
    if (not is_anisotropic) & (texture_map.wrap[0] == REPEAT) & (texture_map.wrap[1] == REPEAT):
        for k in range(count):
            lookups[k].tap_uv = _wrap_uv(lookups[k].uv, ti.Vector([REPEAT, REPEAT]))
            lookups[k].tap_weight = 1.0
    else:
        for k in range(count):
            lookup = lookups[k]
            tap_weight = ti.select(is_anisotropic, 1 / lookup.tap_count, 1.0)
            axis_position = (tap + 0.5) * tap_weight - 0.5
            offset = ti.select(is_anisotropic, lookup.major_axis * axis_position, 0.0)
            lookup.tap_uv = _wrap_uv(lookup.uv + offset, texture_map.wrap)
            lookup.tap_weight = ti.select(axis_position < 0.5, tap_weight, 0.0)


@func
def _compute_quad(quad: Ref[Row], lookup: Ref[Row], is_coarser: I32, texture_map: Ref[Row]) -> None:
    """Set the address and weights of the current tap in its finer or its coarser mip level."""
    level_fraction = lookup.level & (_WEIGHT_STEPS - 1)
    level = (lookup.level + is_coarser * (_WEIGHT_STEPS - 1)) >> _WEIGHT_BITS
    level_offset, size = compute_level_layout(texture_map.size, level)
    # Subtract half a texel to measure from texel centres, and add one for the border.
    exact_position = lookup.tap_uv * (size << _WEIGHT_BITS) + _WEIGHT_STEPS / 2
    is_nearest = (texture_map.filter == NEAREST) | (
        (texture_map.filter == NEAREST_MIPMAP) & (lookup.level == 0)
    )
    rounding = ti.select(is_nearest, _WEIGHT_STEPS / 2, 0.5)
    fraction_mask = ti.select(is_nearest, 0, _WEIGHT_STEPS - 1)
    position = ti.cast(exact_position + rounding, ti.i32) & (fraction_mask | -_WEIGHT_STEPS)
    position = ti.min(position, (size << _WEIGHT_BITS) + fraction_mask)
    column, row = position >> _WEIGHT_BITS
    quad.address = level_offset + row * (texture_map.size[0] + PADDING_COLUMNS) + column
    weight = lookup.tap_weight * ti.select(
        is_coarser, level_fraction, _WEIGHT_STEPS - level_fraction
    )
    quad.weights = compute_bilinear_weights(
        (position & (_WEIGHT_STEPS - 1)) * (1 / _WEIGHT_STEPS), weight
    )


@func
def _accumulate_texels(
    sums: Ref[Lanes],
    first_lane: I32,
    quads: Ref[Lanes],
    count: I32,
    texture_map: Ref[Row],
    texels: Ref[WordArray],
) -> None:
    for hdr_slice in range(texture_map.hdr_slice_count):
        start = texture_map.texels + hdr_slice * compute_atlas_word_count(
            texture_map.size[0], texture_map.size[1]
        )
        gain = 1 << hdr_slice * HDR_SLICE_BITS
        gather_quads(quads, count, texels, start, texture_map.size[0] + PADDING_COLUMNS)
        for k in range(count):
            quad_texels = quads[k].texels
            weights = quads[k].weights * gain
            total = sums[first_lane + k].value
            for tap in ti.static(range(4)):
                total += decode_texel(quad_texels[tap]) * weights[tap]
            sums[first_lane + k].value = total


@func
def _modulate_material_samples(
    batch: Ref[ShadingBatch], count: I32, sums: Ref[Lanes], first_lane: I32, texture_map: Ref[Row]
) -> None:
    """Multiply the map's target words of each material sample by the filtered value."""
    scale = texture_map.scale / (
        ti.Vector(CHANNEL_MAX) * ti.Vector(CHANNEL_MAX) * float(_WEIGHT_STEPS)
    )
    if ti.static(batch.features.includes(Feature.TEXTURE_MAPS)):
        for channel in ti.static(range(3)):
            word, bias = texture_map.targets[channel], texture_map.bias[channel]
            if word != ABSENT:
                for k in range(count):
                    value = sums[first_lane + k].value[channel] * scale[channel] + bias
                    batch.material_samples[word, k] = batch.material_samples[word, k] * value
    else:
        for k in range(count):
            batch.material_samples[k].color = batch.material_samples[k].color * (
                sums[first_lane + k].value * scale
            )


@func
def _apply_map_group(
    batch: Ref[ShadingBatch],
    count: I32,
    first_map: I32,
    group_size: Ref[I32],
    scene: Ref[DeviceScene],
) -> None:
    """Apply `group_size` consecutive maps, which share their texel addresses and weights."""
    lane_count, max_group_size = ti.static(
        batch.schedule.shading_batch_size,
        MAX_MAP_GROUP_SIZE if batch.features.includes(Feature.TEXTURE_MAPS) else 1,
    )
    texture_map = scene.maps[first_map].snapshot()
    lookups = _TextureLookup.lanes(lane_count)
    quads = allocate_quad_lanes(lane_count)
    sums = _FilteredSum.lanes(lane_count * max_group_size)
    _initialize_lookups(lookups, batch, count, texture_map)
    tap_count, is_anisotropic = 1, False
    if ti.static(batch.features.includes(Feature.TEXTURE_MAPS)):
        if texture_map.filter == ANISOTROPIC:
            tap_count, is_anisotropic = _plan_anisotropic_taps(lookups, count, texture_map), True
    level_count = _select_mip_levels(lookups, count, texture_map)
    for member in range(group_size):
        for k in range(count):
            sums[assume_below(member, max_group_size) * lane_count + k].value = 0.0
    for tap in range(tap_count):
        _position_taps(lookups, count, tap, is_anisotropic, texture_map)
        for is_coarser in range(level_count):
            for k in range(count):
                _compute_quad(quads[k], lookups[k], is_coarser, texture_map)
            for member in range(group_size):
                first_lane = assume_below(member, max_group_size) * lane_count
                _accumulate_texels(
                    sums, first_lane, quads, count, scene.maps[first_map + member], scene.texels
                )
    for member in range(group_size):
        _modulate_material_samples(
            batch,
            count,
            sums,
            assume_below(member, max_group_size) * lane_count,
            scene.maps[first_map + member],
        )


@func
def evaluate_material(
    batch: Ref[ShadingBatch],
    count: I32,
    material: Ref[Row],
    material_row: Ref[Row],
    map_count: I32,
    scene: Ref[DeviceScene],
) -> None:
    """Set the batch's material samples from the constants, the first `map_count` maps and the
    shader.

    `material` is a snapshot of `material_row`, its row in the material table.
    """
    if ti.static(batch.features.includes(Feature.TEXTURE_MAPS)):
        for word in range(
            BasicMaterialSample.size,
            ti.select(material.model == PBR, MaterialSample.size, _FIRST_PBR_WORD),
        ):
            value = material_row.word(word)
            for k in range(count):
                batch.material_samples[word, k] = value
    map_index, map_end = material.first_map, material.first_map + map_count
    while map_index < map_end:
        group_size = 1
        if ti.static(batch.features.includes(Feature.TEXTURE_MAPS)):
            group_size = ti.min(scene.maps[map_index].group_size, map_end - map_index)
        _apply_map_group(batch, count, map_index, group_size, scene)
        map_index += group_size
    run_surface_shaders(batch, count, material, scene)
