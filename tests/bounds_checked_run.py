"""Renders varied and extreme scenes under Taichi's bounds checks. Run by `test_bounds_checks`.

An argument is the number of random scenes, for a longer search by hand.
"""

import itertools
import sys

import numpy as np
import pytest
import taichi as ti

import ti_render as tr
from tests.support.random_scenes import IMAGE_SIZES, SceneGenerator
from tests.support.scenes import (
    make_feature_scene,
    make_front_camera,
    make_pbr_mesh,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
    render_frame,
)
from ti_render.backend import pool, runtime
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import Ref, WordArray
from ti_render.device_scene import features
from ti_render.film.frame import OUTPUTS
from ti_render.raster import workspace
from ti_render.raster.passes import shadows


@Kernel
def _write_out_of_bounds(schedule: Ref, words: WordArray) -> None:
    for index in range(words.shape[0] + 1):
        words[index] = 0


def generate_basic_scenes(rng):
    yield make_phong_scene(), None
    yield tr.Scene(), None
    yield make_scene(tr.Geometry([], []), tr.Geometry(np.eye(3), [])), make_front_camera()
    yield make_scene(tr.shapes.box(2)), tr.Camera.perspective((0.9, 0.9, 0.9), fov=170)
    yield make_scene(tr.shapes.sphere(1, 300)), make_front_camera()  # a triangle for each sample
    for scale in (1e-30, 1e-12, 1, 1e12, 1e28):
        corners = rng.normal(size=(60, 3, 3)) * 10 ** rng.uniform(-4, 1, (60, 3, 1)) * scale
        for camera in (make_pinhole_camera(), make_front_camera()):
            geometry = make_triangle_soup(corners, uvs=rng.normal(size=(180, 2)))
            yield (
                make_scene(make_unlit_mesh(geometry, texture=tr.Texture(np.eye(5), "anisotropic"))),
                camera,
            )
    for filter in ("nearest", "bilinear", "trilinear", "anisotropic"):
        for shape, uv_scale in (((1, 1), 1), ((1, 70), 30), ((33, 1), 1e29)):
            square = make_square(uvs=rng.normal(size=(4, 2)) * uv_scale)
            yield (
                make_scene(make_unlit_mesh(square, texture=tr.Texture(np.ones(shape), filter))),
                make_front_camera(),
            )


def generate_feature_scenes(rng):
    yield make_feature_scene(), None
    yield make_feature_scene(), tr.Camera.perspective((0.5, 0.5, 0.1), fov=170)
    for scale in (1e-18, 1, 1e18):
        positions = rng.normal(size=(3, 20, 3)) * 10 ** rng.uniform(-3, 1, (3, 20, 1)) * scale
        glass = tr.PBRMaterial(transmission=1, thickness=1e6, roughness=1)
        scene_objects = (
            tr.Points(positions[0], size=1000),
            tr.Lines(positions[1], width=300),
            tr.Spheres(positions[2], rng.random(20) * scale, material=glass),
            make_pbr_mesh(
                make_triangle_soup(positions.reshape(-1, 3, 3), uvs=np.zeros((60, 2))),
                normal_texture=np.eye(3),
            ),
            make_pbr_mesh(make_square(scale), emission=5),
            tr.PointLight(radius=scale),
            tr.DirectionalLight((1, 0, 0), size_degrees=90),
        )
        sky = tr.Environment(np.ones((1, 1)))
        yield make_scene(*scene_objects, background=sky, environment=sky), make_pinhole_camera()


def render_random_scene(seed, size=None):
    """Render by every method, with every output, and as a batch of views."""
    generator = SceneGenerator(seed)
    scene, camera, size = (
        generator.make_scene(),
        generator.make_camera(),
        size or generator.choose(*IMAGE_SIZES),
    )
    is_distorted = camera is not None and camera.compute_lens(size).distortion is not None
    outputs_with_nan = {"flow"}  # for a point at the eye, or outside the distortion's range
    outputs_with_nan |= {"normal"} if generator.scale > 1e9 else set()  # areas overflow float32
    has_strokes = any(isinstance(node.thing, (tr.Points, tr.Lines)) for node in scene.nodes)
    for method in generator.make_methods():
        if is_distorted and isinstance(method, tr.LightTrace):
            continue
        if is_distorted and has_strokes and not isinstance(method, tr.Raster):
            continue  # takes minutes to compile, and its own code is the rasterizer's too
        renderer = tr.Renderer(size, method)
        frames = [renderer.render(scene, camera, OUTPUTS, motion=lambda _: None)]
        if isinstance(method, tr.Raster):
            cameras = [camera] * 2 if camera else None
            frames.append(renderer.render_views(scene, cameras, ("color", "radiance", "depth")))
        for frame in frames:
            for name in set(frame.outputs) - outputs_with_nan:
                assert not np.isnan(frame[name]).any(), (seed, method, name)


def require_all_features(requested, *_):
    """Select the general kernel variant. With bounds checks, each takes long to compile."""
    return requested._replace(level=features.TRANSPARENCY, has_non_mesh_primitives=True)


def main(random_scene_count=24):
    ti.init(arch=ti.cpu, debug=True)
    workspace.INITIAL_QUEUE_CAPACITY = pool._MIN_WORDS = 1  # spare capacity hides an overrun
    shadows.MAX_MAP_SIZE = 64
    settings = [((1, 1), 1, 1), ((33, 65), 8, 1), ((7, 3), 2, 3), ((2000, 2), 4, 1)]
    for scene, camera in generate_basic_scenes(np.random.default_rng(3)):
        for size, msaa, ssaa in settings:
            tr.render(scene, camera, size=size, method=tr.Raster(msaa, ssaa))
    features.Features.require = require_all_features
    rng = np.random.default_rng(3)
    for scene, camera in itertools.chain(generate_basic_scenes(rng), generate_feature_scenes(rng)):
        for size, msaa, ssaa in settings:
            render_frame(scene, camera, size, msaa, ssaa)
        tr.render(scene, camera, size=(31, 33))
        pipeline = tr.Pipeline((33, 31), tr.Raster(8))
        vertices = pipeline.transform(scene, camera)
        hits = pipeline.rasterize(pipeline.clip(vertices))
        pipeline.interpolate(hits, np.ones((len(vertices), 2)))
        pipeline.tonemap(pipeline.shade(hits))
        pipeline.cast_rays(scene, camera)
    for scene, camera in generate_feature_scenes(np.random.default_rng(3)):
        for method in (tr.Whitted(2, 12), tr.PathTrace(3, filter="mitchell")):
            tr.render(scene, camera, size=(19, 11), method=method)
    tr.render(
        make_feature_scene(), size=(9, 9), method=tr.Raster(ambient_occlusion=True, wireframe=0)
    )
    for seed in range(random_scene_count):
        render_random_scene(seed, {7: (1, 5000), 13: (5000, 1)}.get(seed))
    with runtime.acquire_device() as device, pytest.raises(Exception, match="Out of bound"):
        _write_out_of_bounds(device, np.zeros(8, np.int32)[:4])  # shows that the checks were on
    print("in bounds")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
