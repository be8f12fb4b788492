"""Prepares a scene for an integrator, and launches its paths in short slices."""

import hashlib

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core.errors import Error
from ti_render.core.transforms import normalize
from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.features import Feature
from ti_render.device_scene.frame_lighting import resolve_frame_lighting
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.images.mip_chains import get_prefiltered_environment
from ti_render.device_scene.tables import SceneTables
from ti_render.film.accumulator import AccumulationBuffers, SumBuffers
from ti_render.lighting.scene_lighting import SceneLighting
from ti_render.scene.cameras.models import Camera
from ti_render.scene.cameras.pixel_rays import compute_world_from_view
from ti_render.scene.environment import Environment
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.scene import Scene
from ti_render.trace.bvh.two_level import get_or_create_scene_bvh
from ti_render.trace.integrators.path_state import (
    CAMERA_PATH,
    LIGHT_PATH,
    WHITTED_PATH,
    PathSegment,
    TraceParameters,
    get_paths_per_task,
)
from ti_render.trace.integrators.whitted import MAX_PENDING_BRANCHES
from ti_render.trace.method import LightTrace, PathTrace, TraceMethod
from ti_render.trace.mirrored_buffer import MirroredBuffer
from ti_render.trace.passes.path_tasks import (
    IntegratorBuffers,
    get_persistent_thread_count,
    get_saved_path_record,
    has_persistent_threads,
    suspends_paths,
)
from ti_render.trace.passes.path_tracing import trace_paths
from ti_render.trace.passes.shading_keys import build_shading_keys
from ti_render.trace.sampling import pixel_filters
from ti_render.trace.sampling.light_distribution import build_light_distribution
from ti_render.trace.sampling.ray_tables import get_ray_table

PATHS_PER_LAUNCH = 1 << 17  # about a tenth of a second on a CPU
GPU_PATHS_PER_LAUNCH = 1 << 21
GPU_ITERATIONS_PER_LAUNCH = 4  # where paths are suspended
_MAX_SAMPLE_BITS, _MAX_GPU_SAMPLE_BITS = 4, 8  # log2 of the samples per pixel in one launch
_BRANCH_STACK_WORDS = MAX_PENDING_BRANCHES * PathSegment.size
_BLACK_ENVIRONMENT = Environment(np.zeros((1, 1)))


class _ScratchBuffers:
    def __init__(self, device: Device) -> None:
        self.branches, self.saved_paths, self.counter = (Buffer(device, 1) for _ in range(3))
        self.light_distribution, self.shading_keys = MirroredBuffer(device), MirroredBuffer(device)


