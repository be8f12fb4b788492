"""Applies morph targets, then linear blend skinning, in glTF's order."""

from typing import Any, NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import cross, dot, normalize, normalize_l1, transform_vector
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import I32, UNUSED_ARRAY, InputArray, Mat4, Ref, WordArray, ti
from ti_render.core.validation import Array
from ti_render.device_scene.layout import Point, Scalar
from ti_render.scene.geometry import Geometry

DEFORMED_ATTRIBUTES = ("positions", "normals", "tangents")
POSITION, NORMAL, TANGENT = range(3)

_ZERO_ORIGIN = np.zeros(3)
_Joint = Record(matrix=Mat4)


class _MorphBuffers(NamedTuple):
    offsets: WordArray
    weights: InputArray
    target_count: I32
    view_stride: I32 = 0  # of `weights`


class _SkinBuffers(NamedTuple):
    joints: WordArray
    weights: WordArray
    matrices: InputArray
    influence_count: I32  # joints per vertex
    view_stride: I32 = 0  # of `matrices`, in joints


class ViewPoses(NamedTuple):
    """Per-view float32 `morph_weights` and `joint_matrices`; `None` for the geometry's own."""

    view_count: int = 1
    weights: Any = None
    matrices: Any = None


_OWN_POSE = ViewPoses()


@Kernel
def _deform(
    schedule: Ref[Schedule],
    attribute: I32,
    count: I32,
    rest: WordArray,
    morphs: _MorphBuffers,
    skin: _SkinBuffers,
    origin: InputArray,
    target: WordArray,
    start: I32,
    view_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(view_count * count):
        view, vertex = index // count, index % count
        width = ti.select(attribute == TANGENT, 4, 3)
        value = Point.table(rest, vertex * width)[0].xyz
        for morph in range(morphs.target_count):
            weight = Scalar.table(morphs.weights)[view * morphs.view_stride + morph].value
            if weight != 0:
                value += weight * Point.table(morphs.offsets)[morph * count + vertex].xyz
        influence_count = skin.influence_count
        if influence_count > 0:
            blended = ti.Matrix.zero(ti.f32, 4, 4)
            for slot in range(vertex * influence_count, (vertex + 1) * influence_count):
                joint = _Joint.table(skin.matrices)[view * skin.view_stride + skin.joints[slot]]
                blended += joint.matrix * Scalar.table(skin.weights)[slot].value
            if attribute == NORMAL:  # the cofactor matrix: the inverse transpose, up to scale
                x, y, z = blended[:3, 0], blended[:3, 1], blended[:3, 2]
                value = value[0] * cross(y, z) + value[1] * cross(z, x) + value[2] * cross(x, y)
                value *= ti.select(dot(x, cross(y, z)) < 0, -1.0, 1.0)
            else:
                value = transform_vector(blended, value).xyz + ti.select(
                    attribute == POSITION, blended[:3, 3], 0.0
                )
        if attribute == NORMAL:
            value = normalize(normalize_l1(value))
        Point.table(target, start + index * width)[0].xyz = value - Point.table(origin)[0].xyz
        if attribute == TANGENT:
            target[start + index * width + 3] = rest[vertex * width + 3]


class DeformedAttribute:
    """A geometry's positions, normals or tangents, deformed into the current pose by a kernel.

    Attributes:
        inputs: (rest values, morph offsets, joint indices, joint weights); each is `None` if
            unused.
    """

    def __init__(self, geometry: Geometry, name: str) -> None:
        self._attribute, self._rest = DEFORMED_ATTRIBUTES.index(name), getattr(geometry, name)
        self._weights: Any = geometry.morph_weights
        self._matrices: Any = geometry.joint_matrices
        offsets = None if self._weights is None else getattr(geometry, f"morph_{name}")
        skin = (None, None) if self._matrices is None else (geometry.joints, geometry.joint_weights)
        candidates = self._rest, offsets, *skin
        self.inputs = tuple(each if each is not None and each.size else None for each in candidates)
        self.size: int = self._rest.size

    def __len__(self) -> int:
        return len(self._rest)

    @property
    def is_deformed(self) -> bool:
        return self.inputs[1] is not None or self.inputs[2] is not None

    def write(
        self,
        device: Device,
        cache: "DeformationInputCache",
        target: Buffer,
        start: int,
        origin: Array = _ZERO_ORIGIN,
        poses: ViewPoses = _OWN_POSE,
    ) -> None:
        """Write the deformed values, minus `origin`, to `target` from word `start`."""
        _, host_offsets, host_joints, _ = self.inputs
        rest, offsets, joints, joint_weights = cache.upload(device, self._attribute, self.inputs)
        morphs = _MorphBuffers(offsets, UNUSED_ARRAY, target_count=0)
        if host_offsets is not None:
            morphs = _MorphBuffers(offsets, as_words(self._weights), len(host_offsets))
        skin = _SkinBuffers(joints, joint_weights, UNUSED_ARRAY, influence_count=0)
        if host_joints is not None:
            skin = _SkinBuffers(
                joints, joint_weights, as_words(self._matrices), host_joints.shape[1]
            )
        if poses.weights is not None:
            morphs = morphs._replace(weights=poses.weights, view_stride=poses.weights.shape[1])
        if poses.matrices is not None:
            skin = skin._replace(matrices=poses.matrices, view_stride=poses.matrices.shape[1])
        _deform(
            device,
            attribute=self._attribute,
            count=len(self),
            rest=rest,
            morphs=morphs,
            skin=skin,
            origin=as_words(origin.astype(np.float32)),
            target=target.array,
            start=start,
            view_count=poses.view_count,
        )


class DeformationInputCache:
    """Caches one geometry's inputs on the device, so that a pose uploads only weights and
    matrices."""

    def __init__(self) -> None:
        self._entries: dict[object, tuple[Array, Any]] = {}

    def upload(self, device: Device, attribute: int, inputs: tuple[Array | None, ...]) -> list[Any]:
        keys = (attribute, "rest"), (attribute, "offsets"), "joints", "weights"
        return [
            UNUSED_ARRAY if values is None else self._get_or_upload(device, key, values)
            for key, values in zip(keys, inputs, strict=True)
        ]

    def _get_or_upload(self, device: Device, key: object, values: Array) -> Any:
        if key not in self._entries or self._entries[key][0] is not values:
            words = as_words(values.astype(np.float32) if values.dtype == np.float64 else values)
            self._entries[key] = (
                values,
                words if device.is_cpu else Buffer.from_array(device, words),
            )
        return self._entries[key][1] if device.is_cpu else self._entries[key][1].array
