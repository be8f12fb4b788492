"""The tables that `ti-render info` prints."""

import platform
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

import ti_render as tr
from ti_render.core.errors import escape_control_characters
from ti_render.io import load
from ti_render.io.files import read_bytes
from ti_render.io.gltf import reader as gltf
from ti_render.io.gltf.extensions import SUPPORTED_EXTENSIONS


def describe_installation() -> dict[str, str]:
    from ti_render.backend import runtime
    from ti_render.backend.platform import vulkan

    rows = {"ti_render": tr.__version__, "taichi": version("taichi")}
    rows["python"] = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for backend in runtime.BACKENDS:
        is_available = runtime.is_available(backend)
        rows[backend] = (
            "available" if is_available else f"missing: {runtime.UNAVAILABLE_REASONS[backend]}"
        )
        if backend == "vulkan" and is_available:
            names = [
                f"{device.name}{'' if device.is_gpu else ' (software)'}"
                for device in vulkan.list_vulkan_devices()
            ]
            rows[backend] += f": {', '.join(names)}"
    rows["auto"] = f"selects {runtime.select_backend()}"
    return rows


def describe_model(scene: tr.Scene) -> dict[str, str]:
    """Rows for features that the model lacks, such as points or cameras, are omitted."""
    flat_scene = scene.placement()
    meshes = [each for each in flat_scene.meshes if isinstance(each, tr.Mesh)]
    materials = {mesh.material for mesh in meshes}
    textures = {pair for material in materials for pair in material.get_textures().items()}
    images = {texture.bitmap for _, texture in textures}
    texture_slots = (
        name.removesuffix("_texture").replace("texture", "color") for name, _ in textures
    )
    lights = [type(light).__name__ for light, _ in flat_scene.lights.values()]
    drawables = (flat_scene.meshes[index] for index in flat_scene.mesh_index)
    segment_count = sum(_count_segments(each) for each in drawables if isinstance(each, tr.Lines))
    splat_count = sum(len(each.splats.positions) for each in flat_scene.splats.values())
    low, high = (", ".join(f"{value:.6g}" for value in corner) for corner in scene.bounds)
    rows = {
        "triangles": f"{scene.triangle_count:,}",
        "points": f"{scene.point_count:,}" if scene.point_count else "",
        "splats": f"{splat_count:,}" if splat_count else "",
        "lines": f"{segment_count:,}" if segment_count else "",
        "vertices": f"{sum(len(each.geometry.positions) for each in flat_scene.meshes):,}",
        "meshes": f"{len(meshes):,}",
        "materials": _format_counts(type(material).__name__ for material in materials) or "0",
        "textures": _format_counts(texture_slots) or "0",
        "images": _format_counts(
            f"{each.pixels.shape[1]}x{each.pixels.shape[0]}" for each in images
        ),
        "lights": _format_counts(lights),
        "cameras": _number_lines(map(_describe_camera, scene.cameras)),
        "animations": _number_lines(
            f"{clip.name!r}, {clip.duration:.4g} s" for clip in scene.animations
        ),
        "bounds": f"({low}) to ({high})",
        "up": scene.up,
    }
    return {name: value for name, value in rows.items() if value}


def describe_gltf_file(path: Path) -> dict[str, str]:
    """Return rows for the extensions and material variants of a file that has loaded, if any."""
    if path.suffix.lower() not in load.GLTF_EXTENSIONS:
        return {}
    extensions, variants = gltf.read_extensions_and_variants(read_bytes(path))
    rows = {
        "extensions": "\n".join(
            escape_control_characters(name)
            + " (not supported)" * (name not in SUPPORTED_EXTENSIONS)
            for name in sorted(extensions)
        ),
        "variants": _number_lines(map(repr, variants)),
    }
    return {name: value for name, value in rows.items() if value}


def _count_segments(lines: tr.Lines) -> int:
    return max(len(lines.positions) - 1, 0) if lines.segments is None else len(lines.segments)


def _describe_camera(camera: tr.Camera) -> str:
    camera_type = type(camera).__name__.removesuffix("Camera").lower()
    return f"{camera_type}, {camera.size[0]}x{camera.size[1]}" if camera.size else camera_type


def _format_counts(names: Iterable[str]) -> str:
    """Format as `3 (color: 2, normal: 1)`, or as an empty string if there are no `names`."""
    counts = Counter(names)
    parts = ", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items()))
    return f"{counts.total():,} ({parts})" if counts else ""


def _number_lines(lines: Iterable[str]) -> str:
    return "\n".join(f"{index}: {line}" for index, line in enumerate(lines))


def print_table(rows: dict[str, str]) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    for name, value in rows.items():
        table.add_row(Text(name, "bold"), Text(value))
    Console().print(table)
