"""Builds a scene from the visual scene of a COLLADA file."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import primitives as drawable_builders
from ti_render.io.faces import IndexedAttribute, make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.gltf.lights_and_cameras import set_orbit_targets
from ti_render.io.interchange.collada import controllers, lights_and_cameras
from ti_render.io.interchange.collada.animations import AnimationReader
from ti_render.io.interchange.collada.document import Document, Element, parse_numbers
from ti_render.io.interchange.collada.hierarchy import IDENTITY, Hierarchy, Visit, get_name
from ti_render.io.interchange.collada.images import TextureLoader
from ti_render.io.interchange.collada.materials import Effect, find_sidedness
from ti_render.io.interchange.collada.meshes import MeshReader, Primitive
from ti_render.io.interchange.collada.rigs import Rig
from ti_render.io.interchange.instancing import NODE_BYTES
from ti_render.io.ragged import Ragged
from ti_render.scene.animation.constraints import TransformDependent
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material
from ti_render.scene.scene import Scene

_BYTES_PER_VERTEX = 64
_RIGGED_CHAINS = ["skin"], ["morph"], ["skin", "morph"]  # any other is applied once


type _DrawableKey = tuple[object, int, Element | None, str | None]
"""(the geometry, or a `Rig` or a unique token if deformed; primitive index; material; UV set)."""


class _Instance(NamedTuple):
    """Drawables, whose `matrix` is relative to `anchor`."""

    name: str
    drawables: list[Drawable]
    anchor: Visit
    matrix: Array = IDENTITY
    rig: Rig | None = None


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return a node per instance and material, light and camera, in metres."""
    document = Document(data, files)
    unit, animations = _read_unit(document), AnimationReader(document)
    hierarchy = Hierarchy(document, transforms.transform(scale=unit), bool(animations.targets))
    instances = list(_InstanceReader(document, hierarchy, animations.targets).read_instances())
    for instance in instances:  # check the whole budget first, so that an error comes quickly
        document.budget.reserve(NODE_BYTES * max(len(instance.drawables) - 1, 0), "an instance")
    if not any(instance.drawables for instance in instances):
        raise Error(files.warnings[0]) if files.warnings else make_empty_model_error()
    scene, skins, morphs = hierarchy.scene, [], []
    for name, drawables, anchor, matrix, rig in instances:
        for drawable in drawables:
            node = hierarchy.add_object(drawable, name, anchor, matrix)
            if rig is not None and isinstance(drawable, Mesh):
                skins.append(rig.build_skin(hierarchy, node, drawable.geometry))
                morphs.append((rig.weights_element, drawable.geometry))
    dependents: list[TransformDependent] = [skin for skin in skins if skin is not None]
    for dependent in dependents:
        dependent.update(None)
    mounts = []
    if any(
        each.element.tag in ("instance_light", "instance_camera") for each in hierarchy.instances
    ):
        bounds = scene.bounds
        lights_and_cameras.add_lights(document, hierarchy, bounds, unit)
        mounts = lights_and_cameras.add_cameras(document, hierarchy, bounds, unit)
    if hierarchy.is_animated or mounts:
        clips = animations.build_clips(hierarchy, morphs) if hierarchy.is_animated else []
        scene.add_rig(clips, [*dependents, *mounts])
    if mounts:
        scene.cameras = cameras = [mount.camera for mount in mounts]
        set_orbit_targets(cameras, scene.placement())
    up_axis = document.root.findtext("asset/up_axis", "").strip().upper()
    scene.up = {"X_UP": "x", "Z_UP": "z"}.get(up_axis, "y")
    return scene


def _read_unit(document: Document) -> float:
    """Return the length of the file's unit in metres."""
    unit = document.root.find("asset/unit")
    text = "1" if unit is None else unit.get("meter", "1")
    try:
        return validation.validate_positive(float(text.replace(",", ".")), "meter")
    except (Error, ValueError):
        document.files.add_warning(f"<unit meter={text!r}> is ignored: it is not a positive number")
        return 1.0


