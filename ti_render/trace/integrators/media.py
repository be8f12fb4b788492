"""Nested solids: the stack of media that a path is in, and the interface at each hit.

The solid entered last is the current medium. Leaving any other one changes nothing, so solids may
overlap as well as nest or touch (after Schmidt and Budge, 2002, without their priorities).
"""

from typing import Any

from ti_render.backend.fastmath import dot, exp2
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec3, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading import bsdf, pbr

VACUUM = -1
MediumStack = ti.types.vector(4, ti.i32)
"""Material indices, innermost first, padded with VACUUM. A fifth solid evicts the outermost."""

type _Media = Any  # a value of type `MediumStack`

Interface = Record(
    **bsdf.Boundary.types,
    incident_ior=F32,  # this field and the next describe the medium that the ray arrives in
    incident_absorption=Vec3,
    transmitted_media=MediumStack,
)


@func
def _remove_medium(media: Ref[_Media], material_index: I32) -> _Media:
    """Return `media` without its first entry that equals `material_index`, if there is one."""
    a, b, c, d = media
    is_a = a == material_index
    is_b = is_a | (b == material_index)
    is_c = is_b | (c == material_index)
    is_d = is_c | (d == material_index)
    return ti.select(
        ti.Vector([is_a, is_b, is_c, is_d]), ti.Vector([b, c, d, VACUUM]), ti.Vector([a, b, c, d])
    )


@func
def _get_ior(material_index: I32, scene: Ref[DeviceScene]) -> F32:
    ior = 1.0
    if material_index != VACUUM:
        ior = scene.materials[material_index].ior
    return ior


@func
def compute_transmittance(log2_transmittance: Vec3) -> Vec3:
    """Apply Beer's law. A positive exponent, which an open mesh can cause, gives 1."""
    r, g, b = log2_transmittance
    return ti.select(log2_transmittance < 0, ti.Vector([exp2(r), exp2(g), exp2(b)]), 1.0)


@func
def _cross_solid(interface: Ref[Row], hit: Ref[Row], scene: Ref[DeviceScene]) -> None:
    """Update `interface`, whose `transmitted_media` start as the path's, for a solid's surface."""
    material_index, media = scene.instances[hit.instance].material, interface.transmitted_media
    is_listed = (media == material_index).any()
    if hit.exited_instance != MISS:
        media = _remove_medium(media, scene.instances[hit.exited_instance].material)
    incident_ior = interface.incident_ior
    if hit.is_front:
        media = ti.Vector([material_index, media[0], media[1], media[2]])
    elif is_listed:
        media = _remove_medium(media, material_index)
    else:  # the path started inside this solid
        incident_ior = scene.materials[material_index].ior
    interface.eta = _get_ior(media[0], scene) / incident_ior
    interface.is_inside, interface.transmitted_media = hit.is_front == 0, media


@func
def arrive_at_interfaces(
    batch: Ref[Any], point_count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Apply absorption over the segments that end at the hits of a `TracedBatch`, and set its
    `interfaces`.
    """
    for k in range(round_up_to_simd(point_count, batch.schedule)):
        interface = batch.interfaces[k]
        interface.eta, interface.is_inside = 1.0, False
        interface.incident_ior, interface.incident_absorption = 1.0, 0.0
        interface.transmitted_media = batch.paths[k].media
    for k in range(point_count):
        interface, path, hit = batch.interfaces[k], batch.paths[k], batch.hits[k]
        if path.media[0] != VACUUM:
            medium = scene.materials[path.media[0]]
            interface.incident_ior, interface.incident_absorption = medium.ior, medium.absorption
            if dot(medium.absorption, medium.absorption) > 0:
                path.throughput = path.throughput * compute_transmittance(
                    medium.absorption * (hit.distance - path.near)
                )
        if pbr.is_solid(material):
            _cross_solid(interface, hit, scene)
