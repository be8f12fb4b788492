"""The morph and the skin of one instance in an animated file, which deform its geometries."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.io.interchange.collada import controllers
from ti_render.io.interchange.collada.document import Document, Element, describe_element
from ti_render.io.interchange.collada.hierarchy import Hierarchy, Visit
from ti_render.io.interchange.collada.meshes import MeshReader, Primitive
from ti_render.io.interchange.libraries import translate_library_errors
from ti_render.scene.animation.constraints import Skin
from ti_render.scene.geometry import Geometry
from ti_render.scene.node import Node

_INFLUENCE_BYTES = 32
_JOINT_BYTES = 512


class Rig:
    """Collects deformers, and gives their per-vertex data to the instance's geometries.

    Attributes:
        weights_element: The `<float_array>` of the morph weights, if they are animated.
    """

    def __init__(self, document: Document) -> None:
        self._document = document
        self.weights_element: Element | None = None
        self._joints: list[Visit] | None = None

    def add_morph(
        self, meshes: MeshReader, morph: Element, primitives: list[Primitive]
    ) -> list[Primitive]:
        """Return `primitives` without normals, so that those are generated for each pose."""
        with translate_library_errors(describe_element(morph)):
            base = primitives[0].positions.values
            targets = controllers.read_morph_offsets(self._document, meshes, morph, base, False)
            self._morph_weights, self._offsets = map(np.array, zip(*targets, strict=True))
        for primitive in primitives:
            controllers.check_vertex_count(primitive, len(base))
        self.weights_element = controllers.find_morph_weights(self._document, morph)
        return [replace(primitive, normals=None) for primitive in primitives]

    def add_skin(
        self, skin: Element, primitives: list[Primitive], joints: Mapping[str, Visit]
    ) -> None:
        with translate_library_errors(describe_element(skin)), np.errstate(all="ignore"):
            influences = controllers.read_influences(self._document, skin)
        validation.check_finite(influences.joint_from_mesh, "the skinning matrices")
        for primitive in primitives:
            controllers.check_vertex_count(primitive, influences.vertex_count)
        order = np.argsort(influences.vertices, kind="stable")
        vertices = influences.vertices[order]
        slots = np.arange(len(vertices)) - vertices.searchsorted(vertices)
        shape = influences.vertex_count, int(slots.max(initial=0)) + 1
        self._document.budget.reserve(_INFLUENCE_BYTES * shape[0] * shape[1], "a skin")
        self._joint_indices, self._joint_weights = np.zeros(shape, np.int32), np.zeros(shape)
        self._joint_indices[vertices, slots] = influences.joints[order]
        self._joint_weights[vertices, slots] = influences.weights[order]
        self._joint_from_mesh = influences.joint_from_mesh
        self._joints = controllers.find_joints(influences, joints)

    def deform_geometry(self, geometry: Geometry, source_vertices: Array) -> None:
        """`source_vertices` gives the file's vertex for each one of `geometry`."""
        budget = self._document.budget
        if self.weights_element is not None:
            budget.reserve(36 * len(self._offsets) * len(source_vertices), "a morphed mesh")
            geometry.morph_positions = self._offsets[:, source_vertices]
            geometry.morph_weights = self._morph_weights
        if self._joints is not None:
            influence_count = self._joint_indices.shape[1] * len(source_vertices)
            byte_count = _INFLUENCE_BYTES * influence_count + _JOINT_BYTES * len(self._joints)
            budget.reserve(byte_count, "a skinned mesh")
            geometry.joints = self._joint_indices[source_vertices]
            geometry.joint_weights = self._joint_weights[source_vertices]
            if np.linalg.det(self._joint_from_mesh[0]) < 0:  # `Skin` handles a mirrored joint
                geometry.triangles = geometry.triangles[:, ::-1]

    def build_skin(self, hierarchy: Hierarchy, node: Node, geometry: Geometry) -> Skin | None:
        """Return the skin of `node`, which draws `geometry`, if there is one."""
        if self._joints is None:
            return None
        joints = [hierarchy.get_or_create_group(each) for each in (*self._joints, hierarchy.root)]
        return Skin(node, joints, self._joint_from_mesh, [geometry], joints[0])
