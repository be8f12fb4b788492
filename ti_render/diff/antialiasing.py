"""`antialias` and `attach_edge_gradients`: two ways to give visibility a gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.diff.arguments import (
    check_rast,
    check_tensor,
    check_triangle_ids,
    check_triangles,
    describe_mesh,
    report_invalid_ids,
)
from ti_render.diff.kernels import discontinuities, silhouettes
from ti_render.diff.kernels.silhouettes import ColorImages, EdgeArrays
from ti_render.diff.launch import Launcher, get_launcher, plan_vertex_gradient
from ti_render.diff.topology import Topology, get_or_create_topology

_validate_boost = validation.make_float_validator()


def antialias(
    color: Tensor,
    rast: Tensor,
    pos: Tensor,
    tri: Tensor,
    topology_hash: Topology | None = None,
    pos_gradient_boost: float = 1.0,
) -> Tensor:
    """Blend `color` across silhouette edges, by how much of each pixel they cover.

    Triangles are neighbours only if they share vertex indices. An edge is found only if its own
    triangle covers a pixel centre, so use `attach_edge_gradients` for dense meshes.

    Args:
        color: An NxHxWxC image, with its background.
        rast: From `rasterize`, for these `pos` and `tri`.
        topology_hash: From `antialias_construct_topology_hash(tri)`.
        pos_gradient_boost: Multiplies the gradient of `pos`.
    """
    launcher = get_launcher()
    color_input, rast_input, pos_input, tri_input = _prepare_inputs(launcher, color, rast, pos, tri)
    if topology_hash is None:
        topology_hash = get_or_create_topology(tri_input)
    half_edges = validation.make_type_validator(Topology)(topology_hash, "topology_hash")[0]
    if len(half_edges) != tri.numel():
        raise Error(
            f"topology_hash was built from {len(half_edges) // 3} triangles, but tri has {len(tri)}"
        )
    boost = _validate_boost(pos_gradient_boost, "pos_gradient_boost")
    image: Tensor = _Antialias.apply(
        color_input, pos_input, rast_input, tri_input, launcher.move(half_edges), boost, launcher
    )
    return image.to(color.device)


def attach_edge_gradients(color: Tensor, rast: Tensor, pos: Tensor, tri: Tensor) -> Tensor:
    """Return a copy of `color` whose silhouettes and surface crossings pass gradients to `pos`.

    It replaces `antialias`, and takes the same first four arguments. It leaves the image sharp,
    needs no shared vertex indices, and handles triangles that are smaller than a pixel.
    """
    color_input, rast_input, pos_input, tri_input = _prepare_inputs(
        get_launcher(), color, rast, pos, tri
    )
    check_triangle_ids(rast_input, len(tri))
    image: Tensor = _AttachEdgeGradients.apply(color_input, pos_input, rast_input, tri_input)
    return image.to(color.device)


def _prepare_inputs(
    launcher: Launcher, color: Tensor, rast: Tensor, pos: Tensor, tri: Tensor
) -> list[Tensor]:
    """Check the tensors, and return them on the working device."""
    image_count, height, width = check_rast(rast)
    check_tensor(color, "color", (image_count, height, width, "C"))
    check_tensor(pos, "pos", (image_count, "V", 4), (1, "V", 4), ("V", 4))
    check_triangles(tri, pos.shape[-2], "pos")
    return [launcher.move(tensor) for tensor in (color, rast.detach(), pos, tri)]


class _Antialias(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        color: Tensor,
        pos: Tensor,
        rast: Tensor,
        tri: Tensor,
        half_edges: Tensor,
        boost: float,
        launcher: Launcher,
    ) -> Tensor:
        crossings = launcher.allocate(*rast.shape[:3], dtype=torch.int32)
        tasks, mesh = launcher.plan_tasks(rast.shape), describe_mesh(pos, tri)
        images = ColorImages(color, color.shape[-1], rast, crossings)
        masks = launcher.allocate(len(pos) if pos.ndim == 3 else 1, 1, len(tri), dtype=torch.int32)
        edges, triangle_tasks = EdgeArrays(half_edges, masks), launcher.plan_tasks(masks.shape)
        with report_invalid_ids(launcher, rast, tri) as error_flag:
            launcher.launch(
                silhouettes.find_crossings, tasks, mesh, edges, triangle_tasks, images, error_flag
            )
        image = launcher.allocate(*color.shape)
        launcher.launch(silhouettes.blend_crossings, tasks, mesh, images, image)
        ctx.save_for_backward(color, pos, rast, tri, crossings)
        ctx.boost = boost
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        color, pos, rast, tri, crossings = ctx.saved_tensors
        launcher = get_launcher()
        tasks, pos_gradient = plan_vertex_gradient(launcher, rast, pos)
        color_gradient = launcher.allocate(*color.shape)
        launcher.launch(
            silhouettes.backpropagate_crossings,
            tasks,
            describe_mesh(pos, tri),
            ColorImages(color, color.shape[-1], rast, crossings),
            gradients[0],
            color_gradient,
            pos_gradient.blocks,
            ctx.boost,
        )
        return color_gradient, pos_gradient.compute_total(), None, None, None, None, None


class _AttachEdgeGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, color: Tensor, pos: Tensor, rast: Tensor, tri: Tensor) -> Tensor:
        ctx.save_for_backward(color, pos, rast, tri)
        return color.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return gradients[0], None, None, None
        color, pos, rast, tri = ctx.saved_tensors
        launcher = get_launcher()
        tasks, pos_gradient = plan_vertex_gradient(launcher, rast, pos)
        launcher.launch(
            discontinuities.backpropagate_borders,
            tasks,
            describe_mesh(pos, tri),
            rast,
            color,
            gradients[0],
            color.shape[-1],
            pos_gradient.blocks,
        )
        return gradients[0], pos_gradient.compute_total(), None, None
