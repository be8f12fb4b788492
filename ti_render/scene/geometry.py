"""Indexed triangle geometry and its vertex attributes."""

import copy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import memory, validation
from ti_render.core.color import validate_color_array
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.scene.external_arrays import ExternalArray, allow_external_array
from ti_render.scene.shaders import VertexShader

_VERTEX_ATTRIBUTES = ("normals", "uvs", "uvs2", "colors", "tangents", "joints", "joint_weights")
_MORPH_ATTRIBUTES = ("morph_positions", "morph_normals", "morph_tangents")


def _validate_position_array(value: Any, name: str) -> Array:
    values = validation.validate_numeric_array(value, name)
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    return validation.validate_float_array(values, name, (None, 3), dtype)


validate_positions = allow_external_array(_validate_position_array, 3)


def make_index_validator(width: int | None) -> validation.Validator[Array]:
    """Return a validator for Nx`width` non-negative int32 indices; `None` allows any width."""

    def validate(value: Any, name: str) -> Array:
        values = validation.validate_numeric_array(value, name)
        if values.size == 0:
            values = np.empty((0, width or 1), np.int32)
        validation.check_shape(values, name, (None, width))
        if values.dtype.kind not in "iu":
            raise Error(f"{name} must hold integer indices, not {values.dtype}")
        memory.check_available(values.nbytes, name)
        # The range check is faster on a contiguous copy than on a strided view of a file.
        contiguous: Array = values.astype(
            np.int32 if values.dtype == np.int32 else np.int64, order="C"
        )
        if contiguous.size and not 0 <= contiguous.min() <= contiguous.max() < 2**31:
            invalid_index = values.min() if values.min() < 0 else values.max()
            raise Error(f"{name} holds the index {invalid_index}, which is out of range")
        return validation.make_read_only(contiguous.astype(np.int32, copy=False))

    return validate


def _make_array_attribute(
    *shape: int | None, allow_external: bool = False
) -> Attribute[Array | None]:
    def validate(value: Any, name: str) -> Array:
        return validation.validate_float_array(value, name, (None, *shape), np.float32)

    return Attribute(
        validation.allow_none(allow_external_array(validate, 3) if allow_external else validate),
        None,
    )


class Shape(Editable):
    """Base class of vertex data that is uploaded to the device: `Geometry` and `NonMeshPrimitives`.

    Positions, normals, colours and radii may be Taichi fields or ndarrays, which are then read in
    every frame. `shader` is from `vertex_shader`.
    """

    positions: Any
    shader = Attribute(validation.allow_none(validation.make_type_validator(VertexShader)), None)
    # Whether any shape has ever had an external array or a shader; if not, frames skip polling.
    needs_polling: ClassVar[bool] = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(vars(self).get(name), ExternalArray | VertexShader):
            Shape.needs_polling = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        Shape.needs_polling |= self.shader is not None

    @property
    def is_live(self) -> bool:
        """Whether it holds a Taichi field, an ndarray or a tensor, read in every frame."""
        return any(isinstance(value, ExternalArray) for value in vars(self).values())

    def refresh(self) -> None:
        """Increment the revision if an external array or a shader parameter may have changed."""
        if self.is_live or (self.shader is not None and self.shader.revision > self.revision):
            self._increment_revision()

    def validate(self) -> None:
        """Raise unless the arrays are consistent. Between two assignments they need not be."""
        raise NotImplementedError

    def compute_drawn_positions(self) -> Array:
        """Return the local positions of the referenced vertices, after morphing and skinning."""
        raise NotImplementedError


