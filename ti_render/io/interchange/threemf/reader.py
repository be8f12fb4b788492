"""Builds a scene from the build items of a 3MF package."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.faces import Faces, IndexedAttribute
from ti_render.io.files import ModelFiles
from ti_render.io.interchange import via_trimesh
from ti_render.io.interchange.archive import Archive
from ti_render.io.interchange.instancing import ExpansionBudget, build_scene, walk_instances
from ti_render.io.interchange.libraries import translate_library_errors
from ti_render.io.interchange.threemf import beams, package, surfaces
from ti_render.io.interchange.threemf.component_graph import check_component_graph
from ti_render.io.interchange.threemf.properties import PropertyReader
from ti_render.scene.drawables import DEFAULT_GREY, Drawable, Mesh
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.scene import Scene

_MILLIMETERS_PER_UNIT = {
    "MicroMeter": 0.001,
    "MilliMeter": 1.0,
    "CentiMeter": 10.0,
    "Inch": 25.4,
    "Foot": 304.8,
    "Meter": 1000.0,
}
_BUILD = _NO_GROUP = 0  # resource IDs start at 1


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return a node per instance and property group, in millimetres."""
    budget = ExpansionBudget(len(data))
    archive = Archive(data, budget)
    check_component_graph(archive, ExpansionBudget(len(data)))
    try:
        model = package.read_model(archive, files)
    except Error as cause:
        return via_trimesh.read_as_fallback(data, files, cause, "units or colours")
    with translate_library_errors("lib3mf cannot read it"):
        scene = build_scene(_ModelReader(model, archive, budget, files).read_instances(), budget)
    if not scene.nodes:
        raise Error(files.warnings[0] if files.warnings else "its build has no item with triangles")
    scene.up = "z"
    return scene


class _ModelReader:
    """Reads each object once. Objects are identified by their unique resource IDs."""

    def __init__(
        self, model: Any, archive: Archive, budget: ExpansionBudget, files: ModelFiles
    ) -> None:
        self._model, self._budget, self._files = model, budget, files
        self._lib3mf, self._properties = (
            package.import_lib3mf(),
            PropertyReader(model, archive, files),
        )
        self._objects = {
            each.GetUniqueResourceID(): each for each in package.iterate_items(model.GetObjects())
        }
        self._get_components = functools.cache(self._read_components)
        self._get_drawables = functools.cache(self._read_drawables)
        self._get_name = functools.cache(lambda object_id: self._objects[object_id].GetName())

    def read_instances(self) -> Iterator[tuple[str, list[Drawable], Array]]:
        """Yield (name, drawables, world matrix). An unnamed object takes its parent's name."""
        scale = _MILLIMETERS_PER_UNIT[self._lib3mf.ModelUnit(self._model.GetUnit()).name]
        world_from_model = np.diag([scale, scale, scale, 1])
        root = _BUILD, self._files.model_path.stem
        for (object_id, name), matrix in walk_instances(root, self._list_children, self._budget):
            if object_id != _BUILD:
                yield name, self._get_drawables(object_id), world_from_model @ matrix

    def _list_children(self, parent: tuple[int, str]) -> Iterator[tuple[tuple[int, str], Array]]:
        for object_id, matrix in self._get_components(parent[0]):
            yield (object_id, self._get_name(object_id) or parent[1]), matrix

    def _read_components(self, object_id: int) -> list[tuple[int, Array]]:
        pairs = []
        if object_id == _BUILD:
            items = package.iterate_items(self._model.GetBuildItems())
            pairs = [(item.GetObjectResource(), item.GetObjectTransform()) for item in items]
        elif self._objects[object_id].IsComponentsObject():
            parent = self._model.GetComponentsObjectByID(object_id)
            components = map(parent.GetComponent, range(parent.GetComponentCount()))
            pairs = [(each.GetObjectResource(), each.GetTransform()) for each in components]
        return [
            (child.GetUniqueResourceID(), package.convert_transform(transform))
            for child, transform in pairs
            if child.GetType() != self._lib3mf.ObjectType.Other  # not part of the product
        ]

    def _read_drawables(self, object_id: int) -> list[Drawable]:
        if self._objects[object_id].IsLevelSetObject():
            self._files.add_warning("a level set is skipped; export it as a mesh")
        if not self._objects[object_id].IsMeshObject():
            return []
        mesh = self._model.GetMeshObjectByID(object_id)
        positions = package.convert_structures(mesh.GetVertices(), np.float32, 3)
        group_id, property_id, has_default = mesh.GetObjectLevelProperty()
        default = (group_id, property_id) if has_default else (_NO_GROUP, 0)
        drawables = list(self._read_triangles(mesh, positions, default))
        if (lattice := mesh.BeamLattice()).GetBeamCount():
            material = PhongMaterial(DEFAULT_GREY)
            if has_default:
                layer = self._properties.read_layers(group_id, np.array([property_id]))[0]
                material.color = DEFAULT_GREY if layer.texture else layer.values[0, :3]
            drawables += beams.build_lattice(
                lattice, positions.astype(np.float64), material, self._budget, self._files
            )
        return drawables

    def _read_triangles(
        self, mesh: Any, positions: Array, default: tuple[int, int]
    ) -> Iterator[Drawable]:
        """Yield a mesh per property group. `default` is the object's (group ID, property ID)."""
        triangles = package.convert_structures(mesh.GetTriangleIndices(), np.uint32, 3)
        if not len(triangles):
            return
        properties = package.convert_structures(
            mesh.GetAllTriangleProperties(), np.uint32, 4
        ).copy()
        properties[properties[:, 0] == _NO_GROUP] = default[0], *[default[1]] * 3
        group_ids, property_ids = properties[:, 0], properties[:, 1:].ravel().astype(np.intp)
        faces = Faces(
            np.full(len(triangles), 3),
            IndexedAttribute(positions, triangles.ravel().astype(np.intp)),
            colors=IndexedAttribute(np.empty((0, 4)), property_ids),  # splits with the faces
        )
        for first_index, group in faces.split_by_key(group_ids.astype(np.intp)):
            assert group.colors is not None
            plain_faces, group_id = Faces(group.sizes, group.positions), int(group_ids[first_index])
            if group_id == _NO_GROUP:
                yield Mesh(plain_faces.build_geometry())
                continue
            unique_ids, rows = np.unique(group.colors.indices, return_inverse=True)
            layers = self._properties.read_layers(group_id, unique_ids)
            yield surfaces.build_mesh(plain_faces, layers, rows, self._budget)
