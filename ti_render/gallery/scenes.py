"""The built-in scenes."""

import colorsys

import numpy as np

from ti_render.core.transforms import rotation
from ti_render.core.validation import Array
from ti_render.modelling.tubes import tube
from ti_render.scene import shapes as basic_shapes
from ti_render.scene.cameras.models import Camera
from ti_render.scene.drawables import Mesh, Spheres
from ti_render.scene.environment import Environment
from ti_render.scene.geometry import Geometry
from ti_render.scene.lights import PointLight, SpotLight
from ti_render.scene.materials import PBRMaterial, PhongMaterial, UnlitMaterial
from ti_render.scene.scene import Scene
from ti_render.scene.texture import Texture


def shapes() -> Scene:
    """The basic shapes on a tiled floor, under a spot light."""
    scene = Scene(background="#07080c", ambient=(0.02, 0.024, 0.036))
    scene.add(_make_floor(tile_count=60, size=60))

    def make_glossy_material(color: str, texture: Texture | None = None) -> PhongMaterial:
        return PhongMaterial(color, texture, specular=0.05, shininess=140)

    stripes = np.where(np.arange(256) // 16 % 2, 1, 0)[None, :, None]
    striped = Texture(np.where(stripes, (250, 244, 232), (222, 56, 48)).astype(np.uint8))
    tilt, yaw = rotation((1, 0, -1), 28), rotation((0, 1, 0), 28)
    scene.add(
        Mesh(basic_shapes.sphere(0.9), make_glossy_material("#ffffff", striped)),
        position=(0, 0.9, 0),
        rotation=tilt,
    )
    scene.add(
        Mesh(basic_shapes.box(1.2), make_glossy_material("#2f74d0")),
        position=(-2.1, 0.6, -0.3),
        rotation=yaw,
    )
    scene.add(
        Mesh(basic_shapes.cone(0.65, 1.8), make_glossy_material("#2fae7c")),
        position=(2.0, 0.9, -0.7),
    )
    scene.add(
        Mesh(basic_shapes.torus(0.55, 0.2), make_glossy_material("#f0a81e")),
        position=(1.45, 0.2, 1.45),
    )
    scene.add(
        Mesh(basic_shapes.cylinder(0.4, 0.7), make_glossy_material("#9a5fd6")),
        position=(-1.2, 0.35, 1.6),
    )

    key_light = SpotLight((-5, 6, 4), (5, -5.8, -3.8), color="#fff3e4", intensity=250, radius=0.2)
    key_light.inner_degrees, key_light.outer_degrees = 8, 36
    scene.add(key_light)
    scene.add(PointLight((4.5, 2.2, 3), color="#b8d0ff", intensity=10, shadows=False))
    scene.add(PointLight((0.5, 3.2, -3.5), color="#ffd9c0", intensity=9, shadows=False))
    scene.cameras.append(Camera.perspective((0.6, 3.2, 7.6), (0, 0.55, 0.2), fov=30))
    return scene


def materials() -> Scene:
    """Metals, glass, lacquer and velvet on a curved backdrop, under the studio environment."""
    scene = Scene(background="#22343c", environment=Environment.studio(intensity=1.8))
    scene.add(Mesh(_make_backdrop(), PBRMaterial("#46616c", roughness=0.9, specular=0.3)))
    key_light = SpotLight((-5.5, 7, 5), (5.5, -6.7, -5), color="#ffe7c8", intensity=560, radius=0.5)
    key_light.inner_degrees, key_light.outer_degrees = 4, 30
    scene.add(key_light)

    gold = PBRMaterial("#ffd582", metallic=1, roughness=0.2)
    trefoil = Mesh(tube(_sample_torus_knot(2, 3, 400), 0.52, 32, closed=True), gold)
    scene.add(trefoil, position=(0, 1.2, -0.9), scale=0.42, rotation=rotation((0, 0, 1), 90))

    glass = PBRMaterial("#f0fffc", roughness=0.02, transmission=1, thickness=0.7)
    lacquer = PBRMaterial("#98080f", roughness=0.5, clearcoat=1, clearcoat_roughness=0.03)
    velvet = PBRMaterial("#3a1866", roughness=1, sheen="#d0a0ff", sheen_roughness=0.45)
    chrome = PBRMaterial("#f2f4f7", metallic=1, roughness=0.05)
    copper = PBRMaterial("#f7a887", metallic=1, roughness=0.35)
    porcelain = PBRMaterial("#c4c2bc", roughness=0.15)
    sphere = basic_shapes.sphere(1, 96)
    for material, radius, x, z in [
        (lacquer, 0.75, -1.95, 0),
        (glass, 0.62, -1, 1.4),
        (velvet, 0.45, 1, 1.4),
        (chrome, 0.75, 2.15, -0.1),
        (copper, 0.3, 2.1, 1.7),
        (porcelain, 0.26, -2.35, 1.6),
    ]:
        scene.add(Mesh(sphere, material), position=(x, radius, z), scale=radius)
    scene.cameras.append(Camera.perspective((0.2, 2.1, 9), (0, 1, 0), fov=26))
    return scene


def knot() -> Scene:
    """A torus knot of 96,000 triangles with vertex colours, under the automatic lights."""
    path = _sample_torus_knot(3, 5, 1000)
    hues = [colorsys.hsv_to_rgb(step / len(path), 0.85, 0.75) for step in range(len(path))]
    scene = Scene(background="#14161c")
    knot_geometry = tube(path, 0.34, 48, closed=True, colors=hues)
    scene.add(Mesh(knot_geometry, PhongMaterial(specular=0.05, shininess=120)))
    scene.cameras.append(Camera.perspective((2.5, 2, 13), fov=32))
    return scene


def lights() -> Scene:
    """Four hundred instances of one pillar, and sixty coloured point lights."""
    scene = Scene(background=0.0, ambient=0.002)
    scene.add(_make_floor(tile_count=24, size=24))
    rng = np.random.default_rng(1)
    pillar = Mesh(
        basic_shapes.cylinder(0.2, 1, 32), PhongMaterial(0.75, specular=0.08, shininess=60)
    )
    for x, z in np.mgrid[-9.5:10, -9.5:10].reshape(2, -1).T:
        height = rng.uniform(0.2, 1.3)
        scene.add(pillar, position=(x, height / 2, z), scale=(1, height, 1))
    bulb = basic_shapes.sphere(0.05, 16)
    for x, z in rng.integers(-9, 10, (60, 2)).tolist():
        color = colorsys.hsv_to_rgb(rng.uniform(), 0.92, 1)
        bulb_node = scene.add(Mesh(bulb, UnlitMaterial(np.add(color, 0.3))), position=(x, 0.6, z))
        scene.add(PointLight(color=color, intensity=1.1, shadows=False), parent=bulb_node)
    scene.cameras.append(Camera.perspective((5, 6, 11), (0, -0.8, 1.5), fov=36))
    return scene


def cornell() -> Scene:
    """A Cornell box, lit only by the emitter in its ceiling. It is meant for path tracing."""
    scene = Scene(background=0.0)
    white, red, green = (
        PhongMaterial(color, specular=0)
        for color in [(0.75, 0.73, 0.69), (0.63, 0.06, 0.05), (0.13, 0.45, 0.1)]
    )
    wall, face_down = basic_shapes.plane(2), rotation((1, 0, 0), 180)
    for material, position, wall_rotation in [
        (white, (0, 0, 0), None),
        (white, (0, 2, 0), face_down),
        (white, (0, 1, -1), rotation((1, 0, 0), 90)),
        (red, (-1, 1, 0), rotation((0, 0, 1), -90)),
        (green, (1, 1, 0), rotation((0, 0, 1), 90)),
    ]:
        scene.add(Mesh(wall, material), position=position, rotation=wall_rotation)
    for height, x, z, degrees in [(1.2, -0.34, -0.3, 18), (0.6, 0.35, 0.36, -17)]:
        block = Mesh(basic_shapes.box((0.6, height, 0.6)), white)
        scene.add(block, position=(x, height / 2, z), rotation=rotation((0, 1, 0), degrees))
    scene.add(
        _make_area_light((0.55, 0.45), (20, 16.5, 11.5)), position=(0, 1.995, 0), rotation=face_down
    )
    camera = Camera.perspective((0, 1, 3.9), (0, 1, 0), fov=38)
    camera.size = (800, 800)
    scene.cameras.append(camera)
    return scene


def glass() -> Scene:
    """Glass and metal, backlit to cast caustics. It is meant for path tracing."""
    scene = Scene(background="#10141a", environment=Environment.studio(intensity=0.3))
    scene.add(Mesh(_make_backdrop(), PBRMaterial("#aab0b8", roughness=1, specular=0)))
    # An emissive mesh rather than a light, since only emissive surfaces cast caustics.
    light_rotation = rotation((0.55, 0, -0.83), 126)
    scene.add(
        _make_area_light((2.2, 2.2), (46, 40, 32)),
        position=(-5, 4.6, -3.2),
        rotation=light_rotation,
    )

    def make_glass_material(color: str, distance: float, roughness: float = 0.0) -> PBRMaterial:
        return PBRMaterial(
            1.0,
            roughness=roughness,
            transmission=1,
            thickness=1,
            attenuation_color=color,
            attenuation_distance=distance,
        )

    gold = PBRMaterial("#ffd582", metallic=1, roughness=0.18)
    chrome = PBRMaterial("#f2f4f7", metallic=1, roughness=0)
    for material, radius, x, z in [
        (make_glass_material("#fafffe", 2), 0.85, -0.35, 0),
        (make_glass_material("#ff9a28", 1), 0.52, -1.9, 1.0),
        (make_glass_material("#f03050", 0.6), 0.3, -0.75, 1.9),
        (make_glass_material("#70e0b0", 0.8, roughness=0.25), 0.36, 2.3, 1.3),
        (chrome, 0.5, -2.1, -1.2),
    ]:
        scene.add(Spheres([(x, radius, z)], radius, material=material))
    trefoil = Mesh(tube(_sample_torus_knot(2, 3, 400), 0.52, 32, closed=True), gold)
    scene.add(trefoil, position=(1.7, 0.86, -1.1), scale=0.3, rotation=rotation((0, 0, 1), 90))
    ring = Mesh(basic_shapes.torus(0.42, 0.17, 96, 48), make_glass_material("#3890f0", 0.4))
    scene.add(ring, position=(0.85, 0.171, 1.85))
    scene.cameras.append(Camera.perspective((0.3, 3.6, 9), (0.1, 0.4, 0.4), fov=28))
    return scene


def _make_area_light(size: tuple[float, float], radiance: tuple[float, float, float]) -> Mesh:
    """A rectangular emitter that faces +Y."""
    material = PhongMaterial(0.0, specular=0, emission=radiance, double_sided=False)
    return Mesh(basic_shapes.plane(size), material)


def _make_floor(tile_count: int, size: float) -> Mesh:
    square = basic_shapes.plane(size)
    assert square.uvs is not None
    square.uvs = square.uvs * tile_count / 2
    rows, columns = np.mgrid[:256, :256] // 128
    checker = np.where((rows + columns) % 2, 205, 160).astype(np.uint8)
    texture = Texture(checker, filter="anisotropic")
    return Mesh(square, PhongMaterial(0.8, texture, specular=0.02, shininess=24))


def _make_backdrop(bend_radius: float = 4.0) -> Geometry:
    """A floor that curves up into a wall behind the origin."""
    plane = basic_shapes.plane(24, 96)
    x, _, z = plane.positions.T
    arc_length = np.maximum(-2 - z, 0)
    angle = np.minimum(arc_length / bend_radius, np.pi / 2)
    y = bend_radius * (1 - np.cos(angle) - angle) + arc_length
    positions = np.stack([x, y, z + arc_length - bend_radius * np.sin(angle)], axis=1)
    return Geometry(positions, plane.triangles)


def _sample_torus_knot(p: int, q: int, point_count: int) -> Array:
    """Return Nx3 points of the (p, q) torus knot: p times around Z, q times through the hole."""
    angle = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    toroidal_angle, poloidal_angle = p * angle, q * angle
    radius = 2 + 0.9 * np.cos(poloidal_angle)
    return np.stack(
        [radius * np.cos(toroidal_angle), radius * np.sin(toroidal_angle), np.sin(poloidal_angle)],
        axis=1,
    )