class Tracer:
    """A snapshot of a scene, valid for sampling until the next edit or other render."""

    def __init__(
        self, device: Device, scene: Scene, camera: Camera, size: Size, method: TraceMethod
    ) -> None:
        self._device, self._is_whitted = device, not isinstance(method, PathTrace)
        setup = FrameSetup(device, scene, camera, size, is_rasterized=False)
        self._params = params = _make_trace_parameters(setup.uniforms, camera, size, method)
        lighting = _set_up_lighting(setup, method)
        self.has_transparency = setup.features.has_transparency
        arrays, scene_bvh = setup.upload(), get_or_create_scene_bvh(device, setup.tables)
        scene_bvh.update(setup.tables, arrays, setup.origin)
        self._distribution_words = self._distorted_rays = self._pixel_list = UNUSED_ARRAY
        if setup.lens.distortion is not None:
            self._distorted_rays = get_ray_table(device, setup.lens, size, at_corners=True).array
            params["is_distorted"] = True
            params["is_equirectangular"] = setup.lens.is_equirectangular
            params["world_from_view"] = compute_world_from_view(camera.view_from_world()).T
        scratch, tables, instances = (
            device.get_or_create(_ScratchBuffers),
            setup.tables,
            scene_bvh.trace_instances,
        )
        keys = build_shading_keys(
            tables.material_rows, tables.instance_rows["material"], instances["is_transparent"]
        )
        self._shading_keys = scratch.shading_keys.update(keys).array
        params["bucket_count"] = keys["bucket"].max() + 1
        if not self._is_whitted:
            distribution = build_light_distribution(
                tables, lighting, scene.placement().world_matrices, setup.origin, instances
            )
            self._distribution_words = scratch.light_distribution.update(distribution.words).array
            for name, value in distribution.parameters.items():
                params[name] = value
        if isinstance(method, LightTrace):
            _set_light_path_bounds(params, setup.tables, setup.origin)
        params["max_iterations"] = GPU_ITERATIONS_PER_LAUNCH
        self._scene_buffers, self._bvh_buffers = arrays.buffers, scene_bvh.upload()

    def round_sample_count(self, max_samples: int, pixel_count: int) -> int:
        """Return how many of `max_samples` one launch gives each of `pixel_count` pixels."""
        max_bits = _MAX_SAMPLE_BITS
        if self._device.schedule.has_many_threads:  # a small image needs more to fill a GPU
            fitting_bits = (self._get_max_paths() // pixel_count).bit_length() - 1
            max_bits = min(max(max_bits, fitting_bits), _MAX_GPU_SAMPLE_BITS)
        return 1 << min(max_samples.bit_length() - 1, max_bits)

    def add_samples(
        self, buffers: AccumulationBuffers, pixels: range, samples: range, pixel_list: Buffer | None
    ) -> int:
        """Trace one launch, for as many of `pixels` as fit. Returns their count.

        `pixels` index `pixel_list`, if given. `len(samples)` is from `round_sample_count`.
        """
        params, sample_bits = self._params, len(samples).bit_length() - 1
        first_pixel, first_sample = pixels.start, samples.start
        pixel_count = min(len(pixels), max(self._get_max_paths() >> sample_bits, 1))
        params["has_pixel_list"] = pixel_list is not None
        self._pixel_list = UNUSED_ARRAY if pixel_list is None else pixel_list.array
        params["first_pixel"], params["pixel_count"] = first_pixel, pixel_count
        params["first_sample"], params["sample_bits"] = first_sample, sample_bits
        params["has_auxiliary"] = buffers.auxiliary is not None
        self._launch_paths(WHITTED_PATH if self._is_whitted else CAMERA_PATH, buffers.get_buffers())
        if buffers.splats is not None and params["source_count"]:
            params["has_auxiliary"] = False
            self._launch_paths(LIGHT_PATH, buffers.get_buffers())
        return pixel_count

    def _get_max_paths(self) -> int:
        schedule, page_words = self._device.schedule, self._device.page_words
        if self._is_whitted and not has_persistent_threads(schedule):
            return min(PATHS_PER_LAUNCH >> 1, page_words // _BRANCH_STACK_WORDS)
        max_paths = GPU_PATHS_PER_LAUNCH if schedule.has_many_threads else PATHS_PER_LAUNCH
        if schedule.has_many_threads and suspends_paths(schedule):
            max_paths >>= 1  # a suspended path takes about 300 bytes
        return min(max_paths, page_words // get_saved_path_record(schedule).size)

    def _launch_paths(self, kind: int, sums: SumBuffers) -> None:
        """Launch `trace_paths` until every path has finished."""
        device, schedule, params = self._device, self._device.schedule, self._params
        scratch = device.get_or_create(_ScratchBuffers)
        path_count = int(params["pixel_count"] << params["sample_bits"])
        stack_count = min(path_count, get_persistent_thread_count(schedule, kind) or path_count)
        params["is_resumed"], params["branch_stack_count"] = False, stack_count
        if kind == WHITTED_PATH and self._scene_buffers.features.has_extended_shading:
            scratch.branches = scratch.branches.ensure_capacity(stack_count * _BRANCH_STACK_WORDS)
        if not schedule.is_cpu:
            saved_words = path_count * get_saved_path_record(schedule).size
            scratch.saved_paths = scratch.saved_paths.ensure_capacity(saved_words)
        tables = IntegratorBuffers(
            parameter_words=as_words(params),
            distorted_rays=self._distorted_rays,
            pixel_list=self._pixel_list,
            shading_keys=self._shading_keys,
            distribution=self._distribution_words,
            branches=scratch.branches.array,
            saved_paths=scratch.saved_paths.array,
            counter=scratch.counter.array,
        )
        task_count = -(-path_count // get_paths_per_task(schedule))
        while True:
            scratch.counter.clear(1)
            trace_paths(
                device, kind, self._scene_buffers, self._bvh_buffers, tables, sums, task_count
            )
            if not (suspends_paths(schedule) and scratch.counter.read()[0]):
                return
            params["is_resumed"] = True


def _set_up_lighting(setup: FrameSetup, method: TraceMethod) -> SceneLighting:
    """Add the lights and the environment to `setup`, and return them."""
    scene, is_whitted = setup.scene, not isinstance(method, PathTrace)
    lighting = resolve_frame_lighting(
        scene, setup.camera, setup.tables, uses_proxy_lights=is_whitted
    )
    samples_ambient_light = isinstance(method, LightTrace) or has_shadow_catcher(scene)
    if samples_ambient_light and not (is_whitted or lighting.environment):
        lighting = lighting._replace(environment=_BLACK_ENVIRONMENT)
    setup.set_lighting(lighting, is_prefiltered=is_whitted)
    if lighting.environment is not None:
        environment_map = get_prefiltered_environment(lighting.environment).sky
        setup.mip_chains[layout.ENVIRONMENT_MAP] = environment_map, lighting.environment.intensity
    setup.light_rows["map_count"] = [world_light.shadows for world_light in lighting.world_lights]
    setup.features = setup.features.require(Feature.SHADOWS, Feature.LIGHT_ATTENUATION)
    return lighting


def _set_light_path_bounds(params: Array, tables: SceneTables, origin: Array) -> None:
    """Enable light paths, and set the bounding sphere that distant lights are aimed at."""
    boxes, params["has_light_paths"] = tables.compute_instance_boxes(), True
    if len(corners := boxes.compute_corners(boxes.casts_shadow)):
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        params["scene_centre"] = centre - origin
        params["scene_radius"] = 1.001 * np.linalg.norm(corners - centre, axis=1).max()


def has_shadow_catcher(scene: Scene) -> bool:
    return any(isinstance(mesh.material, ShadowCatcher) for mesh in scene.placement().meshes)


def _make_trace_parameters(view: Array, camera: Camera, size: Size, method: TraceMethod) -> Array:
    lens = camera.compute_lens(size)
    is_distorted = lens.distortion is not None and not lens.is_equirectangular
    if isinstance(method, LightTrace) and (camera.aperture or is_distorted):
        raise Error(
            "LightTrace needs a camera with no aperture or distortion, not "
            f"aperture={camera.aperture!r}, distortion={lens.distortion!r}: "
            "use PathTrace"
        )
    params = TraceParameters.zeros()
    params["size"] = size
    params["filter_inverse_cdf"] = pixel_filters.compute_inverse_cdf(method.filter)
    params["is_box_filter"], params["clamp"] = method.filter == "box", np.inf
    params["negative_lobe_radius"] = pixel_filters.PIXEL_FILTERS[method.filter].negative_lobe_radius
    # Supersampling already filters over the pixel, so the texture footprint can shrink.
    cone_width = max(method.samples**-0.5, 1 / 8) * 2 / size[1]
    vertical_steps = [view[name][:, 1] for name in ("origin_from_ndc", "ray_from_ndc")]
    params["cone"] = cone_width * np.linalg.norm(np.array(vertical_steps, float), axis=1)
    if camera.aperture > 0:
        right, up, _ = np.linalg.inv(camera.view_from_world()[:3, :3]).T
        params["lens_right"], params["lens_up"] = (
            normalize(axis) * camera.aperture / 2 for axis in (right, up)
        )
        params["focus_depth"] = camera.get_focus_depth()
    if isinstance(method, PathTrace):
        params["seed"] = np.frombuffer(
            hashlib.sha256(str(method.seed).encode()).digest(), np.int32
        )[0]
        params["max_bounces"] = 2**31 - 1 if method.bounces is None else method.bounces
        params["clamp"] = method.clamp or np.finfo(np.float32).max
    else:
        params["pattern_size"], params["max_bounces"] = method.samples, vars(method)["bounces"]
    return params
