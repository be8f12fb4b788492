"""Host copies of shapes with the positions that their vertex shader gives."""

import copy

from ti_render.scene.drawables import Spheres
from ti_render.scene.geometry import Geometry, Shape


def apply_vertex_shader[ShapeType: Shape](shape: ShapeType) -> ShapeType:
    """Return `shape` or, if a shader moves its vertices, an undeformed copy with the result.

    That runs the shader on the device. The copy's normals are not updated.
    """
    shader = shape.shader
    if shader is None or "position" not in shader.code.written_fields or not len(shape.positions):
        return shape
    positions, shaded = shader._compute_positions(shape), copy.copy(shape)
    shaded.shader = None
    if isinstance(shaded, Geometry):
        shaded.morph_weights = shaded.joint_matrices = None
    setattr(shaded, "centers" if isinstance(shaded, Spheres) else "positions", positions)
    return shaded
