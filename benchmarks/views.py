"""Times `render_views` for a posed arm with shadows, under each of `Raster`'s ways to draw it."""

import argparse
import time

import numpy as np

import ti_render as tr

LINK_COUNT = 10
METHODS = {
    "maps": {"shadows": "maps", "visibility": "raster"},
    "shadow rays": {"shadows": "rays", "visibility": "raster"},
    "hybrid": {"shadows": "rays", "visibility": "hybrid"},
}
MAX_SERIAL_VIEWS = 16  # shadow maps are drawn view by view, so more would only take longer


def build_arm(triangle_count: int) -> tuple[tr.Scene, tuple[tr.Node, ...]]:
    """Return a scene with a floor, a sun and a chain of links that have `triangle_count` in all."""
    scene, links = tr.Scene(ambient=0.2, background=0.3), []
    scene.add(tr.DirectionalLight((1, -2, -1)))
    scene.add(tr.Mesh(tr.shapes.plane(20), tr.PhongMaterial(0.5)))
    segments = round((triangle_count / LINK_COUNT / 2) ** 0.5)
    for _ in range(LINK_COUNT):
        mesh = tr.Mesh(tr.shapes.torus(0.1, 0.06, segments, segments), tr.PhongMaterial("#e0a030"))
        links.append(scene.add(mesh, parent=links[-1] if links else None))
    return scene, tuple(links)


def sample_poses(view_count: int) -> np.ndarray:
    angles = np.random.default_rng(0).uniform(-0.5, 0.5, (view_count, LINK_COUNT))
    poses = np.tile(tr.transform((0, 0.13, 0)), (view_count, LINK_COUNT, 1, 1))
    poses[..., 0, 0] = poses[..., 1, 1] = np.cos(angles)
    poses[..., 1, 0], poses[..., 0, 1] = np.sin(angles), -np.sin(angles)
    return poses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--views", type=int, default=64)
    parser.add_argument("--side", type=int, default=64, help="of the images, in pixels")
    parser.add_argument("--msaa", type=int, default=4)
    parser.add_argument("--triangles", type=int, nargs="+", default=[5_000, 60_000, 400_000])
    parser.add_argument("--tensors", action="store_true", help="keep poses and images on the GPU")
    args = parser.parse_args()
    tr.init(args.backend)
    camera, poses = tr.Camera.perspective((0.8, 1.3, 1.8), (0, 0.6, 0)), sample_poses(args.views)
    if args.tensors:
        import torch

        poses = torch.asarray(poses, device="cuda" if args.backend == "cuda" else "cpu")
    print(f"{'ms per view':>12}" + "".join(f"{name:>13}" for name in METHODS))
    for triangle_count in args.triangles:
        (scene, links), cells = build_arm(triangle_count), []
        for name, options in METHODS.items():
            renderer = tr.Renderer((args.side, args.side), tr.Raster(args.msaa, **options))
            matrices, seconds = poses[: MAX_SERIAL_VIEWS if name == "maps" else None], []
            for _ in range(4):
                start = time.perf_counter()
                frame = renderer.render_views(
                    scene, camera, poses={links: matrices}, tensors=args.tensors
                )
                int(frame.color[-1, -1, -1, 0])  # waits for a GPU
                seconds.append(time.perf_counter() - start)
            cells.append(f"{min(seconds) / len(matrices) * 1e3:13.4f}")
        print(f"{scene.triangle_count:12,}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
