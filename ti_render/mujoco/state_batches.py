"""Turns the `states` of `Renderer.render_batch` into snapshots."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.mjcf import assets
from ti_render.io.mjcf.model_surfaces import compute_plane_period
from ti_render.io.mjcf.structs import mujoco
from ti_render.mujoco.snapshots import SceneContents, Snapshots, group_scenes, stack_scenes

type Groups = Iterator[tuple[Sequence[int], Snapshots]]
type Capture = Callable[[Any], SceneContents]

_CHUNK_SIZE = 1024  # states whose snapshots are in memory together
_GEOM, _SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)
_RIGID_FIELDS = (
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat"),
    *("light_xpos", "light_xdir", "subtree_com"),
)
_OTHER_FIELDS = (  # for skins, flexes, tendons, frames and joints
    *("xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "flexvert_xpos"),
    *("ten_length", "ten_wrapadr", "ten_wrapnum", "wrap_obj", "wrap_xpos"),
)
_BODY_FIELDS = ("xpos", "xquat", "xmat", "subtree_com")  # what `mj_camlight` reads
_QUATERNION_FIELDS = {  # MuJoCo Warp has these (w, x, y, z) rotations instead of the matrices
    name: name.replace("mat", "quat") for name in ("geom_xmat", "site_xmat", "xmat", "ximat")
}
_VALID_KEYS = tuple(dict.fromkeys((*_RIGID_FIELDS, *_OTHER_FIELDS, *_QUATERNION_FIELDS.values())))
# `mjv_updateScene` reads these from the model, and none is an index or a count.
MODEL_FIELDS = (
    *("geom_rgba", "geom_size", "site_rgba", "site_size", "tendon_rgba", "skin_rgba", "flex_rgba"),
    *("mat_rgba", "mat_emission", "mat_specular", "mat_shininess", "mat_reflectance"),
    *("mat_texrepeat", "light_ambient", "light_diffuse", "light_specular", "light_active"),
    *("light_castshadow", "light_attenuation", "light_cutoff", "light_exponent"),
    *("cam_fovy", "cam_intrinsic", "geom_matid"),
)


def _convert_array(value: Any, name: str, template: Array, count: int | None) -> Array:
    """Return a NumPy, JAX, Warp or PyTorch array on the host, as V arrays like `template`."""
    is_warp = type(value).__module__.partition(".")[0] == "warp"
    values = validation.validate_numeric_array(value.numpy() if is_warp else value, name)
    length = len(values) if count is None and values.ndim else count
    is_valid = values.shape[:2] == (length, len(template)) and length
    if not (is_valid and values[0].size == template.size):
        expected = (count or "V", *template.shape)
        raise Error(f"{name} must have shape {expected}, not {values.shape}")
    return values.reshape(len(values), *template.shape)


def validate_model_fields(model: Any, fields: Any, count: int) -> dict[str, Array]:
    if not isinstance(fields, Mapping | None):
        raise Error(f"model_fields must be a mapping, not {validation.describe_value(fields)}")
    arrays = {}
    for name, value in (fields or {}).items():
        label = f"model_fields[{name!r}]"
        if name not in MODEL_FIELDS:
            raise Error(f"{label}: the field must be one of {', '.join(MODEL_FIELDS)}")
        arrays[name] = values = _convert_array(value, label, getattr(model, name), count)
        validation.check_finite(values, label)
        if name == "geom_matid" and not np.isin(values, range(-1, model.nmat)).all():
            raise Error(f"{label} must hold integers from -1 to {model.nmat - 1}")
    return arrays


@contextlib.contextmanager
def _assign_model_fields(model: Any, fields: dict[str, Array], index: int) -> Iterator[None]:
    originals = {name: getattr(model, name).copy() for name in fields}
    try:
        for name, values in fields.items():
            getattr(model, name)[...] = values[index]
        yield
    finally:
        for name, values in originals.items():
            getattr(model, name)[...] = values


def capture_each_state(
    model: Any, capture: Capture, get_data: Callable[[int], Any], count: int, fields: Any
) -> Groups:
    """Call `capture` on `get_data(index)` for each state, with its `fields` in the model."""
    arrays = validate_model_fields(model, fields, count)
    for start in range(0, count, _CHUNK_SIZE):
        states = []
        for index in range(start, min(start + _CHUNK_SIZE, count)):
            with _assign_model_fields(model, arrays, index):
                states.append(capture(get_data(index)))
        for indices, stacked in group_scenes(states):
            yield [start + index for index in indices], stacked


class PoseArrays:
    """The batched fields of an `mjx.Data`, a `mujoco_warp.Data` or a mapping.

    Args:
        data: A private `MjData` after `mj_forward`, which has the defaults of absent fields.
    """

    def __init__(self, model: Any, source: Any, data: Any) -> None:
        self._model, self._source, self._data = model, source, data
        self._arrays: dict[str, Array] = {}
        if isinstance(source, Mapping) and (unknown := {*source} - {*_VALID_KEYS}):
            valid_names = ", ".join(_VALID_KEYS)
            raise Error(f"states has the key {unknown.pop()!r}; valid keys are {valid_names}")
        if (positions := self._get_source("geom_xpos")) is None:
            raise Error(
                "states must be a list of MjData, or have the array geom_xpos, "
                f"not {validation.describe_value(source)}"
            )
        self._arrays["geom_xpos"] = _convert_array(positions, "geom_xpos", data.geom_xpos, None)
        self.count = len(self._arrays["geom_xpos"])
        self._load_fields(_RIGID_FIELDS[1:])
        self._require_names(["geom_xmat"] * bool(model.ngeom), "geom_xquat is absent too")
        if model.nlight and "light_xpos" not in self._arrays:
            self._derive_lights()

    def capture_states(self, capture: Capture, camera: Any, option: Any, fields: Any) -> Groups:
        """If only geoms and sites are drawn, one `capture` and array operations pose them all."""
        template = stack_scenes([capture(self._get_data(0))])
        geoms = template.geoms[0]
        is_site = geoms["objtype"] == _SITE
        is_rigid = (
            ((geoms["objtype"] == _GEOM) | (is_site & (geoms["type"] != assets.MESH)))
            & (geoms["category"] != int(mujoco.mjtCatBit.mjCAT_DECOR))
        ).all() and not self._model.nwrap
        self._require_camera_and_lights(template, camera)
        if is_site.any():
            self._require_fields("site", self._model.site_bodyid[geoms["objid"][is_site]])
        if fields or not is_rigid or camera.orthographic or option.offset.any():
            self._load_fields(_OTHER_FIELDS)
            self._require_deformable_fields(geoms)
            self._check_tendon_indices()
            return capture_each_state(self._model, capture, self._get_data, self.count, fields)
        return iter([(range(self.count), self._pose_template(template, camera))])

    def _get_source(self, name: str) -> Any:
        if isinstance(self._source, Mapping):
            return self._source.get(name)
        value = getattr(self._source, name, None)
        # MJX keeps some fields in the data of its implementation.
        return getattr(getattr(self._source, "_impl", None), name, None) if value is None else value

    def _load_fields(self, names: Sequence[str]) -> None:
        for name in names:
            template, alias = getattr(self._data, name), _QUATERNION_FIELDS.get(name)
            if not template.size:
                continue
            if (value := self._get_source(name)) is not None:
                self._arrays[name] = _convert_array(value, name, template, self.count)
            elif alias and (value := self._get_source(alias)) is not None:
                quaternions = _convert_array(value, alias, template[:, :4], self.count)
                w, x, y, z = np.moveaxis(quaternions, -1, 0)
                rows = transforms.compute_rotation_rows(x, y, z, w)
                self._arrays[name] = np.stack([each for row in rows for each in row], axis=-1)

    def _derive_lights(self) -> None:
        """Compute the lights' poses, which MJX omits, if the bodies' poses are given."""
        self._load_fields(_BODY_FIELDS)
        if not all(name in self._arrays for name in _BODY_FIELDS):
            return
        model, data = self._model, self._data
        poses = np.empty((2, self.count, model.nlight, 3))
        columns = [(getattr(data, name), self._arrays[name]) for name in _BODY_FIELDS]
        for index in range(self.count):
            for target, values in columns:
                target[...] = values[index]
            mujoco.mj_camlight(model, data)
            poses[:, index] = data.light_xpos, data.light_xdir
        self._arrays["light_xpos"], self._arrays["light_xdir"] = poses

    def _get_data(self, index: int) -> Any:
        data = self._data
        for name, values in self._arrays.items():
            getattr(data, name)[...] = values[index]
        for site in np.flatnonzero(self._model.site_type == assets.MESH):  # these use quaternions
            mujoco.mju_mat2Quat(data.site_xquat[site], data.site_xmat[site])
        return data

    def _get_field(self, name: str) -> Array:
        default = getattr(self._data, name)
        return self._arrays.get(name, np.broadcast_to(default, (self.count, *default.shape)))

    def _require_names(self, names: Sequence[str], reason: str) -> None:
        if missing := [name for name in names if name not in self._arrays]:
            raise Error(f"states must have {' and '.join(missing)}, because {reason}")

    def _require_fields(self, prefix: str, bodies: Array, modes: Any = 0) -> None:
        """Require the poses of the sites, cameras or lights on `bodies`, if any can move."""
        model = self._model
        is_moving = (model.body_weldid[bodies] != 0) | (
            model.body_mocapid[model.body_rootid[bodies]] >= 0
        )
        if (is_moving | (modes != 0)).any():
            orientation = "xdir" if prefix == "light" else "xmat"
            self._require_names([f"{prefix}_xpos", f"{prefix}_{orientation}"], f"a {prefix} moves")

    def _require_camera_and_lights(self, template: Snapshots, camera: Any) -> None:
        model, light_ids = self._model, template.lights["id"][template.lights["id"] >= 0]
        self._require_fields("light", model.light_bodyid[light_ids], model.light_mode[light_ids])
        if camera.type == mujoco.mjtCamera.mjCAMERA_FIXED:
            index = [camera.fixedcamid]
            self._require_fields("cam", model.cam_bodyid[index], model.cam_mode[index])
        elif camera.type == mujoco.mjtCamera.mjCAMERA_TRACKING:
            self._require_names(["subtree_com"], "the camera tracks a body")

    def _require_deformable_fields(self, geoms: Array) -> None:
        requirements = {
            "skin": ("xpos", "xquat"),
            "flex": ("flexvert_xpos",),
            "tendon": ("ten_wrapadr", "ten_wrapnum", "wrap_obj", "wrap_xpos"),
        }
        for kind, names in requirements.items():
            if int(getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")) in geoms["objtype"]:
                self._require_names(names, f"a {kind} is visible")

    def _check_tendon_indices(self) -> None:
        """MuJoCo would follow them outside its arrays."""
        starts, counts = self._get_field("ten_wrapadr"), self._get_field("ten_wrapnum")
        objects, point_count = self._get_field("wrap_obj"), self._data.wrap_obj.size
        is_in_range = (starts >= 0) & (counts >= 0) & (starts <= point_count - counts)
        if not (is_in_range.all() and (objects < max(self._model.ngeom, 1)).all()):
            raise Error("states has a ten_wrapadr, ten_wrapnum or wrap_obj that is out of range")

    def _pose_template(self, template: Snapshots, camera: Any) -> Snapshots:
        geoms, count = template.geoms[0], self.count
        positions = np.empty((count, len(geoms), 3), np.float32)
        rotations = np.empty((count, len(geoms), 9), np.float32)
        for prefix, kind in ("geom", _GEOM), ("site", _SITE):
            columns = np.flatnonzero(geoms["objtype"] == kind)
            ids = geoms["objid"][columns]
            positions[:, columns] = self._get_field(f"{prefix}_xpos")[:, ids]
            rotations[:, columns] = self._get_field(f"{prefix}_xmat")[:, ids]
        cameras = self._pose_cameras(template.cameras.repeat(count), camera)
        lights = template.lights.repeat(count, axis=0)
        for column, index in enumerate(template.lights["id"][0].tolist()):
            rows = lights[:, column]
            if index < 0:  # the headlight
                rows["pos"], rows["dir"] = cameras["pos"], cameras["forward"]
            else:
                rows["pos"] = self._get_field("light_xpos")[:, index]
                rows["dir"] = self._get_field("light_xdir")[:, index]
        matrices = rotations.reshape(count, -1, 3, 3)
        for column in np.flatnonzero(geoms["type"] == assets.PLANE).tolist():
            self._center_plane(geoms[column], positions[:, column], matrices[:, column], cameras)
        return Snapshots(template.geoms, positions, matrices, lights, cameras, [{}] * count)

    def _pose_cameras(self, cameras: Array, camera: Any) -> Array:
        if camera.type == mujoco.mjtCamera.mjCAMERA_FIXED:
            axes = self._get_field("cam_xmat")[:, camera.fixedcamid].reshape(-1, 3, 3)
            cameras["pos"] = self._get_field("cam_xpos")[:, camera.fixedcamid]
            cameras["forward"], cameras["up"] = -axes[..., 2], axes[..., 1]
        elif camera.type == mujoco.mjtCamera.mjCAMERA_TRACKING:
            targets = self._get_field("subtree_com")[:, camera.trackbodyid]
            cameras["pos"] = targets - camera.distance * cameras["forward"]
        return cameras

    def _center_plane(self, geom: Any, positions: Array, rotations: Array, cameras: Array) -> None:
        """Move an infinite plane under the camera by whole periods, as `mjv_updateScene` does."""
        steps = 2 * compute_plane_period(self._model, self._model.geom_matid[geom["objid"]])
        local = np.einsum("vi,vij->vj", cameras["pos"] - positions, rotations[..., :2])
        shifts = np.round(local / steps) * steps * (geom["size"][:2] <= 0)
        positions += np.einsum("vij,vj->vi", rotations[..., :2], shifts)
