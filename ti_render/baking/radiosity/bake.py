"""Bakes a scene's diffuse lighting into vertex colours.

Indirect light varies slowly and is solved on coarse patches. Direct light has sharp shadows and is
evaluated again on finer elements (substructuring: Cohen et al., 1986).
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity import direct, patches, transport
from ti_render.baking.radiosity.grading import PatchSizes, choose_patch_sizes
from ti_render.baking.radiosity.patches import COLOR, INDIRECT_IRRADIANCE, POSITION, UV, UV2
from ti_render.baking.radiosity.receivers import Receivers
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.core.welding import weld_equal_rows
from ti_render.lighting.exposure import AutomaticExposure, compute_display_gains, resolve_exposure
from ti_render.lighting.scene_lighting import SceneLighting, resolve_scene_lighting
from ti_render.scene.cameras import framing
from ti_render.scene.drawables import Mesh, Spheres
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import LitMaterial, Material, ShadowCatcher, UnlitMaterial
from ti_render.scene.scene import Scene

MAX_RAYS = 1 << 28  # each ray's hit is stored in 4 bytes
_NEGLIGIBLE_RADIANCE = 0.01  # as a fraction of white, or of a dimmer emission
_ALPHA_ATTRIBUTES = ("opacity", "opacity_texture", "alpha_mode", "alpha_cutoff")


class _MeshInstance(NamedTuple):
    """One instance of a mesh."""

    corners: Array
    material: Material
    label: int

    @property
    def is_sampled_emitter(self) -> bool:
        return isinstance(self.material, LitMaterial) and self.material.is_light_source


def bake_radiosity(
    scene: Scene,
    patch_size: float | None = None,
    *,
    detail: int = 3,
    rays: int = 512,
    bounces: int | None = None,
    seed: int = 0,
) -> Scene:
    """A new scene of unlit meshes that shows this one's diffuse light, from any camera.

    Lit materials are treated as Lambertian. Textures stay sharp: vertices hold only the lighting.

    Args:
        patch_size: The longest edge of a patch, in world units. The default gives about
            10,000 patches, and smaller ones around the objects on a much larger floor.
        detail: The further subdivision factor for direct light and its shadows.
        rays: Rays per side of each patch vertex, for the form factors.
        bounces: As for `PathTrace`: 1 is direct light. By default, until convergence.
    """
    validation.make_type_validator(Scene)(scene, "scene").refresh()
    patch_size = validation.allow_none(validation.validate_positive)(patch_size, "patch_size")
    detail = validation.make_int_validator(1, 64)(detail, "detail")
    rays = validation.make_int_validator(1, 1 << 16)(rays, "rays")
    bounces = validation.allow_none(validation.make_int_validator(1))(bounces, "bounces")
    rng = np.random.default_rng(validation.make_int_validator(0, 2**63 - 1)(seed, "seed"))

    baked = Scene(background=scene.background, up=scene.up)
    baked._baked_exposure = resolve_exposure(AutomaticExposure(), scene)
    baked.cameras = [copy.copy(camera) for camera in scene.cameras]
    instances = _collect_mesh_instances(scene, baked)
    if not instances:
        return baked
    sizes = choose_patch_sizes(
        [each.corners[..., POSITION] for each in instances],
        [each.is_sampled_emitter for each in instances],
        patch_size,
    )
    area = sum(
        np.linalg.norm(patches.compute_vector_areas(each.corners), axis=1).sum()
        for each in instances
    )
    if 4 * area * (detail / sizes.max_length) ** 2 > patches.MAX_TRIANGLES:
        raise patches.make_element_limit_error(sizes.max_length / detail)

    instances = _subdivide_instances(instances, sizes, 1)
    lighting = _resolve_lighting(scene)
    environment_radiance, sources = direct.split_environment(lighting)
    sources += direct.make_light_sources(lighting.world_lights, scene)
    albedos_and_emissions = [
        patches.evaluate_albedo_and_emission(each.material, each.corners.mean(axis=1))
        for each in instances
    ]
    weak_emissions = []
    for instance, (_, emission) in zip(instances, albedos_and_emissions, strict=True):
        if instance.is_sampled_emitter:
            sources += direct.make_emitter_sources(
                instance.corners, emission, instance.material.double_sided
            )
        weak_emission = emission * (not instance.is_sampled_emitter)
        weak_emissions.append(
            np.stack([weak_emission, weak_emission * instance.material.double_sided], axis=1)
        )

    corners = np.concatenate([instance.corners for instance in instances])
    receivers = Receivers(corners, sizes.bounds, rng)
    if (count := 2 * len(receivers) * rays) > MAX_RAYS:
        raise Error(f"radiosity takes at most {MAX_RAYS:,} rays, not {count:,}: lower rays")
    face_normals = patches.normalize(patches.compute_vector_areas(corners))
    factors = transport.compute_form_factors(
        _make_patch_scene(instances),
        _compute_first_triangles(instances),
        face_normals,
        receivers,
        rays,
        environment_radiance,
    )
    albedo = np.concatenate([albedo for albedo, _ in albedos_and_emissions]).clip(max=1)
    direct_irradiance = direct.compute_irradiance(scene, sources, receivers)
    indirect_irradiance = transport.solve_radiosity(
        factors,
        receivers.triangles,
        albedo,
        np.concatenate(weak_emissions),
        direct_irradiance,
        bounces,
    )
    indirect_irradiance = transport.fill_occluded_vertices(
        indirect_irradiance, factors, receivers.triangles
    )
    for instance, triangles in zip(
        instances, _split_by_instance(receivers.triangles, instances), strict=True
    ):
        instance.corners[..., INDIRECT_IRRADIANCE] = indirect_irradiance[triangles].reshape(
            -1, 3, 6
        )

    if detail > 1:
        instances = _subdivide_instances(instances, sizes, detail)
        receivers = Receivers(
            np.concatenate([instance.corners for instance in instances]), sizes.bounds, rng
        )
        direct_irradiance = direct.compute_irradiance(scene, sources, receivers)
    for instance, triangles in zip(
        instances, _split_by_instance(receivers.triangles, instances), strict=True
    ):
        irradiance = direct_irradiance[triangles]
        for part, rows in _split_by_texture(instance, irradiance, 2.0**baked._baked_exposure):
            mesh = _make_baked_mesh(part, triangles[rows], direct_irradiance)
            baked.add(mesh, label=instance.label)
    return baked


def _collect_mesh_instances(scene: Scene, baked: Scene) -> list[_MeshInstance]:
    """Return the mesh instances of `scene`. Points and lines are copied to `baked` unchanged."""
    flattened, instances = scene.placement(), []
    gain = compute_display_gains(scene).unlit
    if (count := scene.triangle_count) > patches.MAX_TRIANGLES:
        raise Error(f"radiosity takes at most {patches.MAX_TRIANGLES:,} triangles, not {count:,}")
    for index, world, label in zip(
        flattened.mesh_index, flattened.world_matrices, flattened.label, strict=True
    ):
        drawable = flattened.meshes[index]
        if gain != 1 and isinstance(drawable.material, UnlitMaterial):
            drawable = copy.copy(drawable)
            drawable.material = copy.copy(drawable.material)
            drawable.material.color = drawable.material.color * gain
        if isinstance(drawable, Spheres) or drawable.geometry.shader or drawable.material.shader:
            raise Error(
                f"radiosity takes neither Spheres (use tr.shapes.sphere) nor shaders: {drawable!r}"
            )
        if not isinstance(drawable, Mesh):
            baked.add(drawable, matrix=world, label=int(label))
        elif not isinstance(drawable.material, ShadowCatcher):
            instances.append(
                _MeshInstance(
                    patches.build_corner_attributes(drawable, world), drawable.material, int(label)
                )
            )
    return [instance for instance in instances if len(instance.corners)]


def _resolve_lighting(scene: Scene) -> SceneLighting:
    """Any studio lighting is oriented by the scene's default camera."""
    camera, _ = framing.resolve_camera_and_size(scene, None, None)
    return resolve_scene_lighting(scene, camera.view_from_world(), [])


