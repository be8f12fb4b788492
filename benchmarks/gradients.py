"""Differentiable rasterization, forward and backward, on a small and a large input.

A textured torus fills about half of each view. The peers of `interpolate` and `texture` are their
plain-PyTorch twins from the tests, in float32 on the same device.
"""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scores import Score, ScoreTable
from workloads import make_argument_parser, time_interleaved

import ti_render as tr
import ti_render.diff as dr
from ti_render.backend.taichi_internal.kernel import profile_kernels

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import torch_twins


class Workload(NamedTuple):
    view_count: int
    image_side: int
    segments: tuple[int, int]  # of the torus, which has twice their product in triangles
    texture_side: int


WORKLOADS = {"small": Workload(1, 128, (32, 16), 128), "large": Workload(8, 512, (400, 125), 1024)}


def make_inputs(workload: Workload, torch_device: str) -> list[torch.Tensor]:
    """Return clip-space positions, triangles, texture coordinates and a texture."""
    torus = tr.shapes.torus(0.68, 0.32, *workload.segments)
    points, views = np.asarray(torus.positions), []
    for index in range(workload.view_count):
        rotation = tr.rotation((1, 0.3 * math.sin(index), 0.2), 55 + 8 * index)
        x, y, z = (points @ tr.transform(rotation=rotation)[:3, :3].T - (0, 0, 3)).T
        views.append(np.stack([2.8 * x, 2.8 * y, -1.02 * z - 0.2, -z], axis=-1))
    texels = np.random.default_rng(0).random((1, workload.texture_side, workload.texture_side, 3))
    arrays = np.float32(views), np.int32(torus.triangles), np.float32(torus.uvs), np.float32(texels)
    return [torch.tensor(array, device=torch_device) for array in arrays]


def make_runner(function: Callable, inputs: list[torch.Tensor], has_backward: bool) -> Callable:
    """Return a function that computes the outputs, perhaps with gradients, and waits for them."""
    leaves = [each.detach().requires_grad_(has_backward) for each in inputs]

    def run(_: int) -> np.ndarray:
        outputs = function(*leaves)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if has_backward:  # the gradients of half the sum of squares
            torch.autograd.grad(outputs, leaves, [each.detach() for each in outputs])
        return outputs[0].detach()[0, ::16, ::16].cpu().numpy().copy()

    return run


def benchmark_workload(name: str, options: argparse.Namespace, scores: ScoreTable) -> None:
    workload, context = WORKLOADS[name], dr.RasterizeCudaContext()
    pos, tri, uvs, tex = make_inputs(workload, "cuda" if options.backend == "cuda" else "cpu")
    resolution = (workload.image_side,) * 2

    def render(pos, uvs, tex, add_visibility=dr.antialias):
        rast, rast_db = dr.rasterize(context, pos, tri, resolution)
        color = dr.texture(tex, *dr.interpolate(uvs, rast, tri, rast_db, "all"))
        return add_visibility(color * rast[..., 3:].detach().sign(), rast, pos, tri)

    rast, rast_db = dr.rasterize(context, pos, tri, resolution)
    uv, uv_da = dr.interpolate(uvs, rast, tri, rast_db, "all")
    color = dr.texture(tex, uv, uv_da) * rast[..., 3:].sign()
    print(
        f"{name}: {workload.view_count} x {resolution}, {len(tri):,} triangles, "
        f"{(rast[..., 3] > 0).float().mean():.0%} covered, texture side {workload.texture_side}"
    )
    cases = {  # the inputs, our function, and its peer
        "all four": ([pos, uvs, tex], render),
        "rasterize": ([pos], lambda pos: dr.rasterize(context, pos, tri, resolution)),
        "interpolate": (
            [uvs, rast, rast_db],
            lambda uvs, rast, db: dr.interpolate(uvs, rast, tri, db, "all"),
            lambda uvs, rast, db: torch_twins.interpolate(uvs, rast, tri, db, [0, 1]),
        ),
        "texture": (
            [tex, uv, uv_da],
            dr.texture,
            lambda tex, uv, uv_da: torch_twins.texture(
                torch_twins.build_mip_levels(tex), uv, uv_da, None, "linear-mipmap-linear"
            ),
        ),
        "antialias": ([color, pos], lambda color, pos: dr.antialias(color, rast, pos, tri)),
        "edge gradients": (
            [color, pos],
            lambda color, pos: dr.attach_edge_gradients(color, rast, pos, tri),
        ),
    }
    for operation, (inputs, *functions) in cases.items():
        for has_backward in (False, True):
            label = f"{name} {operation}, {'both ways' if has_backward else 'forward'}"
            if options.only not in label:
                continue
            compared = functions[:1] if options.no_peer else functions
            runners = [make_runner(function, inputs, has_backward) for function in compared]
            seconds, images = time_interleaved(runners, options.rounds)
            if len(runners) == 1:
                print(Score(label, np.median(seconds) * 1e3), flush=True)
            else:
                scores.add(label, seconds, np.allclose(images[0][0], images[1][0], atol=1e-3))
            if options.stages:
                with profile_kernels() as timings:
                    runners[0](0)
                print("   ", ", ".join(f"{k} {1e3 * value:.2f}" for k, value in timings.items()))


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("--stages", action="store_true", help="print each kernel's milliseconds")
    parser.add_argument("--no-peer", action="store_true", help="skip the twins, which are slow")
    options, scores = parser.parse_args(), ScoreTable()
    tr.init(options.backend)
    for name in WORKLOADS:
        benchmark_workload(name, options, scores)
    has_comparisons = not (options.no_peer or options.only)
    return scores.print_summary(options.mean, options.worst) if has_comparisons else 0


if __name__ == "__main__":
    sys.exit(main())
