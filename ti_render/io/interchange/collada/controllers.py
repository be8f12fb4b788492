"""Applies `<morph>` and `<skin>` controllers to primitives, in the pose that the file stores."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.faces import IndexedAttribute
from ti_render.io.interchange.collada.document import Document, Element, describe_element
from ti_render.io.interchange.collada.hierarchy import Visit
from ti_render.io.interchange.collada.meshes import MeshReader, Primitive
from ti_render.io.interchange.libraries import translate_library_errors

_BYTES_PER_CORNER = 256  # the blended matrices, and the deformed copy


class Influences(NamedTuple):
    """A skin's weights, one entry per vertex and joint.

    Attributes:
        names: Of the J joints. `joints` are indices into them, and J means the bind shape.
        joint_from_mesh: (J + 1)x4x4: inverse bind matrices times the bind shape matrix.
    """

    names: list[str]
    joint_from_mesh: Array
    vertex_count: int
    vertices: Array
    joints: Array
    weights: Array


def find_morph_weights(document: Document, morph: Element) -> Element | None:
    """Return the `<float_array>` of a morph's weights."""
    urls = morph.xpath("targets/input[@semantic='MORPH_WEIGHT']/@source")
    source = document.find_element(next(iter(urls), None), "source")
    return None if source is None else source.find("float_array")


def read_morph_offsets(
    document: Document, meshes: MeshReader, morph: Element, base: Array, skips_unweighted: bool
) -> Iterator[tuple[float, Array]]:
    """Yield each target's weight, and its offsets from the Vx3 `base` positions."""
    sources = {
        each.get("semantic"): document.collada.source.Source.load(
            document.context, {}, document.find_element(each.get("source"), "source")
        ).data.ravel()
        for each in morph.iterfind("targets/input")
    }
    for name, weight in zip(sources["MORPH_TARGET"], sources["MORPH_WEIGHT"], strict=True):
        if weight or not skips_unweighted:
            if (geometry := document.find_element(str(name), "geometry")) is None:
                raise ValueError(f"the target '{name}' is undefined")
            target = meshes.get_primitives(geometry)[0].positions.values
            if len(target) != len(base):
                raise ValueError(
                    f"the target '{name}' has {len(target):,} of {len(base):,} vertices"
                )
            document.budget.reserve(target.nbytes, "a morph target")
            yield float(weight), target if morph.get("method") == "RELATIVE" else target - base


def apply_morph(
    document: Document, meshes: MeshReader, morph: Element, primitives: list[Primitive]
) -> list[Primitive]:
    """Return `primitives` with the targets of `morph` added. Their normals are regenerated."""
    morphed = []
    with translate_library_errors(describe_element(morph)):
        for primitive in primitives:
            base = values = primitive.positions.values
            for weight, offsets in read_morph_offsets(document, meshes, morph, base, True):
                values = values + weight * offsets
            positions = primitive.positions._replace(values=values)
            morphed.append(
                primitive
                if values is base
                else replace(primitive, normals=None, positions=positions)
            )
    return morphed


def apply_skin(
    document: Document,
    skin: Element,
    primitives: list[Primitive],
    joints: Mapping[str, Visit],
) -> list[Primitive]:
    """Return `primitives` in world space: the sum of weight x joint x inverse bind x bind shape."""
    with translate_library_errors(describe_element(skin)), np.errstate(all="ignore"):
        influences = read_influences(document, skin)
        matrices = _blend_joint_matrices(influences, find_joints(influences, joints))
        validation.check_finite(matrices, "the skinning matrices")
        deformed = []
        for primitive in primitives:
            corner_count = max(len(primitive.positions.indices), len(matrices))
            document.budget.reserve(_BYTES_PER_CORNER * corner_count, "a skinned mesh")
            deformed.append(_deform_primitive(primitive, matrices))
    return deformed


def _load_skin(document: Document, skin: Element) -> Any:
    """Load with pycollada, which requires a geometry of the source's ID, though it is unused."""
    collada, context, source_id = document.collada, document.context, skin.get("source")[1:]
    if source_id not in context.geometries:
        placeholder = collada.geometry.Geometry(context, source_id, "", {}, xmlnode=skin)
        context.geometries.append(placeholder)
    return collada.controller.Controller.load(context, {}, skin.getparent())


