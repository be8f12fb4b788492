"""`render`: one call from a camera and a mesh's tensors to images, in ti_render's conventions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.diff import antialiasing, phong, texturing
from ti_render.diff.arguments import (
    convert_to_color,
    convert_to_floats,
    convert_to_indices,
    convert_to_linear,
)
from ti_render.diff.cameras import CameraTensors, check_view_counts, convert_cameras
from ti_render.diff.contexts import RasterizeCudaContext
from ti_render.diff.interpolation import interpolate
from ti_render.diff.phong import TensorLight
from ti_render.diff.rasterization import rasterize
from ti_render.scene.cameras.models import Camera
from ti_render.scene.lights import Light

_POINT_SHAPES = ("V", 3), ("N", "V", 3)
_validate_shading = validation.make_choice_validator("phong", "flat")


class TensorFrame(NamedTuple):
    """The images from `render`, top row first. They lead with N if any argument does.

    Attributes:
        radiance: HxWx3 linear colour, over the background.
        depth: HxW, along the camera's axis; 0 on the background.
        mask: HxW: 1 on the mesh, and 0 on the background.
    """

    radiance: Tensor
    depth: Tensor
    mask: Tensor


def render(
    camera: Camera | Iterable[Camera],
    vertices: Any,
    triangles: Any,
    size: Size | None = None,
    *,
    colors: Any = 1.0,
    texture: Any = None,
    uvs: Any = None,
    uv_triangles: Any = None,
    normals: Any = None,
    shading: str = "phong",
    lights: Light | TensorLight | Iterable[Light | TensorLight] = (),
    ambient: Any = None,
    specular: Any = None,
    shininess: Any = 32.0,
    background: Any = 0.0,
    camera_from_world: Any = None,
    K: Any = None,
    antialias: bool = False,
) -> TensorFrame:
    """Render a mesh with a `PhongMaterial` and no shadows. Every float tensor gets a gradient.

    Arrays may also be NumPy's or lists. Results are on the device of `vertices`. An argument that
    leads with N has a value for each view.

    Args:
        camera: A `Camera`, a list of them or a `CameraBatch`, without lens distortion.
        vertices: Vx3 or NxVx3, in world space. `triangles` is Tx3.
        size: (width, height); by default the camera's.
        colors: One colour, Vx3 or NxVx3. It multiplies `texture`.
        texture: HxWx3 or NxHxWx3, top row first, which repeats and is filtered trilinearly.
        uvs: Ux2 or NxUx2, indexed by `uv_triangles`, which defaults to `triangles`.
        normals: Vx3 or NxVx3. By default, the area-weighted mean of each vertex's triangles.
        shading: `phong` interpolates normals, and `flat` uses each triangle's.
        lights: Directional, point and spot lights, and `TensorLight`s.
        ambient: One colour or Nx3. By default 0, or 1 if there are no lights.
        specular, shininess: As in `PhongMaterial`. By default there is no highlight.
        background: One colour, HxWx3 or NxHxWx3.
        camera_from_world: 4x4, 3x4 or N of either, in OpenCV's axes; replaces the camera's pose.
        K: 3x3 or Nx3x3, for the camera's own size if it has one; replaces its intrinsics.
        antialias: Blend `radiance` and `mask` at silhouettes, with `antialias`. Otherwise they stay
            sharp, and `attach_edge_gradients` provides their gradients.
    """
    is_flat = _validate_shading(shading, "shading") == "flat"
    validation.validate_bool(antialias, "antialias")
    device = vertices.device if isinstance(vertices, Tensor) else torch.get_default_device()
    views = _ViewCounter(has_view_axis=not isinstance(camera, Camera))
    points = convert_to_floats(vertices, "vertices", device, *_POINT_SHAPES)
    points = views.add("vertices", points, 2)
    vertex_count = points.shape[1]
    per_vertex = (vertex_count, 3), ("N", vertex_count, 3)
    tri = convert_to_indices(triangles, "triangles", device, vertex_count, "vertices")
    cameras = convert_cameras(camera, size, camera_from_world, K, device)
    views.add_cameras(cameras, camera_from_world, K)
    prepared_lights = phong.prepare_lights(lights, device)
    views.add_lights(prepared_lights)
    ambient = float(not prepared_lights) if ambient is None else ambient
    ambient = views.add("ambient", convert_to_color(ambient, "ambient", device, ("N", 3)), 1)
    colors = convert_to_color(colors, "colors", device, *per_vertex)
    if colors.ndim > 1:
        colors = views.add("colors", colors, 2)
    if normals is not None:
        normals = views.add(
            "normals", convert_to_floats(normals, "normals", device, *per_vertex), 2
        )
    image_shape = (*cameras.size[::-1], 3)
    background = convert_to_color(
        background, "background", device, image_shape, ("N", *image_shape)
    )
    background = views.add("background", background, 3) if background.ndim > 1 else background
    if texture is not None:
        if uvs is None:
            raise Error("texture needs uvs")
        texture = convert_to_linear(texture, "texture", device, ("H", "W", 3), ("N", "H", "W", 3))
        texture = views.add("texture", texture, 3)
        uvs = views.add("uvs", convert_to_floats(uvs, "uvs", device, ("U", 2), ("N", "U", 2)), 2)
        name, indices = (
            ("triangles", tri) if uv_triangles is None else ("uv_triangles", uv_triangles)
        )
        uv_triangles = convert_to_indices(indices, name, device, uvs.shape[1], "uvs", len(tri))

    # Only `rasterize` sees NaN, to drop triangles. Elsewhere it would reach normals and gradients.
    is_finite = points.isfinite().all(dim=-1, keepdim=True)
    points = torch.where(is_finite, points, 0)
    pos, depths = cameras.project(points.expand(views.resolve_count(), -1, -1))
    pos = torch.where(is_finite, pos, torch.nan)
    context = RasterizeCudaContext()
    context.output_db = texture is not None
    rast, rast_db = rasterize(context, pos, tri, cameras.size[::-1])
    depth = interpolate(depths[..., None], rast, tri)[0]
    if cameras.has_far:  # if the nearest surface is beyond `far`, so are the others
        is_before_far = depth <= cameras.far[..., None, None]
        rast, depth = rast * is_before_far, depth * is_before_far
    color = interpolate(colors, rast, tri)[0] if colors.ndim > 1 else colors
    if texture is not None:
        uv, uv_da = interpolate(uvs, rast, uv_triangles, rast_db, "all")
        color = color * texturing.texture(texture, uv, uv_da)
    radiance = color * ambient[:, None, None]
    if prepared_lights:
        geometry = _interpolate_geometry(cameras, points, is_finite, normals, is_flat, rast, tri)
        surface = phong.SurfaceImages(*geometry, color)
        specular = None if specular is None else convert_to_color(specular, "specular", device)
        shininess = convert_to_floats(shininess, "shininess", device, ())
        for light in prepared_lights:
            radiance = radiance + phong.compute_reflected_light(surface, light, specular, shininess)
    is_covered = rast[..., 3:] > 0
    image = torch.cat([torch.where(is_covered, radiance, background), is_covered.float()], dim=-1)
    if antialias:  # a blend of two depths would be a point on neither surface
        image = antialiasing.antialias(image, rast, pos, tri)
        depth = antialiasing.attach_edge_gradients(depth, rast, pos, tri)
    else:
        image = antialiasing.attach_edge_gradients(torch.cat([image, depth], -1), rast, pos, tri)
        depth = image[..., 4:]
    outputs = image[..., :3], depth[..., 0], image[..., 3]
    return TensorFrame(*(each if views.has_view_axis else each[0] for each in outputs))


class _ViewCounter:
    """Collects the lengths of the arguments' view axes."""

    def __init__(self, has_view_axis: bool) -> None:
        self.has_view_axis = has_view_axis
        self._counts: dict[str, int] = {}

    def add(self, name: str, values: Tensor, item_rank: int) -> Tensor:
        """Return `values` with a view axis, of length 1 if it had none."""
        self.has_view_axis |= values.ndim > item_rank
        values = values if values.ndim > item_rank else values[None]
        self._counts[name] = len(values)
        return values

    def add_cameras(self, cameras: CameraTensors, camera_from_world: Any, K: Any) -> None:
        self._counts["camera"] = len(cameras.near)
        for name, argument, values in (
            ("camera_from_world", camera_from_world, cameras.camera_from_world),
            ("K", K, cameras.ndc_from_camera),
        ):
            if argument is not None:
                self._counts[name] = len(values)
                self.has_view_axis |= np.ndim(argument) == 3

    def add_lights(self, lights: list[phong.PreparedLight]) -> None:
        for index, light in enumerate(lights):
            self._counts[f"lights[{index}]"] = len(light.vector)
            self._counts[f"lights[{index}].intensity"] = len(light.intensity)
            self.has_view_axis |= light.has_view_axis

    def resolve_count(self) -> int:
        view_count = check_view_counts(**self._counts)
        self.has_view_axis |= view_count != 1
        return view_count


