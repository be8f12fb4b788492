"""Progressive rendering: a traced image that converges as samples are added."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ti_render.backend import runtime
from ti_render.backend.buffers import Buffer
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import download_array, upload_array
from ti_render.core import memory, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.film import accumulator, denoise, resolve
from ti_render.film.accumulator import AccumulationBuffers
from ti_render.film.frame import Frame
from ti_render.rendering import memory_estimate
from ti_render.rendering.request import Motion, RenderRequest
from ti_render.scene.cameras.models import Camera
from ti_render.scene.drawables import Spheres
from ti_render.scene.scene import Scene, get_engine_background
from ti_render.trace.method import MAX_SAMPLES, LightTrace, PathTrace, TraceMethod
from ti_render.trace.passes.launch import Tracer, has_shadow_catcher
from ti_render.trace.passes.ray_launch import cast_pixels
from ti_render.trace.sampling import adaptive, supersampling

ProgressCallback = Callable[[float], object]

_MAX_QUEUED_LAUNCHES = 16  # bounds the time that a GPU keeps tracing after an interrupt
MIN_ADAPTIVE_GPU_PATHS = 1 << 24  # with fewer, the pilot's read-back and small launches dominate


def _may_adapt(scene: Scene, camera: Camera, method: TraceMethod) -> bool:
    """Whitted's pilot could miss small particles, or the faint tails of a lens or a filter."""
    if isinstance(method, PathTrace):
        return method.adaptive and not isinstance(method, LightTrace)
    has_spheres = any(isinstance(mesh.geometry, Spheres) for mesh in scene.placement().meshes)
    return method.adaptive and method.filter == "box" and not (has_spheres or camera.aperture)


