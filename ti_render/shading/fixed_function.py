"""OpenGL's fixed-function lighting (OpenGL 2.1, section 2.14.1), in MuJoCo's order of passes.

Lights are evaluated at a triangle's corners, clamped and interpolated. Lights without shadows share
one clamp. Each other light is clamped on its own, multiplied by its visibility at the pixel, and
added. All values are in display space.
"""

from ti_render.backend.fastmath import clamp, cross, dot, exp2, fast_max, log2, mix, normalize
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec3, Vec4, func, ti
from ti_render.device_scene.geometry.primitives import compute_offset_to, transform_to_clip
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading.batch import ShadingBatch

_CLIP_EPSILON = 1e-5  # relative to the distance from the camera


@func
def store_triangle(
    batch: Ref[ShadingBatch], index: I32, tri: Ref[Row], first: I32, lane_count: I32
) -> None:
    """Append a world-space `ShadingTriangle` as number `index`. Lighting is one-sided."""
    triangles = batch.triangles
    triangles.count[0] = index + 1
    triangles.spans[index].first, triangles.spans[index].lane_count = first, lane_count
    a, b = triangles.corners[index], triangles.corners[triangles.stride + index]
    c = triangles.corners[2 * triangles.stride + index]
    a.position, a.normal = tri.position, tri.normal * tri.side
    b.position, b.normal = tri.position + tri.position_1, (tri.normal + tri.normal_1) * tri.side
    c.position, c.normal = tri.position + tri.position_2, (tri.normal + tri.normal_2) * tri.side


@func
def _interpolate_light_colors(batch: Ref[ShadingBatch]) -> None:
    """Set each point's `indirect` from its corners' `light_color`, each clamped to [0, 1]."""
    triangles = batch.triangles
    for index in range(triangles.count[0]):
        a, b, c = [
            clamp(triangles.corners[corner * triangles.stride + index].light_color, 0.0, 1.0)
            for corner in ti.static(range(3))
        ]
        first = assume_below(triangles.spans[index].first, 64)
        for k in range(round_up_to_simd(triangles.spans[index].lane_count, batch.schedule)):
            u, v = triangles.weights[first + k].barycentrics
            batch.shading_geometry[first + k].indirect = a + u * (b - a) + v * (c - a)


@func
def _raise_to_power(base: F32, exponent: F32) -> F32:
    return exp2(exponent * log2(clamp(base, 1e-30, 1.0)))


@func
def _light_corners(
    batch: Ref[ShadingBatch], first: I32, count: I32, light: Ref[Row], material: Ref[Row]
) -> None:
    """Set `light_color` of `count` corners from index `first` on."""
    specular = light.specular * material.lighting_terms[1]
    for k in range(count):
        corner = batch.triangles.corners[first + k]
        offset = compute_offset_to(light.position_homogeneous, corner.position)
        distance_squared = dot(offset, offset) + 1e-30
        inverse_distance = ti.rsqrt(distance_squared)
        corner.to_light, corner.scratch = (
            offset * inverse_distance,
            distance_squared * inverse_distance,
        )
        corner.n_dot_l = fast_max(dot(corner.normal, corner.to_light), 0.0)
        corner.light_color = material.diffuse * (light.ambient + light.intensity * corner.n_dot_l)
    if dot(specular, specular) > 0:
        for k in range(count):
            corner = batch.triangles.corners[first + k]
            n_dot_h = dot(corner.normal, normalize(corner.to_light + corner.to_eye))
            highlight = _raise_to_power(n_dot_h, material.lighting_terms[2])
            corner.light_color = corner.light_color + specular * ti.select(
                corner.n_dot_l > 0, highlight, 0.0
            )
    if light.position_homogeneous[3] != 0:
        axis = normalize(light.cone.xyz)
        constant, linear, quadratic, exponent = light.falloff_terms
        for k in range(count):
            corner = batch.triangles.corners[first + k]
            distance = corner.scratch
            factor = _raise_to_power(dot(axis, corner.to_light), exponent) / fast_max(
                constant + distance * (linear + distance * quadratic), 1e-20
            )
            is_in_cone = dot(light.cone.xyz, corner.to_light) + light.cone[3] >= 0
            corner.light_color = corner.light_color * ti.select(is_in_cone, factor, 0.0)


