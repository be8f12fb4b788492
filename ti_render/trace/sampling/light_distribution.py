"""Builds the discrete distributions from which the path tracer samples lights."""

import math
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import I32
from ti_render.core.color import decode_srgb
from ti_render.core.validation import Array
from ti_render.device_scene.layout import ABSENT
from ti_render.device_scene.tables import SceneTables
from ti_render.lighting import prefilter
from ti_render.lighting.scene_lighting import SceneLighting
from ti_render.lighting.world_lights import WorldLight
from ti_render.scene.environment import Environment
from ti_render.scene.materials import Material
from ti_render.trace.sampling.emitter_chunks import divide_emitters
from ti_render.trace.sampling.light_tree import LocalLight, build_light_tree

ENVIRONMENT_SOURCE = -1  # a source index >= 0 is an emissive instance; below -1, a punctual light
_MIN_GROUP_PROBABILITY = 0.2  # of the local and of the distant sources, if both exist
_MAX_ENVIRONMENT_SIZE = 512
_MAX_SPOT_ANGLE = math.radians(80)  # the light tree treats a wider spot light as a point light

LightSource = Record(
    source=I32,
    leaf=I32,  # in the light tree; ABSENT if it is not there
    first_primitive=I32,  # this field and the next two are for a chunk of an emitter
    primitive_count=I32,
    cdf_start=I32,  # the first word of the CDF over its primitives' areas
)


class LightDistribution(NamedTuple):
    """The light sampling tables.

    `words` holds, in order: the CDF over sources by power, with distant ones first; their
    `LightSource` rows; the environment's marginal CDF over rows and each row's conditional CDF; the
    light tree; and each emitter chunk's CDF over areas. Every CDF runs from 0 to 1.

    `parameters` has values for the `TraceParameters` fields of the same names.
    """

    words: Array
    parameters: dict[str, Any]


