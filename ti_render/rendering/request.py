"""The outputs that a render call requests, and the passes that derive AOVs from its hits."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.torch_interop import TensorOutputs, order_with_current_stream
from ti_render.backend.transfer import allocate_array, download_arrays
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.device_scene.features import Features
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.tables import get_or_create_scene_tables
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.background import composite_background
from ti_render.film.frame import (
    HIT_OUTPUTS,
    OUTPUTS,
    SHADED_OUTPUTS,
    SURFACE_OUTPUTS,
    Frame,
    validate_output_names,
)
from ti_render.rendering.aovs.positions import choose_position_dtype, compute_world_positions
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

Motion = Callable[[float], object]


class RenderRequest:
    """The validated arguments of a render call.

    Attributes:
        hit_names: The arrays of `HitAOVArrays` that the engine must fill.
        is_single_pass: Whether those and the image are all that is requested.
        allocate: Allocates the arrays that a frame returns.
    """

    def __init__(
        self,
        outputs: Iterable[str],
        attributes: Mapping[str, Any] | None = None,
        motion: Motion | None = None,
        tensors: bool = False,
    ) -> None:
        self._returns_tensors = validation.validate_bool(tensors, "tensors")
        self._tensors: TensorOutputs | None = None
        self.allocate: Allocate
        self.names = validate_output_names(outputs, "outputs")
        self.motion = validation.allow_none(validation.validate_callable)(motion, "motion")
        if not isinstance(attributes, Mapping | None):
            raise Error(
                "attributes must map names to per-vertex values, "
                f"not {validation.describe_value(attributes)}"
            )
        self._attributes = dict(attributes or {})
        for name in self._attributes:
            if not isinstance(name, str) or name in OUTPUTS:
                raise Error(f"attributes: {name!r} must be a string, and not an output's name")
        if "flow" in self.names and motion is None:
            raise Error("flow needs motion=, a function that moves the scene or the camera")
        self.is_shaded = any(name in SHADED_OUTPUTS for name in self.names)
        self.hit_names = {*self.names} & {*HIT_OUTPUTS, *SURFACE_OUTPUTS} - {"flow"}
        self.is_single_pass = not (self._attributes or {"flow", "objects"} & {*self.names})
        self._material_features: Features | None = None
        self._position_dtype: Any = np.float32
        if self._attributes or "flow" in self.names:
            self.hit_names |= {"source", "barycentric"}
        if "flow" in self.names:
            self._use_relative_positions()
        if "objects" in self.names:
            self.hit_names |= {"instance", "distance"}

    def _use_relative_positions(self) -> None:
        self.hit_names = self.hit_names - {"position"} | {"source", "relative_position"}
        self.is_single_pass = False

    def _prepare_for_splats(self) -> None:
        if "flow" in self.names:
            raise Error("flow is not available for a scene that has GaussianSplats")
        self.hit_names |= {"depth", "distance"}
        self.is_single_pass = False

    @contextlib.contextmanager
    def bind_device(self, device: Device, scene: Scene) -> Iterator[None]:
        """Set `allocate`, and order tensor outputs with PyTorch's current stream."""
        self._device, self._background = device, scene.background
        self._tensors = TensorOutputs(device) if self._returns_tensors else None
        self.allocate = (
            self._tensors.allocate if self._tensors else functools.partial(allocate_array, device)
        )
        with order_with_current_stream(device) if self._tensors else contextlib.nullcontext():
            if scene.placement().splats:
                self._prepare_for_splats()
            if any(name in SURFACE_OUTPUTS for name in self.names):
                tables = get_or_create_scene_tables(device, scene.placement(), is_rasterized=False)
                self._material_features = tables.features
                if "position" in self.names:
                    self._position_dtype = choose_position_dtype(tables)
                if self._position_dtype is np.float64:
                    self._use_relative_positions()
            yield

    def allocate_hits(
        self, size: Size, targets: Mapping[str, DeviceArray] | None = None
    ) -> HitAOVArrays:
        """Return uninitialised arrays for `hit_names`. Those in `targets` are not allocated."""
        targets = {name: array for name, array in (targets or {}).items() if name in self.hit_names}
        hits = HitAOVArrays.allocate(self.hit_names - {*targets}, size, self.allocate)
        return HitAOVArrays(hits.arrays | targets, size, self._material_features)

    def convert_outputs(self, arrays: dict[str, DeviceArray]) -> dict[str, Any]:
        """Return `arrays` in NumPy, or as tensors if those were requested."""
        composite_background(self._device, self._background, arrays.get("color"))
        if self._tensors is None:
            return download_arrays(self._device, arrays)
        return self._tensors.convert_to_tensors(arrays)

    def build_frame(
        self,
        device: Device,
        scene: Scene,
        camera: Camera,
        size: Size,
        arrays: dict[str, DeviceArray],
    ) -> Frame:
        """Derive the remaining AOVs. Their passes are imported lazily, to keep start-up short."""
        results, objects = dict(arrays), None
        if scene.placement().splats:
            from ti_render.rendering.splats.draw import draw_splats

            writes_aovs = bool(self._attributes or {*self.names} - {*SHADED_OUTPUTS})
            draw_splats(device, scene, camera, size, arrays, writes_aovs)
        if "source" in self.hit_names:
            setup = FrameSetup(device, scene, camera, size, is_rasterized=False)
            results |= self.derive_aovs(setup, arrays)
        names = [name for name in (*self.names, *self._attributes) if name != "objects"]
        outputs = self.convert_outputs({name: results[name] for name in names})
        if "objects" in self.names:
            from ti_render.rendering.aovs.amodal_masks import find_objects

            hits = {name: each for name, each in outputs.items() if isinstance(each, np.ndarray)}
            missing = {name: arrays[name] for name in ("instance", "distance") if name not in hits}
            hits |= download_arrays(device, missing)
            objects = find_objects(device, scene, camera, size, hits)
        return Frame(outputs, size, objects)

    def derive_aovs(
        self, setup: FrameSetup, hits: dict[str, DeviceArray], scene: SceneArrays | None = None
    ) -> dict[str, DeviceArray]:
        """`scene` has the tables of several views, if `hits` has a leading axis of them."""
        from ti_render.rendering.aovs.attributes import interpolate_attribute
        from ti_render.rendering.aovs.flow import compute_flow

        aovs = {
            name: interpolate_attribute(setup, hits, values, f"attributes[{name!r}]", self.allocate)
            for name, values in self._attributes.items()
        }
        if "position" in self.names and "position" not in hits:
            aovs["position"] = compute_world_positions(
                setup.device, scene or setup.upload(), hits, self._position_dtype, self.allocate
            )
        if self.motion is not None and "flow" in self.names:
            aovs["flow"] = compute_flow(setup, hits, self.motion, self.allocate)
        return aovs


class DeviceFrameRequest(RenderRequest):
    """For the viewer: a request whose frame holds `DeviceArray`s, so that nothing is downloaded."""

    def convert_outputs(self, arrays: dict[str, DeviceArray]) -> dict[str, Any]:
        composite_background(self._device, self._background, arrays.get("color"))
        return arrays
