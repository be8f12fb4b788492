"""Runs user-defined surface shaders on a shading batch."""

from typing import Any

from ti_render.backend.fastmath import clamp, fast_max, normalize
from ti_render.backend.taichi_internal.records import Row, assign
from ti_render.backend.types import I32, Ref, Vec3, Vec4, func, ti
from ti_render.device_scene import shaders
from ti_render.device_scene.geometry.primitives import compute_offset_to
from ti_render.device_scene.layout import DeviceScene
from ti_render.scene.shaders import Code
from ti_render.shading.batch import ShadingBatch

_UNIT_RANGE_FIELDS = ("alpha", "metallic", "roughness")


def _shade_point(code: Code, parameters: Any, batch: Any, lane: Any, origin: Any, eye: Any) -> None:
    """Run the shader on one lane. Only the fields that it accesses are copied in and out."""
    point, sample = batch.points[lane], batch.material_samples[lane]
    getters = {
        "position": lambda: point.position + origin,
        "normal": lambda: normalize(point.normal),
        "uv": lambda: batch.footprints[lane].uv,
        "to_eye": lambda: (
            batch.shading_geometry[lane].to_eye
            if batch.is_traced
            else _compute_to_eye(eye, point.position)
        ),
    }
    fields = {
        name: getters[name]() if name in getters else getattr(sample, name)
        for name in code.used_fields
    }
    surface = shaders.call_shader(code, parameters, fields)
    for name in sorted(code.written_fields):
        value = getattr(surface, name)
        if name == "normal":
            assign(point.normal, value)
        else:
            assign(
                getattr(sample, name),
                clamp(value, 0.0, 1.0) if name in _UNIT_RANGE_FIELDS else fast_max(value, 0.0),
            )


@func
def _compute_to_eye(eye: Ref[Vec4], position: Ref[Vec3]) -> Vec3:
    return normalize(compute_offset_to(eye, position))


@func
def run_surface_shaders(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Run the material's shader, if it has one, on the first `count` points."""
    for shader_id, code in ti.static(enumerate(batch.features.shaders, 1)):
        if material.shader == shader_id:
            start = scene.view.parameters + material.parameters
            parameters = shaders.load_parameters(code, scene.table_words, start)
            origin, eye = scene.view.origin, scene.view.eye
            for k in range(count):
                _shade_point(code, parameters, batch, k, origin, eye)