def _subdivide_instances(
    instances: list[_MeshInstance], sizes: PatchSizes, detail: int
) -> list[_MeshInstance]:
    def compute_limits(midpoints: Array, lengths: Array) -> Array:
        return sizes.compute_limits(midpoints, lengths) / detail

    result, remaining_capacity = [], patches.MAX_TRIANGLES
    for instance in instances:
        result.append(
            instance._replace(
                corners=patches.subdivide_triangles(
                    instance.corners, compute_limits, remaining_capacity
                )
            )
        )
        remaining_capacity -= len(result[-1].corners)
    return result


def _compute_first_triangles(instances: list[_MeshInstance]) -> Array:
    return np.cumsum([0] + [len(instance.corners) for instance in instances[:-1]])


def _split_by_instance(rows: Array, instances: list[_MeshInstance]) -> list[Array]:
    return np.split(rows, _compute_first_triangles(instances)[1:])


def _make_patch_scene(instances: list[_MeshInstance]) -> Scene:
    """Return the patches as a scene for ray queries, with their alpha tests."""
    scene = Scene()
    for instance in instances:
        rows = instance.corners.reshape(-1, INDIRECT_IRRADIANCE.stop)
        triangles = np.arange(len(rows)).reshape(-1, 3)
        material = _make_unlit_material(instance.material)
        scene.add(Mesh(_make_geometry(rows, triangles, rows[:, COLOR]), material))
    return scene


