"""Computes optical flow: where each pixel's surface point projects after `motion(1.0)`."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.fastmath import dot, fast_max, mix, transform_vector
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import (
    I32,
    UNUSED_ARRAY,
    Bool,
    InputArray,
    IVec2,
    OutputArray,
    Ref,
    Vec2,
    Vec3,
    func,
    ti,
)
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.geometry.primitives import load_sphere
from ti_render.device_scene.hit import MISS, HitPrimitive
from ti_render.device_scene.layout import (
    SPHERES,
    DeviceScene,
    Point,
    Scalar,
    SceneBuffers,
    get_vertex_indices,
)
from ti_render.device_scene.tables import SceneTables
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.models import Camera
from ti_render.shading.surface import load_corners

_NAN_BITS = 0x7FC00000  # stored as an integer, since kernels compile with fast math
_ANGLE_STEPS = 1 << 15  # of the table of distorted radii, over angles from 0 to pi

_Projection = Record(
    view_from_device=ti.types.matrix(3, 4, ti.f32),
    ndc_from_view=ti.types.matrix(3, 4, ti.f32),
    size=IVec2,
    is_distorted=I32,
    is_equirectangular=I32,
    tangential=Vec2,  # OpenCV's (p2, p1)
)


class _MovingPoints(NamedTuple):
    """Each pixel's device-space position, and its anchor before and after the motion."""

    sources: InputArray
    positions: InputArray
    start_anchors: InputArray
    end_anchors: InputArray


