"""Converts `<sampler>` elements to curves, and evaluates animated transforms and weights."""

from typing import NamedTuple

import numpy as np

from ti_render.core import transforms
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.interchange.collada.document import (
    Document,
    Element,
    describe_element,
    parse_numbers,
)
from ti_render.io.interchange.collada.transforms import convert_transform
from ti_render.scene.animation.keyframes import Keyframes

_SPLINE_STEPS = 16  # linear pieces for each Bezier or Hermite segment
_SAMPLE_BYTES = 64


class ComponentCurve(NamedTuple):
    """Keyframes for the consecutive values of an element from index `start` on."""

    start: int
    keyframes: Keyframes


class AnimatedValues(NamedTuple):
    """The numbers in an element, of which `curves` replace some. Times begin at `start_time`."""

    rest_values: Array
    curves: tuple[ComponentCurve, ...] = ()
    start_time: float = 0.0
    end_time: float = np.inf

    def evaluate(self, time: float) -> Array:
        values = self.rest_values.copy()
        time = min(max(time, 0) + self.start_time, self.end_time)
        for start, keyframes in self.curves:
            is_matrix = keyframes.values.shape[1] == 16
            value = _interpolate_matrix(keyframes, time) if is_matrix else keyframes.evaluate(time)
            values[start : start + len(value)] = value
        return values


class TransformCurve(NamedTuple):
    """The matrix of a `<node>`: the product of its (tag, values) transform elements."""

    elements: tuple[tuple[str, AnimatedValues], ...]

    def evaluate(self, time: float) -> Array:
        matrix = np.eye(4)
        for tag, values in self.elements:
            matrix = matrix @ convert_transform(tag, values.evaluate(time))
        return matrix


def _interpolate_matrix(keyframes: Keyframes, time: float) -> Array:
    """Rotate along an arc: interpolating the elements would shrink the node between keys."""
    times, index = keyframes.times, int(keyframes.times.searchsorted(time, side="right"))
    linear = keyframes.evaluate(time).reshape(4, 4)
    if not 0 < index < len(times):
        return linear.ravel()
    t = (time - times[index - 1]) / (times[index] - times[index - 1])
    keys = keyframes.values[index - 1 : index + 1].reshape(2, 4, 4)
    rotations = [transforms.decompose_rotation_scale(key)[0] for key in keys]
    first, second = (each.matrix.T @ key[:3, :3] for each, key in zip(rotations, keys, strict=True))
    linear[:3, :3] = rotations[0].slerp(rotations[1], t).matrix @ (first + t * (second - first))
    return linear.ravel()


def read_sampler(document: Document, sampler: Element) -> list[ComponentCurve]:
    """Return piecewise linear curves, whose `start` counts from the sampler's first output."""
    sources = {
        each.get("semantic"): document.find_element(each.get("source"), "source")
        for each in sampler.iterchildren("input")
    }
    times, outputs = (_read_floats(document, sources.get(name)) for name in ("INPUT", "OUTPUT"))
    if (
        not len(times)
        or not len(outputs)
        or len(outputs) % len(times)
        or (np.diff(times) < 0).any()
    ):
        raise Error(f"{describe_element(sampler)} needs ascending times, and outputs for each")
    values, names = outputs.reshape(len(times), -1), sources.get("INTERPOLATION")
    modes = ("" if names is None else names.findtext("Name_array", "")).split() or ["LINEAR"]
    segment_modes = np.array([*modes, *modes[-1:] * len(times)][: len(times) - 1], object)
    is_step = segment_modes == "STEP"
    is_spline = (segment_modes == "BEZIER") | (segment_modes == "HERMITE")
    tangents = [_read_floats(document, sources.get(name)) for name in ("OUT_TANGENT", "IN_TANGENT")]
    has_tangents = {len(each) for each in tangents} in ({values.size}, {2 * values.size})
    if not (is_spline.any() and has_tangents) or values.shape[1] == 16:
        # A step holds its value until the next key's time.
        rows = np.flatnonzero(is_step)
        times = np.insert(times, rows + 1, times[rows + 1])
        values = np.insert(values, rows + 1, values[rows], axis=0)
        return [ComponentCurve(0, Keyframes(times, values, "LINEAR", False))]
    document.budget.reserve(_SAMPLE_BYTES * _SPLINE_STEPS * values.size, "an animation")
    outgoing, incoming = (each.reshape(*values.shape, -1) for each in tangents)
    return [
        ComponentCurve(
            k, _sample_spline(times, values[:, k], outgoing[:, k], incoming[:, k], segment_modes)
        )
        for k in range(values.shape[1])
    ]


def _read_floats(document: Document, source: Element | None) -> Array:
    array = None if source is None else source.find("float_array")
    if array is None:
        return np.empty(0)
    document.budget.reserve(_SAMPLE_BYTES * len(array.text), "an animation")
    return parse_numbers(array)


def _sample_spline(
    times: Array, values: Array, outgoing: Array, incoming: Array, modes: Array
) -> Keyframes:
    """Tangents are Kx2 (time, value), or Kx1 values whose times divide a segment into thirds."""
    keys = np.column_stack([times, values])
    starts, ends = keys[:-1], keys[1:]
    first, second = starts + (ends - starts) / 3, ends - (ends - starts) / 3
    columns = slice(2 - outgoing.shape[1], 2)
    is_bezier, is_hermite, is_step = modes == "BEZIER", modes == "HERMITE", modes == "STEP"
    first[is_bezier, columns] = outgoing[:-1][is_bezier]
    second[is_bezier, columns] = incoming[1:][is_bezier]
    first[is_hermite, columns] = (starts[:, columns] + outgoing[:-1] / 3)[is_hermite]
    second[is_hermite, columns] = (ends[:, columns] - incoming[1:] / 3)[is_hermite]
    s = np.linspace(0, 1, _SPLINE_STEPS + 1)[:, None]
    weights = np.hstack([(1 - s) ** 3, 3 * s * (1 - s) ** 2, 3 * s**2 * (1 - s), s**3])
    points = weights @ np.stack([starts, first, second, ends], axis=1)
    points[..., 0] = points[..., 0].clip(starts[:, :1], ends[:, :1])
    points[is_step, :, 1] = starts[is_step, 1:]
    points = np.vstack([*points, keys[-1:]])
    return Keyframes(np.maximum.accumulate(points[:, 0]), points[:, 1:], "LINEAR", False)
