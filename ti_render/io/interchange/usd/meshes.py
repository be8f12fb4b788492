"""Reads the faces and primvars of a USD mesh, and tessellates the implicit shapes."""

from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.faces import ABSENT, IndexedAttribute
from ti_render.io.interchange.polygon_meshes import SKIPPED, PolygonMesh
from ti_render.io.interchange.usd.library import UsdGeom, UsdShade, convert_array
from ti_render.scene import shapes
from ti_render.scene.geometry import Geometry

SHAPE_TYPES = ("Cube", "Sphere", "Cylinder", "Cone", "Capsule", "Plane")
_COLUMNS_BY_AXIS = {"X": [1, 2, 0], "Y": [0, 1, 2], "Z": [2, 0, 1]}  # rotations that move +Y there


def list_binding_prims(prim: Any) -> list[Any]:
    """Return the prim that binds the material of each slot: `prim`, and then its face subsets."""
    subsets = UsdShade.MaterialBindingAPI(prim).GetMaterialBindSubsets()
    return [prim, *(subset.GetPrim() for subset in subsets)]


def read_mesh(prim: Any, time: Any) -> PolygonMesh:
    """Return the mesh without UVs or colours, which depend on its materials."""
    mesh = UsdGeom.Mesh(prim)
    sizes = convert_array(mesh.GetFaceVertexCountsAttr().Get(time), np.int64)
    positions = IndexedAttribute(
        convert_array(mesh.GetPointsAttr().Get(time), np.float32, 3),
        convert_array(mesh.GetFaceVertexIndicesAttr().Get(time), np.int64),
    )
    if sizes.min(initial=0) < 0 or sizes.sum() != len(positions.indices):
        raise Error(f"mesh '{prim.GetName()}': faceVertexCounts does not match faceVertexIndices")
    result = PolygonMesh(prim.GetName(), sizes, np.zeros_like(sizes), positions)
    result.is_clockwise = mesh.GetOrientationAttr().Get() == "leftHanded"
    subsets = map(UsdGeom.Subset, list_binding_prims(prim)[1:])
    face_lists = [(slot, subset.GetIndicesAttr()) for slot, subset in enumerate(subsets, 1)]
    for slot, attribute in (*face_lists, (SKIPPED, mesh.GetHoleIndicesAttr())):
        faces = convert_array(attribute.Get(time), np.int64)
        result.slots[faces[(faces >= 0) & (faces < len(sizes))]] = slot
    normals = read_primvar(prim, "normals", result, time)
    if normals is None and (values := np.array(mesh.GetNormalsAttr().Get(time))).ndim == 2:
        normals = _index_corners(values, None, mesh.GetNormalsInterpolation(), result)
    if normals is not None and normals.values.shape[1] == 3:
        result.attributes["normals"] = normals
    return result


def read_primvar(prim: Any, name: str, mesh: PolygonMesh, time: Any) -> IndexedAttribute | None:
    primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
    if not primvar or (values := primvar.Get(time)) is None or not np.size(values):
        return None
    rows = np.array(values, np.float32)
    rows = rows.reshape(len(rows) if primvar.GetTypeName().isArray else 1, -1)
    indices = convert_array(primvar.GetIndices(time), np.int64) if primvar.IsIndexed() else None
    return _index_corners(rows, indices, primvar.GetInterpolation(), mesh)


def read_uvs(prim: Any, name: str, mesh: PolygonMesh, time: Any) -> IndexedAttribute | None:
    """Return the primvar `name`, or else the first one that holds texture coordinates."""
    candidates = [
        primvar.GetPrimvarName()
        for primvar in UsdGeom.PrimvarsAPI(prim).GetPrimvarsWithValues()
        if str(primvar.GetTypeName()) in ("texCoord2f[]", "float2[]")
    ]
    for candidate in (name, *candidates):
        uvs = read_primvar(prim, candidate, mesh, time)
        if uvs is not None and uvs.values.shape[1] >= 2:
            return IndexedAttribute(uvs.values[:, :2], uvs.indices)
    return None


def _index_corners(
    values: Array, indices: Array | None, interpolation: str, mesh: PolygonMesh
) -> IndexedAttribute:
    """A corner whose element is missing gets `ABSENT`, which `PolygonMesh` warns of."""
    vertex_indices = mesh.positions.indices
    match interpolation:
        case "constant":
            elements = np.zeros_like(vertex_indices)
        case "uniform":
            elements = np.repeat(np.arange(len(mesh.sizes)), mesh.sizes)
        case "faceVarying":
            elements = np.arange(len(vertex_indices))
        case _:
            elements = vertex_indices
    if indices is not None:
        elements = np.append(indices, ABSENT).take(elements, mode="clip")
    return IndexedAttribute(values, elements)


def tessellate_shape(prim: Any, time: Any) -> Geometry | None:
    """Return the geometry of one of `SHAPE_TYPES`, or None if it has a size of 0."""
    values: list[Any] = [
        prim.GetAttribute(name).Get(time) if prim.HasAttribute(name) else None
        for name in ("size", "radius", "height", "width", "length", "axis")
    ]
    size, radius, height, width, length, axis = values
    type_name = prim.GetTypeName()
    if 0 in (size, radius, width, length) or (height == 0 and type_name != "Capsule"):
        return None
    match type_name:
        case "Cube":
            return shapes.box(size)
        case "Sphere":
            return shapes.sphere(radius)
        case "Cylinder":
            geometry = shapes.cylinder(radius, height)
        case "Cone":
            geometry = shapes.cone(radius, height)
        case "Capsule":
            geometry = shapes.sphere(radius, rings=33)  # an odd count has a band at the equator
            offsets = np.sign(geometry.positions) * (0, height / 2, 0)
            geometry.positions = geometry.positions + offsets
        case _:
            geometry = shapes.plane((width, length) if axis == "Y" else (length, width))
    columns = _COLUMNS_BY_AXIS[axis]
    assert geometry.normals is not None
    geometry.positions, geometry.normals = (
        geometry.positions[:, columns],
        geometry.normals[:, columns],
    )
    return geometry