def read_influences(document: Document, skin_element: Element) -> Influences:
    """Return the nonzero weights of the joints in use. They sum to 1 for each vertex."""
    skin = _load_skin(document, skin_element)
    vertex_count = len(skin.vcounts)
    document.budget.reserve(_BYTES_PER_CORNER * (vertex_count + int(skin.vcounts.sum())), "a skin")
    entries = skin.vertex_weight_index[: skin.nindices * skin.vcounts.sum()]
    joints, weight_indices = entries.reshape(-1, skin.nindices)[:, skin.offsets].T
    weights = skin.weights.data.ravel()[weight_indices].astype(np.float64)
    validation.check_finite(weights, "the skin's weights")
    vertices = np.repeat(np.arange(vertex_count), skin.vcounts)
    totals = np.bincount(vertices, weights, vertex_count)
    is_used = (weights != 0) & (totals[vertices] > 0)
    vertices, joints, weights = vertices[is_used], joints[is_used], weights[is_used]
    used_joints = np.unique(joints[joints >= 0])  # -1 is the bind shape
    names = skin.weight_joints.data.ravel()[used_joints].tolist()
    inverse_binds = np.array([*(skin.joint_matrices[name] for name in names), np.eye(4)], float)
    joints = np.where(joints < 0, len(names), used_joints.searchsorted(joints))
    unweighted = np.flatnonzero(totals <= 0)
    return Influences(
        names,
        inverse_binds @ skin.bind_shape_matrix,
        vertex_count,
        np.append(vertices, unweighted),
        np.append(joints, np.full(len(unweighted), len(names))),
        np.append(weights / totals[vertices], np.ones(len(unweighted))),
    )


def find_joints(influences: Influences, joints: Mapping[str, Visit]) -> list[Visit]:
    if missing := [name for name in influences.names if name not in joints]:
        raise Error(f"the joint '{missing[0]}' is not in the scene")
    return [joints[name] for name in influences.names]


def check_vertex_count(primitive: Primitive, vertex_count: int) -> None:
    if (count := len(primitive.positions.values)) != vertex_count:
        raise Error(f"it has weights for {vertex_count:,} of {count:,} vertices")


def _blend_joint_matrices(influences: Influences, joints: list[Visit]) -> Array:
    """Return a 4x4 matrix for each vertex."""
    matrices = [*(joint.world_matrix for joint in joints), np.eye(4)] @ influences.joint_from_mesh
    blended = np.zeros((influences.vertex_count, 4, 4))
    weighted = matrices[influences.joints] * influences.weights[:, None, None]
    np.add.at(blended, influences.vertices, weighted)
    return blended


def _deform_primitive(primitive: Primitive, matrices: Array) -> Primitive:
    values, indices = primitive.positions
    check_vertex_count(primitive, len(matrices))
    linear, normals = matrices[:, :3, :3], primitive.normals
    positions = np.einsum("vij,vj->vi", linear, values) + matrices[:, :3, 3]
    is_mirrored = np.linalg.det(linear) < 0
    if normals is not None:
        # Vertices can share a normal, but each deforms it differently.
        pairs, pair_indices = np.unique(
            indices.astype(np.int64) * len(normals.values) + normals.indices, return_inverse=True
        )
        vertices, rows = np.divmod(pairs, len(normals.values))
        cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]])
        cofactors[is_mirrored] *= -1  # now a positive multiple of the inverse transpose
        deformed_normals = np.einsum("vij,vj->vi", cofactors[vertices], normals.values[rows])
        normals = IndexedAttribute(deformed_normals, pair_indices)
    primitive = replace(primitive, positions=IndexedAttribute(positions, indices), normals=normals)
    if is_mirrored.mean() > 0.5:  # keep the front faces in front
        return primitive.select_corners(primitive.sizes[::-1], np.arange(len(indices))[::-1])
    return primitive
