"""`PhongMaterial`'s lighting in PyTorch, so that lights and materials get gradients."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.diff.arguments import convert_to_color, convert_to_floats
from ti_render.lighting.world_lights import WorldLight, transform_light_to_world
from ti_render.scene.lights import Light

_MIN_LENGTH = 1e-18  # its square is still a normal float32
_MIN_DISTANCE_SQUARED = 1e-12  # the gradient divides by its square


class TensorLight(NamedTuple):
    """A light for `render`, whose values may be tensors. Give `direction` or `position`.

    Attributes:
        direction: 3 or Nx3: where a directional light's rays travel.
        position: 3 or Nx3: where a point light is.
        intensity: One number, 3 or Nx3: the irradiance, for a point light at distance 1.
    """

    direction: Any = None
    position: Any = None
    intensity: Any = math.pi


class PreparedLight(NamedTuple):
    """`vector` is a position if `w` is 1, else a direction towards the light. Tensors are Nx3."""

    vector: Tensor
    w: float
    intensity: Tensor
    world_light: WorldLight | None = None  # for its range and its cone
    has_view_axis: bool = False  # whether the caller gave an Nx3 value, even with N = 1


def prepare_lights(
    lights: Light | TensorLight | Iterable[Light | TensorLight], torch_device: torch.device
) -> list[PreparedLight]:
    light_list = [lights] if isinstance(lights, Light | TensorLight) else lights
    return [
        _prepare_light(light, f"lights[{index}]", torch_device)
        for index, light in enumerate(validation.validate_bounded_list(light_list, "lights"))
    ]


def _prepare_light(light: Any, name: str, torch_device: torch.device) -> PreparedLight:
    def convert_vector(value: Any, field: str) -> Tensor:
        return convert_to_floats(value, f"{name}.{field}", torch_device, (3,), ("N", 3))

    if isinstance(light, Light):
        world_light = transform_light_to_world(light, np.eye(4))
        *vector, w = world_light.position_homogeneous
        intensity = convert_vector(world_light.intensity, "intensity")[None]
        return PreparedLight(convert_vector(vector, "position")[None], w, intensity, world_light)
    if not isinstance(light, TensorLight):
        description = validation.describe_value(light)
        raise Error(f"{name} must be a tr.Light or a dr.TensorLight, not {description}")
    if (light.direction is None) == (light.position is None):
        raise Error(f"{name} must have either a direction or a position")
    intensity = convert_to_color(light.intensity, f"{name}.intensity", torch_device, ("N", 3))
    is_point = light.position is not None
    if is_point:
        values = convert_vector(light.position, "position")
    else:
        values = -normalize(convert_vector(light.direction, "direction"), dim=-1, eps=_MIN_LENGTH)
    return PreparedLight(
        values.reshape(-1, 3),
        float(is_point),
        intensity.reshape(-1, 3),
        has_view_axis=max(values.ndim, intensity.ndim) > 1,
    )


class SurfaceImages(NamedTuple):
    """NxHxWx3 images in world space. `normal` and `to_eye` have length 1."""

    position: Tensor
    normal: Tensor
    to_eye: Tensor
    color: Tensor


def compute_reflected_light(
    surface: SurfaceImages, light: PreparedLight, specular: Tensor | None, shininess: Tensor
) -> Tensor:
    """Return the radiance towards the eye: Lambert's term plus Blinn's normalised highlight."""
    to_light, irradiance = light.vector[:, None, None], light.intensity[:, None, None]
    if light.w:
        offset = to_light - surface.position
        distance_squared = _dot(offset, offset).clamp(min=_MIN_DISTANCE_SQUARED)
        to_light = offset * distance_squared.rsqrt()
        irradiance = irradiance / distance_squared
        if light.world_light is not None:
            irradiance = irradiance * _compute_window(light.world_light, to_light, distance_squared)
    brdf = surface.color
    if specular is not None:
        cosine = _dot(surface.normal, normalize(to_light + surface.to_eye, dim=-1))
        brdf = brdf + specular * (shininess + 8) / 8 * cosine.clamp(_MIN_LENGTH, 1) ** shininess
    return brdf * (irradiance * _dot(surface.normal, to_light).clamp(min=0) / math.pi)


def _compute_window(light: WorldLight, to_light: Tensor, distance_squared: Tensor) -> Tensor:
    """Return the attenuation by a light's range and cone, as in KHR_lights_punctual."""
    window = torch.ones_like(distance_squared)
    if light.range:
        window = (1 - (distance_squared / light.range**2) ** 2).clamp(min=0)
    if light.cone is not None:
        axis, inner, outer = light.cone
        cosine = -_dot(to_light, to_light.new_tensor(axis))
        ramp = (cosine - math.cos(outer)) / max(math.cos(inner) - math.cos(outer), 1e-6)
        window = window * ramp.clamp(0, 1) ** 2
    return window


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=-1, keepdim=True)