class Geometry(Shape):
    """Triangles over shared vertices. Arrays are copied, and are replaced by assignment.

    Args:
        positions: Vx3. float64 is preserved, for geographic coordinates.
        triangles: Tx3 vertex indices, counter-clockwise seen from the front.
        normals: Vx3, of any length. Without them, normals are smooth across edges whose dihedral
            angle is under `crease_degrees`, and are regenerated when the positions change.
        uvs: Vx2; (0, 0) is the top-left corner of a texture. `uvs2` is a second set.
        colors: Vx3 or Vx4 linear floats or sRGB uint8, multiplied by the material's colour. With
            a row for each triangle and not for each vertex, they are taken as `face_colors`.
        face_colors: Tx3 or Tx4, one colour for each triangle, instead of `colors`.
        tangents: Vx4 as in glTF, for normal maps. Without them, they are derived from the UVs.

    Attributes:
        morph_positions, morph_normals, morph_tangents: MxVx3 offsets, which are added to the
            vertices scaled by `morph_weights` (M).
        joints, joint_weights: VxK indices into `joint_matrices` (Jx4x4) and their weights, for
            linear blend skinning after morphing. Morphing is off until `morph_weights` is set, and
            skinning until `joint_matrices` is.
    """

    positions = Attribute(validate_positions)
    triangles = Attribute(make_index_validator(3))
    normals = _make_array_attribute(3, allow_external=True)
    uvs = _make_array_attribute(2)
    uvs2 = _make_array_attribute(2)
    colors = Attribute(validation.allow_none(allow_external_array(validate_color_array, 3)))
    face_colors = Attribute(validation.allow_none(validate_color_array), None)
    tangents = _make_array_attribute(4)
    crease_degrees = Attribute(validation.make_float_validator(0, 180))
    morph_positions = _make_array_attribute(None, 3)
    morph_normals = _make_array_attribute(None, 3)
    morph_tangents = _make_array_attribute(None, 3)
    morph_weights = _make_array_attribute()
    joints = Attribute(validation.allow_none(make_index_validator(None)), None)
    joint_weights = _make_array_attribute(None)
    joint_matrices = _make_array_attribute(4, 4)

    def __init__(
        self,
        positions: ArrayLike,
        triangles: ArrayLike,
        normals: ArrayLike | None = None,
        uvs: ArrayLike | None = None,
        colors: ArrayLike | None = None,
        *,
        uvs2: ArrayLike | None = None,
        tangents: ArrayLike | None = None,
        crease_degrees: float = 44.0,
        face_colors: ArrayLike | None = None,
    ) -> None:
        self.positions, self.triangles, self.normals = positions, triangles, normals
        self.uvs, self.uvs2, self.colors, self.tangents = uvs, uvs2, colors, tangents
        self.crease_degrees, self.face_colors = crease_degrees, face_colors
        if self.colors is not None and face_colors is None:
            if len(self.colors) == len(self.triangles) != len(self.positions):
                self.colors, self.face_colors = None, self.colors
        self.validate()

    @property
    def has_colors(self) -> bool:
        """Whether it has `colors` or `face_colors`."""
        return self.colors is not None or self.face_colors is not None

    @property
    def is_deformed(self) -> bool:
        """Whether morph targets or joints move its vertices."""
        return self.morph_weights is not None or self.joint_matrices is not None

    def validate(self) -> None:
        vertex_count = len(self.positions)
        if self.is_deformed and self.is_live:
            raise Error("a Geometry with morphs or joints cannot hold Taichi fields or ndarrays")
        if self.triangles.size and self.triangles.max() >= vertex_count:
            raise Error(
                f"Geometry.triangles holds the index {self.triangles.max()}, which is out of "
                f"range for {vertex_count} positions"
            )
        for name in _VERTEX_ATTRIBUTES:
            rows = getattr(self, name)
            if rows is not None and len(rows) != vertex_count:
                raise Error(f"Geometry.{name} has {len(rows)} rows for {vertex_count} positions")
        if self.face_colors is not None:
            if self.colors is not None:
                raise Error("a Geometry has either colors or face_colors: set the other to None")
            if len(self.face_colors) != len(self.triangles):
                raise Error(
                    f"Geometry.face_colors has {len(self.face_colors)} rows for "
                    f"{len(self.triangles)} triangles"
                )
        if self.morph_weights is not None:
            for name in _MORPH_ATTRIBUTES:
                if (offsets := getattr(self, name)) is not None:
                    shape = len(self.morph_weights), vertex_count, 3
                    validation.check_shape(offsets, f"Geometry.{name}", shape)
        if self.joint_matrices is not None:
            if self.joints is None or self.joint_weights is None:
                raise Error("Geometry.joint_matrices needs joints and joint_weights")
            validation.check_shape(self.joint_weights, "Geometry.joint_weights", self.joints.shape)
            if self.joints.max(initial=-1) >= len(self.joint_matrices):
                raise Error(
                    f"Geometry.joints holds the index {self.joints.max()}, which is out of range "
                    f"for {len(self.joint_matrices)} joint_matrices"
                )

    def compute_posed_positions(self) -> Array:
        """Return Vx3 positions after morphing and skinning. Rendering uses a kernel instead."""
        self.validate()
        positions = np.asarray(self.positions)
        if self.morph_weights is not None and self.morph_positions is not None:
            positions = positions + np.tensordot(self.morph_weights, self.morph_positions, 1)
        if self.joint_matrices is not None:
            rows = self.joint_matrices[:, :3][self.joints]
            blended = np.einsum("vk,vkij->vij", self.joint_weights, rows)  # type: ignore[arg-type]
            positions = np.einsum("vij,vj->vi", blended[..., :3], positions) + blended[..., 3]
        return np.asarray(positions)

    def compute_drawn_positions(self) -> Array:
        positions = self.compute_posed_positions()
        is_referenced = np.zeros(len(positions), bool)
        is_referenced[self.triangles.ravel()] = True
        return positions if is_referenced.all() else positions[is_referenced]

    def __repr__(self) -> str:
        return f"Geometry({len(self.positions)} vertices, {len(self.triangles)} triangles)"


def expand_face_colors(geometry: Geometry) -> Geometry:
    """Return `geometry` if it has no `face_colors`, else an unindexed copy with vertex colours."""
    if geometry.face_colors is None:
        return geometry
    geometry.validate()
    result, corners = copy.copy(geometry), geometry.triangles.ravel()
    for name in ("positions", *_VERTEX_ATTRIBUTES, *_MORPH_ATTRIBUTES):
        if (values := getattr(geometry, name)) is not None:
            setattr(result, name, np.take(values, corners, axis=int(name in _MORPH_ATTRIBUTES)))
    result.triangles = np.arange(len(corners)).reshape(-1, 3)
    result.colors, result.face_colors = np.repeat(geometry.face_colors, 3, axis=0), None
    return result
