"""Reads USD in a child process: OpenUSD has no memory limit, and trusts a binary file's offsets."""

from ti_render.io.files import ModelFiles
from ti_render.io.interchange.isolation import read_in_child_process
from ti_render.scene.scene import Scene


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return the composed stage's hierarchy, in metres. Lights and cameras are not read."""
    return read_in_child_process("ti_render.io.interchange.usd.prims", data, files)
