"""Converts glTF animations to clips that drive nodes, morphs, materials, lights and cameras."""

import re
from collections.abc import Iterable

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.gltf import accessors
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.io.gltf.nodes import SceneBuilder
from ti_render.io.gltf.pointers import PointerTarget, PropertyCurve, PropertyPath, create_curves
from ti_render.scene.animation.clips import Animation, Channel, Curve
from ti_render.scene.animation.keyframes import INTERPOLATIONS, Keyframes

_CHANNEL_BYTES = 256
_TARGET_PATHS = {  # target path: (animated attribute, accessor type)
    "translation": ("position", "VEC3"),
    "rotation": ("rotation", "VEC4"),
    "scale": ("scale", "VEC3"),
    "weights": ("morph_weights", "SCALAR"),
}
_POINTER_PATHS = _TARGET_PATHS | {"extensions/KHR_node_visibility/visible": ("visible", "SCALAR")}
_NODE_POINTER = re.compile(r"/nodes/([0-9]{1,15})/(.*)")
_OBJECT_POINTER = re.compile(
    r"/(materials|cameras|extensions/KHR_lights_punctual/lights)/([0-9]{1,15})((?:/[^/]+){1,8})"
)
_PROPERTY_TYPES = "SCALAR", "VEC2", "VEC3", "VEC4"
_PROPERTY_BYTES = 4096  # per animated property of an object; it also bounds the time to read them
_MAX_PROPERTY_COUNT = 128  # of one object; a material has under 100


