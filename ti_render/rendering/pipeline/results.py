"""The result types of `Pipeline`'s stages. `numpy.asarray` of a result gives its main array."""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ti_render.backend.buffers import check_addressable
from ti_render.backend.runtime import Device, acquire_device
from ti_render.backend.transfer import allocate_array, download_array, download_arrays, upload_array
from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.frame import HIT_OUTPUTS, Frame
from ti_render.film.resolve import HDRPixel, pack_film_settings
from ti_render.raster.grid import SampleGrid
from ti_render.raster.method import Raster
from ti_render.raster.passes.frame import rasterize_view
from ti_render.raster.passes.rasterize import RasterPass
from ti_render.rendering.accumulation import Accumulation
from ti_render.rendering.aovs.attributes import interpolate_attribute
from ti_render.rendering.settings import Method
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.models import Camera
from ti_render.scene.photos import BackgroundImage
from ti_render.scene.scene import Background, Scene
from ti_render.trace.method import TraceMethod
from ti_render.trace.passes.ray_launch import cast_pixels

HIT_NAMES = *HIT_OUTPUTS, "source"

_BYTES_PER_PIXEL = 76  # of the hits, the shading and the frame


class PipelineContext:
    """The scene, camera and method that a sequence of stage results came from.

    Lights and materials may change between stages, so hits can be shaded again. Geometry may not.
    """

    def __init__(
        self, scene: Scene, camera: Camera | None, size: Size | None, method: Method
    ) -> None:
        camera, self._size = framing.resolve_camera_and_size(scene, camera, size)
        if scene.placement().splats:
            raise Error("a Pipeline has no stage for GaussianSplats: use tr.render")
        self.scene, self._camera, self.method = scene, copy.copy(camera), copy.copy(method)
        self.is_distorted = camera.compute_lens(self._size).distortion is not None
        self._raster = self.method if isinstance(self.method, Raster) else Raster(msaa=1)
        self.ssaa = self._raster.ssaa
        self.grid = SampleGrid.for_image(self._size, self.ssaa, self._raster.msaa, has_centres=True)
        description = f"a Pipeline image of {self.grid.size[0]}x{self.grid.size[1]}"
        check_addressable(self.grid.pixel_count * HDRPixel.size, description)
        memory.check_available(self.grid.pixel_count * _BYTES_PER_PIXEL, description)
        flat_scene = scene.placement()
        self.geometries = [flat_scene.meshes[index].geometry for index in flat_scene.mesh_index]
        self.node_id = flat_scene.node_id.copy()
        self._geometry_signature = self._compute_geometry_signature()

    def prepare_geometry(self, device: Device) -> SceneArrays:
        self._check_rasterizable()
        return FrameSetup(device, self.scene, self._camera, self._size).upload()

    def rasterize(self, device: Device, raster_pass: RasterPass) -> None:
        self._check_rasterizable()
        rasterize_view(device, self.scene, self._camera, self._size, self._raster, [raster_pass])

    def cast_rays(self, device: Device) -> dict[str, Array]:
        allocate = functools.partial(allocate_array, device)
        hits = HitAOVArrays.allocate(HIT_NAMES, self.grid.size, allocate)
        return download_arrays(device, cast_pixels(device, self.scene, self._camera, hits))

    def interpolate_attribute(self, device: Device, hits: "Hits", values: Any) -> Array:
        self._check_geometry_unchanged()
        setup = FrameSetup(device, self.scene, self._camera, self.grid.size, is_rasterized=False)
        arrays = {
            "source": upload_array(device, hits.source),
            "barycentric": upload_array(device, hits.barycentric),
        }
        allocate = functools.partial(allocate_array, device)
        return download_array(
            device, interpolate_attribute(setup, arrays, values, "values", allocate)
        )

    def trace_image(self, method: TraceMethod) -> Array:
        """Return HxW `HDRPixel` rows."""
        self._check_geometry_unchanged()
        accumulation = Accumulation(
            self.scene, self._camera, self._size, method, pack_film_settings("none", 0), None
        )
        accumulation.finish()
        with acquire_device() as device:
            return download_array(device, accumulation.compute_hdr_image(device))

    def _check_rasterizable(self) -> None:
        if self.is_distorted:
            raise Error(
                "camera has lens distortion, which the rasterizer's stages do not support: "
                "use cast_rays and a tracer, or Renderer"
            )
        self._check_geometry_unchanged()

    def _check_geometry_unchanged(self) -> None:
        if self._compute_geometry_signature() != self._geometry_signature:
            raise Error(
                "the scene's geometry has changed since `transform`: start again from there"
            )

    def _compute_geometry_signature(self) -> tuple[Any, ...]:
        flat_scene = self.scene.placement()
        revisions = [mesh.geometry.revision for mesh in flat_scene.meshes]
        return revisions, flat_scene.mesh_index.tobytes(), flat_scene.world_matrices.tobytes()


