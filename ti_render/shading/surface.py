"""Loads a triangle's attributes and interpolates them at barycentrics, for both engines."""

from typing import Any

from ti_render.backend.fastmath import (
    cross,
    dot,
    fast_max,
    normalize,
    normalize_l1,
    transform_vector,
)
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, Bool, IVec3, Mat3, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.features import Feature, Features
from ti_render.device_scene.geometry.primitives import compute_stroke_triangle
from ti_render.device_scene.layout import (
    ABSENT,
    TRIANGLES,
    DeviceScene,
    Point,
    Scalar,
    Tangent,
    TexCoord,
    compute_instance_offset,
    get_vertex_indices,
)
from ti_render.scene.materials import SHADING_MODES
from ti_render.shading.batch import ShadingBatch

GOURAUD, FLAT = SHADING_MODES.index("gouraud"), SHADING_MODES.index("flat")
_FALLBACK_NORMAL_WEIGHT = 1e-9  # of the face normal, so that zero vertex normals still shade


def _declare_varyings(**types: Any) -> dict[str, Any]:
    """Return three columns per attribute: its value at corner 0, and deltas to corners 1 and 2."""
    return {name + suffix: dtype for name, dtype in types.items() for suffix in ("", "_1", "_2")}


TriangleCorners = Record(**_declare_varyings(position=Vec3), linear=Mat3, offset=Vec3)
"""Object-space corners, and the transform that `transform_corners_to_world` applies to them."""

ShadingTriangle = Record(
    **TriangleCorners.types,
    **_declare_varyings(normal=Vec3, tangent=Vec3, color=Vec3, alpha=F32, uv=Vec2, uv2=Vec2),
    normal_matrix=Mat3,
    side=F32,  # 1 if the front is visible, -1 if the back is
    handedness=F32,
    face_normal_weight=F32,  # of the face normal added to the vertex normals
    face_normal=Vec3,
    edge_curvature=Vec3,  # of the edge opposite each corner; see `_compute_edge_curvature`
    normal_map_scale=Vec2,
    scale=F32,
)
"""One instance's triangle. It can be interpolated after `transform_triangle_to_world`."""


@func
def gather_corners(
    corners: Ref[Row],
    scene: Ref[DeviceScene],
    instance_index: I32,
    triangle: I32,
    vertices: IVec3,
    is_same_instance: Ref[Bool] = False,
    expands_strokes: Ref[bool] = True,
) -> None:
    """Load a triangle's object-space corners and its instance's transform.

    If `is_same_instance`, `corners` already holds that transform. Unless `expands_strokes`, the
    caller must call `expand_stroke` for points and lines.
    """
    instance = scene.instances[instance_index]
    shape = scene.shapes[instance.shape]
    positions = Point.table(scene.geometry, shape.positions)
    corners.position, corners.position_1 = positions[vertices[0]].xyz, positions[vertices[1]].xyz
    corners.position_2 = positions[vertices[2]].xyz
    if not is_same_instance:
        corners.linear, corners.offset = (
            instance.linear,
            compute_instance_offset(scene, instance_index),
        )
    if ti.static(scene.features.has_non_mesh_primitives and expands_strokes):
        if shape.kind != TRIANGLES:
            corners.linear, corners.offset = (
                instance.linear,
                compute_instance_offset(scene, instance_index),
            )
            expand_stroke(corners, True, shape.radius, triangle, scene.lens)


@func
def expand_stroke(
    corners: Ref[Row], is_stroke: Bool, radius: F32, triangle: I32, lens: Ref[Row]
) -> None:
    """If `is_stroke`, replace a point's or line's endpoints with one world-space triangle of its
    quad."""
    linear, offset = corners.linear, corners.offset
    start = transform_vector(linear, corners.position) + offset
    end = transform_vector(linear, corners.position_2) + offset
    a, b, c = compute_stroke_triangle(start, end, radius, triangle & 1, lens)
    corners.position = ti.select(is_stroke, a, corners.position)
    corners.position_1 = ti.select(is_stroke, b, corners.position_1)
    corners.position_2 = ti.select(is_stroke, c, corners.position_2)
    corners.linear = ti.select(is_stroke, ti.Matrix.identity(ti.f32, 3), linear)
    corners.offset = ti.select(is_stroke, 0.0, offset)


