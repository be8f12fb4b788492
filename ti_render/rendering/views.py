"""Renders a batch of views into arrays with a leading axis: together, or one after another."""

import functools
from collections.abc import Mapping
from typing import Any, cast

from ti_render.backend import runtime
from ti_render.backend.buffers import copy_words
from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.runtime import Device
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.view_overrides import is_material_column
from ti_render.film.frame import Frame
from ti_render.film.resolve import FilmSettings
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.raster.method import Raster
from ti_render.raster.passes.distorted_views import draw_distorted_views
from ti_render.raster.passes.views import ViewLauncher
from ti_render.raster.workspace import Workspace
from ti_render.rendering.memory_estimate import check_frame_memory
from ti_render.rendering.raster_frame import allocate_color_target, create_passes, rasterize_frame
from ti_render.rendering.request import RenderRequest
from ti_render.rendering.settings import Method
from ti_render.scene.views.batch import ViewBatch
from ti_render.scene.views.material_variants import create_material_variants
from ti_render.scene.views.scene_copy import SceneCopy

MAX_DERIVED_PIXELS = 1 << 22  # in one launch


class _DeviceRequest(RenderRequest):
    """A request whose frame holds `DeviceArray`s."""

    def convert_outputs(self, arrays: dict[str, DeviceArray]) -> dict[str, Any]:
        return arrays


def render_view_batch(
    views: ViewBatch,
    method: Method,
    film: FilmSettings,
    outputs: Any,
    attributes: Mapping[str, Any] | None,
    tensors: bool,
) -> Frame:
    """See `Renderer.render_views`."""
    request = RenderRequest(outputs, attributes, tensors=tensors)
    shared_views = None
    needs_frames = "objects" in request.names or views.scene.placement().splats
    if isinstance(method, Raster) and not (needs_frames or (method.bloom and request.is_shaded)):
        shared_views = create_material_variants(views, is_material_column)
    scene = (shared_views or views).scene
    with runtime.acquire_device() as device, request.bind_device(device, scene):
        # PyTorch reports a lack of GPU memory itself.
        host_view_count = 1 if tensors and device.cuda else len(views)
        camera = views.cameras.get_stored_cameras()[0]
        check_frame_memory(request, camera, views.size, view_count=host_view_count)
        arrays, objects = None, None
        if shared_views and isinstance(method, Raster):
            arrays = _rasterize_views(device, shared_views, method, film, request)
        if arrays is None:
            renderer = _SerialRenderer(device, views, method, film, attributes)
            arrays, objects = renderer.render_all(request.names, request.allocate)
        return Frame.from_views(request.convert_outputs(arrays), views.size, len(views), objects)


def _rasterize_views(
    device: Device, views: ViewBatch, method: Raster, film: FilmSettings, request: RenderRequest
) -> dict[str, DeviceArray] | None:
    """Return the outputs, with a leading axis of views; or `None` if they cannot share launches."""
    (width, height), view_count = views.size, len(views)
    if views.cameras.list_distortions(views.size) != {None}:
        if not views.has_shared_lens():
            return None
        image, hits = None, request.allocate_hits((width, height * view_count))
        arrays = dict(hits.arrays)
        if request.is_shaded:
            image, image_arrays = allocate_color_target(hits.size, method, film, request, {})
            arrays |= image_arrays
        draw = functools.partial(draw_distorted_views, device, views, method, image, hits)
    else:
        passes, arrays = create_passes(views.size, view_count, method, film, request, {})

        def draw() -> bool:  # type: ignore[misc]
            launcher = ViewLauncher(device, views, method, request.is_shaded)
            if launcher.is_supported:
                launcher.rasterize(range(view_count), passes)
            return launcher.is_supported

    if not device.get_or_create(Workspace).draw_with_overflow_retry(draw):
        return None
    arrays = {
        name: array.reshape(view_count, height, *array.shape[1:]) for name, array in arrays.items()
    }
    outputs = {name: arrays.get(name) for name in request.names}
    if "source" in request.hit_names:
        outputs |= _derive_aovs(ViewLauncher(device, views, method, False), request, arrays)
    return cast(dict[str, DeviceArray], outputs)


def _derive_aovs(
    launcher: ViewLauncher, request: RenderRequest, hits: dict[str, DeviceArray]
) -> dict[str, DeviceArray]:
    """Return the attributes and a float64 `position`, for `hits` with a leading axis of views."""
    aovs: dict[str, DeviceArray] = {}
    view_count, height, width, _ = hits["source"].shape

    def derive(scene: SceneArrays, launch: range) -> None:
        view_slice = slice(launch.start, launch.stop)
        launch_hits = {name: array[view_slice] for name, array in hits.items()}
        for name, result in request.derive_aovs(launcher.setup, launch_hits, scene).items():
            if name not in aovs:
                shape = view_count, *result.shape[1:]
                aovs[name] = (
                    result if shape == result.shape else request.allocate(shape, result.dtype)
                )
            if result is not aovs[name] and result.word_count:
                copy_words(
                    launcher.setup.device, result, aovs[name][view_slice], 0, result.word_count
                )

    launcher.run_launches(
        range(view_count), lambda _: MAX_DERIVED_PIXELS // (width * height), derive
    )
    return aovs


class _SerialRenderer:
    """Renders each view as `Renderer.render` does, from a private copy of the scene."""

    def __init__(
        self,
        device: Device,
        views: ViewBatch,
        method: Method,
        film: FilmSettings,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        self._device, self._views, self._method, self._film = device, views, method, film
        self._copy = SceneCopy(views)
        get_automatic_lighting(self._copy.scene)  # decided for the scene as it is, not for view 0
        self._attributes = {
            name: self._copy.replace_keys(values) for name, values in (attributes or {}).items()
        }

    def render_all(
        self, names: tuple[str, ...], allocate: Allocate
    ) -> tuple[dict[str, DeviceArray], Any]:
        """Return the arrays, and each view's `objects` if those are in `names`."""
        arrays: dict[str, DeviceArray] = {}
        objects, request = [], _DeviceRequest(names, self._attributes)
        with request.bind_device(self._device, self._copy.scene):
            for index in range(len(self._views)):
                targets = {name: _get_view(array, index) for name, array in arrays.items()}
                frame = self._render_view(index, request, targets)
                for name in frame.outputs:
                    result = cast(DeviceArray, frame[name])
                    if name not in arrays:  # the first view gives the shape
                        arrays[name] = allocate((len(self._views), *result.shape), result.dtype)
                        targets[name] = _get_view(arrays[name], index)
                    if result is not targets[name] and result.word_count:
                        copy_words(self._device, result, targets[name], 0, result.word_count)
                objects += [frame.objects] if "objects" in names else []
        return arrays, tuple(objects) or None

    def _render_view(
        self, index: int, request: RenderRequest, targets: Mapping[str, DeviceArray]
    ) -> Frame:
        device, method = self._device, self._method
        inputs = self._copy.scene, self._copy.select_view(index), self._views.size
        if isinstance(method, Raster):
            arrays = rasterize_frame(device, *inputs, method, self._film, request, targets)
            return request.build_frame(device, *inputs, arrays)
        # Imported lazily: rasterizing does not need it.
        from ti_render.rendering.accumulation import Accumulation

        accumulation = Accumulation(*inputs, method, self._film, None)
        if request.is_shaded:
            accumulation.finish()
        return accumulation.build_frame(device, request)


def _get_view(array: DeviceArray, index: int) -> DeviceArray:
    return array[index : index + 1].reshape(*array.shape[1:])
