"""The path tracer against Mitsuba 3 and its Embree, by time to equal noise.

Speed is the peer's seconds times its variance, over ours. Both get the same triangles, flat
normals, a box filter, low-discrepancy samples and five bounces. The staircase's materials are made
matte for both, as the two share no others exactly. A case counts only if both converge to the same
image.
"""

import itertools
import sys
from collections.abc import Callable

import mitsuba as mi
import numpy as np
from scores import ScoreTable
from workloads import MODELS_DIRECTORY, load_normalized_mesh, make_argument_parser, time_interleaved

import ti_render as tr
from ti_render import gallery

SIDE, SAMPLES, BOUNCES = 256, 16, 5
MAX_BIAS = 0.04  # mean relative difference of 16x16 blocks


def make_diffuse_copy(source: tr.Scene) -> tr.Scene:
    scene, flat_scene = tr.Scene(background=0.0), source.placement()
    for index, world in zip(flat_scene.mesh_index, flat_scene.world_matrices, strict=True):
        mesh = flat_scene.meshes[index]
        emission, color = mesh.material.emission, mesh.material.color.clip(max=0.8)
        material = tr.PhongMaterial(
            color * (not emission.any()),
            specular=0,
            emission=emission,
            double_sided=not emission.any(),
        )
        positions = mesh.geometry.positions @ world[:3, :3].T + world[:3, 3]
        scene.add(
            tr.Mesh(tr.Geometry(positions, mesh.geometry.triangles, crease_degrees=0), material)
        )
    scene.cameras.append(source.cameras[0])
    return scene


def make_glossy_scene() -> tr.Scene:
    sky, bunny = (
        tr.Environment.sky(),
        load_normalized_mesh(MODELS_DIRECTORY / "bunny/bun_zipper.ply"),
    )
    scene = tr.Scene(background=sky, environment=sky)
    scene.add(tr.Mesh(tr.shapes.plane(12), tr.PhongMaterial(0.5, specular=0)))
    for x, roughness, color in (-1, 0.2, (0.9, 0.6, 0.3)), (1, 0.35, (0.8, 0.8, 0.9)):
        geometry = tr.Geometry(
            bunny.positions + np.array([x, 1, 0]), bunny.triangles, crease_degrees=0
        )
        scene.add(tr.Mesh(geometry, tr.PBRMaterial(color, metallic=1, roughness=roughness)))
    scene.cameras.append(tr.Camera.perspective((0, 2.5, 5), (0, 0.7, 0), fov=45))
    return scene


def make_many_light_scene() -> tr.Scene:
    """A hall of 16 bays with a pillar in each corner, lit by 64 small coloured ceiling panels."""
    scene, rng = tr.Scene(background=0.0), np.random.default_rng(0)
    plaster = tr.PhongMaterial((0.65, 0.62, 0.58), specular=0)
    scene.add(tr.Mesh(tr.shapes.box((16, 3, 16)), plaster), position=(0, 1.5, 0))
    for x, z in itertools.product((-4, 0, 4), repeat=2):
        scene.add(tr.Mesh(tr.shapes.box((0.6, 2.99, 0.6)), plaster), position=(x, 1.5, z))
    for x, z in itertools.product(range(-7, 8, 2), repeat=2):
        panel = tr.PhongMaterial(0, specular=0, emission=rng.uniform(5, 40, 3))
        scene.add(
            tr.Mesh(tr.shapes.plane(0.25), panel),
            position=(x, 2.95, z),
            rotation=tr.rotation((1, 0, 0), 180),
        )
    scene.cameras.append(tr.Camera.perspective((6.5, 1.6, 7.5), (0, 0.6, 0), fov=55))
    return make_diffuse_copy(scene)


def make_glass_scene() -> tr.Scene:
    """A glass bunny and a glass ball on a matte floor, under a large light and a uniform sky."""
    sky = tr.Environment(np.full((8, 16, 3), 0.3))
    scene = tr.Scene(background=sky, environment=sky)
    scene.add(tr.Mesh(tr.shapes.plane(12), tr.PhongMaterial(0.5, specular=0)))
    glass = tr.PBRMaterial(1, roughness=0, transmission=1, thickness=1)
    light = tr.PhongMaterial(0, specular=0, emission=8, double_sided=False)
    for geometry, offset, scale, material in (
        (load_normalized_mesh(MODELS_DIRECTORY / "bunny/bun_zipper.ply"), (-1, 1, 0), 1, glass),
        (tr.shapes.sphere(0.8), (1.1, 0.81, 0), 1, glass),
        (tr.shapes.plane(2), (0, 4.5, -1), (1, -1, -1), light),
    ):
        positions = geometry.positions * scale + np.array(offset)
        scene.add(tr.Mesh(tr.Geometry(positions, geometry.triangles, crease_degrees=0), material))
    scene.cameras.append(tr.Camera.perspective((0, 2.5, 5), (0, 0.7, 0), fov=45))
    return scene


