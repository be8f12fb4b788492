"""`Renderer`: the interface of `mujoco.Renderer`, and `render_batch`."""

from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.mjcf.structs import SceneStructs, mujoco
from ti_render.mujoco import overlays
from ti_render.mujoco.pass_scenes import RenderFlags
from ti_render.mujoco.passes import ImageRequest, Mode, PassRenderer
from ti_render.mujoco.snapshots import SceneContents, copy_scene, stack_scenes, undo_model_transform
from ti_render.mujoco.state_batches import PoseArrays, capture_each_state
from ti_render.scene.views.arrays import ViewArray

_CHANNELS = {"color": (3,), "depth": (), "segmentation": (2,)}
_DATA_SIZES = {"qpos": "nq", "xpos": "nbody", "geom_xpos": "ngeom", "site_xpos": "nsite"}


class _ValueError(Error, ValueError):
    """Raised where `mujoco.Renderer` raises `ValueError`."""


class _RuntimeError(Error, RuntimeError):
    """Raised where `mujoco.Renderer` raises `RuntimeError`."""


class Renderer:
    """Renders MuJoCo scenes as `mujoco.Renderer` does, without OpenGL.

    Args:
        model: An `MjModel`.
        height, width: In pixels. The model's `offwidth` and `offheight` do not limit them.
        max_geom: The capacity of `scene`. With `None`, it is estimated from the model.
        font_scale: The size of labels, as an `mjtFontScale`.
        mesh_tolerance: In colour images, a dense mesh's vertices are merged within cells of at
            most this many pixels. With 0, and in depth and segmentation, meshes are exact.
    """

    def __init__(
        self,
        model: Any,
        height: int = 240,
        width: int = 320,
        max_geom: int | None = 10000,
        font_scale: Any = mujoco.mjtFontScale.mjFONTSCALE_150,
        *,
        mesh_tolerance: float = 0.75,
    ) -> None:
        self._model = validation.make_type_validator(mujoco.MjModel)(model, "model")
        self._size = validation.validate_image_size((width, height), "(width, height)")
        if max_geom is None:
            max_geom = 10000 + model.ngeom + model.nsite + model.nwrap
        max_geom = validation.make_int_validator(1)(max_geom, "max_geom")
        self._font_scale = validation.make_int_validator(50, 300)(
            getattr(font_scale, "value", font_scale), "font_scale"
        )
        self._structs = SceneStructs(mujoco.MjvScene(model, max_geom))
        self._scene_option = mujoco.MjvOption()
        self._mesh_tolerance = validation.make_float_validator(0, 16)(
            mesh_tolerance, "mesh_tolerance"
        )
        self._passes: PassRenderer | None = PassRenderer(model, self._mesh_tolerance)
        self._mode: Mode = "color"
        self._batch_structs: SceneStructs | None = None
        self._batch_data: Any = None

    @property
    def model(self) -> Any:
        """The `MjModel`."""
        return self._model

    @property
    def scene(self) -> Any:
        """The `MjvScene` that `render` draws. Its flags, geoms and lights may be edited."""
        return self._structs.scene

    @property
    def height(self) -> int:
        """The image's height in pixels."""
        return self._size[1]

    @property
    def width(self) -> int:
        """The image's width in pixels."""
        return self._size[0]

    def enable_depth_rendering(self) -> None:
        """Render HxW float32 distances along the camera's axis. The background is the far plane."""
        self._mode = "depth"

    def disable_depth_rendering(self) -> None:
        """Return from depth to colour."""
        self._mode = "color" if self._mode == "depth" else self._mode

    def enable_segmentation_rendering(self) -> None:
        """Render HxWx2 int32 pairs of object ID and `mjtObj`. The background is (-1, -1)."""
        self._mode = "segmentation"

    def disable_segmentation_rendering(self) -> None:
        """Return from segmentation to colour."""
        self._mode = "color" if self._mode == "segmentation" else self._mode

    def update_scene(self, data: Any, camera: Any = -1, scene_option: Any = None) -> None:
        """Fill `scene` from the `MjData` `data`.

        Args:
            camera: A camera's name or index, -1 for the default free camera, or an `MjvCamera`.
            scene_option: An `MjvOption`, which selects geom groups and decorations.
        """
        self._check_data(data, "data")
        option = self._resolve_option(scene_option)
        self._update_structs(self._structs, data, self._resolve_camera(camera), option)

    def render(self, *, out: Array | None = None) -> Array:
        """Render `scene`: HxWx3 uint8 colour, or depth or segmentation if one is enabled.

        With `out`, which must have that shape, the image is cast into it, and it is returned.
        """
        passes, request = self._get_passes(), self._create_request()
        shape = (self.height, self.width, *_CHANNELS[self._mode])
        if out is not None and getattr(out, "shape", None) != shape:
            actual = getattr(out, "shape", None) or validation.describe_value(out)
            raise _ValueError(f"Expected `out.shape == {shape}` for {self._mode}, not {actual}")
        if not self._structs.cameras["frustum_near"].all():
            raise Error("the scene has no camera: call update_scene before render")
        is_stereo = self.scene.stereo and self.width > 1
        request = request._replace(size=(self.width // 2, self.height)) if is_stereo else request
        contents, eyes = copy_scene(self._model, self._structs), []
        for eye in (0, 1) if is_stereo else (None,):
            state = stack_scenes([contents], eye)
            if self.scene.enabletransform:
                undo_model_transform(state.cameras, self.scene)
            eyes.append(passes.render_groups([([0], state)], 1, request))
        images = eyes[0]
        if is_stereo:  # an odd width repeats the last column
            images = np.concatenate([*eyes, eyes[1][:, :, -1:]], axis=2)[:, :, : self.width].copy()
        if self._mode == "color":
            overlays.draw_border(images, self.scene)
        if out is None:
            return np.asarray(images[0])
        np.copyto(out, images[0], casting="unsafe")
        return out

    def render_batch(
        self,
        states: Iterable[Any] | Mapping[str, Any] | Any,
        camera: Any = -1,
        scene_option: Any = None,
        *,
        model_fields: Mapping[str, Any] | None = None,
        tensors: bool = False,
    ) -> ViewArray:
        """Return what `update_scene` and `render` would for each of V states, with a leading axis.

        It uses the flags of `scene`, and leaves its contents unchanged.

        Args:
            states: A list of `MjData`; a batched `mjx.Data` or `mujoco_warp.Data`; or a mapping
                from `MjData`'s field names, such as `geom_xpos`, to arrays with a leading axis.
            camera, scene_option: As for `update_scene`.
            model_fields: Maps visual fields of `MjModel`, such as `geom_rgba`, to their values in
                each state.
            tensors: Return a PyTorch tensor; under CUDA, on the GPU.
        """
        passes, request = self._get_passes(), self._create_request()
        request = request._replace(tensors=validation.validate_bool(tensors, "tensors"))
        model, option = self._model, self._resolve_option(scene_option)
        camera = self._resolve_camera(camera)
        structs = self._batch_structs or SceneStructs(mujoco.MjvScene(model, self.scene.maxgeom))
        self._batch_structs = structs
        structs.cameras[...] = self._structs.cameras  # an `mjCAMERA_USER` keeps these

        def capture(data: Any) -> SceneContents:
            self._update_structs(structs, data, camera, option)
            return copy_scene(model, structs)

        if isinstance(states, Iterable) and not isinstance(states, Mapping):
            rows = self._validate_data_list(states)
            count = len(rows)
            groups = capture_each_state(model, capture, rows.__getitem__, count, model_fields)
        else:
            arrays = PoseArrays(model, states, self._reset_batch_data())
            count = arrays.count
            groups = arrays.capture_states(capture, camera, option, model_fields)
        images = passes.render_groups(groups, count, request)
        if self._mode == "color":
            overlays.draw_border(images, self.scene)
        return images

    def reload_assets(self) -> None:
        """Read the model's meshes, height fields, textures and `vis` settings again."""
        self._get_passes()
        self._passes = PassRenderer(self._model, self._mesh_tolerance)

    def close(self) -> None:
        """Release the converted meshes and textures. Rendering afterwards raises an error."""
        self._passes = self._batch_structs = self._batch_data = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _get_passes(self) -> PassRenderer:
        if self._passes is None:
            raise _RuntimeError("render cannot be called after close.")
        return self._passes

    def _create_request(self) -> ImageRequest:
        flags = RenderFlags.from_scene(self.scene)
        return ImageRequest(self._mode, self._size, flags, self._font_scale)

    def _update_structs(self, structs: SceneStructs, data: Any, camera: Any, option: Any) -> None:
        model, category_mask = self._model, int(mujoco.mjtCatBit.mjCAT_ALL)
        try:
            # `mjv_updateScene` alone centres infinite planes under the previous call's camera.
            mujoco.mjv_updateCamera(model, data, camera, structs.scene)
            mujoco.mjv_updateScene(model, data, option, None, camera, category_mask, structs.scene)
        except mujoco.FatalError as cause:
            raise _ValueError(f"MuJoCo cannot update the scene: {cause}") from None

    def _reset_batch_data(self) -> Any:
        data = self._batch_data = self._batch_data or mujoco.MjData(self._model)
        mujoco.mj_resetData(self._model, data)
        mujoco.mj_fwdKinematics(self._model, data)
        return data

    def _check_data(self, data: Any, name: str) -> None:
        """MuJoCo would read beyond the arrays of a smaller model's data."""
        validation.make_type_validator(mujoco.MjData)(data, name)
        if data.model is not self._model:
            for field, size in _DATA_SIZES.items():
                actual, expected = len(getattr(data, field)), getattr(self._model, size)
                if actual != expected:
                    raise _ValueError(
                        f"{name} is for another model: its {size} is {actual}, not {expected}"
                    )

    def _validate_data_list(self, states: Iterable[Any]) -> Sequence[Any]:
        rows = validation.validate_bounded_list(states, "states", 1_000_000)
        if not rows:
            raise _ValueError("states is empty: give at least one MjData")
        for index, data in enumerate(rows):
            self._check_data(data, f"states[{index}]")
        return rows

    def _resolve_option(self, option: Any) -> Any:
        if option is None:
            return self._scene_option
        return validation.make_type_validator(mujoco.MjvOption)(option, "scene_option")

    def _resolve_camera(self, camera: Any) -> Any:
        if isinstance(camera, mujoco.MjvCamera):
            return camera
        model, index = self._model, camera
        if isinstance(camera, str):
            index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, camera)
            if index < 0:
                names = [model.camera(each).name for each in range(model.ncam)]
                raise _ValueError(f'The camera "{camera}" does not exist. The model has {names}.')
        if not isinstance(index, int | np.integer):
            raise _ValueError(
                "camera must be a name, an index or an MjvCamera, "
                f"not {validation.describe_value(camera)}"
            )
        if not -1 <= index < model.ncam:
            raise _ValueError(f"The camera id {index} is out of range [-1, {model.ncam}).")
        resolved = mujoco.MjvCamera()
        if index == -1:
            mujoco.mjv_defaultFreeCamera(model, resolved)
        else:
            resolved.type, resolved.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, int(index)
        return resolved