@func
def transform_corners_to_world(corners: Ref[Row]) -> None:
    """Replace the corners with corner 0 and the two edge vectors from it, in world space."""
    corner_0, linear = corners.position, corners.linear
    corners.position = transform_vector(linear, corner_0) + corners.offset
    corners.position_1 = transform_vector(linear, corners.position_1 - corner_0)
    corners.position_2 = transform_vector(linear, corners.position_2 - corner_0)


@func
def load_corners(
    scene: Ref[DeviceScene], instance_index: I32, triangle: I32, vertices: IVec3
) -> tuple[Vec3, Vec3, Vec3]:
    """Return corner 0 and the two edge vectors from it, in world space."""
    corners = TriangleCorners.one()
    gather_corners(corners, scene, instance_index, triangle, vertices)
    transform_corners_to_world(corners)
    return corners.position, corners.position_1, corners.position_2


@func
def load_colors(
    tri: Ref[Row], scene: Ref[DeviceScene], shape: Ref[Row], vertices: IVec3, material: Ref[Row]
) -> None:
    """Load the vertex colours and alphas, multiplied by the material's."""
    color = material.color * shape.tint
    tri.color, tri.color_1, tri.color_2 = color, 0.0, 0.0
    if shape.colors != ABSENT:
        colors = Point.table(scene.geometry, shape.colors)
        tri.color = colors[vertices[0]].xyz * color
        tri.color_1 = colors[vertices[1]].xyz * color - tri.color
        tri.color_2 = colors[vertices[2]].xyz * color - tri.color
    if ti.static(scene.features.has_transparency):
        tri.alpha, tri.alpha_1, tri.alpha_2 = material.alpha, 0.0, 0.0
        if shape.alphas != ABSENT and material.reads_alpha:
            alphas = Scalar.table(scene.geometry, shape.alphas)
            tri.alpha = alphas[vertices[0]].value * material.alpha
            tri.alpha_1 = alphas[vertices[1]].value * material.alpha - tri.alpha
            tri.alpha_2 = alphas[vertices[2]].value * material.alpha - tri.alpha


@func
def load_uvs(scene: Ref[DeviceScene], start: I32, vertices: IVec3) -> tuple[Vec2, Vec2, Vec2]:
    """Return corner 0's UV and the deltas to corners 1 and 2; zeros if `start` is `ABSENT`."""
    uv = uv_1 = uv_2 = ti.Vector([0.0, 0.0])
    if start != ABSENT:
        uvs = TexCoord.table(scene.geometry, start)
        uv = uvs[vertices[0]].uv
        uv_1, uv_2 = uvs[vertices[1]].uv - uv, uvs[vertices[2]].uv - uv
    return uv, uv_1, uv_2


@func
def load_tangents(
    tri: Ref[Row], scene: Ref[DeviceScene], instance_index: I32, triangle: I32, material: Ref[Row]
) -> None:
    """Load the geometry's tangents, or derive one from the normal map's UV gradient.

    The bitangent is cross(normal, tangent) * `normal_map_scale[1]`, and points towards decreasing
    v.
    """
    instance, side = scene.instances[instance_index], tri.side
    shape, u_row, v_row = scene.shapes[instance.shape], material.tangent_u, material.tangent_v
    uv_1 = ti.select(material.tangent_uv_set, tri.uv2_1, tri.uv_1)
    uv_2 = ti.select(material.tangent_uv_set, tri.uv2_2, tri.uv_2)
    u_1, u_2 = ti.Vector([uv_1[0], uv_2[0]]) * u_row[0] + ti.Vector([uv_1[1], uv_2[1]]) * u_row[1]
    v_1, v_2 = ti.Vector([uv_1[0], uv_2[0]]) * v_row[0] + ti.Vector([uv_1[1], uv_2[1]]) * v_row[1]
    determinant = u_1 * v_2 - u_2 * v_1
    scale = ti.select(ti.abs(determinant) > 1e-20, 1 / determinant, 0.0)
    dp_du = (tri.position_1 * v_2 - tri.position_2 * v_1) * scale
    dp_dv = (tri.position_2 * u_1 - tri.position_1 * u_2) * scale
    tri.tangent, tri.tangent_1, tri.tangent_2 = dp_du * side, 0.0, 0.0
    tri.normal_map_scale = [
        1.0,
        ti.select(dot(cross(tri.face_normal, dp_du), dp_dv) > 0, -1.0, 1.0),
    ]
    if material.has_bump_map:  # slopes are stored per unit of UV, so convert to world units
        lengths = ti.sqrt(ti.Vector([dot(dp_du, dp_du), dot(dp_dv, dp_dv)]))
        tri.normal_map_scale = tri.normal_map_scale * ti.select(
            lengths > 0, instance.scale / lengths, 0.0
        )
    elif shape.tangents != ABSENT:
        tangents, linear = Tangent.table(scene.geometry, shape.tangents), instance.linear * side
        vertices = get_vertex_indices(scene, shape, triangle)
        tangent_0 = tangents[vertices[0]].xyzw
        tri.tangent = transform_vector(linear, tangent_0.xyz)
        tri.tangent_1 = transform_vector(linear, tangents[vertices[1]].xyzw.xyz - tangent_0.xyz)
        tri.tangent_2 = transform_vector(linear, tangents[vertices[2]].xyzw.xyz - tangent_0.xyz)
        tri.normal_map_scale = [1.0, ti.select(tangent_0[3] < 0, -side, side) * instance.handedness]


