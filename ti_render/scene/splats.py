"""3D Gaussian splats (Kerbl et al., 2023)."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.outliers import select_inliers
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array

SH_COEFFICIENT_COUNTS = (1, 4, 9, 16)  # for degrees 0 to 3
SH_DC_BASIS = 0.28209479177387814  # 1 / sqrt(4 pi)
_MIN_FRAMED_OPACITY = 0.05
_FRAMED_DEVIATIONS = 2  # a splat's radius, for framing


def _make_array_validator(
    *shape: int | None, low: float = -np.inf, high: float = np.inf
) -> validation.Validator[Array]:
    def validate(value: Any, name: str) -> Array:
        values = validation.validate_float_array(value, name, (None, *shape), np.float32)
        if low > -np.inf and values.size and not low <= values.min() <= values.max() <= high:
            invalid = values.min() if values.min() < low else values.max()
            raise Error(f"{name} must be in [{low:g}, {high:g}], but holds {invalid:g}")
        return values

    return validate


def _validate_rotations(value: Any, name: str) -> Array:
    rotations = _make_array_validator(4)(value, name)
    if not (is_nonzero := np.einsum("ij,ij->i", rotations, rotations) > 0).all():
        raise Error(f"{name}: quaternion {is_nonzero.argmin()} has length 0")
    return rotations


def _validate_sh_coefficients(value: Any, name: str) -> Array:
    values = validation.validate_numeric_array(value, name)
    values = _make_array_validator(None, 3)(values[:, None] if values.ndim == 2 else values, name)
    if len(values) and values.shape[1] not in SH_COEFFICIENT_COUNTS:
        raise Error(f"{name} must be NxKx3 with K in {SH_COEFFICIENT_COUNTS}, not {values.shape}")
    return values


class GaussianSplats(Editable):
    """Translucent ellipsoids whose colour depends on the view. They are not lit or tone-mapped.

    Args:
        positions: Nx3 centres.
        scales: Nx3 standard deviations, not their logarithms.
        rotations: Nx4 quaternions (x, y, z, w), of any length.
        opacities: N values from 0 to 1, not logits.
        sh_coefficients: NxKx3 spherical harmonics, where K is 1, 4, 9 or 16; or Nx3 for K = 1.
            The colour is 0.5 plus their value.
        color_space: The space of those colours, in which the splats are also blended.
        sort_by: What orders them: the `depth` along the camera's axis, or the `distance`.
        antialiased: Whether they were trained with Mip-Splatting's opacity compensation.
    """

    positions = Attribute(_make_array_validator(3))
    scales = Attribute(_make_array_validator(3, low=0))
    rotations = Attribute(_validate_rotations)
    opacities = Attribute(_make_array_validator(low=0, high=1))
    sh_coefficients = Attribute(_validate_sh_coefficients)
    color_space = Attribute(validation.make_choice_validator("srgb", "linear"))
    sort_by = Attribute(validation.make_choice_validator("depth", "distance"))
    antialiased = Attribute(validation.validate_bool)
    _framed_spheres: tuple[int, Array, Array] | None = None

    def __init__(
        self,
        positions: ArrayLike,
        scales: ArrayLike,
        rotations: ArrayLike,
        opacities: ArrayLike,
        sh_coefficients: ArrayLike,
        *,
        color_space: Literal["srgb", "linear"] = "srgb",
        sort_by: Literal["depth", "distance"] = "depth",
        antialiased: bool = False,
    ) -> None:
        self.positions, self.scales, self.rotations = positions, scales, rotations
        self.opacities, self.sh_coefficients = opacities, sh_coefficients
        self.color_space, self.sort_by, self.antialiased = color_space, sort_by, antialiased
        self.validate()

    def validate(self) -> None:
        """Raise unless the arrays have equal lengths. Between two assignments they need not."""
        for name in "scales", "rotations", "opacities", "sh_coefficients":
            if (count := len(getattr(self, name))) != len(self.positions):
                raise Error(
                    f"GaussianSplats.{name} has {count} rows for {len(self.positions)} positions"
                )

    def get_framed_spheres(self) -> tuple[Array, Array]:
        """Return the Mx3 centres and M radii that framing covers: no faint splat or outlier."""
        if self._framed_spheres is None or self._framed_spheres[0] != self.revision:
            self.validate()
            indices = np.flatnonzero(self.opacities >= _MIN_FRAMED_OPACITY)
            indices = indices if len(indices) else np.arange(len(self.opacities))
            indices = indices[select_inliers(self.positions[indices], may_have_backdrop=True)]
            # The middle axis, since a trained splat is often a long needle.
            radii = _FRAMED_DEVIATIONS * np.sort(self.scales[indices], axis=1)[:, 1]
            if len(radii):
                radii = np.minimum(radii, np.quantile(radii, 0.95, method="higher"))
            self._framed_spheres = self.revision, self.positions[indices], radii
        return self._framed_spheres[1:]

    def __repr__(self) -> str:
        return f"GaussianSplats({len(self.positions)} splats)"


class SplatInstance(NamedTuple):
    """A visible node's splats. `label` and `node_id` are the `label` and `instance` AOVs."""

    splats: GaussianSplats
    world_matrix: Array
    label: int
    node_id: int
