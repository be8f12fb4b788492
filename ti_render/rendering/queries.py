"""Ray queries against a scene: for lidar, picking or line of sight."""

import functools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ti_render.backend import runtime
from ti_render.backend.transfer import allocate_array, download_arrays
from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.device_scene import layout
from ti_render.device_scene.frame_uniforms import pack_camera_uniforms
from ti_render.device_scene.tables import SceneTables, get_or_create_scene_tables
from ti_render.film.aovs import HitAOVArrays
from ti_render.rendering.aovs.positions import is_far_from_origin
from ti_render.scene.cameras.models import Lens
from ti_render.scene.scene import Scene
from ti_render.trace.bvh import nodes
from ti_render.trace.passes.ray_casting import RayCastParameters
from ti_render.trace.passes.ray_launch import RayCaster

_PLACEHOLDER_LENS = Lens(np.eye(4)[[0, 1, 3]], None, None)
_MIN_DIRECTION_LENGTH = np.float32(1e-20)  # that a kernel can safely normalise
_HIT_OUTPUTS = ("distance", "label", "instance", "triangle", "barycentric")
_SURFACE_OUTPUTS = ("position", "normal", "albedo", "uv")
_validate_output_name = validation.make_choice_validator(*_HIT_OUTPUTS, *_SURFACE_OUTPUTS)


@dataclass(frozen=True, eq=False)
class RayHits:
    """The closest hit of each ray.

    Arrays have the rays' leading axes, and values as in a `Frame`.
    """

    distance: Array
    """float32; 0 for a miss."""
    label: Array
    instance: Array
    triangle: Array
    barycentric: Array
    _surface_outputs: dict[str, Array] = field(default_factory=dict, repr=False)

    @property
    def mask(self) -> Array:
        """Whether each ray hit anything."""
        return np.asarray(self.instance >= 0)

    @property
    def position(self) -> Array:
        """[..., 3] in world space. It is 0 for a miss, as are the next three."""
        return self._get_surface_output("position")

    @property
    def normal(self) -> Array:
        """[..., 3] float32: the unit shading normal in world space, on the side that was hit."""
        return self._get_surface_output("normal")

    @property
    def albedo(self) -> Array:
        """[..., 3] float32: the surface's linear base colour, without lighting."""
        return self._get_surface_output("albedo")

    @property
    def uv(self) -> Array:
        """[..., 2] float32."""
        return self._get_surface_output("uv")

    def _get_surface_output(self, name: str) -> Array:
        if name not in self._surface_outputs:
            requested = (*self._surface_outputs, name)
            raise Error(f"these hits have no {name}: ask for it with outputs={requested!r}")
        return self._surface_outputs[name]


def cast_rays(
    scene: Scene,
    origins: ArrayLike,
    directions: ArrayLike,
    near: float = 0.0,
    far: ArrayLike = math.inf,
    *,
    outputs: Iterable[str] = (),
) -> RayHits:
    """Find the first surface along each ray, between the distances `near` and `far`.

    `origins` and `directions` are [..., 3] and `far` is [...]; they broadcast against each other.
    Directions may have any length. Rays hit both sides of every triangle and sphere that passes
    the alpha test, glass included. They miss points, lines and shadow catchers.

    `outputs` adds any of `position`, `normal`, `albedo` and `uv` to the result.
    """
    items = validation.validate_bounded_list(
        [outputs] if isinstance(outputs, str) else outputs, "outputs"
    )
    names = {*_HIT_OUTPUTS, *(_validate_output_name(item, "outputs") for item in items)}
    arrays = _run_ray_query(scene, origins, directions, near, far, nodes.SCATTERED_RAY, names)
    surface_outputs = {name: arrays[name] for name in _SURFACE_OUTPUTS if name in names}
    return RayHits(
        **{name: arrays[name] for name in _HIT_OUTPUTS}, _surface_outputs=surface_outputs
    )


def occluded(
    scene: Scene,
    origins: ArrayLike,
    directions: ArrayLike,
    near: float = 0.0,
    far: ArrayLike = math.inf,
) -> Array:
    """Whether each ray hits anything: like `cast_rays(...).mask`, but faster."""
    arrays = _run_ray_query(scene, origins, directions, near, far, nodes.ANY_HIT_RAY, ["instance"])
    return np.asarray(arrays["instance"] >= 0)


