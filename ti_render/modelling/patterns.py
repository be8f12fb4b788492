"""Test patterns and noise: square images of linear float32, for textures and height maps."""

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color, decode_srgb, validate_rgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.modelling.color_spaces import convert_color

_validate_size = validation.make_int_validator(1, 8192)


def checker(size: int = 512, cells: int = 8, light: Color = 0.8, dark: Color = 0.05) -> Array:
    """Return an RGB checkerboard of `cells` x `cells` squares, `light` at the top left."""
    cell_indices = _compute_cell_indices(size, cells)
    colors = np.array([validate_rgb(light, "light"), validate_rgb(dark, "dark")], np.float32)
    return np.asarray(colors[(cell_indices[:, None] + cell_indices) % 2])


def uv_grid(size: int = 512, cells: int = 8) -> Array:
    """Return an RGB checkerboard whose hue follows u and whose saturation falls with v."""
    cell_indices = _compute_cell_indices(size, cells)
    rows, columns = np.mgrid[:cells, :cells]
    hsv = columns / cells, 1 - 0.7 * rows / cells, np.where((rows + columns) % 2, 0.35, 0.9)
    return convert_color(np.dstack(hsv), "hsv", "rgb").astype(np.float32)[
        cell_indices[:, None], cell_indices
    ]


def color_bars(size: int = 512) -> Array:
    """Return the RGB cube's eight corners by decreasing luminance, above a 16-step sRGB ramp."""
    bars = 1 - (_compute_cell_indices(size, 8)[:, None] >> (1, 2, 0) & 1)
    ramp = decode_srgb(_compute_cell_indices(size, 16)[:, None] / 15)
    return np.where(_compute_cell_indices(size, 4)[:, None, None] < 3, bars, ramp).astype(
        np.float32
    )


def zone_plate(size: int = 512) -> Array:
    """Return grey rings that reach the Nyquist frequency at the midpoint of each edge."""
    offsets = np.arange(_validate_size(size, "size")) - (size - 1) / 2
    phase = np.pi / size * (offsets[:, None] ** 2 + offsets**2)
    return np.asarray(0.5 + 0.5 * np.cos(phase), np.float32)


def noise(
    size: int = 512, cells: int = 4, octaves: int = 5, roughness: float = 0.5, seed: int = 0
) -> Array:
    """Return tileable grey gradient noise (Perlin, 1985) in [0, 1].

    The first octave has `cells` x `cells` lattice cells. Each later one has twice the frequency and
    `roughness` times the amplitude. Octaves with cells smaller than a pixel are omitted.
    """
    size, cells = _validate_size(size, "size"), _validate_size(cells, "cells")
    if cells > size:
        raise Error(f"cells must be at most size, {size}, not {cells}")
    roughness = validation.make_float_validator(0, 1)(roughness, "roughness")
    rng = np.random.default_rng(validation.make_int_validator(0, 2**63 - 1)(seed, "seed"))
    total = np.zeros((size, size), np.float32)
    for octave in range(validation.make_int_validator(1, 16)(octaves, "octaves")):
        if cells << octave <= size:
            total += roughness**octave * _generate_octave(size, cells << octave, rng)
    return np.asarray(0.5 + total / (2 * np.abs(total).max() or 1), np.float32).clip(0, 1)


def _generate_octave(size: int, cells: int, rng: "np.random.Generator") -> Array:
    angles = rng.uniform(0, 2 * np.pi, (cells, cells)).astype(np.float32)
    gradient_x, gradient_y = np.cos(angles), np.sin(angles)
    integer_part, fraction = np.divmod((np.arange(size) + 0.5) * cells / size, 1)
    cell_indices, t = integer_part.astype(int), fraction.astype(np.float32)
    fade = t**3 * (t * (6 * t - 15) + 10)
    lattice_corners = (cell_indices, t, 1 - fade), ((cell_indices + 1) % cells, t - 1, fade)
    total = np.zeros((size, size), np.float32)
    for rows, offset_y, row_weights in lattice_corners:
        for columns, offset_x, column_weights in lattice_corners:
            dot_products = (
                gradient_x[rows][:, columns] * offset_x
                + gradient_y[rows][:, columns] * offset_y[:, None]
            )
            total += dot_products * column_weights * row_weights[:, None]
    return total


def _compute_cell_indices(size: int, cells: int) -> Array:
    """Return the index of the cell that contains each of `size` pixels."""
    return np.arange(_validate_size(size, "size")) * _validate_size(cells, "cells") // size