class Accumulation:
    """Made by `Renderer.accumulate`, whose settings it keeps.

    The image depends on the sample count, not on how the samples were batched. After an
    interrupt it is still consistent, and can be read or added to.

    Attributes:
        samples: The number of samples that every pixel has, before adaptive sampling.
    """

    def __init__(
        self,
        scene: Scene,
        camera: Camera,
        size: Size,
        method: TraceMethod,
        film: resolve.FilmSettings,
        motion: Motion | None,
    ) -> None:
        self._scene, self._camera, self._size = scene, camera, size
        self._method, self._film, self._motion = copy.copy(method), film, motion
        self._is_denoised = isinstance(method, PathTrace) and method.denoise
        if self._is_denoised:
            denoise.import_denoiser()  # fail now, not after rendering, if it is missing
        self.samples, self._has_transparency = 0, False
        self._pass_samples, self._pass_fraction = 0, 0.0  # of the pass over the image in progress
        self._pass_path_count = 0
        self._pending_ranges: deque[tuple[range, range]] = deque()  # its pixels and their paths
        self._sampling = adaptive if isinstance(method, PathTrace) else supersampling
        self._pilot_samples = 0
        if _may_adapt(scene, camera, method) and motion is None:
            self._pilot_samples = self._sampling.choose_pilot_samples(method.samples)
        self._pixel_list: Buffer | None = None
        self._pixel_groups = [adaptive.PixelGroup(0, size[0] * size[1])]
        self._tracer: tuple[object, Tracer] | None = None
        self._buffers: AccumulationBuffers | None = None

    def add(
        self,
        samples: int = 1,
        *,
        seconds: float | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Add `samples` samples to each pixel, or as many of them as fit in `seconds`.

        `progress` is called several times a second with the completed fraction, from 0 to 1.
        """
        start_count = self.samples
        target_count = start_count + validation.make_int_validator(1, MAX_SAMPLES - start_count)(
            samples, "samples"
        )
        time_limit = (
            validation.allow_none(validation.validate_positive)(seconds, "seconds") or np.inf
        )
        validation.allow_none(validation.validate_callable)(progress, "progress")
        start_time, seconds_per_sample, launch_count = None, 0.0, 0
        is_timed = progress is not None or seconds is not None
        # An interrupted pass may have had another sample count or shutter time.
        self._pending_ranges.clear()
        try:
            while self.samples < target_count:
                elapsed = 0.0 if start_time is None else time.perf_counter() - start_time
                if not self._pending_ranges:
                    affordable_samples = (time_limit - elapsed) / max(seconds_per_sample, 1e-9)
                    if affordable_samples < 0.5 and self.samples > start_count:
                        break
                    max_samples = int(max(min(target_count - self.samples, affordable_samples), 1))
                    if is_timed:  # double from 1, so that a full image is available early
                        max_samples = min(max_samples, max(self.samples, 1))
                    self._begin_pass(max_samples)
                launch_count += 1
                launch_seconds = self._launch(
                    waits=is_timed or launch_count % _MAX_QUEUED_LAUNCHES == 0
                )
                start_time = start_time or time.perf_counter() - launch_seconds
                completed_samples = (
                    self.samples - start_count + self._pass_samples * self._pass_fraction
                )
                elapsed = time.perf_counter() - start_time
                seconds_per_sample = elapsed / completed_samples
                if progress is not None:
                    progress(min(max(completed_samples / samples, elapsed / time_limit), 1.0))
        finally:
            if self._motion is not None:
                self._motion(0.0)
                self._scene.refresh()

    def finish(self, progress: ProgressCallback | None = None) -> None:
        """Add the rest of the method's `samples`, within its `seconds`."""
        if remaining := max(self._method.samples - self.samples, 0):
            self.add(remaining, seconds=self._method.seconds, progress=progress)

    def check_available_memory(self, request: RenderRequest) -> None:
        """For `Renderer`: raise before tracing if the requested outputs would not fit in memory."""
        memory_estimate.check_frame_memory(request, self._camera, self._size)

    def frame(
        self,
        outputs: Iterable[str] = ("color",),
        attributes: Mapping[str, Any] | None = None,
        tensors: bool = False,
    ) -> Frame:
        """Return the current image. AOVs are computed from the scene's current state."""
        request = RenderRequest(outputs, attributes, self._motion, tensors)
        self.check_available_memory(request)
        with runtime.acquire_device() as device, request.bind_device(device, self._scene):
            return self.build_frame(device, request)

    def build_frame(
        self, device: Device, request: RenderRequest, film: resolve.FilmSettings | None = None
    ) -> Frame:
        """For `render_views` and the viewer: as `frame`, for a `request` bound to `device`."""
        scene, camera, size = self._scene, self._camera, self._size
        arrays = cast_pixels(device, scene, camera, request.allocate_hits(size))
        if request.is_shaded:
            arrays["color"] = color = request.allocate((size[1], size[0], 4), np.uint8)
            if "radiance" in request.names:
                arrays["radiance"] = request.allocate((size[1], size[0], 3), np.float32)
            hdr_image, radiance = self.compute_hdr_image(device), arrays.get("radiance")
            resolve.resolve_image_into(
                device, film or self._film, hdr_image, 1, color, radiance, self._method.bloom
            )
        return request.build_frame(device, scene, camera, size, arrays)

    def compute_hdr_image(self, device: Device) -> DeviceArray:
        """For `Pipeline`: return the current image as HxW `HDRPixel` rows."""
        if self._buffers is None:
            raise Error("the accumulation has 0 samples: call add() first")
        buffers = self._get_or_create_buffers(device)
        device_image = accumulator.compute_hdr_image(buffers)
        if not self._is_denoised or buffers.auxiliary is None:
            return device_image
        hdr_image = download_array(device, device_image)
        unshadowed = accumulator.compute_hdr_image(buffers, applies_catcher_shadows=False)
        denoise.denoise_image(
            hdr_image,
            download_array(device, unshadowed)["coverage"],
            *accumulator.compute_denoiser_aovs(buffers.main, buffers.auxiliary, self._size),
            np.array(resolve.get_background_rgba(get_engine_background(self._scene))[:3]),
            self._has_transparency,
        )
        return upload_array(device, hdr_image)

    def _begin_pass(self, max_samples: int) -> None:
        self._pass_samples = max_samples
        # Each pass has its own shutter time, from the van der Corput sequence.
        if self._motion is not None:
            self._pass_samples, shutter_time = 1, int(f"{self.samples:024b}"[::-1], 2) / 2**24
            self._motion((shutter_time + 0.5 / self._method.samples) % 1)
            self._scene.refresh()

    def _plan_pass(self, tracer: Tracer, buffers: AccumulationBuffers) -> None:
        """Divide the pass into ranges of pixels, each with the paths that one launch can add."""
        pixel_count, ranges = self._size[0] * self._size[1], []
        is_small = pixel_count * self._method.samples < MIN_ADAPTIVE_GPU_PATHS
        if is_small and buffers.device.schedule.has_many_threads:
            self._pilot_samples = 0
        if self.samples < self._pilot_samples:
            self._pass_samples = min(self._pass_samples, self._pilot_samples - self.samples)
        elif self._pilot_samples and self._pixel_list is None:
            self._pixel_list, self._pixel_groups = self._sampling.group_pixels(buffers)
        self._pass_samples = tracer.round_sample_count(self._pass_samples, pixel_count)
        for group in self._pixel_groups:
            pixels = range(group.start, group.end)
            start = group.count_paths(self.samples, self._pilot_samples)
            end = group.count_paths(self.samples + self._pass_samples, self._pilot_samples)
            while start < end:
                path_count = tracer.round_sample_count(end - start, len(pixels))
                ranges.append((pixels, range(start, start + path_count)))
                start += path_count
        self._pass_path_count = sum(len(pixels) * len(paths) for pixels, paths in ranges)
        self._pass_fraction, self._pending_ranges = 0.0, deque(ranges)

    def _launch(self, waits: bool) -> float:
        """Trace one launch. Unless `waits`, it may still be running on a GPU afterwards.

        Returns its duration in seconds, excluding BVH builds and compilation.
        """
        with runtime.acquire_device() as device:
            buffers = self._get_or_create_buffers(device)
            if self._tracer is None or self._tracer[0] != (device.uses - 1, self._get_revision()):
                self._tracer = (
                    0,
                    Tracer(device, self._scene, self._camera, self._size, self._method),
                )
            tracer, start_time = self._tracer[1], time.perf_counter() - device.compiling_seconds
            self._tracer = (device.uses, self._get_revision()), tracer
            self._has_transparency |= tracer.has_transparency
            if not self._pending_ranges:
                self._plan_pass(tracer, buffers)
            pixels, paths = self._pending_ranges.popleft()
            pixel_count = tracer.add_samples(buffers, pixels, paths, self._pixel_list)
            if waits:
                device.synchronize()
            self._pass_fraction += pixel_count * len(paths) / self._pass_path_count
            if pixel_count < len(pixels):
                self._pending_ranges.appendleft((pixels[pixel_count:], paths))
            elif not self._pending_ranges:
                self.samples, self._pass_fraction = self.samples + self._pass_samples, 0.0
            return time.perf_counter() - device.compiling_seconds - start_time

    def _get_revision(self) -> int:
        return max(self._scene.get_revision(), self._camera.revision)

    def _get_or_create_buffers(self, device: Device) -> AccumulationBuffers:
        if self._buffers is None:
            has_auxiliary = self._is_denoised or has_shadow_catcher(self._scene)
            (width, height) = self._size
            bytes_per_pixel = memory_estimate.TRACING_BYTES_PER_PIXEL * (1 + has_auxiliary)
            memory.check_available(
                width * height * bytes_per_pixel, f"a traced image of {width}x{height}"
            )
            self._buffers = AccumulationBuffers(
                device, self._size, has_auxiliary, isinstance(self._method, LightTrace)
            )
        if self._buffers.device is not device:
            raise Error(
                "Taichi has been started again since this accumulation began: make a new one"
            )
        return self._buffers
