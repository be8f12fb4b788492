"""Drawable objects: meshes, points, lines and spheres."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import memory, validation
from ti_render.core.color import Color, split_alpha, validate_color_array, validate_reflectance
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.scene.external_arrays import allow_external_array
from ti_render.scene.geometry import Geometry, Shape, make_index_validator, validate_positions
from ti_render.scene.materials import Material, PhongMaterial, UnlitMaterial

DEFAULT_GREY = 0.6
MAX_PRIMITIVE_PIXELS = 1024  # the maximum point size and line width


class Mesh(Editable):
    """Triangles to draw. Add one to a scene many times for instances that share memory.

    With no material it is a light grey `PhongMaterial`, or shows its vertex colours untinted.
    """

    geometry = Attribute(validation.make_type_validator(Geometry))
    material = Attribute(validation.make_type_validator(Material))

    def __init__(self, geometry: Geometry, material: Material | None = None) -> None:
        self.geometry = geometry
        if material is None:
            material = PhongMaterial(1.0 if self.geometry.has_colors else DEFAULT_GREY)
        self.material = material


def _validate_colors(value: Any, name: str) -> Array:
    """Return one linear RGB or RGBA colour, or an Nx3 or Nx4 array of per-vertex colours."""
    if not isinstance(value, str) and validation.validate_numeric_array(value, name).ndim >= 2:
        return validate_color_array(_flatten_grid(value, name), name)
    rgb, alpha = split_alpha(value, name)
    color = validate_reflectance(rgb, name)
    return color if alpha in (None, 1) else validation.make_read_only(np.append(color, alpha or 0))


def _flatten_grid(value: Any, name: str) -> Array:
    """Return an organised HxWxC array as rows; an array of another rank is unchanged."""
    values = validation.validate_numeric_array(value, name)
    return (
        values.reshape(len(values) * values.shape[1], values.shape[2])
        if values.ndim == 3
        else values
    )


def _validate_cloud_positions(value: Any, name: str) -> Array:
    """Like `validate_positions`, but for Nx3 or HxWx3. A row with NaN or infinity becomes NaN."""
    values = _flatten_grid(value, name)
    memory.check_available(values.nbytes, name)
    if values.shape[1:] != (3,) or (is_finite := np.isfinite(values)).all():
        return np.asarray(validate_positions(values, name))
    is_valid = (is_finite[:, 0] & is_finite[:, 1] & is_finite[:, 2])[:, None]
    positions = validate_positions(np.where(is_valid, values, 0), name)
    return validation.make_read_only(np.where(is_valid, positions, np.nan))


def _validate_radii(value: Any, name: str) -> Array:
    values = validation.validate_numeric_array(value, name)
    radii = validation.validate_float_array(
        values, name, (None,) if values.ndim else (), np.float32
    )
    if radii.min(initial=0) < 0:
        raise Error(f"{name} must not be negative, but holds {radii.min():g}")
    return radii


class NonMeshPrimitives(Shape):
    """Base class of points, lines and spheres, which hold both vertex data and a material.

    `colors` is one colour, or a row for each position; it multiplies the material's.
    """

    colors = Attribute(allow_external_array(_validate_colors, 3))
    material = Attribute(validation.make_type_validator(Material))

    @property
    def geometry(self) -> "NonMeshPrimitives":
        """This object, which holds its own vertices; the counterpart of `Mesh.geometry`."""
        return self

    def validate(self) -> None:
        if self.colors.ndim == 2 and len(self.colors) != len(self.positions):
            class_name, count = type(self).__name__, len(self.positions)
            raise Error(f"{class_name}.colors has {len(self.colors)} rows for {count} positions")

    def compute_drawn_positions(self) -> Array:
        return np.asarray(self.positions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.positions)} positions)"


class Points(NonMeshPrimitives):
    """Unlit squares, `size` pixels across at any distance. They cast no shadow.

    `positions` and `colors` may be HxWx3 grids, which are flattened. A position that is not finite
    keeps its index, and is not drawn.
    """

    positions = Attribute(allow_external_array(_validate_cloud_positions, 3))
    size = Attribute(validation.make_float_validator(0, MAX_PRIMITIVE_PIXELS, strict=True))
    _valid_indices: Array | None = None

    def __init__(
        self, positions: ArrayLike, colors: Color | None = None, size: float = 2.0
    ) -> None:
        self.positions, self.size, self.material = positions, size, UnlitMaterial()
        self.colors = DEFAULT_GREY if colors is None else colors
        self.validate()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "positions":
            is_valid = isinstance(self.positions, np.ndarray) and ~np.isnan(self.positions[:, 0])
            has_gaps = is_valid is not False and not is_valid.all()
            self._valid_indices = np.flatnonzero(is_valid).astype(np.int32) if has_gaps else None

    @property
    def valid_indices(self) -> Array | None:
        """The indices of the positions that are drawn; `None` if all are."""
        return self._valid_indices

    def compute_drawn_positions(self) -> Array:
        indices = self._valid_indices
        return np.asarray(self.positions)[... if indices is None else indices]


class Lines(NonMeshPrimitives):
    """Unlit segments, `width` pixels wide at any distance. They cast no shadow.

    `segments` is Sx2 indices. If it is `None`, the positions form one line strip.
    """

    positions = Attribute(validate_positions)
    segments = Attribute(validation.allow_none(make_index_validator(2)))
    width = Attribute(validation.make_float_validator(0, MAX_PRIMITIVE_PIXELS, strict=True))

    def __init__(
        self,
        positions: ArrayLike,
        segments: ArrayLike | None = None,
        colors: Color | None = None,
        width: float = 1.5,
    ) -> None:
        self.positions, self.segments, self.width = positions, segments, width
        self.colors, self.material = DEFAULT_GREY if colors is None else colors, UnlitMaterial()
        self.validate()

    def validate(self) -> None:
        super().validate()
        if self.segments is not None and self.segments.max(initial=-1) >= len(self.positions):
            raise Error(
                f"Lines.segments holds the index {self.segments.max()}, which is out of range "
                f"for {len(self.positions)} positions"
            )

    def compute_drawn_positions(self) -> Array:
        self.validate()
        return np.asarray(self.positions)[... if self.segments is None else self.segments.ravel()]


class Spheres(NonMeshPrimitives):
    """Exact spheres. `radii` is one radius, or one for each; the material may have no textures.

    A node scales the radii by the mean of its three scale factors, so they stay spheres.
    """

    centers = Attribute(validate_positions)
    radii = Attribute(allow_external_array(_validate_radii, 1))

    def __init__(
        self,
        centers: ArrayLike,
        radii: ArrayLike,
        colors: Color | None = None,
        material: Material | None = None,
    ) -> None:
        self.centers, self.radii = centers, radii
        self.colors = (DEFAULT_GREY if material is None else 1.0) if colors is None else colors
        self.material = PhongMaterial() if material is None else material
        self.validate()

    @property
    def positions(self) -> Any:
        """The `centers`, under the name that every `Shape` uses."""
        return self.centers

    def validate(self) -> None:
        super().validate()
        if self.radii.ndim and len(self.radii) != len(self.centers):
            raise Error(
                f"Spheres.radii has {len(self.radii)} values for {len(self.centers)} centers"
            )


Drawable = Mesh | NonMeshPrimitives
