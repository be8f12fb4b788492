"""Renders frames, with the stages fused for speed. `Pipeline` runs the same stages separately."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ti_render.backend import runtime
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute
from ti_render.core.validation import Size
from ti_render.film import resolve
from ti_render.film.frame import Frame
from ti_render.film.tonemaps import TONEMAPS
from ti_render.lighting.exposure import bind_exposure, validate_exposure
from ti_render.raster.method import Raster
from ti_render.rendering.memory_estimate import check_frame_memory
from ti_render.rendering.raster_frame import rasterize_frame
from ti_render.rendering.request import Motion, RenderRequest
from ti_render.rendering.settings import Method, RenderSettings, resolve_method_exposure
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene, get_engine_background

if TYPE_CHECKING:
    from ti_render.rendering.accumulation import Accumulation, ProgressCallback
    from ti_render.scene.cameras.batch import CameraBatch


class Renderer(RenderSettings):
    """Renders scenes into frames. It holds only settings, so it is cheap to create.

    Args:
        size: (width, height). By default the camera's own, if it has one, or else 1024x768.
        method: `Raster`, `Whitted`, `PathTrace` or `LightTrace`. By default `Raster(msaa=4)`.
        tonemap: `none` (radiance above 1 shows as white), `neutral` (Khronos PBR Neutral),
            `aces` or `reinhard`.
        exposure: In stops; each doubles the brightness of `color`. By default it is automatic:
            0, unless the scene's only lights come from a model file and are in physical units.
    """

    tonemap = Attribute(validation.make_choice_validator(*TONEMAPS))
    exposure = Attribute(validate_exposure)

    def __init__(
        self,
        size: Size | None = None,
        method: Method | None = None,
        tonemap: str = "none",
        exposure: float | None = None,
    ) -> None:
        super().__init__(size, method)
        self.tonemap = tonemap
        self.exposure = exposure

    def render(
        self,
        scene: Scene,
        camera: Camera | None = None,
        outputs: Iterable[str] = ("color",),
        *,
        attributes: Mapping[str, Any] | None = None,
        motion: Motion | None = None,
        progress: "ProgressCallback | None" = None,
        tensors: bool = False,
    ) -> Frame:
        """Render one frame. `camera` defaults to the scene's first, or else one that frames it.

        Args:
            outputs: The attributes of `Frame` to compute. The others cost nothing.
            attributes: Maps names to per-vertex values, as `Pipeline.interpolate` takes them.
                `frame[name]` holds them interpolated at each pixel.
            motion: For `flow`, and for motion blur under a ray tracer. It is called with a time
                from 0 to 1, and poses the scene or the camera at that time. The last call is with
                0.
            progress: A ray tracer calls it with the completed fraction, from 0 to 1.
            tensors: Return PyTorch tensors instead of arrays; under CUDA, on the GPU.
        """
        request = RenderRequest(outputs, attributes, motion, tensors)
        return self._render_request(scene, camera, request, progress)

    def _render_request(
        self,
        scene: Scene,
        camera: Camera | None,
        request: RenderRequest,
        progress: "ProgressCallback | None" = None,
    ) -> Frame:
        motion = request.motion
        if not isinstance(self.method, Raster) or (motion and "flow" not in request.names):
            accumulation = self.accumulate(scene, camera, motion=motion)
            accumulation.check_available_memory(request)
            if request.is_shaded:
                accumulation.finish(progress)
            with runtime.acquire_device() as device, request.bind_device(device, scene):
                return accumulation.build_frame(device, request)
        if motion is not None:
            motion(0.0)
        camera, size = framing.resolve_camera_and_size(scene, camera, self.size)
        inputs = bind_exposure(scene, self.exposure), camera, size
        check_frame_memory(request, *inputs[1:], self.method.ssaa)
        with runtime.acquire_device() as device, request.bind_device(device, scene):
            arrays = rasterize_frame(
                device, *inputs, self.method, self._pack_film_settings(scene), request
            )
            return request.build_frame(device, *inputs, arrays)

    def render_views(
        self,
        scene: Scene,
        cameras: "Camera | CameraBatch | Iterable[Camera] | None" = None,
        outputs: Iterable[str] = ("color",),
        *,
        poses: Mapping[Any, ArrayLike] | None = None,
        overrides: Mapping[Any, Mapping[str, Any]] | None = None,
        attributes: Mapping[str, Any] | None = None,
        tensors: bool = False,
    ) -> Frame:
        """Render a frame whose arrays have a leading axis of V views. `scene` is not edited.

        Args:
            cameras: One camera for all the views, or V of them. An `AttachedCamera` follows
                its node's poses.
            poses: Maps a node to its `matrix` in each view, Vx4x4, or a tuple of N nodes to
                VxNx4x4.
            overrides: Maps a material, light, mesh, geometry or node to `{attribute: values}`,
                where `values` has a leading axis of V.
        """
        # Imported lazily, to keep start-up short.
        from ti_render.rendering.views import render_view_batch
        from ti_render.scene.views.batch import ViewBatch

        views = ViewBatch(scene, cameras, self.size, poses, overrides)
        views.scene = bind_exposure(scene, self.exposure)
        film = self._pack_film_settings(scene)
        return render_view_batch(views, self.method, film, outputs, attributes, tensors)

    def accumulate(
        self, scene: Scene, camera: Camera | None = None, *, motion: Motion | None = None
    ) -> "Accumulation":
        """Start a progressive traced image: `add` samples to it, and read a `frame` at any time."""
        from ti_render.rendering.accumulation import (
            Accumulation,  # imported lazily: rasterizing does not need it
        )

        if isinstance(self.method, Raster):
            raise Error(
                "motion blur and accumulation need method=Whitted() or PathTrace(), "
                f"not {self.method!r}"
            )
        if motion is not None:
            validation.validate_callable(motion, "motion")(0.0)
        camera, size = framing.resolve_camera_and_size(scene, camera, self.size)
        return Accumulation(
            bind_exposure(scene, self.exposure),
            camera,
            size,
            self.method,
            self._pack_film_settings(scene),
            motion,
        )

    def _pack_film_settings(self, scene: Scene) -> resolve.FilmSettings:
        exposure = resolve_method_exposure(self.exposure, scene, self.method)
        return resolve.pack_film_settings(self.tonemap, exposure, get_engine_background(scene))


def render(
    scene: Scene,
    camera: Camera | None = None,
    *,
    size: Size | None = None,
    method: Method | None = None,
    outputs: Iterable[str] = ("color",),
    tonemap: str = "none",
    exposure: float | None = None,
    attributes: Mapping[str, Any] | None = None,
    motion: Motion | None = None,
    progress: "ProgressCallback | None" = None,
    tensors: bool = False,
) -> Frame:
    """`Renderer(...).render(...)` in one call. Device buffers are reused either way."""
    renderer = Renderer(size, method, tonemap, exposure)
    return renderer.render(
        scene,
        camera,
        outputs,
        attributes=attributes,
        motion=motion,
        progress=progress,
        tensors=tensors,
    )