def make_rgb_spectrum(value: np.ndarray) -> dict:
    return {"type": "rgb", "value": value.tolist()}


def make_mitsuba_mesh(mesh: tr.Mesh) -> "mi.Mesh":
    material, geometry, properties = mesh.material, mesh.geometry, mi.Properties()
    bsdf = {"type": "diffuse", "reflectance": make_rgb_spectrum(material.color)}
    if isinstance(material, tr.PBRMaterial):
        bsdf = {
            "type": "principled",
            "base_color": make_rgb_spectrum(material.color),
            "metallic": 1.0,
        }
        bsdf["roughness"] = material.roughness
    bsdf = {"type": "twosided", "bsdf": bsdf}
    if isinstance(material, tr.PBRMaterial) and material.transmission:
        bsdf = {"type": "dielectric", "int_ior": material.ior, "ext_ior": 1.0}
    properties["bsdf"] = mi.load_dict(bsdf)
    properties["face_normals"] = True
    if material.emission.any():
        properties["emitter"] = mi.load_dict(
            {"type": "area", "radiance": make_rgb_spectrum(material.emission)}
        )
    mitsuba_mesh = mi.Mesh(properties)
    mitsuba_mesh.from_fields(geometry.triangles.astype("u4"), geometry.positions.astype("f4"))
    return mitsuba_mesh


def make_mitsuba_renderer(scene: tr.Scene) -> Callable[[int], np.ndarray]:
    camera = scene.cameras[0]
    look_at = (vector.tolist() for vector in (camera.eye, camera.target, camera.up))
    parts = {f"mesh{i}": make_mitsuba_mesh(mesh) for i, mesh in enumerate(scene.placement().meshes)}
    parts["integrator"] = {"type": "path", "max_depth": BOUNCES + 1}
    parts["sensor"] = {
        "type": "perspective",
        "fov": camera.fov,
        "to_world": mi.ScalarTransform4f().look_at(*look_at),
        "sampler": {"type": "ldsampler", "sample_count": SAMPLES},
        "film": {"type": "hdrfilm", "width": SIDE, "height": SIDE, "rfilter": {"type": "box"}},
    }
    if (sky := scene.environment) is not None:  # Mitsuba's has -Z at its edge, and ours midway
        pixels = np.roll(sky.pixels * sky.intensity, sky.pixels.shape[1] // 2, axis=1)
        parts["sky"] = {"type": "envmap", "bitmap": mi.Bitmap(pixels.astype("f4"))}
    loaded = mi.load_dict({"type": "scene", **parts})
    return lambda step: np.array(mi.render(loaded, seed=step))


def make_our_renderer(scene: tr.Scene) -> Callable[[int], np.ndarray]:
    def draw(step: int) -> np.ndarray:
        method = tr.PathTrace(SAMPLES, BOUNCES, seed=step)
        return tr.render(scene, size=(SIDE, SIDE), method=method, outputs="radiance").radiance

    return draw


CASES = {
    "Cornell box": lambda: make_diffuse_copy(gallery.cornell()),
    "glossy, under a sky": make_glossy_scene,
    "staircase": lambda: make_diffuse_copy(tr.load(MODELS_DIRECTORY / "staircase/staircase.glb")),
    "64 lights in a hall": make_many_light_scene,
    "glass": make_glass_scene,
}


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("--variant", default="llvm_ad_rgb", help="cuda_ad_rgb on a GPU")
    args = parser.parse_args()
    tr.init(backend=args.backend)
    mi.set_variant(args.variant)
    scores = ScoreTable()
    for name in (name for name in CASES if args.only in name):
        scene = CASES[name]()
        seconds, images = time_interleaved(
            [make_our_renderer(scene), make_mitsuba_renderer(scene)], args.rounds
        )
        means = np.mean(images, axis=1)
        variance = (np.var(images, axis=1, ddof=1) / (means.mean(axis=0) ** 2 + 0.01)).mean(
            (1, 2, 3)
        )
        our_blocks, peer_blocks = means.reshape(2, SIDE // 16, 16, SIDE // 16, 16, 3).mean((2, 4))
        bias = np.mean(np.abs(our_blocks - peer_blocks) / (peer_blocks + 0.01))
        variance_ratio = float(variance[1] / variance[0])
        scores.add(name, seconds, bias <= MAX_BIAS, f"{variance_ratio:.2f}", variance_ratio)
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
