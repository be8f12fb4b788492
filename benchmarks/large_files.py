"""Writes model files that are large in one way each."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

import ti_render as tr


def _make_trimesh(geometry: tr.Geometry, **options) -> trimesh.Trimesh:
    return trimesh.Trimesh(geometry.positions, geometry.triangles, process=False, **options)


def _export(geometry: trimesh.parent.Geometry, path: Path) -> Path:
    geometry.export(path)
    return path


def _write_gltf(
    directory: Path, geometry: tr.Geometry, nodes: list[dict], material=None, **properties
) -> Path:
    """Write a glTF file with `geometry` as mesh 0, which `nodes` reference."""
    files = trimesh.exchange.gltf.export_gltf(_make_trimesh(geometry), embed_buffers=True)
    document = json.loads(files["model.gltf"]) | properties
    document["meshes"][0]["primitives"][0]["material"] = 0
    document["materials"] = [material or {"pbrMetallicRoughness": {"metallicFactor": 0}}]
    document["nodes"], document["scenes"] = nodes, [{"nodes": [*range(len(nodes))]}]
    (path := directory / "model.gltf").write_text(json.dumps(document))
    return path


def _make_random_positions(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 3))


def write_sphere(segments: int, directory: Path) -> Path:
    return _export(_make_trimesh(tr.shapes.sphere(1, segments)), directory / "model.ply")


def write_slivers(count: int, directory: Path) -> Path:
    ends = _make_random_positions(count, 2)
    corners = np.concatenate([ends, ends[:, 1:] + 0.002], axis=1).reshape(-1, 3)
    geometry = tr.Geometry(corners, np.arange(3 * count).reshape(-1, 3))
    return _export(_make_trimesh(geometry), directory / "model.stl")


def write_points(count: int, directory: Path) -> Path:
    return _export(trimesh.PointCloud(_make_random_positions(count)), directory / "model.ply")


def write_textured_sphere(side: int, directory: Path) -> Path:
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    noise.resize((side, side)).save(directory / "texture.jpg")
    geometry = tr.shapes.sphere()
    visual = trimesh.visual.TextureVisuals(
        geometry.uvs, image=Image.open(directory / "texture.jpg")
    )
    return _export(_make_trimesh(geometry, visual=visual), directory / "model.glb")


def write_nodes(count: int, directory: Path) -> Path:
    instance_nodes = [
        {"mesh": 0, "translation": position} for position in _make_random_positions(count).tolist()
    ]
    return _write_gltf(directory, tr.shapes.box(0.5 / count ** (1 / 3)), instance_nodes)


def write_transparent_layers(count: int, directory: Path) -> Path:
    nested = [{"mesh": 0, "scale": [1 - layer / count] * 3} for layer in range(count // 2)]
    tint = {"baseColorFactor": [1, 1, 1, 0.1], "metallicFactor": 0}
    material = {"alphaMode": "BLEND", "doubleSided": True, "pbrMetallicRoughness": tint}
    return _write_gltf(directory, tr.shapes.sphere(), nested, material)


def write_lights(count: int, directory: Path) -> Path:
    """Point lights above a floor, with about ten in range of each point."""
    name, light_range = "KHR_lights_punctual", 7 / count**0.5
    light_nodes = [
        {"translation": [x, light_range / 3, z], "extensions": {name: {"light": 0}}}
        for x, _, z in (2 * _make_random_positions(count)).tolist()
    ]
    light = {"type": "point", "intensity": 10 / count, "range": light_range}
    extension_properties = {"extensionsUsed": [name], "extensions": {name: {"lights": [light]}}}
    return _write_gltf(
        directory, tr.shapes.plane(4), [{"mesh": 0}, *light_nodes], **extension_properties
    )


FILE_WRITERS: dict[str, Callable[[Path], Path]] = {
    "2k triangles": partial(write_sphere, 45),
    "2.5M triangles": partial(write_sphere, 1582),
    "25M triangles": partial(write_sphere, 5001),
    "10k long slivers": partial(write_slivers, 10_000),
    "1M points": partial(write_points, 1_000_000),
    "10M points": partial(write_points, 10_000_000),
    "a 1K texture": partial(write_textured_sphere, 1024),
    "an 8K texture": partial(write_textured_sphere, 8192),
    "10k nodes": partial(write_nodes, 10_000),
    "100k nodes": partial(write_nodes, 100_000),
    "32 transparent layers": partial(write_transparent_layers, 32),
    "100 lights": partial(write_lights, 100),
    "1,000 lights": partial(write_lights, 1000),
}