@func
def _prepare_shadow_receivers(
    batch: Ref[ShadingBatch], count: I32, light: Ref[Row], scene: Ref[DeviceScene]
) -> I32:
    """Set `attenuation` to 1 where the point is in the light's shadow frustum and faces the light.

    `scratch` is 1 outside the frustum, where nothing is shadowed. Return nonzero if any is 1.
    """
    is_spot = light.position_homogeneous[3] != 0
    forward = -normalize(ti.select(is_spot, light.cone.xyz, light.position_homogeneous.xyz))
    up = cross(forward, ti.Vector([1.0, 0.0, 0.0]))
    up = normalize(ti.select(dot(up, up) > 0.01, up, cross(forward, ti.Vector([0.0, 1.0, 0.0]))))
    right = cross(forward, up)
    origin = ti.select(
        is_spot, light.position_homogeneous.xyz, light.shadow_origin - scene.view.origin
    )
    is_any_receiver = 0
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        offset = point.position - origin
        depth = dot(offset, forward)
        half_width = light.shadow_extent * ti.select(is_spot, depth, 1.0)
        lateral = fast_max(ti.abs(dot(offset, up)), ti.abs(dot(offset, right)))
        is_inside = (depth > 0) & (lateral < half_width)
        geometry.to_light = normalize(compute_offset_to(light.position_homogeneous, point.position))
        geometry.n_dot_l = dot(point.normal, geometry.to_light)
        geometry.attenuation = ti.select(is_inside & (geometry.n_dot_l > 0), 1.0, 0.0)
        geometry.scratch = ti.select(is_inside, 0.0, 1.0)
        is_any_receiver |= ti.bit_cast(geometry.attenuation, ti.i32)
    return is_any_receiver


