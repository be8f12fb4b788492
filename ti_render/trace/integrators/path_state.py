"""The state that a path carries between bounces, and the paths of one task.

A CPU task holds hundreds of paths as a small wavefront: each iteration traces its queue, sorts it
by material, and shades batches into the next queue. Queues are lanes, so only the sort's gather is
scalar. A GPU thread does the same with one path, in registers.
"""

from typing import Any

from ti_render.backend.fastmath import max_component
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Record,
    allocate_local_array,
    assign,
    materialize,
)
from ti_render.backend.types import F32, I32, Bool, IVec2, Mat3, Vec2, Vec3, func, ti
from ti_render.device_scene.features import Features
from ti_render.trace.bvh.rays import ClosestHit, Ray
from ti_render.trace.integrators.media import MediumStack
from ti_render.trace.sampling import pixel_filters

WHITTED_PATH, CAMERA_PATH, LIGHT_PATH = range(3)  # path kinds
NO_LIGHT = -1
FIRST_BOUNCE_DIMENSION = 2  # a camera path's 2D samples 0 and 1 are for the pixel and the lens
BACKGROUND_MISS, ENVIRONMENT_MISS = -1, -2  # material indices for rays that miss
CATCHER_PASSED, CATCHER_SHADOW_PENDING = 1, 2  # non-zero values of `PathResult.catcher_state`
DELTA_PDF = 1e18  # marks a direction that light sampling cannot generate

MAX_BUCKETS = 256  # of the sort by material
QUEUE_INDEX_BOUND = 4096  # exceeds every index of a task's queues

ShadingKey = Record(material=I32, bucket=I32)
"""How to shade a traced path. Bucket 0 is not shaded. From row `FIRST_INSTANCE_KEY` on, each
instance has two rows, the second for paths at the bounce limit.
"""
TERMINATED_KEY, ENVIRONMENT_KEY, BACKGROUND_KEY, FIRST_INSTANCE_KEY = range(4)

TraceParameters = Record(
    size=IVec2,
    first_pixel=I32,
    pixel_count=I32,
    sample_bits=I32,  # log2 of the samples per pixel in this launch
    first_sample=I32,
    pattern_size=I32,  # if not 0, all pixels use one regular pattern of this many samples
    seed=I32,
    max_bounces=I32,
    clamp=F32,
    lens_right=Vec3,  # the aperture's axes in world space, scaled by its radius
    lens_up=Vec3,
    focus_depth=F32,
    is_distorted=I32,  # if so, ray directions come from a table
    is_equirectangular=I32,
    world_from_view=Mat3,
    cone=Vec2,  # a camera ray cone's initial width, and its growth per unit distance
    is_box_filter=I32,
    negative_lobe_radius=F32,
    has_auxiliary=I32,
    has_pixel_list=I32,  # if so, `first_pixel` is an index into it
    bucket_count=I32,
    source_count=I32,  # this field and the next ten describe the `LightDistribution`
    distant_source_count=I32,
    distant_probability=F32,
    has_emitters=I32,
    light_tree_start=I32,
    light_tree_origin=Vec3,
    light_level_count=I32,
    light_level_bits=I32,
    environment_probability=F32,
    environment_start=I32,
    environment_size=I32,
    has_light_paths=I32,  # if so, they supply the non-specular light at the first hit
    scene_centre=Vec3,
    scene_radius=F32,
    branch_stack_count=I32,  # of Whitted paths in flight
    max_iterations=I32,  # per launch, where paths are suspended
    is_resumed=I32,
    runtime_zero=I32,  # always 0; added to a loop bound, it prevents unrolling
    filter_inverse_cdf=ti.types.vector(pixel_filters.INVERSE_CDF_STEPS + 1, ti.f32),
)

PathSegment = Record(
    **{name: dtype for name, dtype in Ray.types.items() if name != "ignored_emitters"},
    throughput=Vec3,
    cone=Vec2,  # the ray cone's width at the origin, and its growth per unit distance
    media=MediumStack,
    depth=I32,  # scattering events so far
    sees_background=I32,  # true until the first reflection
)
"""A ray, and the state that depends on the path before it."""

