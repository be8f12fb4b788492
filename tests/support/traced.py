"""Markers, scenes and render calls for the ray tracers' tests."""

import pytest

import ti_render as tr
from tests.support.scenes import ALL_OUTPUTS, make_front_camera, make_pbr_mesh

parametrize_tracers = pytest.mark.parametrize("tracer", [tr.Whitted, tr.PathTrace])
on_software_vulkan = pytest.mark.on_software_vulkan


def trace_frame(scene, method, camera=None, size=None, outputs=ALL_OUTPUTS, **options):
    return tr.render(scene, camera, size=size, method=method, outputs=outputs, **options)


def trace_radiance(scene, method, camera=None, size=(8, 8), **options):
    """Trace HxWx3 radiance, by default with `make_front_camera()`."""
    return trace_frame(
        scene, method, camera or make_front_camera(), size, "radiance", **options
    ).radiance


def trace_mean_radiance(scene, method, camera=None):
    return trace_radiance(scene, method, camera).mean(axis=(0, 1), dtype=float)


def make_point_camera(eye=(0, 0, 0.01), target=(0, 0, 0)):
    """An orthographic camera whose view is so narrow that it samples only `target`."""
    return tr.Camera.orthographic(eye, target, height=1e-3)


def make_glass_mesh(geometry, color=1.0, **options):
    return make_pbr_mesh(
        geometry, color, **{"transmission": 1, "roughness": 0, "thickness": 1, **options}
    )
