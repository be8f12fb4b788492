"""`FrameSetup`: gathers the per-frame state that every engine's kernels read."""

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.core.validation import Size
from ti_render.device_scene import layout
from ti_render.device_scene.emitter_sets import EmitterSetEncoder
from ti_render.device_scene.features import Features
from ti_render.device_scene.frame_lighting import MipChainsBySlot, pack_environment
from ti_render.device_scene.frame_uniforms import (
    SceneArrays,
    pack_camera_uniforms,
    pack_scene_arrays,
)
from ti_render.device_scene.geometry.distorted_strokes import pack_stroke_lens
from ti_render.device_scene.images.mip_chains import MipChainPool
from ti_render.device_scene.lights import LightTableCache
from ti_render.device_scene.tables import get_or_create_scene_tables
from ti_render.lighting.enclosing_emitters import EnclosingEmitterFinder
from ti_render.lighting.scene_lighting import SceneLighting
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

_NO_LIGHTS, _NO_SHADOW_MAPS = layout.Light.zeros(0), layout.ShadowMap.zeros(0)


class FrameSetup:
    """One view of a scene. Creating it uploads the scene's edits; passes then add to it.

    Attributes:
        uniforms: The `FrameUniforms` row.
        origin: The float64 origin of the device's world space, which is at the camera.
        features: The kernel variant. Without lighting, it shades only for the alpha test.
        lighting: Set by `set_lighting`, as are `light_rows` and `mip_chains`.
        shadow_map_rows: `ShadowMap` rows, which `light_rows` refer to.
        shadow_words: Replaces the shadow map atlas, if shadows are traced.
    """

    def __init__(
        self, device: Device, scene: Scene, camera: Camera, size: Size, is_rasterized: bool = True
    ) -> None:
        self.device, self.scene, self.camera, self.size = device, scene, camera, size
        self.tables = get_or_create_scene_tables(device, scene.placement(), is_rasterized)
        self.lens = camera.compute_lens(size)
        self.uniforms, self.origin = pack_camera_uniforms(camera.view_from_world(), self.lens, size)
        if camera._resolution_scale != 1:
            self.uniforms["half_size"] /= camera._resolution_scale
        self._scene_features = features = self._set_up_strokes()
        self.features = features if features.has_transparency else features.geometry_only
        self.lighting: SceneLighting | None = None
        self.light_rows, self.shadow_map_rows = _NO_LIGHTS, _NO_SHADOW_MAPS
        self.shadow_words: Buffer | None = None
        self.mip_chains: MipChainsBySlot = {}

    def set_lighting(self, lighting: SceneLighting, is_prefiltered: bool = True) -> None:
        """Enable shading under `lighting`. `is_prefiltered` adds specular IBL."""
        if self.tables.has_light_sources:
            finder = self.tables.get_or_compute(
                "enclosing_emitters", lambda: EnclosingEmitterFinder(self.scene.placement())
            )
            encoder = self.tables.get_or_compute(
                "emitter_sets", lambda: EmitterSetEncoder(self.tables)
            )
            lights = finder.assign_ignored_emitters(lighting.world_lights)
            lighting = lighting._replace(world_lights=encoder.encode_lights(lights, self.tables))
        self.lighting, self.features = lighting, self._scene_features
        self.mip_chains |= pack_environment(
            self.uniforms, self.scene, lighting, self.tables, is_prefiltered
        )
        light_cache = self.device.get_or_create(LightTableCache)
        self.light_rows = light_cache.pack_lights(lighting.world_lights, self.origin)

    def _set_up_strokes(self) -> Features:
        """Return the scene's features, with what points and lines need under distortion."""
        features = self.tables.features
        if not features.has_non_mesh_primitives:
            return features
        lens, size = self.camera.get_output_lens(self.lens, self.size)
        kinds = self.tables.shape_rows["kind"]
        if lens.distortion is None or not np.isin(kinds, (layout.POINTS, layout.LINES)).any():
            return features
        pack_stroke_lens(self.uniforms, self.camera.view_from_world(), lens, size)
        self.uniforms["focal_terms"] /= self.camera._resolution_scale
        return features._replace(has_distorted_strokes=True)

    def upload(self) -> SceneArrays:
        """Return the current state as kernel arguments."""
        pool = self.device.get_or_create(MipChainPool)
        mip_headers = (
            pool.upload(self.mip_chains) if self.mip_chains else layout.MipChainHeader.zeros(0)
        )
        return pack_scene_arrays(
            self.features,
            self.tables,
            self.uniforms,
            self.light_rows,
            self.shadow_map_rows,
            mip_headers,
            self.shadow_words,
        )