@func
def _compute_edge_curvature(tri: Ref[Row]) -> Vec3:
    """Return the coefficients from which `interpolate_surface` computes `smooth_height`.

    Each is proportional to the height of a parabola through an edge's endpoints, perpendicular to
    their normals. Concave edges give 0.
    """
    normal_0 = normalize(tri.normal)
    delta_1 = normalize(tri.normal + tri.normal_1) - normal_0
    delta_2 = normalize(tri.normal + tri.normal_2) - normal_0
    edge_12 = dot(delta_2 - delta_1, tri.position_2 - tri.position_1)
    return fast_max(
        ti.Vector([edge_12, dot(delta_2, tri.position_2), dot(delta_1, tri.position_1)]), 0.0
    )


@func
def gather_triangle(
    tri: Ref[Row],
    scene: Ref[DeviceScene],
    instance_index: I32,
    triangle: I32,
    is_front: Bool,
    material: Ref[Row],
    is_same_instance: Ref[Bool] = False,
    expands_strokes: Ref[bool] = True,
) -> None:
    """Load the object-space attributes for `transform_triangle_to_world`.

    See `gather_corners` for `is_same_instance` and `expands_strokes`.
    """
    instance = scene.instances[instance_index]
    shape = scene.shapes[instance.shape]
    vertices = get_vertex_indices(scene, shape, triangle)
    gather_corners(
        tri, scene, instance_index, triangle, vertices, is_same_instance, expands_strokes
    )
    tri.side = ti.select(is_front, 1.0, -1.0)
    if not is_same_instance:
        tri.handedness, tri.normal_matrix = instance.handedness, instance.normal_matrix
        if ti.static(scene.features.has_transparency):
            tri.scale = instance.scale
    if shape.normals != ABSENT and material.shading != FLAT:
        normals = Point.table(scene.geometry, shape.normals)
        tri.face_normal_weight = _FALLBACK_NORMAL_WEIGHT
        normal_indices = ti.select(
            shape.has_corner_normals, 3 * triangle + ti.Vector([0, 1, 2]), vertices
        )
        tri.normal, tri.normal_1 = normals[normal_indices[0]].xyz, normals[normal_indices[1]].xyz
        tri.normal_2 = normals[normal_indices[2]].xyz
    elif not is_same_instance:
        tri.normal, tri.normal_1, tri.normal_2, tri.face_normal_weight = 0.0, 0.0, 0.0, 1.0
    if (shape.colors != ABSENT) | (not is_same_instance):
        color_indices = ti.select(shape.has_face_colors, triangle, vertices)
        load_colors(tri, scene, shape, color_indices, material)
    if (material.has_uvs != 0) | (not is_same_instance):
        tri.uv, tri.uv_1, tri.uv_2 = load_uvs(scene, shape.uvs, vertices)
        if ti.static(scene.features.has_extended_shading):
            tri.uv2, tri.uv2_1, tri.uv2_2 = load_uvs(scene, shape.uvs2, vertices)


