"""Builds a scene from the nodes, skins and animation stacks of an FBX file."""

import codecs
import ctypes
import functools
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.optional_imports import import_optional
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.gltf.hierarchy import MAX_DEPTH
from ti_render.io.interchange import polygon_meshes
from ti_render.io.interchange.fbx import meshes
from ti_render.io.interchange.fbx.materials import MaterialReader
from ti_render.io.interchange.isolation import ProcessBudget
from ti_render.scene.animation.clips import Animation, Channel, Curve
from ti_render.scene.animation.constraints import Skin
from ti_render.scene.animation.keyframes import Keyframes
from ti_render.scene.drawables import Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

ufbx = import_optional("ufbx", "fbx", "reading FBX")


def _make_immortal(*wrappers: Any) -> None:
    """Raise the reference counts of `wrappers`, so that they last until the process exits.

    ufbx 0.0.5 returns an element's cached wrapper without incrementing its count. Every access
    after the first would otherwise bring it closer to a use after free.
    """
    for wrapper in wrappers:
        ctypes.c_ssize_t.from_address(id(wrapper)).value += 1 << 30


def read_scene(data: bytes, files: ModelFiles) -> Scene:
    """Call it only in a child process, which it puts resource limits on."""
    budget = ProcessBudget(len(data))
    document = ufbx.load_memory(
        data.removeprefix(codecs.BOM_UTF8),
        file_format=ufbx.FileFormat.FBX,
        load_external_files=False,
        node_depth_limit=MAX_DEPTH,
        target_axes=ufbx.axes_right_handed_y_up,
        target_unit_meters=1.0,
        geometry_transform_handling=ufbx.GeometryTransformHandling.HELPER_NODES,
        inherit_mode_handling=ufbx.InheritModeHandling.HELPER_NODES,
        use_blender_pbr_material=True,
        clean_skin_weights=True,
    )
    _make_immortal(document, *document.elements)
    for texture in document.textures:  # also those that no material input reads
        files.protect_file(texture.relative_filename)
    if len(document.nurbs_surfaces):
        files.add_warning("NURBS surfaces are skipped: export them as polygons")
    builder = _SceneBuilder(document, files, budget)
    builder.scene.add_rig(builder.read_clips(), builder.build_skins())
    return polygon_meshes.require_drawables(builder.scene, files)


