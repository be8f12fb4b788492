"""Encodes for kernels which emitters let each light through."""

import numpy as np

from ti_render.device_scene.tables import SceneTables
from ti_render.lighting.world_lights import WorldLight

_MAX_SET_COUNT = 31  # the bits of `Instance.emitter_sets`


class EmitterSetEncoder:
    """Sets `WorldLight.ignored_emitters`, for one version of a scene's tables.

    A set that has every emitter in a range of instances is that range. Any other set is a bit of
    `Instance.emitter_sets`, or its bounding range once all the bits are in use.
    """

    def __init__(self, tables: SceneTables) -> None:
        is_emitter = tables.material_rows["is_emitter"][tables.instance_rows["material"]] != 0
        self._emitter_counts = np.cumsum(is_emitter)
        self._masks = np.zeros(len(is_emitter), np.int32)
        self._set_count = 0
        self._codes: dict[tuple[int, ...], tuple[int, int]] = {(): (0, 0)}

    def encode_lights(self, lights: list[WorldLight], tables: SceneTables) -> list[WorldLight]:
        """Return `lights` with their codes, and upload the instances' bits if those changed."""
        encoded = [
            light._replace(ignored_emitters=self._encode_set(light.ignored_instances))
            for light in lights
        ]
        rows = tables.instance_rows
        if self._set_count and not np.array_equal(rows["emitter_sets"], self._masks):
            uploaded = rows.copy()  # so that an interrupted upload is repeated
            uploaded["emitter_sets"] = self._masks
            tables.buffer.write(uploaded, tables.starts["instances"])
            rows["emitter_sets"] = self._masks
        return encoded

    def _encode_set(self, instances: tuple[int, ...]) -> tuple[int, int]:
        if instances not in self._codes:
            first, last = instances[0], instances[-1]
            is_range = self._emitter_counts[last] - self._emitter_counts[first] < len(instances)
            if is_range or self._set_count == _MAX_SET_COUNT:
                self._codes[instances] = first, last + 1
            else:
                bit, self._set_count = 1 << self._set_count, self._set_count + 1
                self._masks[list(instances)] |= bit
                self._codes[instances] = bit, -1
        return self._codes[instances]
