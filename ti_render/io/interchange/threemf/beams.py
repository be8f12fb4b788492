"""Converts a beam lattice to cone frusta and spheres."""

from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.threemf.package import import_lib3mf
from ti_render.scene.drawables import Drawable, Mesh, Spheres
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material

_SIDE_COUNT = 12
_BYTES_PER_BEAM = 4096
_BEAM_DTYPE = np.dtype([("vertices", "u4", 2), ("radii", "f8", 2), ("caps", "i4", 2)])


def build_lattice(
    lattice: Any, positions: Array, material: Material, budget: ExpansionBudget, files: ModelFiles
) -> list[Drawable]:
    """Return the beams of a `lib3mf.BeamLattice` over the vertices `positions`, and its balls."""
    lib3mf = import_lib3mf()
    budget.reserve(_BYTES_PER_BEAM * lattice.GetBeamCount(), "a beam lattice")
    if lattice.GetClipping()[0] != lib3mf.BeamLatticeClipMode.NoClipMode:
        files.add_warning("a beam lattice is drawn without its clipping mesh")
    beams = np.frombuffer(b"".join(lattice.GetBeams()), _BEAM_DTYPE)
    ends = positions[beams["vertices"]]
    has_length = (ends[:, 0] != ends[:, 1]).any(axis=1)
    drawables: list[Drawable] = []
    if has_length.any():
        drawables.append(
            Mesh(_build_frusta(ends[has_length], beams["radii"][has_length]), material)
        )

    sphere_radii = np.zeros(len(positions))
    is_round = beams["caps"] != lib3mf.BeamLatticeCapMode.Butt
    np.maximum.at(sphere_radii, beams["vertices"][is_round], beams["radii"][is_round])
    for ball in map(lattice.GetBall, range(lattice.GetBallCount())):
        sphere_radii[ball.Index] = max(sphere_radii[ball.Index], ball.Radius)
    if (has_sphere := sphere_radii > 0).any():
        drawables.append(Spheres(positions[has_sphere], sphere_radii[has_sphere], None, material))
    return drawables


def _build_frusta(ends: Array, radii: Array) -> Geometry:
    """Return a closed frustum for each of the Nx2x3 `ends` and Nx2 `radii`."""
    axes = ends[:, 1] - ends[:, 0]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    tangents = np.cross(axes, np.eye(3)[np.abs(axes).argmin(axis=1)])
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    angles = np.arange(_SIDE_COUNT)[:, None] * (2 * np.pi / _SIDE_COUNT)
    circles = (
        np.cos(angles) * tangents[:, None] + np.sin(angles) * np.cross(axes, tangents)[:, None]
    )
    positions = ends[:, :, None] + radii[:, :, None, None] * circles[:, None]

    count, triangles = _SIDE_COUNT, []
    for side in range(count):
        following = (side + 1) % count
        triangles += [(side, following, count + following), (side, count + following, count + side)]
    for side in range(1, count - 1):
        triangles += [(0, side + 1, side), (count, count + side, count + side + 1)]
    offsets = 2 * count * np.arange(len(ends))[:, None, None]
    return Geometry(positions.reshape(-1, 3), (offsets + triangles).reshape(-1, 3))
