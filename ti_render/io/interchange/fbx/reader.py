"""Reads FBX in a child process: ufbx's binding has no memory limit, and cannot free a scene."""

from ti_render.io.files import ModelFiles
from ti_render.io.interchange.isolation import read_in_child_process
from ti_render.scene.scene import Scene


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return the node hierarchy, in metres and with +Y up. Lights and cameras are not read."""
    return read_in_child_process("ti_render.io.interchange.fbx.nodes", data, files)
