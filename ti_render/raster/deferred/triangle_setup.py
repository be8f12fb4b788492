"""Attribute setup for the triangles of many sample groups at once.

Attributes are gathered first, so that cache misses overlap. The arithmetic then runs in SIMD, with
one triangle per lane. A slot is one lane of the batch.
"""

from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec4, func, ti
from ti_render.device_scene.geometry.primitives import load_sphere
from ti_render.device_scene.layout import LINES, POINTS, SPHERES, DeviceScene, decode_primitive_id
from ti_render.raster.deferred.barycentrics import (
    BarycentricPlanes,
    compute_pixel_from_world,
    set_barycentric_planes,
)
from ti_render.raster.deferred.sample_groups import END_OF_LIST, SampleGroups
from ti_render.raster.target import decode_primitive_key
from ti_render.raster.visibility import prefetch
from ti_render.shading import surface

_Slot = Record(
    first_run=I32,  # of the sample group
    instance=I32,
    triangle=I32,
    kind=I32,  # of its shape
    corner=I32,  # under Gouraud shading, a group has a slot per corner
    sphere=Vec4,
    radius=F32,  # of a stroke
)
_Queue = Record(group_index=I32, corner=I32, material=I32, count=I32)


class TriangleSetupBatch(CompileTime):
    """In a kernel: triangles of one material, ready for interpolation.

    Attributes:
        queue: The next sample group and corner to load, and the loaded slots' material and count.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.size, self.queue = schedule, schedule.shading_batch_size, _Queue.one()
        self.slots = _Slot.lanes(self.size)
        self.triangles = surface.ShadingTriangle.lanes(self.size)
        self.barycentric_planes = BarycentricPlanes.lanes(self.size)


@func
def _gather_slot(
    slot: Ref[Row],
    triangle: Ref[Row],
    primitive_key: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    primitive_id, is_front = decode_primitive_key(primitive_key)
    instance_index, triangle_index = decode_primitive_id(scene, primitive_id)
    shape = scene.shapes[scene.instances[instance_index].shape]
    if ti.static(scene.features.has_extended_shading or scene.features.has_non_mesh_primitives):
        slot.instance, slot.triangle, slot.kind = instance_index, triangle_index, shape.kind
    if ti.static(scene.features.has_non_mesh_primitives):
        slot.radius = shape.radius
    if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind != SPHERES:
        surface.gather_triangle(
            triangle,
            scene,
            instance_index,
            triangle_index,
            is_front,
            material,
            is_same_instance=False,
            expands_strokes=False,
        )
    elif ti.static(scene.features.has_non_mesh_primitives):
        slot.sphere = load_sphere(scene, instance_index, triangle_index)
        triangle.scale = scene.instances[instance_index].scale
        triangle.side = ti.select(is_front, 1.0, -1.0)
        surface.load_colors(triangle, scene, shape, ti.Vector([triangle_index] * 3), material)


@func
def _expand_strokes(
    setup_batch: Ref[TriangleSetupBatch], count: I32, scene: Ref[DeviceScene]
) -> None:
    has_strokes = 0
    for k in range(count):
        has_strokes |= ti.i32(_is_stroke(setup_batch, k))
    if has_strokes:
        lens = scene.lens.snapshot()
        for k in range(count):
            slot = setup_batch.slots[k]
            surface.expand_stroke(
                setup_batch.triangles[k],
                _is_stroke(setup_batch, k),
                slot.radius,
                slot.triangle,
                lens,
            )


@func
def _is_stroke(setup_batch: Ref[TriangleSetupBatch], k: I32) -> Bool:
    kind = setup_batch.slots[k].kind
    return (k < setup_batch.queue.count) & ((kind == POINTS) | (kind == LINES))


@func
def load_setup_batch(
    setup_batch: Ref[TriangleSetupBatch],
    groups: Ref[SampleGroups],
    material: Ref[Row],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    """Load queued sample groups until the batch is full or the material changes."""
    queue, count, is_gouraud = setup_batch.queue, 0, surface.is_gouraud(material, scene.features)
    if ti.static(scene.features.has_non_mesh_primitives and setup_batch.schedule.is_cpu):
        # Always 0.
        count = prefetch.prefetch_points(groups, queue.group_index, setup_batch.size, scene)
    while count < setup_batch.size:
        group, slot = groups.groups[queue.group_index], setup_batch.slots[count]
        _gather_slot(slot, setup_batch.triangles[count], group.primitive_key, material, scene)
        slot.first_run, slot.corner = group.first_run, queue.corner
        queue.corner = ti.select(is_gouraud & (queue.corner < 2), queue.corner + 1, 0)
        queue.group_index = ti.select(queue.corner, queue.group_index, group.next)
        count += 1
        if queue.group_index == END_OF_LIST:
            break
        if groups.groups[queue.group_index].material != queue.material:
            break
    queue.count, lane_count = count, round_up_to_simd(count, setup_batch.schedule)
    if ti.static(scene.features.has_non_mesh_primitives):
        _expand_strokes(setup_batch, lane_count, scene)
    pixel_from_world = compute_pixel_from_world(scene.view.clip_from_world, grid)
    for k in range(lane_count):
        surface.transform_triangle_to_world(setup_batch.triangles[k], scene.features)
    for k in range(lane_count):
        triangle = setup_batch.triangles[k]
        set_barycentric_planes(
            setup_batch.barycentric_planes[k],
            triangle.position,
            triangle.position_1,
            triangle.position_2,
            pixel_from_world,
        )
    if ti.static(scene.features.has_extended_shading):
        for k in range(ti.select(material.has_tangents, count, 0)):
            slot = setup_batch.slots[k]
            if slot.kind != SPHERES:
                surface.load_tangents(
                    setup_batch.triangles[k], scene, slot.instance, slot.triangle, material
                )
    if is_gouraud:
        for k in range(lane_count):
            surface.pin_to_corner(setup_batch.triangles[k], setup_batch.slots[k].corner)
