"""Times each feature through the public API, on small and large inputs. Needs no assets or peer."""

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from scores import Score
from stages import measure_stage_times

import ti_render as tr
from ti_render import gallery

STATUS_PATH, PEAK_RESET_PATH = Path("/proc/self/status"), Path("/proc/self/clear_refs")  # Linux's
HD = (1920, 1080)
GEOMETRIC_AOVS = ("depth", "label", "instance", "triangle")
CAMERA = tr.Camera.perspective((0.3, 0.4, 3))

Draw = Callable[[int], object]


def make_scene(geometry: tr.Geometry, material: tr.Material | None = None) -> tr.Scene:
    scene = tr.Scene()
    scene.add(tr.Mesh(geometry, material))
    return scene


def make_static_case(
    scene: tr.Scene, camera: tr.Camera | None = CAMERA, size=HD, **options
) -> Draw:
    return lambda _: tr.render(scene, camera, size=size, **options)


def make_shapes_case(**options) -> Draw:
    return make_static_case(gallery.shapes(), None, **options)


def make_pipeline_case() -> Draw:
    scene, pipeline = gallery.shapes(), tr.Pipeline(HD)
    return lambda _: pipeline.tonemap(
        pipeline.shade(pipeline.rasterize(pipeline.clip(pipeline.transform(scene))))
    )


def make_deformation_case(segments: int, **options) -> Draw:
    sphere = tr.shapes.sphere(1, segments)
    geometry = tr.Geometry(sphere.positions, sphere.triangles)
    poses = [sphere.positions * (1, 1 - step / 10, 1) for step in range(2)]
    draw = make_static_case(make_scene(geometry), size=(1280, 720), **options)

    def deform(step: int) -> object:
        geometry.positions = poses[step % 2]
        return draw(step)

    return deform