class _InstanceReader:
    def __init__(
        self, document: Document, hierarchy: Hierarchy, animated_elements: set[Element]
    ) -> None:
        self._hierarchy, self._animated_elements = hierarchy, animated_elements
        self._document, self._meshes = document, MeshReader(document)
        self._geometries: dict[tuple[object, int, str | None, bool], Geometry] = {}
        self._drawables: dict[_DrawableKey, Drawable] = {}
        self._materials: dict[tuple[Element, bool, bool, bool], Material] = {}
        self._get_effect = functools.cache(
            functools.partial(Effect, document, TextureLoader(document))
        )
        self._get_sidedness = functools.cache(find_sidedness)

    def read_instances(self) -> Iterator[_Instance]:
        """Yield each instance of a geometry or controller."""
        tags = "instance_geometry", "instance_controller"
        visits = [visit for visit in self._hierarchy.instances if visit.element.tag in tags]
        yield from map(self._read_instance, visits)
        if not visits:  # a library of meshes
            for geometry in self._document.root.iterfind("library_geometries/geometry"):
                drawables = self._build_drawables(geometry, geometry)
                yield _Instance(get_name(geometry), drawables, self._hierarchy.root)

    def _read_instance(self, visit: Visit) -> _Instance:
        document, instance, anchor = self._document, visit.element, visit.parent
        assert anchor is not None
        name = get_name(anchor.element)
        tags = ("geometry", "controller")[:: 1 if instance.tag == "instance_geometry" else -1]
        source = document.resolve_reference(instance, "url", *tags)
        chain: list[Element] = []  # <skin> and <morph> elements, outermost first
        while source is not None and source.tag == "controller":
            deformer = next(source.iterchildren("skin", "morph"), None)
            if deformer is None or deformer in chain:
                raise Error(f"controller '{source.get('id')}' is empty or refers to itself")
            chain.append(deformer)
            source = document.resolve_reference(deformer, "source", "geometry", "controller")
        if source is None:
            return _Instance(name, [], anchor)
        if not chain:
            return _Instance(name, self._build_drawables(instance, source), anchor)
        primitives, matrix, rig = self._meshes.get_primitives(source), IDENTITY, None
        is_riggable = [each.tag for each in chain] in _RIGGED_CHAINS and primitives
        if self._hierarchy.is_animated and is_riggable and not any(p.is_lines for p in primitives):
            rig = Rig(document)
        for deformer in reversed(chain):
            try:
                if deformer.tag == "morph":
                    primitives = self._apply_morph(deformer, primitives, rig)
                    continue
                joints = self._hierarchy.collect_joints(visit)
                if rig is None:
                    primitives = controllers.apply_skin(document, deformer, primitives, joints)
                else:
                    rig.add_skin(deformer, primitives, joints)
                anchor, matrix = self._hierarchy.root, IDENTITY
            except Error as cause:
                document.files.add_warning(f"the {deformer.tag} of '{name}' is ignored: {cause}")
                if (bind_shape := deformer.find("bind_shape_matrix")) is not None:
                    matrix = matrix @ parse_numbers(bind_shape, 16).reshape(4, 4)
        drawables = self._build_drawables(instance, source, primitives, rig)
        return _Instance(name, drawables, anchor, matrix, rig)

    def _apply_morph(
        self, morph: Element, primitives: list[Primitive], rig: Rig | None
    ) -> list[Primitive]:
        weights = controllers.find_morph_weights(self._document, morph)
        if rig is not None and weights in self._animated_elements:
            return rig.add_morph(self._meshes, morph, primitives)
        return controllers.apply_morph(self._document, self._meshes, morph, primitives)

    def _build_drawables(
        self,
        instance: Element,
        geometry: Element,
        deformed: list[Primitive] | None = None,
        rig: Rig | None = None,
    ) -> list[Drawable]:
        """Instances of `geometry` share its drawables, unless they are `deformed`."""
        bindings = {each.get("symbol"): each for each in instance.iter("instance_material")}
        owner, drawables = geometry if deformed is None else rig or object(), []
        for index, primitive in enumerate(deformed or self._meshes.get_primitives(geometry)):
            material, uv_set = self._resolve_binding(bindings.get(primitive.symbol), primitive)
            key = owner, index, material, uv_set
            if key not in self._drawables:
                self._drawables[key] = (
                    self._build_lines(primitive, material)
                    if primitive.is_lines
                    else self._build_mesh(primitive, geometry, key)
                )
            drawables.append(self._drawables[key])
        return drawables

    def _resolve_binding(
        self, binding: Element | None, primitive: Primitive
    ) -> tuple[Element | None, str | None]:
        """Return the `<material>`, and the UV set that its textures read."""
        if binding is None:  # some exporters use the material's ID as the symbol
            return self._document.find_element(primitive.symbol, "material"), None
        if (material := self._document.resolve_reference(binding, "target", "material")) is None:
            return None, None
        uv_sets = {
            each.get("semantic"): each.get("input_set")
            for each in binding.iterchildren("bind_vertex_input")
        }
        return material, uv_sets.get(self._get_effect(material).get_uv_semantic())

    def _build_lines(self, primitive: Primitive, material: Element | None) -> Drawable:
        values, indices = primitive.positions
        self._document.budget.reserve(_BYTES_PER_VERTEX * len(indices), "a set of lines")
        colors = None if material is None else self._get_effect(material).get_line_color()
        if primitive.colors is not None:
            values, indices = values[indices], np.arange(len(indices))
            colors = primitive.colors.values[primitive.colors.indices]
        return drawable_builders.build_lines(values, colors, Ragged(indices, primitive.sizes))

    def _build_mesh(self, primitive: Primitive, source: Element, key: _DrawableKey) -> Mesh:
        owner, index, material_element, uv_set = key
        faces = primitive.get_faces(uv_set)
        effect = None if material_element is None else self._get_effect(material_element)
        flags = [self._get_sidedness(source), effect and effect.is_double_sided]
        # Unless SketchUp writes the flag, it writes each back face as a second, coincident face.
        is_double_sided = any(flags) or (
            flags == [None, None] and "SketchUp" not in self._document.authoring_tool
        )
        material = None
        if effect is not None:
            has_uvs, has_colors = faces.uvs is not None, faces.colors is not None
            material_key = material_element, has_uvs, has_colors, is_double_sided
            if material_key not in self._materials:
                self._materials[material_key] = effect.build_material(
                    has_uvs=has_uvs, has_colors=has_colors
                )
            material = self._materials[material_key]
            if material.texture is not None:  # vertex colours duplicate the texture
                faces = replace(faces, colors=None)
        geometry_key = owner, index, uv_set, faces.colors is None
        if geometry_key not in self._geometries:
            self._document.budget.reserve(_BYTES_PER_VERTEX * faces.sizes.sum(), "a mesh")
            # The primitives of a mesh share its vertices; keep those that this one uses.
            rows, indices = np.unique(faces.positions.indices, return_inverse=True)
            positions = IndexedAttribute(faces.positions.values[rows], indices)
            faces = replace(faces, positions=positions)
            self._geometries[geometry_key] = geometry = faces.build_geometry()
            if isinstance(owner, Rig):
                owner.deform_geometry(geometry, rows[faces.compute_source_vertices()])
        mesh = Mesh(self._geometries[geometry_key], material)
        mesh.material.double_sided = is_double_sided
        return mesh