def _interpolate_geometry(
    cameras: CameraTensors,
    points: Tensor,
    is_finite: Tensor,
    normals: Tensor | None,
    is_flat: bool,
    rast: Tensor,
    tri: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return images of the position, the unit normal on the visible side, and the unit to-eye."""
    # Unlike indexing, `index_select` and `index_add` are deterministic on a CPU, both ways.
    a, b, c = (points.index_select(1, corner) for corner in tri.unbind(1))
    face_normals = torch.linalg.cross(b - a, c - a) * is_finite[:, tri].all(dim=2)
    face_indices = torch.arange(len(tri), dtype=torch.int32, device=tri.device)[:, None]
    face_normals_input = face_normals if is_flat else face_normals.detach()
    normal = face_normal = interpolate(face_normals_input, rast, face_indices.expand(-1, 3))[0]
    if not is_flat:
        if normals is None:
            normals = torch.zeros_like(points)
            for corner in tri.unbind(1):
                normals = normals.index_add(1, corner, face_normals)
        normal = interpolate(_normalize(normals), rast, tri)[0]
    position, (eye, eye_w) = interpolate(points, rast, tri)[0], cameras.compute_homogeneous_eyes()
    to_eye = _normalize(eye[:, None, None] - eye_w[:, None, None] * position)
    is_back_facing = (face_normal * to_eye).sum(dim=-1, keepdim=True) < 0
    return position, _normalize(torch.where(is_back_facing, -normal, normal)), to_eye


def _normalize(vectors: Tensor) -> Tensor:
    return normalize(vectors, dim=-1, eps=1e-18)
