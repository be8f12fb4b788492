"""Generates camera rays and initialises their paths."""

from ti_render.backend.fastmath import dot, fast_max, transform_vector
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, IVec2, Ref, Vec2, WordArray, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import DeviceScene, Point
from ti_render.shading.bilinear import compute_bilinear_weights
from ti_render.shading.warps import sample_concentric_disk
from ti_render.trace.bvh.nodes import CAMERA_RAY
from ti_render.trace.bvh.rays import Ray
from ti_render.trace.integrators.media import VACUUM
from ti_render.trace.integrators.path_state import (
    DELTA_PDF,
    FIRST_BOUNCE_DIMENSION,
    QUEUE_INDEX_BOUND,
    TaskPaths,
    TraceParameters,
)
from ti_render.trace.sampling import pixel_filters
from ti_render.trace.sampling.sobol import hash_u32, reverse_bits, sample_sobol_2d
from ti_render.trace.sampling.supersampling import get_pattern_index

_CameraRay = Record(
    **Ray.types, sample_index=I32, seed=I32, weight=F32, pixel=I32, coordinates=IVec2
)
# On the film and on the unit aperture disk.
_CameraSample = Record(position=Vec2, lens_position=Vec2)


@func
def generate_pinhole_ray(
    ray: Ref[Row], pixel_position: Vec2, size: Ref[IVec2], lens: Ref[Row]
) -> None:
    """Set `ray` to pass through `pixel_position`, measured from the image's top-left corner.

    The direction is not normalised: it advances by one unit of view depth.
    """
    x, y = (pixel_position - size * 0.5) * 2 / size
    ndc, depth_range = ti.Vector([x, -y, 1.0]), lens.reversed_depth_range
    ray.origin = transform_vector(lens.origin_from_ndc, ndc)
    ray.direction = transform_vector(lens.ray_from_ndc, ndc)
    ray.far, ray.near = ti.select(lens.eye[3] != 0, 1 / depth_range, -depth_range)
    ray.origin_primitive = MISS


@func
def _sample_filter_offset(u: F32, params: Ref[Row]) -> F32:
    """Map uniform `u` to an offset from the pixel centre, through the filter's inverse CDF."""
    step = ti.i32(u * pixel_filters.INVERSE_CDF_STEPS)
    low = params.word(TraceParameters.get_word_offset("filter_inverse_cdf") + step)
    high = params.word(TraceParameters.get_word_offset("filter_inverse_cdf") + step + 1)
    return low + (high - low) * (u * pixel_filters.INVERSE_CDF_STEPS - step)


@func
def _generate_camera_samples(
    samples: Ref[Lanes], rays: Ref[Lanes], first: I32, count: I32, params: Ref[Row]
) -> None:
    """Generate pixel and lens samples for `count` paths, from index `first` in the launch."""
    sample_bits = params.sample_bits
    first_sample = params.first_sample
    seed, pattern_size, width = params.seed, params.pattern_size, params.size[0]
    for k in range(count):
        # An integer division would keep the loop scalar, so correct a float's estimate.
        row = ti.i32(ti.f32(rays[k].pixel) / width)
        row += ti.i32(ti.floor((rays[k].pixel - row * width + 0.5) / width))
        rays[k].coordinates = [rays[k].pixel - row * width, row]
        rays[k].sample_index = reverse_bits(
            ti.u32(first_sample + (first + k & (1 << sample_bits) - 1))
        )
        rays[k].seed = hash_u32(ti.u32(rays[k].pixel) ^ ti.u32(seed))
    for dimension in range(
        (pattern_size != 0) & (params.focus_depth <= 0), 1 + (params.focus_depth > 0)
    ):
        for k in range(count):
            sample, u = samples[k], sample_sobol_2d(rays[k].sample_index, rays[k].seed, dimension)
            sample.position = ti.select(dimension, sample.position, u)
            sample.lens_position = sample_concentric_disk(u)
    if pattern_size:  # a lattice; for four samples, the rasterizer's MSAA pattern
        for k in range(count):
            sample_index = first_sample + (first + k & (1 << sample_bits) - 1)
            index = get_pattern_index(sample_index, pattern_size, rays[k].coordinates)
            x = index * 0.618034 + 0.5
            x = ti.select(pattern_size == 4, (0x2031 >> 4 * (index & 3) & 3) * 0.25 + 0.125, x)
            y = (index + 0.5) / pattern_size
            position = ti.Vector([x, y + ti.floor(y) * 0.41421356])
            samples[k].position = position - ti.floor(position)


