"""Resolves a frame's lights and packs its environment, for both engines."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.device_scene.images import mip_chains
from ti_render.device_scene.images.mip_chains import MipChain, get_prefiltered_environment
from ti_render.device_scene.tables import SceneTables
from ti_render.lighting.emitter_proxies import create_proxy_lights
from ti_render.lighting.exposure import compute_display_gains
from ti_render.lighting.scene_lighting import (
    SceneLighting,
    resolve_scene_lighting,
)
from ti_render.lighting.suns import replace_suns_with_lights
from ti_render.lighting.world_lights import WorldLight
from ti_render.scene.cameras.models import Camera
from ti_render.scene.environment import Environment
from ti_render.scene.light_sources import compute_environment_from_world
from ti_render.scene.scene import Scene, get_engine_background

type MipChainsBySlot = dict[int, tuple[MipChain, float]]


def resolve_frame_lighting(
    scene: Scene, camera: Camera, tables: SceneTables, uses_proxy_lights: bool = True
) -> SceneLighting:
    """Return the frame's lights. With `uses_proxy_lights`, some stand for emitters and suns."""
    if not tables.is_lit:
        return SceneLighting([], np.zeros(3), None, np.eye(3))
    proxy_lights: list[WorldLight] = []
    if tables.has_light_sources and uses_proxy_lights:
        proxy_lights = tables.get_or_compute(
            "proxy_lights", lambda: create_proxy_lights(scene.placement())
        )
    lighting = resolve_scene_lighting(scene, camera.view_from_world(), proxy_lights)
    return replace_suns_with_lights(lighting) if uses_proxy_lights else lighting


def pack_environment(
    uniforms: Array,
    scene: Scene,
    lighting: SceneLighting,
    tables: SceneTables,
    is_prefiltered: bool = True,
) -> MipChainsBySlot:
    """Write the ambient light, environment and background into the `FrameUniforms` row
    `uniforms`.

    Return the (mip chain, intensity) to upload for each slot. `is_prefiltered` adds specular IBL.
    """
    mip_chains_by_slot: MipChainsBySlot = (
        {layout.DFG_TABLE: (mip_chains.get_dfg_mip_chain(), 1.0)} if tables.has_pbr else {}
    )
    gains = compute_display_gains(scene)
    uniforms["ambient"], uniforms["unlit_gain"] = lighting.ambient, gains.unlit
    uniforms["ao_light_count"] = sum(light.is_ao_light for light in lighting.world_lights)
    if (environment := lighting.environment) is not None:
        uniforms["has_environment"] = True
        uniforms["environment_from_world"] = lighting.environment_from_world
        uniforms["irradiance"] = (
            get_prefiltered_environment(environment).irradiance * environment.intensity
        )
        if tables.has_pbr and is_prefiltered:
            mip_chains_by_slot[layout.SPECULAR_IBL] = (
                get_prefiltered_environment(environment).reflections,
                environment.intensity,
            )
    if isinstance(skybox := get_engine_background(scene), Environment):
        uniforms["has_skybox"] = True
        uniforms["skybox_from_world"] = compute_environment_from_world(skybox, scene.up)
        uniforms["background"] = (0, 0, 0, 1)
        mip_chains_by_slot[layout.SKYBOX] = (
            get_prefiltered_environment(skybox).sky,
            skybox.intensity * gains.skybox,
        )
    elif isinstance(skybox, np.ndarray):
        uniforms["background"] = (*skybox, 1)
    return mip_chains_by_slot