def build_light_distribution(
    tables: SceneTables,
    lighting: SceneLighting,
    world_matrices: Array,
    origin: Array,
    trace_instances: Array,
) -> LightDistribution:
    """Build the tables, and set `first_light_source` in `trace_instances`.

    `world_matrices` has each instance's, and `origin` is the world position of the device's origin.
    """
    radiances = np.zeros(len(tables.materials))
    for index in np.flatnonzero(tables.material_rows["emission"].any(axis=1)).tolist():
        radiances[index] = _estimate_mean_emission(tables.materials[index])
    chunks, world_lights = divide_emitters(tables, world_matrices, radiances), lighting.world_lights
    is_local = np.array([light.position_homogeneous[3] != 0 for light in world_lights], bool)
    irradiances = np.array([sum(light.intensity) / 3 for light in world_lights])[~is_local]
    punctual_sources = ENVIRONMENT_SOURCE - 1 - np.arange(len(world_lights))
    distant_sources, cells = punctual_sources[~is_local], _NO_ENVIRONMENT
    if lighting.environment is not None:
        cells = _get_environment_distribution(lighting.environment, float(lighting.ambient.mean()))
        # Approximate irradiance when facing its bright side.
        irradiances = np.append(cells.total_weight / 2, irradiances)
        distant_sources = np.append(ENVIRONMENT_SOURCE, distant_sources)
    punctual_lights = [_describe_light(light) for light in compress(world_lights, is_local)]
    local_lights = np.concatenate([np.array(punctual_lights, LocalLight), chunks.lights])
    fluxes, tree = local_lights["flux"], build_light_tree(local_lights)
    source_cdf = _compute_cdf(
        _compute_source_weights(
            np.append(0 * irradiances, fluxes), np.append(irradiances, 0 * fluxes), tables
        )
    )

    rows = LightSource.zeros(len(irradiances) + len(fluxes))
    first_chunk = len(rows) - len(chunks.instances)
    parts = [source_cdf, rows, cells.marginal_cdf, cells.conditional_cdfs, tree.words]
    starts = np.cumsum([0, *(part.nbytes // 4 for part in parts)])
    rows["source"] = np.concatenate([distant_sources, punctual_sources[is_local], chunks.instances])
    rows["leaf"] = np.append(np.full(len(irradiances), ABSENT), tree.leaves)
    chunk_rows = rows[first_chunk:]
    chunk_rows["first_primitive"] = chunks.first_primitives
    chunk_rows["primitive_count"] = chunks.sizes
    chunk_rows["cdf_start"] = starts[-1] + chunks.cdf_offsets
    first_chunks = np.flatnonzero(chunks.first_primitives == 0)
    trace_instances["first_light_source"] = ABSENT
    trace_instances["first_light_source"][chunks.instances[first_chunks]] = (
        first_chunk + first_chunks
    )
    parameters = {
        "source_count": len(rows) if source_cdf[-1] else 0,
        "distant_source_count": len(irradiances),
        "distant_probability": source_cdf[len(irradiances)],
        "has_emitters": len(chunks.instances) > 0,
        "environment_probability": 0 if lighting.environment is None else source_cdf[1],
        "environment_start": starts[2],
        "environment_size": len(cells.conditional_cdfs),
        "light_tree_start": starts[4],
        "light_tree_origin": tree.origin - origin,
        "light_level_count": tree.level_count,
        "light_level_bits": tree.level_bits,
    }
    words = np.concatenate([as_words(part) for part in (*parts, *map(_compute_cdf, chunks.areas))])
    return LightDistribution(words, parameters)


def _describe_light(light: WorldLight) -> tuple[Any, ...]:
    """Return the `LocalLight` row of a point or spot light."""
    axis: tuple[float, ...] = (0.0, 0.0, 0.0)
    cone_cosine, solid_angle = 0.0, 4 * math.pi
    if light.cone is not None:
        solid_angle = math.pi * (2 - math.cos(light.cone[1]) - math.cos(light.cone[2]))
        if light.cone[2] <= _MAX_SPOT_ANGLE:
            axis, cone_cosine = light.cone[0], math.cos(light.cone[2])
    flux = sum(light.intensity) / 3 * solid_angle
    return light.position_homogeneous[:3], 0.0, flux, axis, 0.0, cone_cosine


def _compute_source_weights(fluxes: Array, irradiances: Array, tables: SceneTables) -> Array:
    """Weight sources by power. A distant source's power is estimated from the scene's extent."""
    if not (fluxes.any() and irradiances.any()):
        return np.asarray(fluxes + irradiances)
    extent = (
        np.ptp(tables.compute_instance_boxes().compute_corners(slice(None)), axis=0)
        if len(tables.translations)
        else 0
    )
    local_probability = fluxes.sum() / (
        fluxes.sum() + irradiances.sum() * np.sum(np.square(extent)) / 4
    )
    local_probability = np.clip(
        local_probability, _MIN_GROUP_PROBABILITY, 1 - _MIN_GROUP_PROBABILITY
    )
    return np.asarray(
        fluxes * (local_probability / fluxes.sum())
        + irradiances * ((1 - local_probability) / irradiances.sum())
    )


def _compute_cdf(weights: Array) -> Array:
    """Return the CDF along the last axis, from 0 to 1; all zeros if `weights` sum to 0."""
    totals = np.cumsum(np.insert(weights, 0, 0, axis=-1), axis=-1, dtype=np.float64)
    return np.asarray(totals / np.maximum(totals[..., -1:], 1e-300), np.float32)


def _estimate_mean_emission(material: Material) -> float:
    """Return the approximate mean emitted radiance, summed over both sides."""
    mean = float(vars(material)["emission"].mean()) * (1 + material.double_sided)
    if (texture := material.get_textures().get("emission_texture")) is not None:
        step = max(len(texture.pixels) // 64, 1)
        texels = np.atleast_3d(texture.pixels[::step, ::step])[..., :3]
        linear = (
            texels if texels.dtype.kind == "f" else decode_srgb(texels / np.iinfo(texels.dtype).max)
        )
        mean *= float(linear.mean()) + 1e-4
    return mean


_environment_cache: WeakKeyDictionary[Environment, tuple[Array, Array, Array]] = WeakKeyDictionary()


class _EnvironmentDistribution(NamedTuple):
    total_weight: float
    marginal_cdf: Array
    conditional_cdfs: Array

    @classmethod
    def from_weights(cls, weights: Array) -> "_EnvironmentDistribution":
        return cls(weights.sum(), _compute_cdf(weights.sum(axis=1)), _compute_cdf(weights))


_NO_ENVIRONMENT = _EnvironmentDistribution.from_weights(np.zeros((0, 0)))
_distribution_cache: WeakKeyDictionary[Environment, tuple[object, _EnvironmentDistribution]] = (
    WeakKeyDictionary()
)


def _get_environment_distribution(
    environment: Environment, ambient: float
) -> _EnvironmentDistribution:
    key = environment.revision, ambient
    if environment not in _distribution_cache or _distribution_cache[environment][0] != key:
        weights = _compute_environment_weights(environment, ambient)
        _distribution_cache[environment] = key, _EnvironmentDistribution.from_weights(weights)
    return _distribution_cache[environment][1]


def _compute_environment_weights(environment: Environment, ambient: float) -> Array:
    """Return radiance times solid angle for each cell of an octahedral map."""
    if (
        environment not in _environment_cache
        or _environment_cache[environment][0] is not environment.pixels
    ):
        side = min(max(len(environment.pixels), 16), _MAX_ENVIRONMENT_SIZE)
        grey = prefilter.convert_to_octahedral(environment.pixels, side).mean(axis=2)[1:-1, 1:-1]
        _environment_cache[environment] = (
            environment.pixels,
            grey,
            prefilter.compute_texel_solid_angles(side),
        )
    _, grey, solid_angles = _environment_cache[environment]
    return np.asarray((grey * environment.intensity + ambient) * solid_angles)
