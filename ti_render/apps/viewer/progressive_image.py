"""Renders the viewer's image progressively: reduced resolution in motion, then full resolution.

A ray-traced image then accumulates samples until it converges.
"""

import contextlib
import copy
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ti_render.apps.viewer import camera_motion, false_color, picking
from ti_render.apps.viewer.clock import get_time_excluding_compilation
from ti_render.apps.viewer.dynamic_resolution import DynamicResolution, scale_size
from ti_render.apps.viewer.scene_overrides import OverrideScene, SceneOverrides
from ti_render.backend import runtime
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.transfer import download_arrays
from ti_render.core.validation import Array, Size
from ti_render.film import resolve
from ti_render.film.frame import Frame
from ti_render.lighting.exposure import resolve_exposure
from ti_render.raster.method import Raster
from ti_render.rendering.accumulation import Accumulation
from ti_render.rendering.renderer import Renderer
from ti_render.rendering.request import DeviceFrameRequest
from ti_render.scene.cameras.models import Camera
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene, get_engine_background
from ti_render.trace.method import PathTrace, TraceMethod

VIEWS = ("color", "depth", "normals", "ids", "mip_levels")

IDLE_SECONDS = 0.15  # time without a change before refinement starts
_ISOLATED_EDIT_BUDGET_SECONDS = 0.2  # allows full resolution, avoiding one blurred frame
_TIME_SLICE_SECONDS = 0.04  # tracing time between input polls
_MIN_RASTER_SCALE, _MIN_TRACED_SCALE = 0.375, 0.125
_MIN_WIRE_SCALE = 0.75  # thinner wires would have gaps
_TRACE_TO_RESOLVE_TIME_RATIO = 4
_BLANK_IMAGE = np.zeros((1, 1, 4), np.uint8)


class RenderInputs(NamedTuple):
    """The inputs of a frame. Edits inside these objects are detected by their revisions."""

    scene: Scene
    camera: Camera
    renderer: Renderer
    size: Size
    view: str
    overrides: SceneOverrides

    def get_revision(self) -> int:
        """Return the maximum revision of the objects that the image depends on."""
        scene_revision = self.scene.get_revision()  # first, since it moves mounted cameras
        renderer = self.renderer
        return max(
            scene_revision, self.camera.revision, renderer.revision, renderer.method.revision
        )


class _TimeSliceExpired(Exception):
    pass