def make_nodes_case(count: int, is_moving: bool, **options) -> Draw:
    scene, cube = tr.Scene(), tr.Mesh(tr.shapes.box(0.5 / count ** (1 / 3)))
    positions = np.random.default_rng(0).uniform(-1, 1, (count, 3))
    nodes = [scene.add(cube, position=position) for position in positions]
    draw = make_static_case(scene, **options)

    def move(step: int) -> object:
        nodes[count // 2].position = (0, step / 10, 0)
        return draw(step)

    return move if is_moving else draw


def make_materials_case(count: int) -> Draw:
    scene, sphere, rng = tr.Scene(), tr.shapes.sphere(0.05, 12), np.random.default_rng(0)
    for position, color in rng.uniform(0, 1, (count, 2, 3)):
        scene.add(tr.Mesh(sphere, tr.PhongMaterial(color)), position=2 * position - 1)
    return make_static_case(scene)


def make_slivers_case(count: int) -> Draw:
    ends = np.random.default_rng(0).uniform(-1, 1, (count, 2, 3))
    corners = np.concatenate([ends, ends[:, 1:] + 0.002], axis=1).reshape(-1, 3)
    return make_static_case(make_scene(tr.Geometry(corners, np.arange(3 * count).reshape(-1, 3))))


def make_texture_upload_case(side: int) -> Draw:
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    sphere = tr.shapes.sphere()
    return lambda _: tr.render(
        make_scene(sphere, tr.PhongMaterial(1, pixels)), CAMERA, size=(256, 256)
    )


def make_nested_spheres_case(material: tr.Material, layers: int = 1, **options) -> Draw:
    """Nested spheres in front of a wall, lit by an environment alone."""
    scene = tr.Scene(0.1, environment=tr.Environment.studio())
    scene.add(tr.shapes.box((8, 8, 0.1)), position=(0, 0, -1.2))
    sphere = tr.Mesh(tr.shapes.sphere(), material)
    for layer in range(layers):
        scene.add(sphere, scale=1 - layer / layers / 2)
    return make_static_case(scene, **options)


def make_shadow_case(light: tr.Light, is_moving: bool) -> Draw:
    scene = make_scene(tr.shapes.torus(), tr.PhongMaterial(0.7))
    scene.add(tr.shapes.plane(20), position=(0, -0.7, 0))
    node, draw = scene.add(light), make_static_case(scene)

    def move(step: int) -> object:
        node.rotation = tr.rotation((0, 1, 0), step)
        return draw(step)

    return move if is_moving else draw


def make_lights_case(count: int, has_ranges: bool) -> Draw:
    """Spread over a floor, so that about ten reach each point if they have ranges."""
    scene, light_range = make_scene(tr.shapes.plane(4), tr.PhongMaterial(0.7)), 7 / count**0.5
    for x, z in np.random.default_rng(0).uniform(-2, 2, (count, 2)):
        limit = light_range if has_ranges else None
        scene.add(
            tr.PointLight((x, light_range / 3, z), intensity=10 / count, range=limit, shadows=False)
        )
    return make_static_case(scene, tr.Camera.perspective((0, 2, 1)))


def make_primitives_case(
    factory: Callable[[np.ndarray], tr.Points | tr.Lines | tr.Spheres], count: int
) -> Draw:
    scene = tr.Scene(ambient=0.1)
    scene.add(factory(np.random.default_rng(0).uniform(-1, 1, (count, 3))))
    scene.add(tr.DirectionalLight(shadows=False))
    return make_static_case(scene)


def make_splats_case(count: int) -> Draw:
    """Splats of degree 3 that cover a sphere about eight layers deep, nearly all in view."""
    rng, scene = np.random.default_rng(0), tr.Scene(background=0)
    directions = rng.standard_normal((count, 3), np.float32)
    scene.add(
        tr.GaussianSplats(
            directions / np.linalg.norm(directions, axis=1, keepdims=True),
            rng.lognormal(0, 0.7, (count, 3)) * 2 / count**0.5,
            rng.standard_normal((count, 4), np.float32),
            rng.random(count, np.float32),
            rng.standard_normal((count, 16, 3), np.float32) / 8,
        )
    )
    return make_static_case(scene, size=(1280, 720))


def make_skinning_case(segments: int) -> Draw:
    """A sphere that two joints twist."""
    geometry = tr.shapes.sphere(1, segments)
    weights = (geometry.positions[:, 1:2] + 1) / 2
    geometry.joints = np.tile((0, 1), (len(weights), 1))
    geometry.joint_weights = np.hstack([1 - weights, weights])
    draw = make_static_case(make_scene(geometry), size=(1280, 720))

    def twist(step: int) -> object:
        rotation = tr.transform(rotation=tr.rotation((0, 1, 0), 5 * step))
        geometry.joint_matrices = np.stack([np.eye(4), rotation])
        return draw(step)

    return twist


def generate_cases() -> Iterator[tuple[str, Callable[[], Draw]]]:
    triangle = tr.Geometry([(0, 0, 0), (1, 0, 0), (0, 1, 0)], [(0, 1, 2)])
    yield "one triangle, 64x64", lambda: make_static_case(make_scene(triangle), size=(64, 64))
    yield "shapes", make_shapes_case
    yield "shapes, no MSAA", lambda: make_shapes_case(method=tr.Raster(1))
    yield "shapes, 8x MSAA", lambda: make_shapes_case(method=tr.Raster(8))
    yield "shapes, 2x2 SSAA", lambda: make_shapes_case(method=tr.Raster(1, 2))
    yield "shapes, radiance", lambda: make_shapes_case(outputs=["radiance"])
    yield "shapes, depth", lambda: make_shapes_case(outputs=["depth"])
    yield (
        "shapes, colour and four exact outputs",
        lambda: make_shapes_case(outputs=("color", *GEOMETRIC_AOVS)),
    )
    yield "shapes, by Pipeline", make_pipeline_case
    yield "shapes, 4K", lambda: make_shapes_case(size=(3840, 2160))
    yield "shapes, 16K", lambda: make_shapes_case(size=(15360, 8640))
    yield "100 lights with ranges", lambda: make_lights_case(100, has_ranges=True)
    yield "1,000 lights with ranges", lambda: make_lights_case(1000, has_ranges=True)
    yield "1,000 lights without", lambda: make_lights_case(1000, has_ranges=False)
    yield "60 lights", lambda: make_static_case(gallery.lights(), None)
    yield "materials", lambda: make_static_case(gallery.materials(), None)
    for name, light in {
        "directional": tr.DirectionalLight((1, -2, -1)),
        "soft directional": tr.DirectionalLight((1, -2, -1), size_degrees=7),
        "point": tr.PointLight((1, 2, 1), intensity=15),
    }.items():
        yield f"{name} shadow, kept", partial(make_shadow_case, light, is_moving=False)
        yield f"{name} shadow, moving", partial(make_shadow_case, light, is_moving=True)
    occlusion_method, wireframe_method = tr.Raster(ambient_occlusion=True), tr.Raster(wireframe=0)
    yield "ball, Phong", lambda: make_nested_spheres_case(tr.PhongMaterial())
    yield "ball, PBR", lambda: make_nested_spheres_case(tr.PBRMaterial())
    yield (
        "ball, clearcoat and sheen",
        lambda: make_nested_spheres_case(tr.PBRMaterial(clearcoat=1, sheen=0.5)),
    )
    yield "ball, transparent", lambda: make_nested_spheres_case(tr.PhongMaterial(opacity=0.3))
    yield (
        "ball, 32 transparent layers",
        lambda: make_nested_spheres_case(tr.PhongMaterial(opacity=0.1), layers=16),
    )
    yield (
        "ball, glass",
        lambda: make_nested_spheres_case(
            tr.PBRMaterial(transmission=1, thickness=1, roughness=0.1)
        ),
    )
    yield (
        "ball, ambient occlusion",
        lambda: make_nested_spheres_case(tr.PhongMaterial(), method=occlusion_method),
    )
    yield (
        "ball, wireframe",
        lambda: make_nested_spheres_case(tr.PhongMaterial(), method=wireframe_method),
    )
    yield "1M points", lambda: make_primitives_case(tr.Points, 1_000_000)
    yield "10M points", lambda: make_primitives_case(tr.Points, 10_000_000)
    yield "100k Gaussian splats, 720p", lambda: make_splats_case(100_000)
    yield "1M Gaussian splats, 720p", lambda: make_splats_case(1_000_000)
    yield "4M Gaussian splats, 720p", lambda: make_splats_case(4_000_000)
    yield "1k long lines", lambda: make_primitives_case(tr.Lines, 1_000)
    yield "100k spheres", lambda: make_primitives_case(partial(tr.Spheres, radii=0.008), 100_000)
    yield "14k triangles skinned, 720p", lambda: make_skinning_case(120)
    yield "1M triangles skinned, 720p", lambda: make_skinning_case(1000)
    yield (
        "96k triangles, framed each time",
        lambda: make_static_case(make_scene(tr.shapes.sphere(1, 310)), None),
    )
    yield "14k triangles deforming, 720p", lambda: make_deformation_case(120)
    yield "1M triangles deforming, 720p", lambda: make_deformation_case(1000)
    yield "2.5M triangles", lambda: make_static_case(make_scene(tr.shapes.sphere(1, 1582)))
    yield "25M triangles", lambda: make_static_case(make_scene(tr.shapes.sphere(1, 5001)))
    yield "10k long slivers", lambda: make_slivers_case(10_000)
    yield "10k materials", lambda: make_materials_case(10_000)
    yield "10k nodes", lambda: make_nodes_case(10_000, is_moving=False)
    yield "100k nodes", lambda: make_nodes_case(100_000, is_moving=False)
    yield "100k nodes, one moving", lambda: make_nodes_case(100_000, is_moving=True)
    yield "a new 1K texture", lambda: make_texture_upload_case(1024)
    yield "a new 8K texture", lambda: make_texture_upload_case(8192)
    yield (
        "materials, Whitted",
        lambda: make_static_case(gallery.materials(), None, method=tr.Whitted()),
    )
    for name, method in {
        "path": tr.PathTrace(4),
        "path, denoised": tr.PathTrace(4, denoise=True),
    }.items():
        yield (
            f"glass, 720p, {name}",
            partial(make_static_case, gallery.glass(), None, (1280, 720), method=method),
        )
    trace_options = {"method": tr.Whitted(1), "outputs": ["depth"]}
    yield "1M triangles refitted, 720p depth", lambda: make_deformation_case(1000, **trace_options)
    yield (
        "100k nodes, one moving, traced depth",
        lambda: make_nodes_case(100_000, True, **trace_options),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stages", action="store_true", help="also print the time per kernel")
    args = parser.parse_args()
    tr.init(backend=args.backend)
    for name, factory in generate_cases():
        if args.only in name:
            PEAK_RESET_PATH.write_text("5")
            seconds = []
            start, draw = perf_counter(), factory()
            for step in range(args.rounds + 1):
                draw(step)
                seconds.append(perf_counter() - start)
                start = perf_counter()
            peak = int(re.search(r"VmHWM:\s*(\d+)", STATUS_PATH.read_text())[1]) >> 10
            note = f"{seconds[0]:.2f} s; {peak:,} MiB"
            note += f"; {measure_stage_times(draw, args.rounds)}" if args.stages else ""
            print(Score(name, np.median(seconds[1:]) * 1e3, note=note), flush=True)
            del draw


if __name__ == "__main__":
    main()
