"""Builds a scene from glTF nodes and their meshes, lights, skins and cameras."""

import copy
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.gltf import accessors, hierarchy, lights_and_cameras
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.io.gltf.meshes import MeshReader, Primitive
from ti_render.io.gltf.pointers import PointerTarget
from ti_render.scene.animation.constraints import CameraMount, Skin
from ti_render.scene.animation.deformed_shapes import (
    DeformableShape,
    DeformedPrimitives,
    MorphedGeometry,
)
from ti_render.scene.drawables import Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.graph import SceneObject
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene
from ti_render.scene.splats import GaussianSplats

_NODE_BYTES = 2048  # approximate memory of a scene node
_POSED_VERTEX_BYTES = 32
_DEPENDENCY_BYTES = 512  # per joint or ancestor that a skin or a camera depends on


class _NodeContents(NamedTuple):
    """A glTF node's primitives and instance transforms."""

    primitives: list[Primitive]
    instances: dict[str, Array]

    @property
    def instance_count(self) -> int:
        return min(map(len, self.instances.values()), default=1)


class SceneBuilder:
    """Builds one of the file's scenes.

    A glTF node with one drawable or light holds it directly. One with several gets a child each.

    Attributes:
        scene_nodes: The scene's node for each glTF node.
        morphed_geometries: For each glTF node, its geometries that have morph targets.
        pointer_targets: The lights and cameras, each with its definition.
    """

    def __init__(self, document: Document, meshes: MeshReader, scene_key: int | str | None) -> None:
        self._document, self._meshes = document, meshes
        self._hierarchy = hierarchy.Hierarchy(document)
        self.scene = Scene()
        self.scene_nodes: dict[JsonObject, Node] = {}
        self.morphed_geometries: dict[JsonObject, list[DeformableShape]] = {}
        self._skinned_geometries: dict[JsonObject, list[DeformableShape]] = {}
        self.pointer_targets: list[tuple[JsonObject, PointerTarget]] = []
        self._skin_bindings: dict[JsonObject, tuple[list[Node], Array, Node]] = {}
        # Reserve all memory first, so that an oversized file fails before the slow node creation.
        reachable = self._hierarchy.walk(self._hierarchy.get_scene_roots(scene_key))
        self._contents_by_node = {
            gltf_node: self._read_contents(gltf_node) for gltf_node in reachable
        }
        for gltf_node in self._contents_by_node:
            self._get_or_create_node(gltf_node)

    def build_skins(self) -> list[Skin]:
        return [
            self._build_skin(gltf_node, geometries)
            for gltf_node, geometries in self._skinned_geometries.items()
        ]

    def build_camera_mounts(self) -> list[CameraMount]:
        """Return one mount per camera node, ordered by camera index."""
        camera_nodes = [gltf_node for gltf_node in self._contents_by_node if "camera" in gltf_node]
        camera_nodes.sort(key=lambda gltf_node: gltf_node.get_integer("camera"))
        return [self._build_camera_mount(gltf_node) for gltf_node in camera_nodes]

    def _read_contents(self, gltf_node: JsonObject) -> _NodeContents:
        if "mesh" not in gltf_node:
            return _NodeContents([], {})
        primitives = self._meshes.get_primitives(
            gltf_node.get_reference("mesh", self._document.meshes)
        )
        instances = (
            hierarchy.read_instance_transforms(self._document, gltf_node) if primitives else {}
        )
        contents = _NodeContents(primitives, instances)
        weight_bytes = 64 * sum(primitive.target_count for primitive in primitives)
        node_bytes = _NODE_BYTES * len(primitives) * contents.instance_count
        self._document.reserve_memory(node_bytes + weight_bytes, gltf_node)
        return contents

    def _get_or_create_node(self, gltf_node: JsonObject) -> Node:
        """Return the scene's node for `gltf_node`, first adding it and any missing ancestors."""
        chain: list[JsonObject] = []
        ancestor: JsonObject | None = gltf_node
        while ancestor is not None and ancestor not in self.scene_nodes:
            chain.append(ancestor)
            ancestor = self._hierarchy.parents.get(ancestor)
        for missing in reversed(chain):
            self.scene_nodes[missing] = self._add_node(missing)
        return self.scene_nodes[gltf_node]

    def _add_node(self, gltf_node: JsonObject) -> Node:
        """A node outside the selected scene, such as a skin's joint, becomes an empty group."""
        scene_objects = (
            self._create_scene_objects(gltf_node) if gltf_node in self._contents_by_node else []
        )
        parents = self._hierarchy.parents
        parent = self.scene_nodes[parents[gltf_node]] if gltf_node in parents else None
        name = gltf_node.get_string("name", "")
        transform = hierarchy.read_local_transform(gltf_node)
        with gltf_node.add_error_context():
            is_single_object = len(scene_objects) == 1 and not scene_objects[0][1]
            sole_object = scene_objects.pop()[0] if is_single_object else None
            node = self.scene.add(sole_object, name=name, parent=parent, **transform)
            for scene_object, instance in scene_objects:
                self.scene.add(scene_object, parent=node, **instance)
        if not gltf_node.get_extension("KHR_node_visibility").get_bool("visible", True):
            node.visible = False
        return node

    def _create_scene_objects(
        self, gltf_node: JsonObject
    ) -> list[tuple[SceneObject, dict[str, Any]]]:
        """Return the node's drawables and light, each with its transform relative to the node."""
        contents = self._contents_by_node[gltf_node]
        drawables = [
            self._instantiate_primitive(gltf_node, primitive) for primitive in contents.primitives
        ]
        scene_objects: list[tuple[SceneObject, dict[str, Any]]] = [
            (drawable, {name: column[row] for name, column in contents.instances.items()})
            for row in range(contents.instance_count)
            for drawable in drawables
        ]
        light_extension = gltf_node.get_extension("KHR_lights_punctual")
        if "light" in light_extension:
            definition = light_extension.get_reference("light", self._document.lights)
            light = lights_and_cameras.read_light(definition)
            target = PointerTarget(light, lights_and_cameras.read_light_parameters)
            self.pointer_targets.append((definition, target))
            scene_objects.append((light, {}))
        return scene_objects

    def _instantiate_primitive(self, gltf_node: JsonObject, primitive: Primitive) -> SceneObject:
        """Return the shared drawable, or a copy for this node if it is morphed or skinned."""
        if isinstance(drawable := primitive.drawable, GaussianSplats):
            return drawable
        if not isinstance(geometry := drawable.geometry, Geometry | DeformedPrimitives):
            return drawable
        is_skinned = "skin" in gltf_node and geometry.joints is not None
        if not (is_skinned or primitive.target_count):
            return drawable
        geometry = copy.copy(geometry)
        # The host stores posed positions, UVs and colours for each node.
        if isinstance(geometry, MorphedGeometry | DeformedPrimitives):
            self._document.reserve_memory(_POSED_VERTEX_BYTES * len(geometry.positions), gltf_node)
        if is_skinned:
            self._skinned_geometries.setdefault(gltf_node, []).append(geometry)
        if primitive.target_count:
            owner = (
                gltf_node
                if "weights" in gltf_node
                else gltf_node.get_reference("mesh", self._document.meshes)
            )
            geometry.morph_weights = owner.get_numbers("weights", [0] * primitive.target_count)
            self.morphed_geometries.setdefault(gltf_node, []).append(geometry)
        return Mesh(geometry, drawable.material) if isinstance(geometry, Geometry) else geometry

    def _build_camera_mount(self, gltf_node: JsonObject) -> CameraMount:
        self._document.reserve_memory(_DEPENDENCY_BYTES * self._hierarchy.depth, gltf_node)
        definition = gltf_node.get_reference("camera", self._document.cameras)
        camera = lights_and_cameras.read_camera(definition)
        target = PointerTarget(camera, lights_and_cameras.read_camera_parameters)
        self.pointer_targets.append((definition, target))
        return CameraMount(self.scene_nodes[gltf_node], camera)

    def _build_skin(self, gltf_node: JsonObject, geometries: list[DeformableShape]) -> Skin:
        skin = gltf_node.get_reference("skin", self._document.skins)
        if skin not in self._skin_bindings:
            self._skin_bindings[skin] = self._read_skin_binding(skin)
        joints, joint_from_mesh, skeleton = self._skin_bindings[skin]
        dependency_count = len(joints) * len(geometries) + self._hierarchy.depth
        self._document.reserve_memory(_DEPENDENCY_BYTES * dependency_count, gltf_node)
        max_joint = max(
            geometry.joints.max(initial=0) for geometry in geometries if geometry.joints is not None
        )
        if max_joint >= len(joints):
            raise gltf_node.make_error(
                f"joint {max_joint} is out of range: {skin.path} has {len(joints)}"
            )
        return Skin(self.scene_nodes[gltf_node], joints, joint_from_mesh, geometries, skeleton)

    def _read_skin_binding(self, skin: JsonObject) -> tuple[list[Node], Array, Node]:
        """Return a skin's joints, their Jx4x4 inverse bind matrices, and its skeleton root."""
        document = self._document
        gltf_joints = skin.get_references("joints", document.nodes)
        if not gltf_joints:
            raise skin.make_error("it has no joints")
        joints = [self._get_or_create_node(joint) for joint in gltf_joints]
        skeleton = self._get_or_create_node(
            skin.get_reference("skeleton", document.nodes)
            if "skeleton" in skin
            else self._hierarchy.find_common_ancestor(gltf_joints)
        )
        if "inverseBindMatrices" not in skin:
            return joints, np.tile(np.eye(4), (len(joints), 1, 1)), skeleton
        accessor = skin.get_reference("inverseBindMatrices", document.accessors)
        columns = accessors.read_floats(document, accessor, "MAT4").reshape(-1, 4, 4)
        if len(columns) < len(joints):
            raise skin.make_error(f"it has {len(columns)} matrices for {len(joints)} joints")
        return joints, columns[: len(joints)].transpose(0, 2, 1).astype(np.float64), skeleton