class ProgressiveImage:
    """The latest `frame`, and the state of its refinement.

    Attributes:
        size: The frame's size, or `None` before the first one.
        samples: The accumulated sample count, up to `max_samples`; 0 unless ray tracing a static
            scene.
        is_full_resolution, is_final: Whether it has the window's size; whether refinement is
            complete.
    """

    def __init__(self) -> None:
        self.size: Size | None = None
        self._arrays: dict[str, Any] = {}  # on the host or on the device
        self._color: Array | DeviceArray = _BLANK_IMAGE
        self._frame: Frame | None = None
        self.samples, self.max_samples = 0, 0
        self.is_full_resolution, self.is_final, self.is_moving = False, False, False
        self._device: runtime.Device | None = None
        self._inputs: RenderInputs | None = None
        self._revision, self._tonemap_settings = 0, ("", 0.0)
        self._last_change_time, self._next_resolve_time = 0.0, 0.0
        self._resolutions: dict[object, DynamicResolution] = {}
        self._override_scene: OverrideScene | None = None
        self._accumulation: Accumulation | None = None
        self._traced_seconds = 0.0
        self._selected_node: Node | None = None
        self._outline: tuple[Size, tuple[Array, Array]] | None = None

    @property
    def color(self) -> Array | DeviceArray:
        """The frame's colour, with the selected node's outline."""
        return self._color if self._is_device_alive() else _BLANK_IMAGE

    @property
    def frame(self) -> Frame | None:
        """The frame on the host. It is downloaded on first use."""
        if self._frame is None and self._arrays and self._is_device_alive():
            arrays = self._arrays
            on_device = {name: each for name, each in arrays.items() if type(each) is DeviceArray}
            with runtime.acquire_device() as device:
                self._frame = Frame(arrays | download_arrays(device, on_device))
        return self._frame

    def update(
        self,
        inputs: RenderInputs,
        selected_node: Node | None,
        budget_seconds: float | None,
        is_live: bool,
    ) -> bool:
        """Do one loop iteration's rendering. Returns whether there was any to do.

        `budget_seconds` is the target time for a frame in motion; `None` keeps full resolution.
        """
        tonemap_settings = inputs.renderer.tonemap, inputs.renderer.exposure
        has_tonemap_changed, self._tonemap_settings = (
            tonemap_settings != self._tonemap_settings,
            tonemap_settings,
        )
        has_selection_changed, self._selected_node = (
            selected_node is not self._selected_node,
            selected_node,
        )
        if has_selection_changed:
            self._outline = None
        was_moving = self.is_moving
        self.is_moving = (
            is_live or self.is_stale(inputs) or (has_tonemap_changed and not self.samples)
        )
        if self.is_moving:
            if budget_seconds is not None and not was_moving and self._is_isolated_edit(inputs):
                budget_seconds = max(budget_seconds, _ISOLATED_EDIT_BUDGET_SECONDS)
            self._restart(inputs, budget_seconds)
            self._last_change_time = time.perf_counter()
        elif has_tonemap_changed:
            self._resolve(inputs)
        elif has_selection_changed and self._arrays:
            self._set_arrays(inputs, self._arrays)
        elif not self.is_final and time.perf_counter() - self._last_change_time >= IDLE_SECONDS:
            self._refine(inputs)
        else:
            return False
        self._revision = inputs.get_revision()
        return True

    def render_full_resolution(self, inputs: RenderInputs, is_live: bool) -> Frame:
        """Return a full-resolution frame of the scene's current state."""
        self.update(inputs, self._selected_node, None, is_live)
        while not self.is_full_resolution:
            self._refine(inputs)
        self._revision = inputs.get_revision()
        assert self.frame is not None
        return self.frame

    def is_stale(self, inputs: RenderInputs) -> bool:
        is_restarted = not self._is_device_alive()
        return is_restarted or inputs != self._inputs or inputs.get_revision() != self._revision

    def invalidate(self) -> None:
        self._inputs = None

    @contextlib.contextmanager
    def ignore_edits(self) -> Iterator[None]:
        """Ignore revisions made in this block, which would otherwise reset the accumulation."""
        inputs = self._inputs
        was_current = inputs is not None and inputs.get_revision() == self._revision
        yield
        if inputs is not None and was_current:
            self._revision = inputs.get_revision()

    def _is_device_alive(self) -> bool:
        return self._device is not None and self._device.is_alive

    def _is_isolated_edit(self, inputs: RenderInputs) -> bool:
        """Return whether a rasterized image changed after an idle period, with a fixed camera."""
        was_idle = time.perf_counter() - self._last_change_time > 2 * IDLE_SECONDS
        is_camera_unchanged = inputs.camera.revision <= self._revision
        return was_idle and is_camera_unchanged and not _is_traced(inputs)

    def _restart(self, inputs: RenderInputs, budget_seconds: float | None) -> None:
        with runtime.acquire_device() as device:
            if device is not self._device:  # Taichi's restart has freed the previous frame
                self._arrays, self._color = {}, _BLANK_IMAGE
            self._device = device
        self._inputs, self._accumulation, self._outline = None, None, None
        is_traced = _is_traced(inputs)
        resolution = self._get_resolution(inputs)
        scale = 1.0 if budget_seconds is None else resolution.choose_scale(budget_seconds)
        scene = self._get_render_scene(inputs)
        if budget_seconds is not None and not resolution.has_timings:
            # Render one pixel first, so that setup is not counted as per-pixel cost.
            _render_arrays(inputs, scene, 0)
            if is_traced:
                scale = 2 * _MIN_TRACED_SCALE
        start_time = get_time_excluding_compilation()
        self._set_arrays(inputs, _render_arrays(inputs, scene, scale))
        resolution.record(scale, get_time_excluding_compilation() - start_time)
        self.samples, self.is_full_resolution = 0, scale == 1
        self.max_samples = getattr(inputs.renderer.method, "samples", 0) * is_traced
        self._inputs, self.is_final = inputs, self.is_full_resolution and not is_traced

    def _refine(self, inputs: RenderInputs) -> None:
        method = inputs.renderer.method
        if not (_is_traced(inputs) and isinstance(method, TraceMethod)):
            self._restart(inputs, None)
            return
        if self._accumulation is None:
            renderer = Renderer(inputs.size, method, exposure=inputs.renderer.exposure)
            self._accumulation = renderer.accumulate(self._get_render_scene(inputs), inputs.camera)
            self._traced_seconds = self._next_resolve_time = 0.0
        accumulation, start_time = self._accumulation, get_time_excluding_compilation()
        deadline = time.perf_counter() + _TIME_SLICE_SECONDS

        def raise_if_expired(_: float) -> None:
            if time.perf_counter() > deadline:
                raise _TimeSliceExpired

        with contextlib.suppress(_TimeSliceExpired):
            while (remaining := method.samples - accumulation.samples) > 0:
                accumulation.add(
                    min(1 + accumulation.samples // 16, remaining), progress=raise_if_expired
                )
        self._traced_seconds += get_time_excluding_compilation() - start_time
        has_timed_out = (
            self._traced_seconds > (method.seconds or np.inf) and accumulation.samples > 0
        )
        self.is_final = accumulation.samples >= method.samples or has_timed_out
        is_due = self.is_final or time.perf_counter() >= self._next_resolve_time
        if accumulation.samples > self.samples and is_due:
            self._resolve(inputs)

    def _resolve(self, inputs: RenderInputs) -> None:
        """Tone-map the accumulated samples with the current exposure and tone map."""
        assert self._accumulation is not None
        scene, (tonemap, exposure) = self._get_render_scene(inputs), self._tonemap_settings
        exposure = resolve_exposure(exposure, scene)
        start_time = get_time_excluding_compilation()
        request = DeviceFrameRequest(["color", "radiance"])
        with runtime.acquire_device() as device, request.bind_device(device, scene):
            film = resolve.pack_film_settings(tonemap, exposure, get_engine_background(scene))
            frame = self._accumulation.build_frame(device, request, film)
            device.synchronize()  # for the timing below
        self._set_arrays(inputs, {"color": frame.color, "radiance": frame.radiance})
        self.samples, self.is_full_resolution = self._accumulation.samples, True
        resolve_interval = (
            get_time_excluding_compilation() - start_time
        ) * _TRACE_TO_RESOLVE_TIME_RATIO
        self._next_resolve_time = time.perf_counter() + resolve_interval

    def _set_arrays(self, inputs: RenderInputs, arrays: dict[str, Any]) -> None:
        self._arrays, self._color, self._frame = arrays, arrays["color"], None
        self.size = size = arrays["color"].shape[1::-1]
        if self._selected_node is not None and (frame := self.frame) is not None:
            if self._outline is None or self._outline[0] != size:
                outline_pixels = picking.compute_outline(
                    inputs.scene, inputs.camera, size, self._selected_node
                )
                self._outline = size, outline_pixels
            self._color = color = frame.color.copy()
            color[self._outline[1]] = picking.OUTLINE_COLOR

    def _get_render_scene(self, inputs: RenderInputs) -> Scene:
        if inputs.overrides == SceneOverrides():
            return inputs.scene
        if self._override_scene is None or not self._override_scene.has_source(inputs.scene):
            azimuth_degrees = camera_motion.compute_azimuth_degrees(inputs.camera, inputs.scene)
            self._override_scene = OverrideScene(inputs.scene, azimuth_degrees)
        self._override_scene.apply_overrides(inputs.overrides)
        return self._override_scene

    def _get_resolution(self, inputs: RenderInputs) -> DynamicResolution:
        min_scale = _MIN_TRACED_SCALE if _is_traced(inputs) else _MIN_RASTER_SCALE
        key = type(inputs.renderer.method), inputs.view
        return self._resolutions.setdefault(key, DynamicResolution(min_scale))


def _is_traced(inputs: RenderInputs) -> bool:
    return inputs.view == "color" and isinstance(inputs.renderer.method, TraceMethod)


def _render_arrays(inputs: RenderInputs, scene: Scene, scale: float) -> dict[str, Any]:
    """Render one frame at `scale` times the window's size. Ray tracers take one sample."""
    renderer, camera, view = copy.copy(inputs.renderer), inputs.camera, inputs.view
    method = copy.copy(renderer.method)
    if view != "color":
        method = method if isinstance(method, Raster) else Raster()
        renderer.tonemap, renderer.exposure = "none", 0.0
    renderer.size, renderer.method = scale_size(inputs.size, scale), method
    if 0 < scale < 1:
        camera = copy.copy(camera)
        camera._resolution_scale = scale
    if isinstance(method, Raster):
        if 0 < scale < _MIN_WIRE_SCALE:
            method.wire_width *= _MIN_WIRE_SCALE / scale
        method.show = view if view in ("normals", "mip_levels") else method.show
    else:
        method.samples = 1
    if isinstance(method, PathTrace):
        method.denoise = False
    if view == "depth":
        depth = renderer.render(scene, camera, "depth").depth
        return {"color": false_color.colorize_depth(depth), "depth": depth}
    if view == "ids":
        ids = renderer.render(scene, camera, "instance").instance
        return {"color": false_color.colorize_ids(ids), "instance": ids}
    color = renderer._render_request(scene, camera, DeviceFrameRequest(["color"])).color
    with runtime.acquire_device() as device:
        device.synchronize()  # the caller times the frame
    return {"color": color}