class _ReadableAsArray:
    def _get_main_array(self) -> Array:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._get_main_array(), dtype)

    def __len__(self) -> int:
        return len(self._get_main_array())


@dataclass(frozen=True, eq=False)
class Vertices(_ReadableAsArray):
    """Every vertex of every instance, in draw order."""

    clip: Array
    """Nx4, in homogeneous clip space.

    The image spans -1 to 1 in x / w and y / w (upwards). z / w is reversed depth: 1 / depth, or
    -depth in a parallel projection.
    """
    first: Array
    """For each instance, the row of its first vertex."""
    context: PipelineContext = field(repr=False)

    @property
    def screen(self) -> Array:
        """Nx2 pixels (column, row), as from `Camera.project`; NaN behind the camera."""
        w = self.clip[:, 3:]
        ndc = self.clip[:, :2] / np.where(w > 0, w, np.nan)
        return np.asarray((ndc * (1, -1) + 1) * np.divide(self.context.grid.size, 2) - 0.5)

    def _get_main_array(self) -> Array:
        return self.clip


@dataclass(frozen=True, eq=False)
class Triangles(_ReadableAsArray):
    """The triangles that remain after culling and clipping. A clipped one may have several rows."""

    screen: Array
    """Mx3x2 pixels, snapped to 1/256. The corners run clockwise on screen."""
    instance: Array
    """M, the node's id."""
    triangle: Array
    """M, the index in its geometry."""
    primitives: Array = field(repr=False)
    context: PipelineContext = field(repr=False)

    def _get_main_array(self) -> Array:
        return self.screen


class Hits(_ReadableAsArray, Frame):
    """The hit at each pixel centre: a frame with every hit AOV. Its main array is `depth`."""

    def __init__(
        self, arrays: dict[str, Array], context: PipelineContext, triangles: Triangles | None = None
    ) -> None:
        self.source, self.triangles, self.context = arrays.pop("source"), triangles, context
        super().__init__(arrays)

    @property
    def mask(self) -> Array:
        """HxW bool: True where a surface was hit."""
        return np.asarray(self.instance >= 0)

    def _get_main_array(self) -> Array:
        return self.depth


@dataclass(frozen=True, eq=False)
class Shaded(_ReadableAsArray):
    """Linear radiance, with the samples of each pixel averaged."""

    hdr_pixels: Array = field(repr=False)
    background: Background = field(repr=False)
    context: PipelineContext = field(repr=False)

    @property
    def radiance(self) -> Array:
        """HxWx3 float32, over the background. Edit it in place to change what `tonemap` sees."""
        return np.asarray(self.hdr_pixels["radiance"])

    @property
    def coverage(self) -> Array:
        """HxW float32: alpha."""
        coverage = np.asarray(self.hdr_pixels["coverage"])
        is_transparent = isinstance(self.background, BackgroundImage | None)
        return coverage if is_transparent else np.ones_like(coverage)

    def _get_main_array(self) -> Array:
        return self.radiance