@func
def _distort_ray(
    ray: Ref[Row], pixel_position: Vec2, distorted_rays: Ref[WordArray], params: Ref[Row]
) -> None:
    """Interpolate the distorted rays at the pixel's corners.

    Outside the lens model's domain, `far` becomes 0.
    """
    column, row = ti.min(ti.max(ti.cast(pixel_position, ti.i32), 0), params.size - 1)
    weights = compute_bilinear_weights(pixel_position - ti.Vector([column, row]), 1.0)
    direction = ti.Vector([0.0] * 3)
    for tap in range(4):
        corner = (row + (tap >> 1)) * (params.size[0] + 1) + column + (tap & 1)
        direction += Point.table(distorted_rays)[corner].xyz * weights[tap]
    is_valid = dot(direction, direction) > ti.select(params.is_equirectangular, 1e-12, 0.9)
    depth = fast_max(-direction[2], 1e-3)
    ray.direction = ti.select(
        is_valid, transform_vector(params.world_from_view, direction / depth), ray.direction
    )
    ray.far = ti.select(is_valid, ray.far, 0.0)


@func
def _apply_thin_lens(rays: Ref[Lanes], samples: Ref[Lanes], count: I32, params: Ref[Row]) -> None:
    """Move each origin onto the aperture, aim at the focal plane, and normalise the direction."""
    right, up = params.lens_right, params.lens_up
    inverse_focus = ti.select(params.focus_depth > 0, 1 / params.focus_depth, 0.0)
    for k in range(count):
        ray, sample = rays[k], samples[k]
        x, y = ti.select(inverse_focus > 0, sample.lens_position, 0.0)
        lens_offset = right * x + up * y
        direction = ray.direction - lens_offset * inverse_focus
        length = ti.sqrt(dot(direction, direction))
        ray.origin = ray.origin + lens_offset
        ray.direction = direction / length
        ray.near, ray.far = ray.near * length, ray.far * length


@func
def _apply_pixel_filter(
    samples: Ref[Lanes], rays: Ref[Lanes], count: I32, lane_count: I32, params: Ref[Row]
) -> None:
    """Map each sample's `position` from the unit square to the image, and set its weight."""
    for k in range(ti.select(params.is_box_filter, 0, count)):
        x, y = samples[k].position
        offset = ti.Vector([_sample_filter_offset(x, params), _sample_filter_offset(y, params)])
        samples[k].position = offset + 0.5
    negative_lobe_radius = params.negative_lobe_radius
    for k in range(lane_count):
        is_negative = ti.abs(samples[k].position - 0.5) > negative_lobe_radius
        rays[k].weight = ti.select(is_negative[0] != is_negative[1], -1.0, 1.0)
        samples[k].position = samples[k].position + rays[k].coordinates


@func
def start_camera_paths(
    paths: Ref[TaskPaths],
    distorted_rays: Ref[WordArray],
    pixel_list: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Initialise every path of the task with a camera ray."""
    params, lens, image_size = paths.params, scene.lens.snapshot(), paths.params.size
    block_size = ti.static(paths.schedule.shading_batch_size)
    rays, samples = _CameraRay.lanes(block_size), _CameraSample.lanes(block_size)
    for block in range((paths.count + block_size - 1) // block_size):
        first, count = block * block_size, ti.min(paths.count - block * block_size, block_size)
        lane_count = round_up_to_simd(count, paths.schedule)
        first_pixel, sample_bits = params.first_pixel, params.sample_bits
        for k in range(lane_count):
            rays[k].pixel = first_pixel + (paths.first + first + k >> sample_bits)
        for k in range(ti.select(params.has_pixel_list, count, 0)):
            rays[k].pixel = pixel_list[rays[k].pixel]
        _generate_camera_samples(samples, rays, paths.first + first, lane_count, params)
        _apply_pixel_filter(samples, rays, count, lane_count, params)
        for k in range(lane_count):
            generate_pinhole_ray(rays[k], samples[k].position, image_size, lens)
        for k in range(ti.select(params.is_distorted, count, 0)):
            _distort_ray(rays[k], samples[k].position, distorted_rays, params)
        _apply_thin_lens(rays, samples, lane_count, params)
        cone, start = params.cone, assume_below(first, QUEUE_INDEX_BOUND)
        for k in range(lane_count):
            path, ray = paths.queue[start + k], rays[k]
            path.origin, path.direction, path.near, path.far = (
                ray.origin,
                ray.direction,
                ray.near,
                ray.far,
            )
            path.kind, path.origin_primitive, path.media = CAMERA_RAY, MISS, VACUUM
            path.throughput, path.cone, path.depth, path.sees_background = 1.0, cone, 0, True
            path.sample_index, path.seed = ray.sample_index, ray.seed
            path.dimension, path.pdf = FIRST_BOUNCE_DIMENSION, DELTA_PDF
            path.is_alive, path.index = True, start + k
            paths.shadow_rays[start + k].shadow_far = 0.0
        for k in range(count):
            result = paths.results[first + k]
            result.weight, result.radiance, result.background_transmittance = (
                rays[k].weight,
                0.0,
                0.0,
            )
            result.pending_count, result.catcher_state = 0, 0
        for k in range(ti.select(params.has_auxiliary, count, 0)):
            result = paths.results[first + k]
            result.irradiance_sums, result.albedo, result.normal = 0.0, 0.0, 0.0
