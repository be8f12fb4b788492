"""`Scene.save`: gives the glTF writer the normals that only the device can generate."""

import functools
import os
import warnings

from ti_render.core.errors import AssetWarning
from ti_render.imaging.write import translate_write_errors, validate_output_path, write_atomically
from ti_render.io.gltf_writer.nodes import encode_scene
from ti_render.rendering.normals import compute_normals
from ti_render.scene.scene import Scene


def save_scene(scene: Scene, path: str | os.PathLike[str]) -> None:
    target = validate_output_path(path, "scenes", [".glb"])
    chunks, omissions = encode_scene(scene, functools.partial(compute_normals, per_corner=True))
    with (
        write_atomically(target) as temporary_path,
        translate_write_errors(target),
        temporary_path.open("wb") as stream,
    ):
        stream.writelines(chunks)
    if omissions:
        warnings.warn(f"{target} lacks {', '.join(omissions)}", AssetWarning, stacklevel=3)
