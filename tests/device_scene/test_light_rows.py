"""Packing of lights into rows."""

import numpy as np
import pytest

from ti_render.device_scene.lights import LightTableCache
from ti_render.lighting.world_lights import WorldLight


@pytest.mark.filterwarnings("error")
def test_proxy_light_of_a_huge_emitter_has_finite_values():
    light = WorldLight((0, 0, 0, 1), (1e40, 1, 0), True, size=1e20, emitter_normal=(0, 1, 0))
    (row,) = LightTableCache(None).pack_lights([light], np.zeros(3))
    assert row["intensity"].tolist() == [np.finfo(np.float32).max, 1, 0]
    assert np.isfinite(row["falloff"]).all()
