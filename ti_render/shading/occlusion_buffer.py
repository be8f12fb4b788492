"""The occlusion buffer: a view's ambient occlusion at low resolution, upsampled when shading.

Upsampling is bilateral (Kopf et al., 2007): a texel counts only for points whose tangent plane
passes close to it, and most for those with its normal. It also holds the gradient of occlusion
with respect to the normal, which restores the detail between texels.

A texel is three words, in three images: a depth, a normal code and an occlusion code.
"""

from ti_render.backend.fastmath import clamp, dot, fast_max, transform_vector
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Bool, IVec2, IVec3, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.geometry.primitives import transform_to_clip
from ti_render.device_scene.layout import OCCLUSION_BUFFER, SHADOW_CATCHER, UNLIT, DeviceScene
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.bilinear import allocate_quad_lanes, compute_bilinear_weights, gather_quads
from ti_render.shading.surface import is_gouraud

UNKNOWN_OCCLUSION = -1.0
_NORMAL_BITS, _GRADIENT_BITS = 7, 5  # per component. A code must fit a float's 24 bits
_MAX_OCCLUSION = 255
_NEGATIVE_DEPTH_FLAG = 1 << 3 * _NORMAL_BITS
_MAX_PLANE_DISTANCE = 1.5  # in texels
_PLANE_SHARPNESS = 16.0
_MIN_NORMAL_COSINE = 0.4
_MIN_BILINEAR_WEIGHT = 0.002

TangentPlane = Record(normal=Vec3, origin_terms=Vec3, ray_terms=Vec3)
"""`normal` is the shading normal. The signed distance in texels from the geometric plane to the
point at `ndc` and `depth` is `dot(origin_terms + ray_terms * depth, (*ndc, 1))`."""

_Lookup = Record(**TangentPlane.types, corner=Vec2)  # `corner` is its first texel's centre, in NDC


@func
def _encode_vector(vector: Vec3, bits: Ref[int]) -> I32:
    """Pack components in [-1, 1] as integers from 1 on, so that no vector's code is 0."""
    scale = ti.static((1 << bits - 1) - 1)
    x, y, z = ti.cast(clamp(vector, -1.0, 1.0) * scale + (scale + 1.5), ti.i32)
    return x | y << bits | z << 2 * bits


@func
def _decode_vector(code: I32, bits: Ref[int]) -> Vec3:
    scale = ti.static((1 << bits - 1) - 1)
    components = code >> ti.Vector([0, bits, 2 * bits]) & 2 * scale + 1
    return ti.cast(components - (scale + 1), ti.f32) * (1 / scale)


@func
def decode_normal(code: I32) -> Vec3:
    return _decode_vector(code, _NORMAL_BITS)


@func
def encode_occlusion(occlusion: F32, gradient: Vec3) -> I32:
    code = ti.i32(clamp(occlusion, 0.0, 1.0) * _MAX_OCCLUSION + 0.5)
    return code << 3 * _GRADIENT_BITS | _encode_vector(gradient, _GRADIENT_BITS)


@func
def decode_gradient(code: I32) -> Vec3:
    return _decode_vector(code, _GRADIENT_BITS)


@func
def convert_sample_to_texel(radiance: Vec3) -> IVec3:
    """Return the words of a pixel that `write_occlusion_samples` wrote. An empty one's are 0."""
    normal_code, occlusion_code = ti.cast(radiance.yz, ti.i32)
    depth = ti.select(normal_code & _NEGATIVE_DEPTH_FLAG, -radiance[0], radiance[0])
    return ti.Vector([ti.bit_cast(depth, ti.i32), normal_code, occlusion_code])


@func
def _project_point(position: Vec3, lens: Ref[Row]) -> tuple[Vec2, F32]:
    """Return the NDC and the depth of `position`."""
    clip = transform_to_clip(lens.clip_from_world, position)
    return clip.xy * (1 / fast_max(clip[3], 1e-30)), ti.select(lens.eye[3] != 0, clip[3], -clip[2])


