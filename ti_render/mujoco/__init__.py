"""A replacement for `mujoco.Renderer` that needs no OpenGL, and renders batches of states."""

from ti_render.mujoco.renderer import Renderer

__all__ = ["Renderer"]