class AnimationReader:
    """Reads clips. Channels for objects of other scenes or variants are skipped."""

    def __init__(
        self,
        document: Document,
        nodes: SceneBuilder,
        pointer_targets: Iterable[tuple[JsonObject, PointerTarget]],
    ) -> None:
        self._document, self._nodes = document, nodes
        self._times_cache: dict[JsonObject, Array] = {}
        self._pointer_targets: dict[JsonObject, list[PointerTarget]] = {}
        for definition, target in pointer_targets:
            self._pointer_targets.setdefault(definition, []).append(target)

    def read_clip(self, animation: JsonObject) -> Animation:
        samplers = animation.get_objects("samplers")
        node_tracks: dict[Channel, Keyframes] = {}
        properties: dict[JsonObject, dict[PropertyPath, Keyframes]] = {}
        for channel in animation.get_objects("channels"):
            target, sampler = (
                channel.get_object("target"),
                channel.get_reference("sampler", samplers),
            )
            if (resolved := self._resolve_property(target)) is None:
                node_tracks |= self._read_tracks(target, sampler)
            elif resolved[0] in self._pointer_targets:
                keyframes = self._read_keyframes(sampler, _PROPERTY_TYPES)
                properties.setdefault(resolved[0], {})[resolved[1]] = keyframes
        property_tracks: dict[Channel, PropertyCurve] = {}
        for definition, keyframes_by_path in properties.items():
            property_tracks |= self._create_property_tracks(definition, keyframes_by_path)
        curves = [*node_tracks.values()]
        curves += [each for curve in property_tracks.values() for each in curve.properties.values()]
        duration = max((float(keyframes.times[-1]) for keyframes in curves), default=0.0)
        tracks: dict[Channel, Curve] = {**node_tracks, **property_tracks}
        return Animation(animation.get_string("name", ""), duration, tracks)

    def _resolve_property(self, target: JsonObject) -> tuple[JsonObject, PropertyPath] | None:
        """Return the material, camera or light that `target` points into, and the path in it."""
        pointer = target.get_extension("KHR_animation_pointer").get_string("pointer", "")
        if target.get_string("path") != "pointer" or not (
            match := _OBJECT_POINTER.fullmatch(pointer)
        ):
            return None
        collection = match[1].rpartition("/")[2]
        table = getattr(self._document, collection)
        return _get_item(table, int(match[2]), collection, target), tuple(match[3][1:].split("/"))

    def _create_property_tracks(
        self, definition: JsonObject, properties: dict[PropertyPath, Keyframes]
    ) -> dict[Channel, PropertyCurve]:
        if len(properties) > _MAX_PROPERTY_COUNT:
            raise definition.make_error(
                f"a clip animates over {_MAX_PROPERTY_COUNT} of its properties"
            )
        targets, tracks = self._pointer_targets[definition], {}
        self._document.reserve_memory(_PROPERTY_BYTES * len(properties) * len(targets), definition)
        for target in targets:
            for attribute, curve in create_curves(definition, properties, target).items():
                tracks[Channel(target.scene_object, attribute)] = curve
        used_paths = {path for curve in tracks.values() for path in curve.properties}
        for path in sorted(properties.keys() - used_paths):
            name = f"{definition.path}.{'.'.join(path)[:200]}"
            self._document.files.add_warning(
                f"a KHR_animation_pointer channel for {name} is skipped: "
                "that property is not supported, or has another type"
            )
        return tracks

    def _resolve_target(self, target: JsonObject) -> tuple[JsonObject, str, str] | None:
        """Return (node, animated attribute, accessor type), or None if `target` is unsupported."""
        nodes, path = self._document.nodes, target.get_string("path")
        if path in _TARGET_PATHS:
            if "node" not in target:
                return None
            attribute, accessor_type = _TARGET_PATHS[path]
            return target.get_reference("node", nodes), attribute, accessor_type
        pointer = target.get_extension("KHR_animation_pointer").get_string("pointer", path)
        match = _NODE_POINTER.fullmatch(pointer)
        if match and match[2] in _POINTER_PATHS:
            attribute, accessor_type = _POINTER_PATHS[match[2]]
            return _get_item(nodes, int(match[1]), "nodes", target), attribute, accessor_type
        if path == "pointer":
            collection = pointer.removeprefix("/extensions").lstrip("/").partition("/")[0]
            self._document.files.add_warning(
                f"KHR_animation_pointer channels that target '{collection[:40]}' are skipped"
            )
        return None

    def _read_tracks(self, target: JsonObject, sampler: JsonObject) -> dict[Channel, Keyframes]:
        resolved = self._resolve_target(target)
        if resolved is None or resolved[0] not in self._nodes.scene_nodes:
            return {}
        node, attribute, accessor_type = resolved
        if attribute != "morph_weights":
            keyframes = self._read_keyframes(sampler, (accessor_type,))
            times, values = keyframes.times, keyframes.values
            if attribute == "visible":
                flags = values.reshape(len(times), -1)  # a cubic key's value is its middle item
                keyframes = Keyframes(times, flags[:, flags.shape[1] // 2] != 0, "STEP", False)
            return {Channel(self._nodes.scene_nodes[node], attribute): keyframes}
        geometries = self._nodes.morphed_geometries.get(node, [])
        target_counts = {
            len(geometry.morph_weights)
            for geometry in geometries
            if geometry.morph_weights is not None
        }
        if len(target_counts) > 1:
            raise node.make_error("its primitives have different numbers of morph targets")
        if not target_counts:
            return {}
        self._document.reserve_memory(_CHANNEL_BYTES * len(geometries), target)
        keyframes = self._read_keyframes(sampler, (accessor_type,), target_counts.pop())
        return {Channel(geometry, attribute): keyframes for geometry in geometries}

    def _read_keyframes(
        self, sampler: JsonObject, accessor_types: tuple[str, ...], items_per_value: int = 1
    ) -> Keyframes:
        interpolation = sampler.get_choice(
            "interpolation", {n: n for n in INTERPOLATIONS}, "LINEAR"
        )
        is_cubic, is_rotation = interpolation == "CUBICSPLINE", accessor_types == ("VEC4",)
        times = self._read_times(sampler)
        output = sampler.get_reference("output", self._document.accessors)
        items = accessors.read_floats(self._document, output, *accessor_types)
        expected_count = len(times) * items_per_value * (3 if is_cubic else 1)
        if len(items) != expected_count:
            raise sampler.make_error(
                f"its {len(times)} times need {expected_count} values, not {len(items)}"
            )
        shape = (len(times), 3, -1) if is_cubic else (len(times), -1)
        values = items.astype(np.float64).reshape(shape)
        if is_rotation and not (values[:, 1] if is_cubic else values).any(axis=1).all():
            raise sampler.make_error("a rotation quaternion is zero")
        return Keyframes(times, values, interpolation, is_rotation)

    def _read_times(self, sampler: JsonObject) -> Array:
        accessor = sampler.get_reference("input", self._document.accessors)
        if accessor not in self._times_cache:
            times = (
                accessors.read_floats(self._document, accessor, "SCALAR").ravel().astype(np.float64)
            )
            if not times.size or (times[1:] < times[:-1]).any():
                raise sampler.make_error("input needs one or more times, in ascending order")
            self._times_cache[accessor] = times
        return self._times_cache[accessor]


def _get_item(table: list[JsonObject], index: int, noun: str, target: JsonObject) -> JsonObject:
    if index >= len(table):
        raise target.make_error(f"the index {index} is out of range: there are {len(table)} {noun}")
    return table[index]
