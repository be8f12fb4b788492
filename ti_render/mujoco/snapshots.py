"""Copies of what `mjv_updateScene` produces, stacked so that many states render together."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.mjcf import assets
from ti_render.io.mjcf.deformables import capture_deformables
from ti_render.io.mjcf.structs import SceneStructs, get_struct_dtype, mujoco
from ti_render.io.mjcf.surfaces import Surface

SPOT, DIRECTIONAL = (
    int(mujoco.mjtLightType.mjLIGHT_SPOT),
    int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL),
)
_MAX_LIGHTS = 8  # OpenGL's limit, beyond which MuJoCo ignores lights
_KEY_FIELDS = (
    *("type", "dataid", "objtype", "objid", "category"),
    *("matid", "texid", "texuniform", "texcoord", "castshadow"),
)


class Snapshots(NamedTuple):
    """V states, each with N geoms and L lights.

    Attributes:
        geoms: `mjvGeom` rows, VxN or 1xN. `positions` and `rotations` replace their poses.
        positions, rotations: VxNx3 and VxNx3x3.
        lights: VxL `mjvLight` rows.
        cameras: V `mjvGLCamera` rows.
        deformables: For each state, the surfaces of skins and flexes by geom index.
    """

    geoms: Array
    positions: Array
    rotations: Array
    lights: Array
    cameras: Array
    deformables: Sequence[dict[int, Surface]]

    def select(self, indices: Sequence[int]) -> "Snapshots":
        """Return the states at the ascending `indices`."""
        if len(indices) == len(self.cameras):
            return self
        return Snapshots(
            self.geoms[indices] if len(self.geoms) > 1 else self.geoms,
            self.positions[indices],
            self.rotations[indices],
            self.lights[indices],
            self.cameras[indices],
            [self.deformables[index] for index in indices],
        )

    def compute_eye_heights(self, geom_indices: Array | list[int]) -> Array:
        """Return VxK: the camera's z coordinate in the frame of each of the K geoms."""
        offsets = self.cameras["pos"][:, None] - self.positions[:, geom_indices]
        return np.asarray((offsets * self.rotations[..., 2][:, geom_indices]).sum(axis=-1))


class SceneContents(NamedTuple):
    """The contents of an `MjvScene`. Bytes are much quicker to copy and join than structs."""

    geoms: bytes
    lights: bytes
    cameras: bytes
    deformables: dict[int, Surface]


def copy_scene(model: Any, structs: SceneStructs) -> SceneContents:
    geoms = structs.geoms
    deformables = capture_deformables(model, structs.scene, geoms)
    return SceneContents(
        geoms.tobytes(), structs.lights.tobytes(), structs.cameras.tobytes(), deformables
    )


def stack_scenes(scenes: Sequence[SceneContents], eye: int | None = None) -> Snapshots:
    """`scenes` have equal geom and light counts. `eye` selects one stereo camera, not the mean."""
    *columns, deformables = zip(*scenes, strict=True)
    geoms, lights, camera_pairs = (
        np.frombuffer(bytearray().join(column), get_struct_dtype(name)).reshape(len(scenes), -1)
        for column, name in zip(columns, ("mjvGeom", "mjvLight", "mjvGLCamera"), strict=True)
    )
    cameras = camera_pairs[:, eye or 0]
    if eye is None:
        for name in "pos", "forward", "up", "frustum_center":
            cameras[name] = (cameras[name] + camera_pairs[name][:, 1]) / 2
    rotations = geoms["mat"].reshape(*geoms.shape, 3, 3)
    return Snapshots(geoms, geoms["pos"], rotations, lights, cameras, deformables)


