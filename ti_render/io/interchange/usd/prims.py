"""Builds a scene from the prims of a composed USD stage."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.gltf.hierarchy import MAX_DEPTH
from ti_render.io.interchange import polygon_meshes
from ti_render.io.interchange.instancing import NODE_BYTES
from ti_render.io.interchange.isolation import ProcessBudget
from ti_render.io.interchange.usd import meshes
from ti_render.io.interchange.usd.animation import Rigs, Timeline
from ti_render.io.interchange.usd.layers import LayerLoader
from ti_render.io.interchange.usd.library import (
    Tf,
    Usd,
    UsdGeom,
    UsdShade,
    convert_array,
    convert_matrices,
    describe_library_error,
)
from ti_render.io.interchange.usd.materials import MaterialReader, Surface
from ti_render.scene.drawables import Drawable, Mesh, Points
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import PBRMaterial
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

_DEFAULT_COLOR = 0.6


class _Visit(NamedTuple):
    """`instance_matrix` is set for the prototype of a point instancer, and precedes its own."""

    prim: Any
    parent: Node
    depth: int
    instance_matrix: Array | None = None


def read_scene(data: bytes, files: ModelFiles) -> Scene:
    """Call it only in a child process, which it puts resource limits on."""
    budget = ProcessBudget(len(data))
    layers = LayerLoader(files, budget)
    try:
        stage = layers.open_stage(data)
        builder = _SceneBuilder(stage, MaterialReader(layers, files, budget), files, budget)
        return polygon_meshes.require_drawables(builder.build_scene(), files)
    except Tf.ErrorException as cause:
        raise Error(f"it is corrupt: {describe_library_error(cause)[:300]}") from None


class _SceneBuilder:
    def __init__(
        self, stage: Any, materials: MaterialReader, files: ModelFiles, budget: ProcessBudget
    ) -> None:
        self._stage, self._materials, self._files, self._budget = stage, materials, files, budget
        self._scene = Scene()
        self._timeline = Timeline(stage, budget)
        self._time = self._timeline.start
        self._rigs = Rigs(self._scene, self._timeline, budget)
        self._surfaces: dict[Any, Surface | None] = {}
        self._geometries: dict[object, dict[int, Geometry]] = {}
        self._get_drawable = functools.cache(Mesh)
        self._get_plain_material = functools.cache(
            lambda color, opacity: PBRMaterial(color, opacity=opacity)
        )
        purposes = {
            UsdGeom.Imageable(prim).GetPurposeAttr().Get()
            for root in (stage.GetPseudoRoot(), *stage.GetPrototypes())
            for prim in Usd.PrimRange(root)
            if prim.IsA(UsdGeom.Imageable)
        }
        self._skipped_purposes = ("guide", "proxy") if "render" in purposes else ("guide",)

    def build_scene(self) -> Scene:
        scene, stage = self._scene, self._stage
        scene.up = "z" if UsdGeom.GetStageUpAxis(stage) == "Z" else "y"
        unit = validation.validate_positive(UsdGeom.GetStageMetersPerUnit(stage), "metersPerUnit")
        root = scene.add(matrix=transforms.transform(scale=unit))
        stack = [self._list_children(stage.GetPseudoRoot(), root, 0)]
        while stack:
            if (visit := next(stack[-1], None)) is None:
                stack.pop()
            elif visit.depth > MAX_DEPTH:
                raise Error(f"an instance contains itself, or is nested over {MAX_DEPTH:,} deep")
            elif (node := self._add_prim(visit, root)) is not None:
                stack.append(self._list_children(visit.prim, node, visit.depth + 1))
        skins = self._rigs.build_skins()
        scene.add_rig(self._timeline.build_clips(), skins)
        return scene

    def _list_children(self, prim: Any, node: Node, depth: int) -> Iterator[_Visit]:
        if not prim.IsA(UsdGeom.PointInstancer):
            for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
                yield _Visit(child, node, depth)
            return
        instancer, time = UsdGeom.PointInstancer(prim), self._time
        prototypes = list(map(self._stage.GetPrimAtPath, instancer.GetPrototypesRel().GetTargets()))
        indices = convert_array(instancer.GetProtoIndicesAttr().Get(time), np.int64)
        self._budget.reserve(NODE_BYTES * len(indices), "an instance")
        matrices = instancer.ComputeInstanceTransformsAtTime(
            time, time, instancer.ExcludeProtoXform, instancer.IgnoreMask
        )
        if len(matrices) != len(indices):
            self._files.add_warning(f"'{prim.GetPath()}' is skipped: its arrays do not match")
            return
        mask = instancer.ComputeMaskAtTime(time) or [True] * len(indices)
        for index, matrix, is_shown in zip(indices, matrices, mask, strict=True):
            if is_shown and 0 <= index < len(prototypes) and prototypes[index]:
                yield _Visit(prototypes[index], node, depth, convert_matrices(matrix))

    def _add_prim(self, visit: _Visit, root: Node) -> Node | None:
        """Return None for a prim whose subtree is not drawn."""
        prim, parent, matrix = visit.prim, visit.parent, np.eye(4)
        imageable = UsdGeom.Imageable(prim)
        if prim.IsA(UsdShade.NodeGraph) or prim.IsA(UsdGeom.Subset):
            return None
        if imageable and imageable.GetPurposeAttr().Get() in self._skipped_purposes:
            if prim.GetTypeName() != "Skeleton":
                return None
        if visit.instance_matrix is not None:
            parent = self._scene.add(matrix=visit.instance_matrix, parent=parent)
        if xformable := UsdGeom.Xformable(prim):
            matrix = convert_matrices(xformable.GetLocalTransformation(self._time))
            parent = root if xformable.GetResetXformStack() else parent
        drawables = self._create_drawables(prim)
        node = polygon_meshes.add_node(
            self._scene, drawables, prim.GetName(), matrix, parent, self._budget
        )
        if imageable and imageable.GetVisibilityAttr().Get(self._time) == "invisible":
            node.visible = False
        self._timeline.read_prim_tracks(prim, node)
        self._rigs.add_prim(prim, node)
        if prim.IsA(UsdGeom.Mesh):
            geometries = [each.geometry for each in drawables if isinstance(each, Mesh)]
            self._rigs.add_mesh(prim, node, geometries)
        return node

    def _create_drawables(self, prim: Any) -> list[Drawable]:
        if not prim.IsA(UsdGeom.Gprim):
            return []
        type_name = prim.GetTypeName()
        if type_name == "Points":
            return self._create_points(prim)
        if type_name not in ("Mesh", *meshes.SHAPE_TYPES):
            self._files.add_warning(f"{type_name} prims are skipped")
            return []
        surfaces = [self._get_surface(each, prim) for each in meshes.list_binding_prims(prim)]
        # Instances of one prototype share its geometry.
        key = _get_prototype_prim(prim), *(surface[1:] for surface in surfaces)
        if key not in self._geometries:
            self._geometries[key] = self._read_geometries(prim, surfaces)
        geometries = polygon_meshes.instantiate_geometries(self._geometries[key])
        return [self._get_drawable(each, surfaces[slot][0]) for slot, each in geometries.items()]

    def _create_points(self, prim: Any) -> list[Drawable]:
        positions = convert_array(prim.GetAttribute("points").Get(self._time), np.float32, 3)
        colors = self._read_display_values(prim, "displayColor", 3)
        self._budget.reserve(2 * positions.nbytes, "points")
        if len(colors) != len(positions):
            colors = colors[0] if len(colors) else np.full(3, _DEFAULT_COLOR)
        return [Points(positions, colors)] if len(positions) else []

    def _read_geometries(self, prim: Any, surfaces: list[Surface]) -> dict[int, Geometry]:
        if prim.GetTypeName() != "Mesh":
            self._budget.reserve(128 << 10, "a shape")
            geometry = meshes.tessellate_shape(prim, self._time)
            return {} if geometry is None else {0: geometry}
        mesh = meshes.read_mesh(prim, self._time)
        self._rigs.read_deformation(prim, mesh)
        geometries: dict[int, Geometry] = {}
        for uv_names, color_name in dict.fromkeys(surface[1:] for surface in surfaces):
            attributes = {
                key: meshes.read_uvs(prim, name, mesh, self._time)
                for key, name in zip(("uvs", "uvs2"), uv_names or ("st",), strict=False)
            }
            colors = color_name and meshes.read_primvar(prim, color_name, mesh, self._time)
            if colors and colors.values.shape[1] in (3, 4):
                attributes["colors"] = colors
            slots = [i for i, each in enumerate(surfaces) if each[1:] == (uv_names, color_name)]
            geometries |= replace(
                mesh,
                slots=np.where(np.isin(mesh.slots, slots), mesh.slots, polygon_meshes.SKIPPED),
                attributes=mesh.attributes | {k: v for k, v in attributes.items() if v is not None},
            ).build_geometries(self._files, self._budget)
        return geometries

    def _get_surface(self, binding_prim: Any, prim: Any) -> Surface:
        """Without a material, a prim has its `displayColor` and its first `displayOpacity`."""
        binding = UsdShade.MaterialBindingAPI(binding_prim)
        if material := binding.ComputeBoundMaterial("preview")[0]:
            key = _get_prototype_prim(material.GetPrim())
            if key not in self._surfaces:
                self._surfaces[key] = self._materials.read_surface(material.GetPrim())
            if (surface := self._surfaces[key]) is not None:
                return surface
        colors = self._read_display_values(prim, "displayColor", 3)
        opacity = float(np.append(self._read_display_values(prim, "displayOpacity", 1), 1)[0])
        if len(colors) > 1:
            return Surface(self._get_plain_material(1.0, opacity), color_name="displayColor")
        color = tuple(colors[0].tolist()) if len(colors) else _DEFAULT_COLOR
        return Surface(self._get_plain_material(color, opacity))

    def _read_display_values(self, prim: Any, name: str, width: int) -> Array:
        primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
        values = primvar.ComputeFlattened(self._time) if primvar else None
        return np.asarray(np.nan_to_num(convert_array(values, np.float32, width)).clip(0, 1))


def _get_prototype_prim(prim: Any) -> Any:
    return prim.GetPrimInPrototype() if prim.IsInstanceProxy() else prim
