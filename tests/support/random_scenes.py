"""Random scenes, cameras and methods, with values at the extremes of the valid ranges."""

import numpy as np

import ti_render as tr
from tests.support.scenes import make_triangle_soup

IMAGE_SIZES = [(1, 1), (2, 3), (33, 17), (1, 70), (16, 16), (57, 5)]
FRACTIONS = [0.0, 1e-30, 1e-4, 0.5, 1.0]
MAGNITUDES = [0.0, 1e-30, 1e-6, 0.5, 1.0, 3.0, 1e6, 1e30]


class SceneGenerator:
    """Generates inputs deterministically from a seed. Lengths are multiples of `scale`."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.scale = self.choose(1, 1, 1, 1e-25, 1e-12, 1e-6, 1e6, 1e12, 1e15)

    def choose(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def choose_options(self, **choices):
        """Return a dict with one of the listed values for about half of the keywords."""
        return {name: self.choose(*values) for name, values in choices.items() if self.choose(0, 1)}

    def make_positions(self, *shape):
        """Return (*shape, 3) positions, which may be coplanar, collinear or coincident."""
        spread = self.choose(1, 1, 1, 30, (1, 1, 0), (1, 0, 0), (1, 1e-7, 1), 0)
        return self.rng.normal(size=(*shape, 3)) * spread * self.scale

    def make_texture(self):
        shape = self.choose((1, 1), (1, 9, 2), (7, 1, 3), (5, 6, 4))
        pixels = self.rng.random(shape) * self.choose(0, 1, 1, 1e5, 1e30)
        filter = self.choose("nearest", "bilinear", "trilinear", "anisotropic")
        return tr.Texture(pixels, filter, self.choose("repeat", "clamp", "mirror"))

    def make_material(self, has_uvs=True):
        maps = [self.make_texture() if has_uvs else None, None]
        common_options = self.choose_options(
            color=MAGNITUDES, texture=maps, opacity=FRACTIONS, double_sided=[False]
        )
        common_options |= self.choose_options(alpha_mode=["mask", "opaque"])
        lit_options = self.choose_options(
            emission=MAGNITUDES, normal_texture=maps, bump_texture=maps
        )
        lit_options |= self.choose_options(
            normal_scale=[0, -1e30], bump_height=MAGNITUDES, emission_texture=maps
        )
        phong = self.choose_options(
            specular=MAGNITUDES, shininess=[0, 1e6], shading=["flat", "gouraud"]
        )
        fractions = "metallic roughness transmission clearcoat clearcoat_roughness sheen_roughness"
        pbr = self.choose_options(
            **dict.fromkeys(fractions.split(), FRACTIONS), ior=[1, 1.0001, 1e6]
        )
        pbr |= self.choose_options(
            thickness=MAGNITUDES, sheen=MAGNITUDES, specular_color=MAGNITUDES
        )
        pbr |= self.choose_options(
            attenuation_color=MAGNITUDES, attenuation_distance=MAGNITUDES[1:]
        )
        return self.choose(
            tr.UnlitMaterial(**common_options),
            tr.PhongMaterial(**common_options, **lit_options, **phong),
            *[tr.PBRMaterial(**common_options, **lit_options, **pbr)] * 2,
        )

    def make_drawable(self):
        count = self.choose(0, 1, 2, 20)
        normals = self.rng.normal(size=(3 * count, 3)) * self.choose(1, 1e-20, 1e20)
        uvs = self.rng.normal(size=(3 * count, 2)) * self.choose(0, 1, 1e29)
        soup = make_triangle_soup(
            self.make_positions(count, 3), uvs=uvs, **self.choose_options(normals=[normals])
        )
        radii = self.rng.random(count) * self.scale * self.choose(1e-9, 1, 100)
        return self.choose(
            *[tr.Mesh(soup, self.make_material())] * 2,
            tr.Mesh(tr.shapes.box(self.scale * self.choose(1, 100)), self.make_material()),
            tr.Mesh(tr.shapes.sphere(self.scale, 8), self.make_material()),
            tr.Points(self.make_positions(count), size=self.choose(1e-9, 3, 1000)),
            tr.Lines(self.make_positions(count + 2), width=self.choose(1e-9, 3, 1000)),
            tr.Spheres(
                self.make_positions(count), radii, material=self.make_material(has_uvs=False)
            ),
        )

    def make_light(self):
        common_options = self.choose_options(intensity=MAGNITUDES, color=FRACTIONS, shadows=[False])
        local_options = self.choose_options(radius=MAGNITUDES, range=MAGNITUDES[1:])
        inner, outer = self.choose((0, 1e-6), (30, 30), (0, 180), (10, 40))
        direction, cone = self.rng.normal(size=3), {"inner_degrees": inner, "outer_degrees": outer}
        return self.choose(
            tr.DirectionalLight(direction, size_degrees=self.choose(0, 90), **common_options),
            tr.PointLight(self.make_positions(), **common_options, **local_options),
            tr.SpotLight(
                self.make_positions(), direction, **cone, **common_options, **local_options
            ),
        )

    def make_scene(self):
        sky = tr.Environment(self.make_texture().pixels, self.choose(*MAGNITUDES[:-1]))
        scene = tr.Scene(
            **self.choose_options(background=[sky, 0.5], environment=[sky], ambient=MAGNITUDES)
        )
        for _ in range(self.choose(0, 1, 3, 3, 6)):
            scales = [-1, 0, (1, 1, 0), (1e-6, 1, 1e3)]
            scene.add(
                self.make_drawable(),
                **self.choose_options(scale=scales, position=[self.make_positions()]),
            )
        for _ in range(self.choose(0, 1, 3)):
            scene.add(self.make_light())
        # A glass sphere makes every scene use the same kernels: bounds checks compile slowly.
        glass = tr.PBRMaterial(transmission=1)
        scene.add(tr.Spheres(self.make_positions(1), 0.1 * self.scale, material=glass))
        return scene

    def make_camera(self):
        eye = self.rng.normal(size=3) * self.scale * self.choose(1e-3, 3, 3, 1e3)
        pose = tr.transform((0, 0, 3 * self.scale))
        focal_length = self.choose(0.5, 10, 10, 1e5)
        K, size = [[focal_length, 0, 15.5], [0, focal_length, 15.5], [0, 0, 1]], (32, 32)
        distortion = self.rng.normal(size=4) * self.choose(0, 0.05, 10)
        return self.choose(
            None,
            tr.Camera.perspective(eye, fov=self.choose(1e-4, 45, 45, 179.99)),
            tr.Camera.orthographic(eye, height=self.scale * self.choose(1e-4, 4, 1e4)),
            tr.Camera.from_opencv(K, pose, size),
            tr.Camera.from_opencv(K, pose, size, distortion),
            tr.Camera.from_opencv(K, pose, size, distortion, fisheye=True),
            tr.Camera.weak_perspective(0.5 / self.scale, distance=10 * self.scale),
            tr.Camera.from_matrices(np.eye(4), np.diag([*[0.3 / self.scale] * 3, 1])),
        )

    def make_methods(self):
        return [
            tr.Raster(self.choose(1, 2, 4, 8), self.choose(1, 1, 3)),
            tr.Whitted(self.choose(1, 2), self.choose(0, 3, 12)),
            tr.PathTrace(2, self.choose(0, 1, None), filter=self.choose("box", "mitchell")),
            tr.LightTrace(2, self.choose(0, 1, None)),
        ]