PathState = Record(
    **PathSegment.types,
    is_alive=I32,  # whether its ray is to be traced
    index=I32,  # of its `PathResult` in the task
    pdf=F32,  # of the sampled direction, per solid angle
    light_normal=Vec3,  # with which lights were selected at the origin
    sample_index=I32,  # bit-reversed
    seed=I32,
    dimension=I32,  # the next 2D sampler dimension
)

ShadowRay = Record(  # it shares its path's `origin_primitive`
    shadow_origin=Vec3,
    shadow_direction=Vec3,
    shadow_far=F32,  # 0 if there is no shadow ray
    shadow_radiance=Vec3,  # the contribution if unoccluded
    shadow_kind=I32,
    shadow_absorption=Vec3,  # the initial value of `ClosestHit.absorption`
)

PathResult = Record(
    pending_count=I32,  # Whitted branches on this path's stack
    weight=F32,
    radiance=Vec3,
    background_transmittance=F32,
    catcher_state=I32,  # 0, CATCHER_PASSED or CATCHER_SHADOW_PENDING
    irradiance_sums=Vec2,  # at a shadow catcher: unshadowed irradiance, and its occluded part
    albedo=Vec3,  # this and `normal` are the denoiser's AOVs
    normal=Vec3,
    light_index=I32,  # the punctual light that a light path has just left, or NO_LIGHT
    pixel=I32,  # the pixel that a light path's camera connection lands in
)

_TRANSPARENCY_COLUMNS = {
    *("media", "origin_is_front", "exited_instance", "shadow_kind", "shadow_absorption")
}
_SAMPLING_COLUMNS = {"pdf", "light_normal", "sample_index", "seed", "dimension", *ShadowRay.types}


def get_paths_per_task(schedule: Schedule) -> int:
    return max(schedule.tile_size**2 // 2, 1)


class TaskPaths(CompileTime):
    """Kernel-side storage for the paths of one task.

    Attributes:
        first, count: The range of the task's paths within the launch.
        first_stack: The index of the first path's stack of Whitted branches.
        queue: Two queues of `PathState`s, `stride` apart. The current one starts at `front`.
        shadow_rays, hits, keys: For each path of the current queue.
        order: The current queue's indices, sorted by material.
        path_columns, segment_columns, shadow_columns, hit_columns: Those that this variant uses.
    """

    def __init__(
        self, schedule: Schedule, kind: int, features: Features, parameter_words: Any, thread: Any
    ) -> None:
        self.kind = kind
        self.schedule, self.capacity = schedule, get_paths_per_task(schedule)
        self.params = TraceParameters.table(parameter_words)[0]
        self.first_stack = materialize(thread * self.capacity)
        self.first = materialize(thread * self.capacity)
        total = self.params.pixel_count << self.params.sample_bits
        self.count = (
            materialize(ti.min(total - self.first, self.capacity)) if self.capacity > 1 else 1
        )
        # Lanes are written in full vectors from any index on.
        self.stride = self.capacity + schedule.simd_width if schedule.is_cpu else 1
        self.queue = PathState.lanes(2 * self.stride if schedule.is_cpu else 1)
        self.front = materialize(thread * 0) if schedule.is_cpu else 0
        self.shadow_rays, self.hits = ShadowRay.lanes(self.stride), ClosestHit.lanes(self.stride)
        self.keys, self.order = (allocate_local_array(ti.i32, self.stride) for _ in range(2))
        self.results = PathResult.local_table(self.capacity)
        unused = {"transmittance", "absorption"}
        unused |= set() if features.has_transparency else _TRANSPARENCY_COLUMNS
        unused |= _SAMPLING_COLUMNS if kind == WHITTED_PATH else set()
        self.path_columns, self.segment_columns, self.shadow_columns, self.hit_columns = (
            tuple(name for name in record.types if name not in unused)
            for record in (PathState, PathSegment, ShadowRay, ClosestHit)
        )

    def swap_queues(self) -> None:
        if self.schedule.is_cpu:
            assign(self.front, self.stride - self.front)

    def select_path(self, path_index: I32) -> None:
        """For a thread that traces several paths in turn: make `path_index` the current one."""
        assert self.capacity == 1
        assign(self.first, path_index)


@func
def clamp_radiance(radiance: Vec3, is_scattered: Bool, limit: F32) -> Vec3:
    """Scale `radiance` down to `limit`, if `is_scattered`."""
    peak = max_component(radiance)
    return radiance * ti.select(is_scattered & (peak > limit), limit / peak, 1.0)
