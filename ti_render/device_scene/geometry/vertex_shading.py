"""Runs a user-defined vertex shader in place on a geometry's arrays in the pool."""

from typing import Any

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import assign
from ti_render.backend.types import I32, Ref, WordArray, ti
from ti_render.device_scene import shaders
from ti_render.device_scene.layout import Point, Shape, TexCoord
from ti_render.scene.shaders import Code


def _shade_vertex(
    code: Code, parameters: Any, index: Any, pool: Any, shape: Any, normals: Any
) -> None:
    def get_attribute(name: str) -> Any:
        return Point.table(pool, getattr(shape, f"{name}s"))[index].xyz

    getters = {
        "index": lambda: index,
        "uv": lambda: TexCoord.table(pool, shape.uvs)[index].uv,
        "normal": lambda: Point.table(normals)[index].xyz,
        "position": lambda: get_attribute("position"),
        "color": lambda: get_attribute("color"),
    }
    vertex = shaders.call_shader(
        code, parameters, {name: getters[name]() for name in code.used_fields}
    )
    for name in sorted(code.written_fields):
        assign(get_attribute(name), getattr(vertex, name))


@Kernel
def shade_vertices(
    schedule: Ref[Schedule],
    code: Ref[Code],
    parameter_words: WordArray,
    pool: WordArray,
    shape: WordArray,
    normals: WordArray,
    count: I32,
) -> None:
    """`normals` holds per-vertex input normals, since the pool may have only per-corner ones."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(count):
        parameters = shaders.load_parameters(code, parameter_words, 0)
        _shade_vertex(code, parameters, index, pool, Shape.table(shape)[0], normals)