@func
def transform_triangle_to_world(tri: Ref[Row], features: Ref[Features]) -> None:
    """Transform positions and normals. No table reads or branches, so lane loops vectorise."""
    transform_corners_to_world(tri)
    face_normal = normalize_l1(cross(tri.position_1, tri.position_2)) * (tri.side * tri.handedness)
    normal_0, normal_matrix = tri.normal, tri.normal_matrix * tri.side
    tri.normal = transform_vector(normal_matrix, normal_0) + face_normal * tri.face_normal_weight
    tri.normal_1 = transform_vector(normal_matrix, tri.normal_1 - normal_0)
    tri.normal_2 = transform_vector(normal_matrix, tri.normal_2 - normal_0)
    if ti.static(features.has_shadows):
        tri.face_normal, tri.edge_curvature = normalize(face_normal), _compute_edge_curvature(tri)


@func
def load_shading_triangle(
    tri: Ref[Row],
    scene: Ref[DeviceScene],
    instance_index: I32,
    triangle: I32,
    is_front: Bool,
    material: Ref[Row],
) -> None:
    """Load one instance's triangle in world space, ready for interpolation."""
    gather_triangle(tri, scene, instance_index, triangle, is_front, material)
    transform_triangle_to_world(tri, scene.features)
    if ti.static(scene.features.has_extended_shading):
        if material.has_tangents:
            load_tangents(tri, scene, instance_index, triangle, material)


@func
def is_gouraud(material: Ref[Row], features: Ref[Features]) -> Bool:
    return (material.shading == GOURAUD) & features.includes(Feature.GOURAUD)


@func
def pin_to_corner(tri: Ref[Row], corner: I32) -> None:
    """Make position, normal and colour constant at `corner`'s values. UVs and alpha still vary.

    Gouraud shading blends the three corners' results with the barycentrics.
    """
    b1, b2 = ti.f32(corner == 1), ti.f32(corner == 2)
    tri.position = tri.position + b1 * tri.position_1 + b2 * tri.position_2
    tri.normal = tri.normal + b1 * tri.normal_1 + b2 * tri.normal_2
    tri.color = tri.color + b1 * tri.color_1 + b2 * tri.color_2
    tri.position_1, tri.normal_1, tri.color_1, tri.edge_curvature = 0.0, 0.0, 0.0, 0.0
    tri.position_2, tri.normal_2, tri.color_2 = 0.0, 0.0, 0.0


@func
def interpolate_color(batch: Ref[ShadingBatch], lane: I32, tri: Ref[Row], b: Vec2) -> None:
    sample = batch.material_samples[lane]
    sample.color = fast_max(tri.color + b[0] * tri.color_1 + b[1] * tri.color_2, 0.0)
    if ti.static(batch.features.has_transparency):
        sample.alpha = tri.alpha + b[0] * tri.alpha_1 + b[1] * tri.alpha_2


@func
def interpolate_normal(tri: Ref[Row], b: Vec2) -> Vec3:
    return tri.normal + b[0] * tri.normal_1 + b[1] * tri.normal_2


@func
def interpolate_surface(batch: Ref[ShadingBatch], lane: I32, tri: Ref[Row], b: Vec2) -> None:
    """Set the surface point in `lane`. `b` holds the barycentrics of corners 1 and 2."""
    point = batch.points[lane]
    b1, b2 = b
    point.position = tri.position + b1 * tri.position_1 + b2 * tri.position_2
    point.normal = interpolate_normal(tri, b)
    interpolate_color(batch, lane, tri, b)
    if ti.static(batch.features.has_fixed_function):
        batch.triangles.weights[lane].barycentrics = b
    if ti.static(batch.features.has_shadows):
        b0 = 1 - b1 - b2
        point.smooth_height = fast_max(
            dot(tri.edge_curvature, ti.Vector([b1 * b2, b0 * b2, b0 * b1])), 0.0
        )
        point.face_normal = tri.face_normal
    if ti.static(batch.features.has_transparency):
        point.scale = tri.scale


@func
def interpolate_tangent(point: Ref[Row], tri: Ref[Row], b: Vec2) -> None:
    point.tangent = tri.tangent + b[0] * tri.tangent_1 + b[1] * tri.tangent_2
    point.normal_map_scale = tri.normal_map_scale


@func
def get_uvs(tri: Ref[Row], uv_set: I32) -> tuple[Vec2, Vec2, Vec2]:
    return (
        ti.select(uv_set, tri.uv2, tri.uv),
        ti.select(uv_set, tri.uv2_1, tri.uv_1),
        ti.select(uv_set, tri.uv2_2, tri.uv_2),
    )