def group_scenes(scenes: Sequence[SceneContents]) -> Iterator[tuple[list[int], Snapshots]]:
    """Stack the `scenes` with equal geom and light counts. Yield each stack with its indices."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, scene in enumerate(scenes):
        groups.setdefault((len(scene.geoms), len(scene.lights)), []).append(index)
    for indices in groups.values():
        yield indices, stack_scenes([scenes[index] for index in indices])


def undo_model_transform(cameras: Array, scene: Any) -> None:
    """Move `cameras` from the room's space to the model's, by the `MjvScene`'s transform."""
    rotation = np.empty((3, 3))
    mujoco.mju_quat2Mat(rotation.ravel(), scene.rotate.astype(np.float64))
    cameras["pos"] = (cameras["pos"] - scene.translate) @ rotation / scene.scale
    cameras["forward"], cameras["up"] = cameras["forward"] @ rotation, cameras["up"] @ rotation
    for name in "center", "width", "bottom", "top", "near", "far":
        cameras[f"frustum_{name}"] /= scene.scale


def check_poses(states: Snapshots, indices: Sequence[int]) -> None:
    """Raise if a state has diverged or is unposed. `indices` number `states` in the message."""
    arrays = {
        "geom position": states.positions,
        "geom rotation": states.rotations,
        "camera position": states.cameras["pos"],
        "light position": states.lights["pos"],
    }
    for name, values in arrays.items():
        if not (is_finite := np.isfinite(values)).all():
            index = indices[int(np.argwhere(~is_finite)[0, 0])]
            raise Error(f"state {index} has a non-finite {name}")
    lights = states.lights
    is_unposed = (lights["id"] >= 0) & ~lights["dir"].any(axis=-1)
    if (is_unposed := is_unposed & np.isin(lights["type"], (SPOT, DIRECTIONAL))).any():
        index = indices[int(np.argwhere(is_unposed)[0, 0])]
        raise Error(f"state {index} has a light with no direction: call mujoco.mj_forward first")


def find_supported_lights(lights: Array) -> Array:
    """Return the indices of the `mjvLight` rows that MuJoCo's OpenGL renderer uses."""
    return np.flatnonzero((lights["type"] == SPOT) | (lights["type"] == DIRECTIONAL))[:_MAX_LIGHTS]


def group_by_layout(states: Snapshots, cell_sizes: Array) -> dict[bytes, list[int]]:
    """Group the states that differ only in what `render_views` can vary: poses and colours.

    Equal keys, also from different calls, mean that the same `PassScene` can draw them.
    `cell_sizes` has each state's level of detail.
    """
    geoms, lights, cameras = states.geoms, states.lights, states.cameras
    kinds = geoms["type"]
    has_fixed_size = (kinds == assets.PLANE) | (kinds == assets.DISC) | (geoms["texid"] >= 0)
    geom_keys = np.concatenate(
        [
            *(geoms[name] for name in _KEY_FIELDS),
            *(geoms["size"][..., axis] * has_fixed_size for axis in range(3)),
            *(geoms["texrepeat"][..., axis] for axis in range(2)),
            geoms["size"][..., 0] * (kinds == assets.LINE),
            geoms["rgba"][..., 3],
            geoms["reflectance"] > 0,
            geoms["segid"] >= 0,
        ],
        axis=1,
        dtype=np.float32,
    )
    # The side from which a plane, or the top of a reflective box, is seen.
    is_flat = (kinds == assets.PLANE) | ((kinds == assets.BOX) & (geoms["reflectance"] > 0))
    flat_indices = np.flatnonzero(is_flat.any(axis=0))
    tops = (geoms["size"][..., 2] * (kinds == assets.BOX))[:, flat_indices]
    view_keys = np.column_stack(
        [
            states.compute_eye_heights(flat_indices) < tops,
            cell_sizes,
            *(lights[name] for name in ("type", "castshadow")),
            *(cameras[name] for name in ("orthographic", "frustum_near", "frustum_far")),
        ]
    )
    geom_bytes = [row.tobytes() for row in geom_keys]
    groups: dict[tuple[bytes, bytes, bytes], list[int]] = {}
    for index, (row, surfaces) in enumerate(zip(view_keys, states.deformables, strict=True)):
        counts = str([len(each.positions) for each in surfaces.values()]) if surfaces else ""
        key = geom_bytes[index % len(geom_bytes)], row.tobytes(), counts.encode()
        groups.setdefault(key, []).append(index)
    return {b"|".join(key): indices for key, indices in groups.items()}
