"""The scenes that draw MuJoCo states: the image, its planar reflection, and the geom IDs."""

import enum
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.io.mjcf import assets
from ti_render.io.mjcf.assets import GeomPart, ModelAssets
from ti_render.io.mjcf.structs import mujoco
from ti_render.mujoco.cameras import (
    FrustumCameraBatch,
    compute_mirror_matrices,
    compute_view_matrices,
)
from ti_render.mujoco.snapshots import SPOT, Snapshots, find_supported_lights
from ti_render.mujoco.view_values import Overrides, ViewValues
from ti_render.rendering.renderer import Renderer
from ti_render.scene.cameras.batch import CameraBatch
from ti_render.scene.drawables import Drawable, Lines, Mesh
from ti_render.scene.fixed_function.lights import (
    FixedFunctionDirectionalLight,
    FixedFunctionSpotLight,
)
from ti_render.scene.fixed_function.material import FixedFunctionMaterial
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material, UnlitMaterial
from ti_render.scene.scene import Scene
from ti_render.scene.views.arrays import ViewArray

_SKY_RADIUS = 0.7  # of the far plane's distance
_AMBIENT_WITHOUT_LIGHTS = 0.3
_PLANE_BACK_OPACITY = 0.3
_MAX_SHININESS = 128
_MAX_SHADOW_HALF_ANGLE = 80.0
_MATERIAL_FIELDS = ("rgba", "emission", "specular", "shininess", "reflectance")
_LINE_BOX_WIDTH = 1.5
_BOX_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_BOX_EDGES = [(a, a | bit) for bit in (1, 2, 4) for a in range(8) if not a & bit]


class PassKind(enum.Enum):
    IMAGE = enum.auto()
    REFLECTION = enum.auto()  # what the mirror shows, lit without shadows
    IDS = enum.auto()  # opaque and unlit


class RenderFlags(NamedTuple):
    """The `mjtRndFlag`s of the same names."""

    shadow: bool
    wireframe: bool
    reflection: bool
    additive: bool
    skybox: bool
    fog: bool
    haze: bool
    depth: bool
    segment: bool
    idcolor: bool
    cull_face: bool

    @classmethod
    def from_scene(cls, scene: Any) -> "RenderFlags":
        values = scene.flags.tolist()
        return cls(*(bool(values[index]) for index in _FLAG_INDICES))


_FLAG_INDICES = [
    int(getattr(mujoco.mjtRndFlag, f"mjRND_{name.upper()}")) for name in RenderFlags._fields
]


def find_mirror(states: Snapshots) -> int | None:
    """Return the index of the one geom that MuJoCo lets reflect, if the camera sees its mirror."""
    geoms = states.geoms[0]
    is_flat = (geoms["type"] == assets.PLANE) | (geoms["type"] == assets.BOX)
    is_reflective = is_flat & (geoms["reflectance"] > 0) & ~assets.is_transparent(geoms)
    for index in np.flatnonzero(is_reflective).tolist():
        height = states.compute_eye_heights([index])[0, 0]
        if geoms["type"][index] == assets.BOX:
            return index if height >= geoms["size"][index, 2] else None
        if height >= 0:
            return int(index)
    return None


def compute_surface_planes(states: Snapshots, index: int) -> Array:
    """Return Vx4: the (normal, offset) of plane geom `index`, or of a box's +Z face."""
    geoms, normals = states.geoms[:, index], states.rotations[:, index, :, 2].astype(np.float64)
    heights = geoms["size"][:, 2] * (geoms["type"] == assets.BOX)
    return np.column_stack([normals, -(normals * states.positions[:, index]).sum(axis=1) - heights])


