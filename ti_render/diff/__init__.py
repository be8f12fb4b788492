"""Differentiable rasterization on PyTorch tensors, with the interface of `nvdiffrast.torch`.

    import ti_render.diff as dr

Tensors are float32 with int32 indices. Images are NxHxWxC, and row 0 is the bottom.
`render` instead follows ti_render's conventions, with the top row first.
"""

from ti_render.core.optional_imports import import_optional as _import_optional

_import_optional("torch", "torch", "ti_render.diff")

from ti_render.diff.antialiasing import antialias, attach_edge_gradients  # noqa: E402
from ti_render.diff.cameras import transform_points  # noqa: E402
from ti_render.diff.contexts import (  # noqa: E402
    RasterizeCudaContext,
    RasterizeGLContext,
    get_log_level,
    set_log_level,
)
from ti_render.diff.interpolation import interpolate  # noqa: E402
from ti_render.diff.mesh_renderer import TensorFrame, render  # noqa: E402
from ti_render.diff.mipmaps import texture_construct_mip  # noqa: E402
from ti_render.diff.phong import TensorLight  # noqa: E402
from ti_render.diff.rasterization import DepthPeeler, rasterize  # noqa: E402
from ti_render.diff.texturing import texture  # noqa: E402
from ti_render.diff.topology import antialias_construct_topology_hash  # noqa: E402

__all__ = [
    "DepthPeeler",
    "RasterizeCudaContext",
    "RasterizeGLContext",
    "TensorFrame",
    "TensorLight",
    "antialias",
    "antialias_construct_topology_hash",
    "attach_edge_gradients",
    "get_log_level",
    "interpolate",
    "rasterize",
    "render",
    "set_log_level",
    "texture",
    "texture_construct_mip",
    "transform_points",
]
