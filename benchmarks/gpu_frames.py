"""Times frames that stay on the device as tensors: one large image, and many small views."""

import argparse
from collections.abc import Callable
from time import perf_counter

import numpy as np
from scores import Score
from workloads import MODELS_DIRECTORY, load_normalized_mesh

import ti_render as tr
from ti_render.backend.runtime import acquire_device
from ti_render.backend.taichi_internal.kernel import profile_kernels

VIEW_COUNT, VIEW_SIZE = 4096, (64, 64)


def make_scene(model: str) -> tr.Scene:
    mesh = load_normalized_mesh(MODELS_DIRECTORY / model)
    geometry = tr.Geometry(mesh.positions, mesh.triangles, normals=mesh.normals, uvs=mesh.uvs)
    texture = np.random.default_rng(0).integers(64, 256, (1024, 1024, 3), np.uint8)
    scene = tr.Scene(background=0, ambient=0.05)
    scene.add(tr.Mesh(geometry, tr.PhongMaterial(texture=texture, double_sided=False)))
    scene.add(tr.PointLight((2, 3, 3), intensity=25, shadows=False))
    return scene


def make_orbit_camera(angle: float) -> tr.Camera:
    return tr.Camera.perspective((3 * np.sin(angle), 0.2, 3 * np.cos(angle)), fov=45)


def measure(name: str, render: Callable[[int], object], frame_count: int, view_count: int) -> None:
    """Print the mean time of `frame_count` calls, including the wait for the last one."""
    for _ in range(2):  # the first round compiles and uploads
        start_time = perf_counter()
        for step in range(frame_count):
            render(step)
        with acquire_device() as device:
            device.synchronize()
        seconds = (perf_counter() - start_time) / frame_count
    with profile_kernels() as kernel_seconds:
        render(0)
    stages = ", ".join(f"{kernel} {value * 1e3:.2f}" for kernel, value in kernel_seconds.items())
    print(Score(name, seconds * 1e3, note=f"{view_count / seconds:,.0f} frames/s; {stages}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda")
    tr.init(parser.parse_args().backend)
    bunny, spot = make_scene("bunny/bun_zipper.ply"), make_scene("spot/spot.obj")
    cameras = [make_orbit_camera(angle) for angle in np.linspace(0, 2 * np.pi, VIEW_COUNT)]
    extrinsics = np.stack([camera.extrinsics() for camera in cameras])
    batch = tr.CameraBatch.from_opencv(cameras[0].intrinsics(VIEW_SIZE), extrinsics, size=VIEW_SIZE)
    for msaa in (1, 4):
        large, small = (tr.Renderer(size, tr.Raster(msaa)) for size in ((1920, 1080), VIEW_SIZE))
        measure(
            f"bunny 1920x1080 msaa{msaa}",
            lambda step, renderer=large: renderer.render(bunny, cameras[step], tensors=True),
            frame_count=50,
            view_count=1,
        )
        measure(
            f"{VIEW_COUNT:,} views of Spot 64x64 msaa{msaa}",
            lambda _, renderer=small: renderer.render_views(spot, batch, tensors=True),
            frame_count=3,
            view_count=VIEW_COUNT,
        )


if __name__ == "__main__":
    main()
