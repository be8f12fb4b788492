"""The order of a rasterized frame's passes."""

from collections.abc import Sequence

from ti_render.backend.runtime import Device
from ti_render.core.validation import Size
from ti_render.device_scene.features import Feature
from ti_render.device_scene.frame_lighting import resolve_frame_lighting
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.lighting.world_lights import create_ao_lights
from ti_render.raster.method import DEBUG_VIEWS, Raster
from ti_render.raster.passes.rasterize import RasterPass, rasterize
from ti_render.raster.passes.shadows import set_up_shadows
from ti_render.raster.ray_choice import should_cast_dense_meshes
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene


def rasterize_view(
    device: Device,
    scene: Scene,
    camera: Camera,
    size: Size,
    method: Raster,
    passes: Sequence[RasterPass],
) -> None:
    """Render `scene` into the targets of `passes`. `size` is the image's, before supersampling."""
    setup = FrameSetup(device, scene, camera, size)  # uploads what was edited
    if any(raster_pass.image is not None for raster_pass in passes):
        set_up_shading(setup, method)
        set_up_shadows(setup, method)
        draw_occlusion_buffer(setup)
        draw_transmission_buffer(setup, method)
    scene_arrays = setup.upload()
    if should_cast_dense_meshes(setup, method):
        # Imported lazily, to keep start-up short.
        from ti_render.raster.passes.dense_meshes import add_dense_mesh_rays

        passes = add_dense_mesh_rays(setup, scene_arrays, method, passes)
    for raster_pass in passes:
        rasterize(device, scene_arrays, raster_pass)  # visibility, shading and resolve


def set_up_shading(setup: FrameSetup, method: Raster) -> None:
    """Add the lights, the environment and `method`'s display options to `setup`."""
    lighting = resolve_frame_lighting(setup.scene, setup.camera, setup.tables)
    if method.ambient_occlusion and (lighting.environment is not None or lighting.ambient.any()):
        lighting = lighting._replace(world_lights=lighting.world_lights + create_ao_lights())
    setup.set_lighting(lighting)
    uniforms = setup.uniforms
    uniforms["debug_view"] = debug_view = DEBUG_VIEWS.index(method.show)
    if method.wireframe is not None:
        uniforms["wireframe"] = (*method.wireframe * uniforms["unlit_gain"], method.wire_width)
    is_required = {
        Feature.SHADOWS: any(light.shadows for light in lighting.world_lights),
        Feature.LIGHT_ATTENUATION: setup.light_rows["has_shape_attenuation"].any(),
        Feature.SKYBOX: uniforms["has_skybox"],
        Feature.AMBIENT_OCCLUSION: uniforms["ao_light_count"],
        Feature.DEBUG_VIEWS: debug_view or method.wireframe is not None,
    }
    setup.features = setup.features.require(*filter(is_required.get, is_required))


def draw_occlusion_buffer(setup: FrameSetup) -> None:
    if setup.uniforms["ao_light_count"]:
        # Imported lazily, to keep start-up short.
        from ti_render.raster.passes.occlusion import OcclusionBuffer

        setup.device.get_or_create(OcclusionBuffer).draw(setup)


def draw_transmission_buffer(setup: FrameSetup, method: Raster) -> None:
    if setup.tables.has_refraction:
        # Imported lazily, to keep start-up short.
        from ti_render.raster.passes.transmission import TransmissionBuffer

        setup.device.get_or_create(TransmissionBuffer).draw(setup, method.msaa)