@func
def write_occlusion_samples(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Replace each point's radiance with its texel. Radiance cannot be negative.

    The occlusion is in `scratch`, and its gradient in `to_light`. Codes must not blend, so each
    surface becomes opaque or invisible, and Gouraud shading leaves texels empty.
    """
    lens = scene.lens.snapshot()
    is_empty = (material.model == UNLIT) | is_gouraud(material, batch.features)
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        _, depth = _project_point(point.position, lens)
        normal_code = _encode_vector(point.normal, _NORMAL_BITS)
        normal_code |= ti.select(depth < 0, _NEGATIVE_DEPTH_FLAG, 0)
        occlusion_code = encode_occlusion(geometry.scratch, geometry.to_light)
        sample = ti.Vector([ti.abs(depth), ti.f32(normal_code), ti.f32(occlusion_code)])
        point.radiance = ti.select(is_empty, 0.0, sample)
        if ti.static(batch.features.has_transparency):
            material_sample = batch.material_samples[k]
            is_opaque = (material_sample.alpha >= 0.5) | (material.model == SHADOW_CATCHER)
            material_sample.alpha = ti.select(is_opaque, 1.0, 0.0)
            point.transmittance, point.background_transmittance = 0.0, 0.0


@func
def compute_texel_ndc(texel: Vec2, size: IVec2) -> Vec2:
    return (texel + 0.5) * (ti.Vector([2.0, -2.0]) / size) + ti.Vector([-1.0, 1.0])


@func
def set_tangent_plane(
    plane: Ref[Row], position: Vec3, face_normal: Vec3, depth: F32, width: I32, lens: Ref[Row]
) -> None:
    """Set all but `plane.normal`. `width` is the buffer's, in texels."""
    origin_from_ndc, ray_from_ndc = lens.origin_from_ndc, lens.ray_from_ndc
    x, y, z = ti.abs(origin_from_ndc[:, 0] + ray_from_ndc[:, 0] * depth)
    scaled_normal = face_normal * (0.5 * width / (fast_max(fast_max(x, y), z) + 1e-30))
    origin_terms = transform_vector(origin_from_ndc.transpose(), scaled_normal)
    origin_terms[2] -= dot(scaled_normal, position)
    plane.origin_terms = origin_terms
    plane.ray_terms = transform_vector(ray_from_ndc.transpose(), scaled_normal)


@func
def evaluate_texel(plane: Ref[Row], ndc: Vec2, texel: IVec3) -> tuple[F32, F32]:
    """Return a texel's occlusion for the point on `plane`, and its weight.

    The weight is 0 if the texel is on another surface.
    """
    terms = plane.origin_terms + plane.ray_terms * ti.bit_cast(texel[0], ti.f32)
    distance = terms[0] * ndc[0] + terms[1] * ndc[1] + terms[2]
    plane_weight = 1 / (1 + _PLANE_SHARPNESS * distance * distance) - 1 / (
        1 + _PLANE_SHARPNESS * _MAX_PLANE_DISTANCE**2
    )
    normal = decode_normal(texel[1])
    similarity = fast_max(dot(plane.normal, normal) - _MIN_NORMAL_COSINE, 0.0)
    weight = ti.select(texel[1] != 0, fast_max(plane_weight, 0.0) * similarity * similarity, 0.0)
    occlusion = (texel[2] >> 3 * _GRADIENT_BITS) * (1 / _MAX_OCCLUSION)
    return occlusion + dot(decode_gradient(texel[2]), plane.normal - normal), weight


@func
def sample_occlusion_buffer(
    results: Ref[Lanes], batch: Ref[ShadingBatch], count: I32, scene: Ref[DeviceScene]
) -> Bool:
    """Set each result's `buffered_occlusion`, and return whether none is `UNKNOWN_OCCLUSION`.

    It is unknown on a surface that is thinner than a texel, or is seen through another.
    """
    lens, levels = scene.lens.snapshot(), scene.mip_chains[OCCLUSION_BUFFER].levels
    size = ti.Vector([levels[1], levels[2]])
    lane_count = ti.static(batch.schedule.shading_batch_size)
    lookups, depths = _Lookup.lanes(lane_count), allocate_quad_lanes(lane_count)
    normals, occlusions = allocate_quad_lanes(lane_count), allocate_quad_lanes(lane_count)
    for k in range(count):
        point = batch.points[k]
        ndc, depth = _project_point(point.position, lens)
        set_tangent_plane(lookups[k], point.position, point.face_normal, depth, size[0], lens)
        position = clamp(ndc * ti.Vector([0.5, -0.5]) + 0.5, 0.0, 1.0) * size + 0.5
        corner = ti.cast(position, ti.i32)
        lookups[k].normal, lookups[k].corner = point.normal, compute_texel_ndc(corner - 1.0, size)
        address = corner[1] * (size[0] + 2) + corner[0]
        depths[k].address, normals[k].address, occlusions[k].address = address, address, address
        depths[k].weights = compute_bilinear_weights(position - corner, 1.0) + _MIN_BILINEAR_WEIGHT
    gather_quads(depths, count, scene.radiance_texels, levels[0], size[0] + 2)
    gather_quads(normals, count, scene.radiance_texels, levels[3], size[0] + 2)
    gather_quads(occlusions, count, scene.radiance_texels, levels[6], size[0] + 2)
    step, is_any_unknown = ti.Vector([2.0, -2.0]) / size, 0
    for k in range(count):
        total, total_weight = 0.0, 0.0
        for tap in ti.static(range(4)):
            ndc = lookups[k].corner + step * ti.Vector([tap & 1, tap >> 1])
            texel = [depths[k].texels[tap], normals[k].texels[tap], occlusions[k].texels[tap]]
            occlusion, weight = evaluate_texel(lookups[k], ndc, ti.Vector(texel))
            total += occlusion * weight * depths[k].weights[tap]
            total_weight += weight * depths[k].weights[tap]
        mean = clamp(total / (total_weight + 1e-30), 0.0, 1.0)
        results[k].buffered_occlusion = ti.select(total_weight > 0, mean, UNKNOWN_OCCLUSION)
        is_any_unknown |= ti.select((total_weight > 0) | (k >= batch.point_count[0]), 0, 1)
    return is_any_unknown == 0
