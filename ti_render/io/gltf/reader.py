"""Reads a glTF or GLB file into a scene."""

import numpy as np

from ti_render.core import validation
from ti_render.io.files import ModelFiles
from ti_render.io.gltf import container, lights_and_cameras, variants
from ti_render.io.gltf.animations import AnimationReader
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.materials import MaterialReader
from ti_render.io.gltf.meshes import MeshReader
from ti_render.io.gltf.nodes import SceneBuilder
from ti_render.io.gltf.textures import TextureReader
from ti_render.scene.scene import Scene


@np.errstate(all="ignore")  # overflow and NaN are reported by the explicit checks
def read(
    data: bytes, files: ModelFiles, scene: int | str | None = None, variant: int | str | None = None
) -> Scene:
    """`scene` and `variant` are each an index or a name in the file, or None for the default."""
    document = Document(data, files)
    materials = MaterialReader(document, TextureReader(document, files.executor), variant)
    builder = SceneBuilder(document, MeshReader(document, materials), scene)
    materials.assign_textures()
    _add_animation_and_cameras(document, builder, materials)
    return builder.scene


def read_extensions_and_variants(data: bytes) -> tuple[list[str], list[str]]:
    """Return the names of the extensions that a file uses, and of its material variants."""
    root, _ = container.unpack(data)
    names = [variant.get_string("name", "") for variant in variants.get_variants(root)]
    return root.get_strings("extensionsUsed"), names


def _add_animation_and_cameras(
    document: Document, builder: SceneBuilder, materials: MaterialReader
) -> None:
    """Add the clips, skins and cameras to the scene, and update them from the node transforms."""
    scene, skins, mounts = builder.scene, builder.build_skins(), builder.build_camera_mounts()
    targets = (
        [*builder.pointer_targets, *materials.get_pointer_targets()] if document.animations else []
    )
    clip_reader = AnimationReader(document, builder, targets)
    scene.add_rig(map(clip_reader.read_clip, document.animations), [*skins, *mounts])
    flat_scene = scene.placement()
    validation.check_finite(flat_scene.world_matrices, "the instances' world matrices")
    cameras = [mount.camera for mount in mounts]
    scene.cameras += cameras
    if cameras and flat_scene.meshes:
        lights_and_cameras.set_orbit_targets(cameras, flat_scene)