class _SceneBuilder:
    def __init__(self, document: Any, files: ModelFiles, budget: ProcessBudget) -> None:
        self._document, self._files, self._budget = document, files, budget
        self.scene = Scene()
        self._nodes: dict[int, Node] = {}  # by `typed_id`
        self._geometries: dict[int, dict[int, Geometry]] = {}
        self._instances: list[tuple[Any, Node, list[Geometry]]] = []
        self._material_reader = MaterialReader(files, budget)
        self._get_material = functools.cache(self._read_material)
        # ufbx reads every mesh of some FBX 5 files as hidden.
        self._shows_hidden_meshes = not any(each.visible and each.mesh for each in document.nodes)
        self._get_drawable = functools.cache(Mesh)
        for source in sorted(document.nodes, key=lambda each: each.node_depth):
            self._nodes[source.typed_id] = self._add_node(source)

    def _add_node(self, source: Any) -> Node:
        # A helper node holds the mesh of a node that has a geometry transform.
        is_helper = source.is_geometry_transform_helper
        name = source.parent.name if is_helper else source.name
        drawables = [] if source.mesh is None else self._create_drawables(source, name)
        parent = None if source.parent is None else self._nodes[source.parent.typed_id]
        matrix = meshes.convert_matrix(source.node_to_parent)
        node = polygon_meshes.add_node(self.scene, drawables, name, matrix, parent, self._budget)
        if drawables:
            node.visible = source.visible or self._shows_hidden_meshes
            self._instances.append((source.mesh, node, [each.geometry for each in drawables]))
        return node

    def _create_drawables(self, source: Any, name: str) -> list[Mesh]:
        mesh, material_ids = source.mesh, [each.typed_id for each in source.materials]
        if mesh.typed_id not in self._geometries:
            polygons = meshes.read_mesh(mesh, name, self._budget)
            if (colors := polygons.attributes.get("colors")) is not None:
                # Beside a texture, vertex colours are usually masks for a game's shader.
                is_textured = any(each.pbr.base_color.texture for each in source.materials)
                if is_textured or not colors.values[:, :3].any():
                    del polygons.attributes["colors"]
            self._geometries[mesh.typed_id] = polygons.build_geometries(self._files, self._budget)
        uv_set_names = tuple(uv_set.name for uv_set in mesh.uv_sets)
        weights = [channel.weight for channel in meshes.get_blend_channels(mesh)]
        geometries = polygon_meshes.instantiate_geometries(self._geometries[mesh.typed_id])
        drawables = []
        for slot, geometry in geometries.items():
            geometry.morph_weights = weights or None
            material = None
            if slot < len(material_ids):
                material = self._get_material(material_ids[slot], uv_set_names)
            drawables.append(self._get_drawable(geometry, material))
        return drawables

    def _read_material(self, material_id: int, uv_set_names: tuple[str, ...]) -> Any:
        source = self._document.materials[material_id]
        return self._material_reader.read_material(source, uv_set_names)

    def build_skins(self) -> list[Skin]:
        skins = []
        for mesh, node, geometries in self._instances:
            if clusters := meshes.get_clusters(mesh):
                self._budget.reserve(512 * len(clusters) * len(geometries), "a skin")
                joints = [self._nodes[each.bone_node.typed_id] for each in clusters]
                matrices = [meshes.convert_matrix(each.geometry_to_bone) for each in clusters]
                joint_from_mesh = np.array([*matrices, np.eye(4)])
                skins.append(Skin(node, [*joints, node], joint_from_mesh, geometries, node))
        return skins

    def read_clips(self) -> list[Animation]:
        """Return a clip for each animation stack that animates anything. Each starts at 0."""
        clips = []
        for stack in self._document.anim_stacks:
            try:
                baked = ufbx.bake_anim(self._document, stack.anim, trim_start_time=True)
                _make_immortal(baked)
                tracks = self._read_node_tracks(baked) | self._read_morph_tracks(baked)
            except (Error, ufbx.UfbxError) as cause:
                self._files.add_warning(f"animation '{stack.name}' is skipped: {cause}")
                continue
            if tracks:
                duration = baked.playback_duration or baked.key_time_max
                clips.append(Animation(stack.name, max(0.0, duration), tracks))
        return clips

    def _read_node_tracks(self, baked: Any) -> dict[Channel, Curve]:
        tracks: dict[Channel, Curve] = {}
        for entry in baked.nodes:
            for attribute, keys in (
                ("position", entry.translation_keys),
                ("rotation", entry.rotation_keys),
                ("scale", entry.scale_keys),
            ):
                curve = Keyframes(*self._read_keys(keys), "LINEAR", attribute == "rotation")
                tracks[Channel(self._nodes[entry.typed_id], attribute)] = curve
        return tracks

    def _read_morph_tracks(self, baked: Any) -> dict[Channel, Curve]:
        percentages = {
            element.element_id: self._read_keys(prop.keys)
            for element in baked.elements
            for prop in element.props
            if prop.name == "DeformPercent"
        }
        tracks: dict[Channel, Curve] = {}
        for mesh, _, geometries in self._instances if percentages else ():
            channels = meshes.get_blend_channels(mesh)
            curves = [percentages.get(channel.element_id) for channel in channels]
            if not any(curves):
                continue
            times = np.unique(np.concatenate([curve[0] for curve in curves if curve]))
            self._budget.reserve(8 * len(times) * len(channels), "an animation")
            columns = [
                np.interp(times, curve[0], curve[1][:, 0] / 100)
                if curve
                else np.full(len(times), channel.weight)
                for channel, curve in zip(channels, curves, strict=True)
            ]
            keyframes = Keyframes(times, np.column_stack(columns), "LINEAR", False)
            tracks |= {Channel(geometry, "morph_weights"): keyframes for geometry in geometries}
        return tracks

    def _read_keys(self, keys: Any) -> tuple[Array, Array]:
        self._budget.reserve(40 * len(keys), "an animation")
        rows = np.array([(key.time, *key.value) for key in keys])
        if not (len(rows) and np.isfinite(rows).all()):
            raise Error("a curve is empty, or has a key that is not finite")
        return rows[:, 0], rows[:, 1:]