@Kernel
def _locate_anchors(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    sources: InputArray,
    barycentrics: InputArray,
    pixel_count: I32,
    anchors: OutputArray,
) -> None:
    """An anchor moves with the surface: it is the point on a triangle, or a sphere's centre."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel, scene = thread + step * schedule.grid_size, DeviceScene(buffers)
            source, anchor = HitPrimitive.table(sources)[pixel], ti.Vector([0.0, 0.0, 0.0])
            if source.instance != MISS:
                shape = scene.shapes[scene.instances[source.instance].shape]
                if shape.kind == SPHERES:
                    anchor = load_sphere(scene, source.instance, source.triangle).xyz
                else:
                    vertices = get_vertex_indices(scene, shape, source.triangle)
                    corner, edge_1, edge_2 = load_corners(
                        scene, source.instance, source.triangle, vertices
                    )
                    weights = Point.table(barycentrics)[pixel].xyz
                    anchor = corner + weights[1] * edge_1 + weights[2] * edge_2
            Point.table(anchors)[pixel].xyz = anchor


@func
def _distort_point(point: Vec3, tangential: Vec2, radii: Ref[InputArray]) -> tuple[Vec3, Bool]:
    """`Distortion.distort` in view space. Also returns whether the model covers `point`."""
    axis_distance = ti.sqrt(point[0] * point[0] + point[1] * point[1])
    direction = ti.Vector([point[0], -point[1]]) / fast_max(axis_distance, 1e-30)
    position = ti.atan2(axis_distance, -point[2]) * (_ANGLE_STEPS / math.pi)
    index = ti.min(ti.max(ti.i32(position), 0), _ANGLE_STEPS - 1)
    low, high = Scalar.table(radii)[index].value, Scalar.table(radii)[index + 1].value
    tangent = axis_distance / fast_max(ti.abs(point[2]), 1e-9 * axis_distance + 1e-30)
    x, y = direction * mix(low, high, position - index) + tangent * tangent * (
        tangential + 2 * direction.dot(tangential) * direction
    )
    return ti.Vector([x, -y, -1.0]), (high >= 0) & (dot(point, point) > 0)


@func
def _project_equirectangular(point: Vec3) -> Vec3:
    """`EQUIRECTANGULAR.distort` in view space."""
    x, y, z = point
    return ti.Vector([ti.atan2(x, -z), ti.atan2(y, ti.sqrt(x * x + z * z)), -1.0])


@Kernel
def _project_moved_points(
    schedule: Ref[Schedule],
    points: _MovingPoints,
    projection_words: InputArray,
    distorted_radii: InputArray,
    pixel_count: I32,
    flow: OutputArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel, bits = thread + step * schedule.grid_size, ti.Vector([0, 0])
            if HitPrimitive.table(points.sources)[pixel].instance != MISS:
                projection = _Projection.table(projection_words)[0]
                view, lens = projection.view_from_device, projection.ndc_from_view
                point = Point.table(points.end_anchors)[pixel].xyz
                point -= Point.table(points.start_anchors)[pixel].xyz
                point += Point.table(points.positions)[pixel].xyz
                point, is_valid = transform_vector(view, point) + view[:, 3], True
                if projection.is_equirectangular:
                    point, is_valid = _project_equirectangular(point), dot(point, point) > 0
                if projection.is_distorted:
                    point, is_valid = _distort_point(point, projection.tangential, distorted_radii)
                x, y, w = transform_vector(lens, point) + lens[:, 3]
                size = projection.size
                start = ti.Vector([pixel % size[0], pixel // size[0]]) + 0.5 - size * 0.5
                offset = ti.Vector([x, -y]) / fast_max(w, 1e-30) * size * 0.5 - start
                if projection.is_equirectangular:  # the shorter way, which may cross the seam
                    offset[0] -= size[0] * ti.round(offset[0] / size[0])
                bits = ti.select(is_valid & (w > 0), ti.bit_cast(offset, ti.i32), _NAN_BITS)
            flow[2 * pixel], flow[2 * pixel + 1] = bits[0], bits[1]


def compute_flow(
    setup: FrameSetup,
    hits: Mapping[str, DeviceArray],
    motion: Callable[[float], object],
    allocate: Allocate,
) -> DeviceArray:
    """Return the `flow` AOV. `hits` holds `source`, `barycentric` and `relative_position`."""
    device, scene, size = setup.device, setup.scene, setup.size
    start_camera, topology = copy.copy(setup.camera), _get_topology_key(setup.tables)
    start_anchors = _compute_anchors(setup, hits)
    try:
        motion(1.0)
        scene.refresh()
        end_setup = FrameSetup(device, scene, start_camera, size, is_rasterized=False)
        if _get_topology_key(end_setup.tables) != topology:
            raise Error(
                "motion(1.0) changed the scene's topology: for flow, motion may move things "
                "but not add, remove or remesh them"
            )
        end_anchors = _compute_anchors(end_setup, hits)
        projection, distorted_radii = _pack_projection(setup.camera, size, setup.origin)
    finally:
        motion(0.0)
        scene.refresh()
    flow = allocate((size[1], size[0], 2), np.float32)
    _project_moved_points(
        device,
        _MovingPoints(hits["source"], hits["relative_position"], start_anchors, end_anchors),
        as_words(projection),
        as_words(distorted_radii),
        pixel_count=math.prod(size),
        flow=flow,
    )
    return flow


def _compute_anchors(setup: FrameSetup, hits: Mapping[str, DeviceArray]) -> DeviceArray:
    anchors = allocate_array(setup.device, hits["barycentric"].shape, np.float32)
    _locate_anchors(
        setup.device,
        setup.upload().geometry_buffers,
        sources=hits["source"],
        barycentrics=hits["barycentric"],
        pixel_count=math.prod(setup.size),
        anchors=anchors,
    )
    return anchors


def _pack_projection(camera: Camera, size: Size, origin: Array) -> tuple[Array, Array]:
    """Return the `_Projection` of `camera` for points relative to `origin`, and its radii."""
    row, lens, view = _Projection.zeros(), camera.compute_lens(size), camera.view_from_world()[:3]
    row["view_from_device"] = np.column_stack([view[:, :3], view @ (*origin, 1)])
    row["ndc_from_view"], row["size"] = lens.ndc_from_view, size
    row["is_equirectangular"] = lens.is_equirectangular
    if (distortion := lens.distortion) is None or lens.is_equirectangular:
        return row, UNUSED_ARRAY
    row["is_distorted"] = True
    if not distortion.is_fisheye:
        k1, k2, p1, p2, *others = distortion.coefficients
        row["tangential"] = p2, p1
        distortion = distortion._replace(coefficients=(k1, k2, 0.0, 0.0, *others))
    return row, _tabulate_radii(distortion)


@functools.lru_cache(maxsize=4)
def _tabulate_radii(radial_distortion: Distortion) -> Array:
    """Return the distorted radius at each step of the off-axis angle; -1 beyond the model."""
    angles = np.linspace(0, math.pi, _ANGLE_STEPS + 1)
    rays = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    return np.nan_to_num(radial_distortion.distort(rays)[:, 0], nan=-1).astype(np.float32)


def _get_topology_key(tables: SceneTables) -> tuple[bytes, ...]:
    shapes, instances = tables.shape_rows[tables.instance_rows["shape"]], tables.instance_rows
    return (
        instances["node_id"].tobytes(),
        shapes["triangle_count"].tobytes(),
        shapes["kind"].tobytes(),
    )