class PassScene:
    """A scene for the states of one `group_by_layout` group. Geom `i` has the label `i`."""

    def __init__(
        self,
        model_assets: ModelAssets,
        states: Snapshots,
        kind: PassKind,
        flags: RenderFlags,
        cell_size: float,
    ) -> None:
        self._assets, self._model, self._kind, self._flags = (
            model_assets,
            model_assets.model,
            kind,
            flags,
        )
        self.scene, self._cell_size = Scene(0.0, up="z"), cell_size
        self.mirror = find_mirror(states) if flags.reflection and kind != PassKind.IDS else None
        self._materials: dict[int, FixedFunctionMaterial] = {}
        self._deformed: dict[int, Geometry | Lines] = {}
        self._parts: list[tuple[int, assets.Sizing]] = []
        # The materials whose `ground_plane` is the surface of each of these geoms.
        self._plane_materials: dict[int, list[FixedFunctionMaterial]] = {}
        self._values = ViewValues()
        geoms = states.geoms[0]
        is_drawn = geoms["segid"] >= 0 if kind == PassKind.IDS else np.ones(len(geoms), bool)
        if kind == PassKind.REFLECTION:
            is_drawn[self.mirror] = False
        # At equal depth, OpenGL shows the last geom, and the rasterizer the first node.
        for index in np.flatnonzero(is_drawn)[::-1].tolist():
            self._add_geom(states, index)
        self._part_geoms = np.array([index for index, _ in self._parts], np.intp)
        self._sizings = np.reshape([sizing for _, sizing in self._parts], (-1, 4, 4))
        self._is_deformed = np.isin(self._part_geoms, list(self._deformed))
        if kind == PassKind.REFLECTION:
            positions = [node.thing.geometry.positions for node in self.scene.nodes]  # type: ignore[union-attr]
            bounds = [
                (each.min(axis=0, initial=0), each.max(axis=0, initial=0)) for each in positions
            ]
            self._bounds = np.reshape(bounds, (-1, 2, 3))
        if self.mirror is not None:
            has_plane = self._materials if kind == PassKind.REFLECTION else [self.mirror]
            self._plane_materials[self.mirror] = [self._materials[each] for each in has_plane]
        self._sky = self._add_sky(states) if kind == PassKind.IMAGE and flags.skybox else None
        self._nodes = self.scene.nodes
        self._matrices: Any = np.nan  # those that `_nodes` have
        self._input_keys: dict[str, object] = {}  # what each update method last received
        self._cameras: tuple[object, CameraBatch] | None = None
        self._mirror_planes = np.zeros((1, 4))  # in each of the current states
        self._lights = [] if kind == PassKind.IDS else self._add_lights(states.lights[0])

    def render(
        self,
        renderer: Renderer,
        states: Snapshots,
        size: Size,
        output: str,
        tensors: bool,
    ) -> ViewArray:
        """Return the `output` of each of `states`, with a leading axis and the bottom row first."""
        overrides, cameras = self._assign_attributes(states), self._get_cameras(states, size)
        matrices = self._compute_matrices(states)
        if len(matrices) > 1:
            poses = {self._nodes: matrices}
            return renderer.render_views(
                self.scene,
                cameras,
                (output,),
                poses=poses if self._nodes else None,
                overrides=overrides,
                tensors=tensors,
            )[output]
        # A single frame is faster without the per-view tables.
        previous, self._matrices = self._matrices, np.nan
        for index in np.flatnonzero((matrices[0] != previous).any(axis=(1, 2))).tolist():
            self._nodes[index]._set_transform(matrices[0, index], None)
        self._matrices = matrices[0]
        return renderer.render(self.scene, cameras[0], (output,), tensors=tensors)[output][None]

    def _assign_attributes(self, states: Snapshots) -> Overrides:
        """Assign what `states` share, and return the rest."""
        overrides: Overrides = {}
        if self._kind != PassKind.IDS:
            geoms, planes = states.geoms, list(self._plane_materials)
            inputs = {
                self._update_materials: [geoms[name] for name in _MATERIAL_FIELDS],
                self._update_planes: [
                    each[:, planes] for each in (states.positions, states.rotations, geoms["size"])
                ],
                self._update_lights: [states.lights],
            }
            for update, arrays in inputs.items():
                # Consecutive single frames mostly repeat these inputs.
                key = [each.tobytes() for each in arrays] if len(states.cameras) == 1 else None
                if self._input_keys.pop(update.__name__, ()) != key or key is None:
                    update(states, overrides)
                self._input_keys[update.__name__] = key
        self._update_deformed(states, overrides)
        return overrides

    def _get_cameras(self, states: Snapshots, size: Size) -> CameraBatch:
        """Return the cameras, mirrored for a reflection. They are cached while they are still."""
        is_mirrored = self._kind == PassKind.REFLECTION
        key = states.cameras.tobytes(), size, is_mirrored and self._mirror_planes.tobytes()
        if self._cameras is None or self._cameras[0] != key:
            views = compute_view_matrices(states.cameras)
            if is_mirrored:
                views = views @ compute_mirror_matrices(self._mirror_planes)
            self._cameras = key, FrustumCameraBatch(states.cameras, views, size)
        return self._cameras[1]

    def _compute_matrices(self, states: Snapshots) -> Array:
        """Return the VxNx4x4 matrices of `_nodes`."""
        indices = self._part_geoms
        matrices = assets.compute_part_matrices(
            self._sizings,
            states.geoms["size"][:, indices],
            states.positions[:, indices],
            states.rotations[:, indices],
        )
        if self._deformed:
            matrices[:, self._is_deformed] = np.eye(4)
        if self._kind == PassKind.REFLECTION:
            self._hide_behind_mirror(matrices)
        if self._sky is None:
            return matrices
        sky = np.zeros((len(matrices), 1, 4, 4))
        sky[:, 0, :3, :3] = np.eye(3) * (_SKY_RADIUS * float(states.cameras["frustum_far"][0]))
        sky[:, 0, :3, 3], sky[:, 0, 3, 3] = states.cameras["pos"], 1
        return np.concatenate([matrices, sky], axis=1)

    def _add_geom(self, states: Snapshots, index: int) -> None:
        geom, surface = states.geoms[0, index], states.deformables[0].get(index)
        if surface is None:
            parts = self._assets.get_parts(geom, self._cell_size)
        else:
            parts = [GeomPart(self._assets.make_deformed_geometry(geom, surface), assets.UNSCALED)]
        material = self._create_material(states, index)
        drawables = [(self._make_drawable(part.geometry, material), part.sizing) for part in parts]
        if geom["type"] in (assets.LINE, assets.LINEBOX):
            drawables = [(self._make_line_geom(geom, material), assets.SCALED)]
        if surface is not None:
            self._deformed[index] = drawables[0][0].geometry  # type: ignore[assignment]
        if isinstance(material, FixedFunctionMaterial) and drawables:
            self._materials[index] = material
            material.is_lit = isinstance(drawables[0][0], Mesh)
            material.is_mirror = index == self.mirror
            has_uvs = parts and material.is_lit and parts[0].geometry.uvs is not None
            if has_uvs and (texture := self._assets.get_geom_texture(geom)):
                material.texture, material.is_texture_srgb = texture[:2]
        for drawable, sizing in drawables:
            self.scene.add(drawable, label=index)
            self._parts.append((index, sizing))

    def _make_drawable(self, geometry: Geometry, material: Material) -> Drawable:
        if not self._flags.wireframe or self._kind == PassKind.IDS:
            return Mesh(geometry, material)
        edges = geometry.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        return self._make_lines(geometry.positions, edges, 1.0, material)

    def _make_line_geom(self, geom: Any, material: Material) -> Lines:
        if geom["type"] == assets.LINEBOX:
            return self._make_lines(_BOX_CORNERS, _BOX_EDGES, _LINE_BOX_WIDTH, material)
        return self._make_lines([(0, 0, 0), (0, 0, 1)], None, float(geom["size"][0]), material)

    def _make_lines(self, positions: Any, segments: Any, width: float, material: Material) -> Lines:
        pixels = min(max(width * self._model.vis.global_.linewidth, 1.0), 255.0)
        lines = Lines(positions, segments, 1.0, pixels)
        lines.material = material
        return lines

    def _create_material(self, states: Snapshots, index: int) -> Material:
        geom = states.geoms[0, index]
        is_plane = geom["type"] == assets.PLANE
        is_behind = is_plane and states.compute_eye_heights([index])[0, 0] < 0
        is_double_sided = bool(
            is_behind
            or geom["type"] == assets.TRIANGLE
            or not (self._flags.cull_face or geom["type"] == assets.DISC)
        )
        if self._kind == PassKind.IDS:
            return UnlitMaterial(double_sided=is_double_sided)
        material = self._create_base_material()
        material.double_sided, material.is_additive = is_double_sided, self._flags.additive
        material.is_clipped = self._kind == PassKind.REFLECTION
        material.casts_shadow = bool(
            geom["castshadow"]
            and geom["category"] != int(mujoco.mjtCatBit.mjCAT_DECOR)
            and not (is_plane and _is_floor(states, index))
        )
        if is_behind or assets.is_transparent(geom):
            alpha = float(geom["rgba"][3].clip(0, 1)) * (_PLANE_BACK_OPACITY if is_behind else 1)
            # MuJoCo blends every transparent geom twice, except additively.
            material.opacity = alpha if self._flags.additive else 1 - (1 - alpha) ** 2
        return material

    def _create_base_material(self) -> FixedFunctionMaterial:
        material, visual = FixedFunctionMaterial(), self._model.vis
        if self._flags.fog:
            start, end = np.multiply(
                (visual.map.fogstart, visual.map.fogend), self._model.stat.extent
            )
            slope = 1 / ((end - start) or 1)
            material.fog_color, material.fog_ramp = visual.rgba.fog[:3], (slope, -start * slope)
        return material

    def _add_sky(self, states: Snapshots) -> Any:
        """Add the skybox and the haze, if the model has a skybox. Return its node."""
        if (sky := self._assets.get_sky()) is None:
            return None
        material = self._create_base_material()
        material.texture, material.lighting_terms = sky[1], (1, 0, 0)
        material.is_lit = material.casts_shadow = material.double_sided = False
        geoms = states.geoms[0]
        is_infinite = (geoms["type"] == assets.PLANE) & ~geoms["size"][:, :2].any(axis=1)
        if self._flags.haze and is_infinite.any():
            ground = int(is_infinite.argmax())
            hazy_materials = self._plane_materials[ground] = [self._materials[ground], material]
            radius = _SKY_RADIUS * float(states.cameras["frustum_far"][0])
            taper = self._model.vis.map.haze
            for each in hazy_materials:
                each.haze_color = self._model.vis.rgba.haze[:3]
                each.haze_shape = radius, taper, taper / (1 + taper)
        return self.scene.add(Mesh(sky[0], material))

    def _add_lights(self, rows: Array) -> list[Any]:
        has_shadows = self._flags.shadow and self._model.vis.quality.shadowsize > 0
        lights = []
        for row in rows[find_supported_lights(rows)]:
            is_spot = row["type"] == SPOT
            light_type = FixedFunctionSpotLight if is_spot else FixedFunctionDirectionalLight
            is_shadowed = has_shadows and row["castshadow"] and self._kind == PassKind.IMAGE
            lights.append(light_type(intensity=1.0, shadows=bool(is_shadowed)))
            self.scene.add(lights[-1])
        self.scene.ambient = 0.0 if lights else _AMBIENT_WITHOUT_LIGHTS
        return lights

    def _update_materials(self, states: Snapshots, overrides: Overrides) -> None:
        geoms, materials = states.geoms, list(self._materials.values())
        indices = list(self._materials)
        colors = geoms["rgba"][:, indices, :3]
        terms = np.stack([geoms[name] for name in ("emission", "specular", "shininess")], axis=-1)
        terms = terms[:, indices] * (1, 1, _MAX_SHININESS)
        terms[:, [not material.is_lit for material in materials], 0] = 1
        terms[..., 2] = terms[..., 2].clip(0, _MAX_SHININESS)
        if self._kind == PassKind.REFLECTION and self.mirror is not None:
            colors = colors * geoms["reflectance"][:, self.mirror, None, None]
        self._values.assign(materials, "diffuse", colors, overrides)
        self._values.assign(materials, "lighting_terms", terms, overrides)

    def _update_planes(self, states: Snapshots, overrides: Overrides) -> None:
        for index, materials in self._plane_materials.items():
            planes = compute_surface_planes(states, index)
            self._mirror_planes = planes if index == self.mirror else self._mirror_planes
            planes = planes.round(6)[:, None]  # an infinite plane moves within itself
            planes = planes[:1] if (planes == planes[:1]).all() else planes
            self._values.assign(
                materials, "ground_plane", planes.repeat(len(materials), 1), overrides
            )

    def _update_lights(self, states: Snapshots, overrides: Overrides) -> None:
        visual = self._model.vis
        for light, index in zip(self._lights, find_supported_lights(states.lights[0]), strict=True):
            rows = states.lights[:, index : index + 1]
            values = {
                "color": rows["diffuse"].clip(0),
                "ambient": rows["ambient"],
                "specular": rows["specular"],
                "direction": rows["dir"],
            }
            if isinstance(light, FixedFunctionSpotLight):
                cutoff = rows["cutoff"].clip(0, 180)
                values |= {
                    "position": rows["pos"],
                    "inner_degrees": cutoff,
                    "outer_degrees": cutoff,
                }
                values["falloff_terms"] = np.dstack([rows["attenuation"], rows["exponent"]])
                if light.shadows:
                    degrees = (cutoff * visual.map.shadowscale).clip(0, _MAX_SHADOW_HALF_ANGLE)
                    values["shadow_extent"] = np.tan(degrees * (math.pi / 180))
            elif light.shadows:
                extent = max(visual.map.shadowclip * self._model.stat.extent, 0)
                values |= {"shadow_origin": rows["pos"], "shadow_extent": np.full((1, 1), extent)}
            for name, value in values.items():
                self._values.assign([light], name, value, overrides)

    def _update_deformed(self, states: Snapshots, overrides: Overrides) -> None:
        for index, shape in self._deformed.items():
            for name in ("positions", "normals") if isinstance(shape, Geometry) else ("positions",):
                values = np.stack([getattr(each[index], name) for each in states.deformables])
                self._values.assign([shape], name, values[:, None], overrides)

    def _hide_behind_mirror(self, matrices: Array) -> None:
        """Give a scale of 0 to the parts whose bounding boxes are entirely behind the mirror."""
        local_planes = (self._mirror_planes[:, None, None] @ matrices)[:, :, 0]
        heights = (local_planes[:, :, None, :3] * self._bounds).max(axis=2).sum(axis=2)
        is_hidden = heights + local_planes[..., 3] < 1e-6 * self._model.stat.extent
        matrices[is_hidden & ~self._is_deformed, :3, :3] = 0


def _is_floor(states: Snapshots, index: int) -> bool:
    """Whether plane `index` is infinite, or faces up and has no static plane beneath it.

    Such a plane is left out of shadow maps, which are then fitted to the much smaller rest.
    """
    geoms, plane = states.geoms[0], compute_surface_planes(states, index)[0]
    is_static = geoms["category"] == int(mujoco.mjtCatBit.mjCAT_STATIC)
    is_lower_plane = (geoms["type"] == assets.PLANE) & (
        states.positions[0] @ plane[:3] + plane[3] < -1e-4
    )
    is_infinite = geoms["size"][index, :2].min() <= 0
    return bool(is_infinite or (plane[2] > 0.9 and not (is_static & is_lower_plane).any()))
