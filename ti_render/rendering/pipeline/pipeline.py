"""The stages of a rasterized frame, as separate calls whose results can be inspected."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ti_render.backend import runtime
from ti_render.backend.buffers import Buffer, check_addressable
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.transfer import allocate_array, download_array, download_arrays, upload_array
from ti_render.core import validation
from ti_render.core.validation import Array, make_read_only
from ti_render.film import resolve
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.background import composite_background
from ti_render.film.frame import Frame
from ti_render.film.tonemaps import TONEMAPS
from ti_render.lighting.exposure import validate_exposure
from ti_render.raster.grid import SUBPIXELS, pack_grid
from ti_render.raster.method import Raster
from ti_render.raster.passes.rasterize import (
    PrimitiveSource,
    RasterPass,
    count_triangle_tasks,
)
from ti_render.raster.passes.targets import HDRTarget, HitTarget
from ti_render.raster.target import ScreenPrimitive
from ti_render.rendering.pipeline import kernels
from ti_render.rendering.pipeline.results import (
    HIT_NAMES,
    Hits,
    PipelineContext,
    Shaded,
    Triangles,
    Vertices,
)
from ti_render.rendering.settings import RenderSettings, resolve_method_exposure
from ti_render.scene.cameras.models import Camera
from ti_render.scene.geometry import Shape
from ti_render.scene.scene import Scene


class Pipeline(RenderSettings):
    """`Renderer`'s work one stage at a time, with the same Taichi funcs and the same image.

        vertices = pipeline.transform(scene, camera)
        hits = pipeline.rasterize(pipeline.clip(vertices))
        frame = pipeline.tonemap(pipeline.shade(hits))

    With `Raster(ssaa=n)`, pixels before `tonemap` are those of an image n times as wide and tall.
    """

    def transform(self, scene: Scene, camera: Camera | None = None) -> Vertices:
        """Transform every vertex to clip space."""
        context = PipelineContext(scene, camera, self.size, self.method)
        counts = np.array([len(geometry.positions) for geometry in context.geometries], np.int64)
        check_addressable(int(counts.sum()) * kernels.ClipVertex.size, f"{counts.sum():,} vertices")
        first = (np.cumsum(counts) - counts).astype(np.int32)
        vertex_instances = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        clip = np.empty((len(vertex_instances), 4), np.float32)
        with runtime.acquire_device() as device:
            buffers = context.prepare_geometry(device).geometry_buffers
            if len(clip):
                kernels.transform_vertices(device, buffers, vertex_instances, first, as_words(clip))
        return Vertices(make_read_only(clip), make_read_only(first), context)

    def clip(self, vertices: Vertices) -> Triangles:
        """Cull, clip, divide by w, apply the viewport transform and snap to the sub-pixel grid."""
        context = validation.make_type_validator(Vertices)(vertices, "vertices").context
        count, capacity = 0, -1
        with runtime.acquire_device() as device:
            scene = context.prepare_geometry(device)
            task_count = count_triangle_tasks(device, scene)
            while count > capacity:
                capacity = max(count, task_count * device.schedule.triangle_batch_size + 64)
                primitives = Buffer(device, capacity * ScreenPrimitive.size)
                counter = Buffer(device, 1)
                origins = Buffer(device, capacity * kernels.PrimitiveOrigin.size)
                if task_count:
                    kernels.clip_triangles(
                        device,
                        scene.geometry_buffers,
                        grid=pack_grid(context.grid),
                        first_vertex=vertices.first,
                        clip=as_words(vertices.clip),
                        primitives=primitives.array,
                        origins=origins.array,
                        counter=counter.array,
                        capacity=capacity,
                        task_count=task_count,
                    )
                count = int(counter.read()[0])
            rows = ScreenPrimitive.rows(primitives.read())
            origin = kernels.PrimitiveOrigin.rows(origins.read())
        order = np.lexsort([origin[key][:count] for key in ("fan_index", "triangle", "instance")])
        rows, origin = rows[order], origin[order]
        screen = np.stack([rows["x"], rows["y"]], axis=-1) / SUBPIXELS - 0.5
        instance = context.node_id[origin["instance"]]
        return Triangles(
            make_read_only(screen), instance, origin["triangle"], make_read_only(rows), context
        )

    def rasterize(self, triangles: Triangles, algorithm: str = "zbuffer") -> Hits:
        """Find the nearest triangle at each pixel's centre.

        `scanline`, `warnock` and `depth_sort` find the same opaque triangles, in NumPy.
        """
        context = validation.make_type_validator(Triangles)(triangles, "triangles").context
        if algorithm != "zbuffer":
            from ti_render.rendering.pipeline.algorithms import (
                compute_classical_hits,  # imported lazily
            )

            return compute_classical_hits(triangles, algorithm)
        with runtime.acquire_device() as device:
            allocate = functools.partial(allocate_array, device)
            hits = HitAOVArrays.allocate(HIT_NAMES, context.grid.size, allocate)
            grid, source = context.grid._replace(msaa=0), _make_primitive_source(device, triangles)
            context.rasterize(device, RasterPass(grid, None, HitTarget(hits), source))
            return Hits(download_arrays(device, hits.arrays), context, triangles)

    def cast_rays(self, scene: Scene, camera: Camera | None = None) -> Hits:
        """Find the same hits as the three stages above, by a ray through each pixel's centre."""
        context = PipelineContext(scene, camera, self.size, self.method)

        with runtime.acquire_device() as device:
            return Hits(context.cast_rays(device), context)

    def interpolate(self, hits: Hits, values: ArrayLike | Mapping[Shape, ArrayLike]) -> Array:
        """Interpolate per-vertex values with perspective correction: V x ... to H x W x ...

        `values` has a row for each vertex of the scene's only geometry, or for each row of
        `Vertices`; or it maps each geometry to its rows. The result is float32, and 0 at background
        pixels. Integers are not blended: a pixel gets its nearest vertex's value, as int32.
        """
        context = validation.make_type_validator(Hits)(hits, "hits").context
        with runtime.acquire_device() as device:
            return context.interpolate_attribute(device, hits, values)

    def shade(self, hits: Hits) -> Shaded:
        """Texture and light the image, with the scene's current lights and materials.

        `hits` holds only pixel centres, so MSAA samples and transparent layers are rasterized
        again.
        """
        context = validation.make_type_validator(Hits)(hits, "hits").context
        if not isinstance(context.method, Raster):
            return Shaded(context.trace_image(context.method), context.scene.background, context)
        grid = context.grid._replace(has_centres=False)
        with runtime.acquire_device() as device:
            hdr_pixels = allocate_array(device, grid.size[::-1], resolve.HDRPixel.dtype)
            source = (
                None if hits.triangles is None else _make_primitive_source(device, hits.triangles)
            )
            context.rasterize(device, RasterPass(grid, HDRTarget(hdr_pixels), None, source))
            return Shaded(download_array(device, hdr_pixels), context.scene.background, context)

    def tonemap(
        self, shaded: Shaded, tonemap: str = "none", exposure: float | None = None
    ) -> Frame:
        """Tone-map linear radiance into a frame with `color` and `radiance`. See `Renderer`."""
        context = validation.make_type_validator(Shaded)(shaded, "shaded").context
        validation.make_choice_validator(*TONEMAPS)(tonemap, "tonemap")
        exposure = resolve_method_exposure(
            validate_exposure(exposure, "exposure"), context.scene, context.method
        )
        film = resolve.pack_film_settings(tonemap, exposure, shaded.background)
        with runtime.acquire_device() as device:
            hdr_pixels = upload_array(device, shaded.hdr_pixels)
            color, radiance = resolve.resolve_image(
                device, film, hdr_pixels, context.ssaa, context.method.bloom
            )
            composite_background(device, shaded.background, color)
            return Frame(download_arrays(device, {"color": color, "radiance": radiance}))


def _make_primitive_source(device: Device, triangles: Triangles) -> PrimitiveSource:
    draw = functools.partial(
        kernels.draw_screen_primitives,
        device,
        primitives=upload_array(device, triangles.primitives),
        primitive_count=len(triangles),
    )
    return PrimitiveSource(-(-len(triangles) // device.schedule.triangle_batch_size), draw)