@func
def _add_light(
    batch: Ref[ShadingBatch],
    count: I32,
    light: Ref[Row],
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Add a light to the corners' `color`, or if it is shadowed, to the points' `radiance`."""
    is_shadowed = (light.shadow_extent > 0) & (material.is_transparent == 0)
    triangle_count = round_up_to_simd(batch.triangles.count[0], batch.schedule)
    for corner_index in range(3 + scene.view.runtime_zero):
        first = assume_below(corner_index, 4) * batch.triangles.stride
        _light_corners(batch, first, triangle_count, light, material)
        if not is_shadowed:
            for k in range(triangle_count):
                corner = batch.triangles.corners[first + k]
                corner.color = corner.color + corner.light_color
    if is_shadowed:
        _interpolate_light_colors(batch)
        has_receivers = _prepare_shadow_receivers(batch, count, light, scene)
        if ti.static(batch.features.has_shadows):
            if has_receivers and light.map_count:
                batch.cast_shadows(batch, count, light, scene)
        for k in range(count):
            point, geometry = batch.points[k], batch.shading_geometry[k]
            point.radiance = point.radiance + clamp(geometry.indirect, 0.0, 1.0) * (
                geometry.attenuation + geometry.scratch
            )


@func
def _compute_haze_weight(position: Vec3, plane: Vec4, shape: Vec3) -> F32:
    """Return the opacity of the haze cone between the camera, at the origin, and `position`."""
    radius, taper, opaque_height = shape
    drop = -dot(plane.xyz, position)
    horizontal = ti.sqrt(fast_max(dot(position, position) - drop * drop, 1e-30)) / radius
    relative_drop = drop / fast_max(plane[3], 1e-30)
    # The ray reaches the cone at this multiple of `position`.
    hit = 1 / fast_max(horizontal + taper * relative_drop, 1e-30)
    height = 1 - relative_drop * hit
    weight = ti.select(
        height < opaque_height, height / opaque_height, (1 - height) / (1 - opaque_height)
    )
    return ti.select((hit < 1.01) & (plane[3] > 0), clamp(weight, 0.0, 1.0), 0.0)


@func
def _apply_atmosphere(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Apply the haze, the fog and the clip plane."""
    plane = material.ground_plane
    plane[3] += dot(plane.xyz, scene.view.origin)
    if material.haze_shape[0] > 0:
        for k in range(count):
            point = batch.points[k]
            weight = _compute_haze_weight(point.position, plane, material.haze_shape)
            point.radiance = mix(point.radiance, material.haze_color, weight)
    if material.fog_ramp[0] != 0:
        clip_from_world, is_perspective = scene.view.clip_from_world, scene.view.eye[3] != 0
        for k in range(count):
            point = batch.points[k]
            clip = transform_to_clip(clip_from_world, point.position)
            depth = ti.select(is_perspective, clip[3], -clip[2])
            weight = clamp(depth * material.fog_ramp[0] + material.fog_ramp[1], 0.0, 1.0)
            point.radiance = mix(point.radiance, material.fog_color, weight)
    if material.is_clipped:
        for k in range(count):
            point = batch.points[k]
            point.radiance = ti.select(_is_behind_plane(point.position, plane), 0.0, point.radiance)


@func
def _is_behind_plane(position: Vec3, plane: Vec4) -> Bool:
    return dot(plane.xyz, position) + plane[3] < -_CLIP_EPSILON * ti.abs(plane[3])


@func
def compute_fixed_function_color(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Set the `radiance` of the first `count` points, after `store_triangle`.

    A mirror also sets the green channel of `background_transmittance`; see `pack_display_pixel`.
    """
    base_color = material.diffuse * (
        material.lighting_terms[0] + ti.select(material.is_lit, scene.view.ambient, 0.0)
    )
    if material.is_lit:
        for k in range(count):
            point = batch.points[k]
            point.normal, point.radiance = normalize(point.normal), 0.0
        triangle_count = round_up_to_simd(batch.triangles.count[0], batch.schedule)
        for corner_index in range(3 + scene.view.runtime_zero):
            first = assume_below(corner_index, 4) * batch.triangles.stride
            for k in range(triangle_count):
                corner = batch.triangles.corners[first + k]
                corner.normal, corner.color = normalize(corner.normal), base_color
                corner.to_eye = normalize(-corner.position)  # also under an orthographic camera
        for index in range(scene.view.light_count):
            _add_light(batch, count, scene.lights[index].snapshot(), material, scene)
        for corner_index in range(3 + scene.view.runtime_zero):
            first = assume_below(corner_index, 4) * batch.triangles.stride
            for k in range(triangle_count):
                corner = batch.triangles.corners[first + k]
                corner.light_color = corner.color
        _interpolate_light_colors(batch)
        for k in range(count):
            point = batch.points[k]
            point.radiance = point.radiance + batch.shading_geometry[k].indirect
    else:
        for k in range(count):
            batch.points[k].radiance = base_color
    mirror_normal = ti.select(material.is_mirror, material.ground_plane.xyz, 0.0)
    for k in range(count):
        point = batch.points[k]
        is_mirror = dot(point.face_normal, mirror_normal) > 0.5
        point.background_transmittance = [0.0, ti.select(is_mirror, 1.0, 0.0), 0.0]
        point.radiance = clamp(point.radiance * batch.material_samples[k].color, 0.0, 1.0)
        if ti.static(batch.features.has_transparency):
            point.transmittance = ti.select(material.is_additive, 1.0, 0.0)
    _apply_atmosphere(batch, count, material, scene)


@func
def pack_display_pixel(color: Vec3, background_transmittance: Vec3) -> I32:
    """Return RGBA8 of a display-space `color`, whose alpha is the mirror's share of the pixel.

    The background counts in every channel of `background_transmittance`, and a mirror in green.
    """
    mirror_coverage = background_transmittance[1] - background_transmittance[0]
    rgba = clamp(ti.Vector([color[0], color[1], color[2], mirror_coverage]), 0.0, 1.0)
    red, green, blue, alpha = ti.cast(rgba * 255 + 0.5, ti.i32)
    return red | green << 8 | blue << 16 | alpha << 24