def _run_ray_query(
    scene: Scene,
    origins: ArrayLike,
    directions: ArrayLike,
    near: float,
    far: ArrayLike,
    kind: int,
    names: Collection[str],
) -> dict[str, Array]:
    validation.make_type_validator(Scene)(scene, "scene").refresh()
    ray_origins = validation.validate_points(origins, "origins")
    ray_directions = validation.validate_points(directions, "directions")
    ray_fars = np.minimum(
        validation.validate_numeric_array(far, "far"), MAX_MAGNITUDE / 2, dtype=np.float64
    )[..., None]
    for name, values in (
        ("origins", ray_origins),
        ("directions", ray_directions),
        ("far", ray_fars),
    ):
        validation.check_finite(values, name)
    is_short = (ray_directions < _MIN_DIRECTION_LENGTH) & (ray_directions > -_MIN_DIRECTION_LENGTH)
    if (is_short[..., 0] & is_short[..., 1] & is_short[..., 2]).any():
        lengths = np.abs(ray_directions, dtype=np.float64).max(axis=-1, keepdims=True)
        if not lengths.all():
            index = tuple(np.argwhere(lengths[..., 0] == 0)[0].tolist())
            raise Error(f"directions holds a zero vector, at index {index}")
        ray_directions = ray_directions / lengths
    try:
        shape = np.broadcast_shapes(ray_origins.shape, ray_directions.shape, ray_fars.shape)[:-1]
    except ValueError:
        shapes = f"{ray_origins.shape}, {ray_directions.shape} and {ray_fars.shape[:-1]}"
        raise Error(
            f"origins, directions and far have shapes that do not match: {shapes}"
        ) from None
    params = RayCastParameters.zeros()
    params["kind"] = kind
    params["only_node_id"] = -1
    params["near"] = validation.make_float_validator()(near, "near")
    with runtime.acquire_device() as device:
        tables = get_or_create_scene_tables(device, scene.placement(), is_rasterized=False)
        device_origin = tables.get_or_compute("anchor", lambda: _choose_device_origin(tables))
        view, _ = pack_camera_uniforms(
            transforms.transform(-device_origin), _PLACEHOLDER_LENS, (1, 1)
        )
        rays = [
            _flatten_ray_values(each, shape)
            for each in (
                ray_origins - device_origin if device_origin.any() else ray_origins,
                ray_directions,
                ray_fars,
            )
        ]
        caster = RayCaster(tables, tables.features, view, device_origin)
        arrays = _cast_and_download(caster, params, rays, math.prod(shape), names, device_origin)
    return {name: arrays[name].reshape((*shape, *arrays[name].shape[1:])) for name in names}


def _cast_and_download(
    caster: RayCaster,
    params: Array,
    rays: list[Array],
    ray_count: int,
    names: Collection[str],
    device_origin: Array,
) -> dict[str, Array]:
    """Return a row per ray for each of `names`."""
    tables, device_names = caster.tables, {*names}
    if needs_float64 := "position" in names and is_far_from_origin(tables):
        device_names = device_names - {"position"} | {"relative_position"}
    is_sphere_shape = "normal" in names and tables.shape_rows["kind"] == layout.SPHERES
    if has_sphere_normals := np.any(is_sphere_shape):
        device_names.add("source")
    allocate = functools.partial(allocate_array, tables.device)
    hits = HitAOVArrays.allocate(device_names, (ray_count, 1), allocate)
    if any(name in names for name in _SURFACE_OUTPUTS):
        hits = hits._replace(material_features=tables.features)
    caster.cast(params, hits, rays)
    arrays = {name: rows[0] for name, rows in download_arrays(tables.device, hits.arrays).items()}
    if needs_float64:
        is_hit = arrays["instance"][:, None] >= 0
        arrays["position"] = np.where(is_hit, arrays["relative_position"] + device_origin, 0)
    if has_sphere_normals:  # the kernel orients them to a camera, which these rays do not have
        is_sphere = np.take(is_sphere_shape, tables.instance_rows["shape"])[arrays["source"][:, 0]]
        is_reversed = is_sphere & (np.einsum("ij,ij->i", arrays["normal"], rays[1]) > 0)
        arrays["normal"][is_reversed] *= -1
    return arrays


def _flatten_ray_values(values: Array, shape: tuple[int, ...]) -> Array:
    """Return float32 rows: one per ray, or a single row if all rays share it."""
    width = values.shape[-1]
    broadcast = values if values.size == width else np.broadcast_to(values, (*shape, width))
    return np.ascontiguousarray(broadcast, np.float32).reshape(-1, width)


def _choose_device_origin(tables: SceneTables) -> Array:
    """Return the device's origin in world space: zero, unless the scene is far from it."""
    corners = tables.compute_instance_boxes().compute_corners(slice(None))
    if not len(corners):
        return np.zeros(3)
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return np.asarray(centre * (np.abs(centre).max() > np.ptp(corners, axis=0).max()))
