"""Meshes and gradient comparisons for the tests of `ti_render.diff`."""

import torch

import ti_render as tr
import ti_render.diff as dr


def make_indices(rows):
    return torch.tensor(rows, dtype=torch.int32)


def make_triangle_soup(image_count, triangle_count, size=0.8, min_w=0.5):
    """Random clip-space triangles. With `min_w` below 0, many cross the near plane or the eye."""
    shape = (image_count, triangle_count, 3)
    w = min_w + 2 * torch.rand(*shape, 1)
    centres = 2 * torch.rand(*shape[:2], 1, 2) - 1
    xy = (centres + size * (2 * torch.rand(*shape, 2) - 1)) * w.abs().clamp(min=0.5)
    pos = torch.cat([xy, 1.1 * w - 0.6, w], dim=-1).flatten(1, 2)  # near is w = 0.29, and far 6
    return pos, torch.arange(3 * triangle_count, dtype=torch.int32).view(-1, 3)


def make_sphere(segments):
    """The Vx3 positions and Tx3 indices of a closed unit sphere with shared vertices."""
    geometry = tr.shapes.sphere(1, segments)
    rounded = torch.tensor(geometry.positions).float().round(decimals=5) + 0
    positions, indices = torch.unique(rounded, dim=0, return_inverse=True)
    return positions, indices[torch.tensor(geometry.triangles).long()].int()


def convert_to_clip(points):
    """1xVx4 positions under an orthographic camera."""
    return torch.nn.functional.pad(points, (0, 1), value=1)[None]


def rasterize(pos, tri, resolution, **options):
    return dr.rasterize(dr.RasterizeCudaContext(), pos, tri, resolution, **options)


def assert_close(actual, expected, tolerance=1e-4):
    """Compare to within `tolerance` times the largest expected magnitude, or to rounding."""
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    max_error = max(tolerance * scale, 5e-7)
    torch.testing.assert_close(actual.double(), expected.double(), atol=max_error, rtol=0)


def assert_matches_twin(function, twin, inputs, tolerance=1e-4):
    """Compare the results and, for random cotangents, the gradient of each input."""
    actual_inputs = [each.detach().clone().requires_grad_() for each in inputs]
    twin_inputs = [each.detach().double().requires_grad_() for each in inputs]
    losses = [0, 0]
    results = function(*actual_inputs), twin(*twin_inputs)
    for pair in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
        assert_close(*pair, tolerance)
        cotangent = torch.randn_like(pair[0])
        losses = [loss + (each * cotangent).sum() for loss, each in zip(losses, pair, strict=True)]
    actual = torch.autograd.grad(losses[0], actual_inputs, materialize_grads=True)
    expected = torch.autograd.grad(losses[1], twin_inputs, materialize_grads=True)
    assert any(gradient.any() for gradient in expected)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, tolerance)


def assert_matches_finite_differences(function, value, step=1e-3, tolerance=0.02):
    """Compare the gradient with central differences, along random directions.

    Outputs with a large second difference have a kink or a jump within `step`, and are left out.
    """
    for _ in range(3):
        direction, variable = torch.randn_like(value), value.detach().clone().requires_grad_()
        middle = function(variable)
        high, low = (function(value.detach() + sign * step * direction) for sign in (1, -1))
        difference = (high - low).detach()
        is_smooth = (high + low - 2 * middle).abs() <= 0.02 * difference.abs()
        assert (is_smooth & (difference != 0)).sum() > 0.5 * (difference != 0).sum()
        cotangent = torch.rand_like(middle) * difference.sign() * is_smooth
        (gradient,) = torch.autograd.grad(middle, variable, cotangent)
        assert_close(
            (gradient * direction).sum(), (cotangent * difference).sum() / (2 * step), tolerance
        )
