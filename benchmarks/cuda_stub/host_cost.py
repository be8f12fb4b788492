"""Measures what a steady frame costs the host on CUDA, which no GPU can go below.

It runs on a stub driver, so the pixels are meaningless.
"""

import argparse
import ctypes
import time
from collections.abc import Callable, Iterator

import numpy as np
from stub_driver import get_ptx_directory

import ti_render as tr

COUNTERS = ("launches", "allocations", "syncs", "uploads", "bytes up", "downloads", "bytes down")


def make_cases() -> Iterator[tuple[str, Callable[[int], object]]]:
    def make_scene(material: tr.Material, node_count: int = 1) -> tuple[tr.Scene, list[tr.Node]]:
        scene, mesh = tr.Scene(ambient=0.1), tr.Mesh(tr.shapes.torus(), material)
        scene.add(tr.DirectionalLight(shadows=False))
        positions = np.random.default_rng(0).uniform(-1, 1, (node_count, 3))
        return scene, [scene.add(mesh, position=position) for position in positions]

    def make_camera(step: float) -> tr.Camera:
        return tr.Camera.perspective((0.01 * step, 2, 5))

    def make_orbit(scene: tr.Scene, **options: object) -> Callable[[int], object]:
        return lambda step: tr.render(scene, make_camera(step), size=(512, 512), **options)

    phong, _ = make_scene(tr.PhongMaterial())
    yield "Phong", make_orbit(phong)
    yield "depth and labels", make_orbit(phong, outputs=("depth", "label"))
    yield "normals and positions", make_orbit(phong, outputs=("normal", "position"))
    yield "10,000 nodes", make_orbit(make_scene(tr.PhongMaterial(), 10_000)[0])
    yield "PBR, glass, shadows", make_orbit(tr.gallery.materials())

    renderer, cameras = tr.Renderer(size=(64, 64)), [make_camera(view) for view in range(1024)]
    extrinsics = np.stack([camera.extrinsics() for camera in cameras])
    batch = tr.CameraBatch.from_opencv(cameras[0].intrinsics((64, 64)), extrinsics, size=(64, 64))
    yield "1,024 cameras", lambda _: renderer.render_views(phong, batch)
    arm, links = make_scene(tr.PhongMaterial(), 10)
    poses = {link: np.tile(np.eye(4), (1024, 1, 1)) for link in links}
    yield "1,024 poses of 10 nodes", lambda _: renderer.render_views(arm, cameras[0], poses=poses)

    sky = tr.Environment.studio()  # no geometry, because a BVH's build reads kernels' results
    yield (
        "path tracing",
        make_orbit(tr.Scene(background=sky, environment=sky), method=tr.PathTrace(4)),
    )


def report_host_cost(only: str) -> None:
    tr.init("cuda")
    counters = (ctypes.c_int64 * len(COUNTERS)).in_dll(ctypes.CDLL("libcuda.so.1"), "stub_counters")
    print(f"{'':26}{'host ms':>9}" + "".join(f"{name:>12}" for name in COUNTERS))
    for name, render_frame in make_cases():
        if only not in name:
            continue
        seconds = []
        for step in range(25):
            counters[:], start_time = [0] * len(COUNTERS), time.process_time()
            render_frame(step)
            seconds.append(time.process_time() - start_time)
        calls = "".join(f"{count:12,}" for count in counters)
        print(f"{name:26}{np.median(seconds[2:]) * 1e3:9.2f}{calls}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    get_ptx_directory()
    report_host_cost(parser.parse_args().only)