def _make_geometry(rows: Array, triangles: Array, colors: Array) -> Geometry:
    return Geometry(rows[:, POSITION], triangles, None, rows[:, UV], colors, uvs2=rows[:, UV2])


def _make_unlit_material(material: Material) -> UnlitMaterial:
    alpha_settings = {name: getattr(material, name) for name in _ALPHA_ATTRIBUTES}
    return UnlitMaterial(material.color, material.texture, double_sided=False, **alpha_settings)


def _split_by_texture(
    instance: _MeshInstance, direct_irradiance: Array, gain: float
) -> Iterator[tuple[_MeshInstance, Array]]:
    """Yield parts of `instance`, each with its rows, whose material has one term where possible.

    An unlit material has one texture: the base colour's where nothing is emitted, and the emissive
    one where little is reflected. `direct_irradiance` is Tx3x2x3, and `gain` is the exposure's.
    """
    corners, material, _ = instance
    if not isinstance(material, LitMaterial) or material.emission_texture is None:
        yield instance, np.arange(len(corners))
        return
    points = np.hstack([corners, (corners + np.roll(corners, 1, axis=1)) / 2])
    albedo, emission = (
        values.reshape(len(corners), -1).max(axis=1)
        for values in patches.evaluate_albedo_and_emission(material, np.concatenate(points))
    )
    irradiance = (
        corners[..., INDIRECT_IRRADIANCE].reshape(direct_irradiance.shape) + direct_irradiance
    )
    reflection = albedo * irradiance.max(axis=(1, 2, 3)) / np.pi
    is_emission_only = reflection < _NEGLIGIBLE_RADIANCE * min(1 / gain, material.emission.max())
    is_reflection_only = ~is_emission_only & (emission == 0)

    reflector, emitter = copy.copy(material), _make_unlit_material(material)
    reflector.emission = 0.0
    emitter.color, emitter.texture = material.emission, material.emission_texture
    emitter.double_sided, untinted = material.double_sided, corners.copy()
    untinted[..., COLOR.start : COLOR.stop - 1] = 1
    # An unlit material would take alpha from the emissive texture, and not from the base colour's.
    if any(each and each.bitmap.has_alpha for each in (material.texture, emitter.texture)):
        is_emission_only &= material.alpha_mode == "opaque"
    for keep_mask, part_corners, part_material in (
        (is_emission_only, untinted, emitter),
        (is_reflection_only, corners, reflector),
        (~(is_emission_only | is_reflection_only), corners, material),
    ):
        if len(rows := np.flatnonzero(keep_mask)):
            yield _MeshInstance(part_corners[rows], part_material, instance.label), rows


def _make_baked_mesh(instance: _MeshInstance, vertices: Array, direct_irradiance: Array) -> Mesh:
    """A double-sided surface gets a second, reversed set of triangles for its back's lighting."""
    rows = instance.corners.reshape(-1, INDIRECT_IRRADIANCE.stop)
    vertices = vertices.ravel()
    source_material = instance.material
    first, inverse = weld_equal_rows(
        np.hstack([rows[:, POSITION], rows[:, UV.start : COLOR.stop], vertices[:, None]])
    )
    rows = rows[first]
    triangles = inverse.reshape(-1, 3)
    material = _make_unlit_material(source_material)
    lighting = (
        rows[:, INDIRECT_IRRADIANCE].reshape(-1, 2, 3) + direct_irradiance[vertices[first]]
    ) / np.pi
    colors = np.repeat(rows[:, None, COLOR], 2, axis=1)
    if isinstance(source_material, LitMaterial) and source_material.emission.any():
        # Vertex colours only multiply a texture, so with emission they must hold the full radiance.
        albedo, emission = patches.evaluate_albedo_and_emission(source_material, rows)
        colors[..., :3] = albedo[:, None] * lighting + emission[:, None]
        material.color, material.texture = 1.0, None
    elif isinstance(source_material, LitMaterial):
        colors[..., :3] *= lighting
    if not source_material.double_sided:
        return Mesh(_make_geometry(rows, triangles, colors[:, 0]), material)
    two_sided_triangles = np.vstack([triangles, triangles[:, ::-1] + len(rows)])
    return Mesh(
        _make_geometry(
            np.vstack([rows, rows]), two_sided_triangles, colors.swapaxes(0, 1).reshape(-1, 4)
        ),
        material,
    )
