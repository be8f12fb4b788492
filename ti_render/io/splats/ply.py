"""Reads the PLY properties that 3D Gaussian splatting's trainers write."""

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.io.faces import make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.ply_tables import Table, stack_columns
from ti_render.scene.splats import SH_COEFFICIENT_COUNTS, GaussianSplats

_ROTATION_PROPERTIES = "rot_1", "rot_2", "rot_3", "rot_0"  # the file has w first
_REQUIRED_PROPERTIES = "f_dc_0", "opacity", "scale_0", "rot_0"


def has_splats(vertex_table: Table) -> bool:
    return all(name in vertex_table for name in _REQUIRED_PROPERTIES)


def read_splats(vertex_table: Table, files: ModelFiles) -> GaussianSplats:
    """Splats with a value that is not finite, as a diverged training leaves, are dropped."""

    def read_columns(*names: str) -> Array:
        columns = [each for name in names if isinstance(each := vertex_table.get(name), np.ndarray)]
        if len(columns) < len(names):
            raise Error(f"Gaussian splats need the scalar properties {', '.join(names)}")
        return stack_columns(columns).astype(np.float32, copy=False)

    rest_count = sum(name.startswith("f_rest_") for name in vertex_table)
    if rest_count % 3 or rest_count // 3 + 1 not in (*SH_COEFFICIENT_COUNTS, 25):
        raise Error(f"Gaussian splats need 0, 9, 24, 45 or 72 f_rest properties, not {rest_count}")
    sh_names = [f"f_dc_{channel}" for channel in range(3)] + [
        f"f_rest_{channel * rest_count // 3 + index}"
        for index in range(min(rest_count // 3, SH_COEFFICIENT_COUNTS[-1] - 1))
        for channel in range(3)
    ]
    if len(sh_names) < rest_count:
        files.add_warning("spherical harmonics of degree 4 are ignored")
    with np.errstate(over="ignore", invalid="ignore"):
        axis_count = 2 + ("scale_2" in vertex_table)  # 2D Gaussian splatting's disks have two
        scales = np.exp(read_columns(*(f"scale_{axis}" for axis in range(axis_count))))
        arrays = [
            read_columns("x", "y", "z"),
            np.pad(scales, ((0, 0), (0, 3 - axis_count))),
            read_columns(*_ROTATION_PROPERTIES),
            1 / (1 + np.exp(-read_columns("opacity"))),
            read_columns(*sh_names),
        ]
        is_valid = np.einsum("ij,ij->i", arrays[2], arrays[2]) > 0
        for values in arrays:
            if (
                not -MAX_MAGNITUDE
                <= values.min(initial=0)
                <= values.max(initial=0)
                <= MAX_MAGNITUDE
            ):
                is_valid &= (np.abs(values) <= MAX_MAGNITUDE).all(axis=1)
    if not is_valid.any():
        raise make_empty_model_error()
    if not is_valid.all():
        files.add_warning(f"{np.count_nonzero(~is_valid):,} invalid Gaussian splats are skipped")
        arrays = [values[is_valid] for values in arrays]
    positions, scales, rotations, opacities, sh_coefficients = arrays
    return GaussianSplats(
        positions,
        scales,
        rotations,
        opacities[:, 0],
        sh_coefficients.reshape(len(positions), -1, 3),
    )
