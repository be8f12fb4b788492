"""Reads a primitive that has KHR_gaussian_splatting."""

from typing import Literal

import numpy as np

from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.io.gltf.vertices import VertexReader, read_indices
from ti_render.scene.splats import GaussianSplats

EXTENSION = "KHR_gaussian_splatting"
_COLOR_SPACES: dict[str, Literal["srgb", "linear"]] = {
    "srgb_rec709_display": "srgb",
    "lin_rec709_display": "linear",
}


def read_splats(document: Document, primitive: JsonObject) -> GaussianSplats:
    extension, vertices = primitive.get_extension(EXTENSION), VertexReader(document, primitive)
    extension.get_choice("kernel", {"ellipse": True}, "ellipse")
    color_space = extension.get_choice("colorSpace", _COLOR_SPACES, "srgb_rec709_display")
    max_degree = 0
    while max_degree < 3 and _get_sh_name(max_degree + 1, 0) in vertices.attributes:
        max_degree += 1
    indices = read_indices(document, primitive, vertices.count)
    document.reserve_memory(4 * (11 + 3 * (max_degree + 1) ** 2) * len(indices), primitive)
    rows = indices if "indices" in primitive else slice(None)
    sh_coefficients = [
        vertices.read_floats(_get_sh_name(degree, order), "VEC3")[rows]
        for degree in range(max_degree + 1)
        for order in range(2 * degree + 1)
    ]
    positions = vertices.read_floats("POSITION", "VEC3")[rows]
    scales = vertices.read_floats(f"{EXTENSION}:SCALE", "VEC3")[rows]
    rotations = vertices.read_floats(f"{EXTENSION}:ROTATION", "VEC4")[rows]
    opacities = vertices.read_floats(f"{EXTENSION}:OPACITY", "SCALAR")[rows, 0]
    with primitive.add_error_context():
        return GaussianSplats(
            positions,
            scales,
            rotations,
            opacities,
            np.stack(sh_coefficients, axis=1),
            color_space=color_space,
            sort_by="distance",
        )


def _get_sh_name(degree: int, order: int) -> str:
    return f"{EXTENSION}:SH_DEGREE_{degree}_COEF_{order}"
