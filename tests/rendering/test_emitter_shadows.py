"""An emitter blocks every light but those that it encloses and its own proxy lights."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_scene

ENGINES = ["Raster", "Whitted", "radiosity"]
CAMERA = tr.Camera.orthographic((0, 0.1, 1e-6), height=0.5, near=0.01)
RED_EMISSION = tr.PhongMaterial(0, emission=(2, 0, 0))


def render_floor(engine, *objects):
    """Return the mean radiance at the centre of a white floor, under (object, height) pairs."""
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(2)))
    for scene_object, height in objects:
        scene.add(scene_object, position=(0, height, 0))
    if engine == "radiosity":
        scene, engine = tr.bake_radiosity(scene, 0.5, detail=1, rays=4, bounces=1), "Raster"
    frame = tr.render(
        scene, CAMERA, size=(8, 8), method=getattr(tr, engine)(), outputs=["radiance"]
    )
    return frame.radiance.mean(axis=(0, 1))


def make_green_light(kind="point"):
    """At height 3, it gives the floor a radiance of 1."""
    if kind == "directional":
        return tr.DirectionalLight((0, -1, 0), color=(0, 1, 0), intensity=np.pi)
    if kind == "spot":
        return tr.SpotLight((0, 0, 0), (0, -1, 0), color=(0, 1, 0), intensity=9 * np.pi)
    return tr.PointLight((0, 0, 0), color=(0, 1, 0), intensity=9 * np.pi)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("light_kind", ["directional", "point", "spot"])
def test_emissive_roof_blocks_a_light(light_kind, engine):
    roof = tr.Mesh(tr.shapes.box((3, 0.1, 3)), RED_EMISSION)
    red, green, _ = render_floor(engine, (roof, 1), (make_green_light(light_kind), 3))
    assert green < 1e-3 and red > 0.5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("geometry", "height"),
    [(tr.shapes.sphere(0.2, 8), 3.05), (tr.shapes.box(0.3), 3), (tr.shapes.plane(0.4), 3 - 1e-4)],
    ids=["bulb", "box", "diffuser"],
)
def test_light_shines_through_its_own_emitter(geometry, height, engine):
    bulb, light = (tr.Mesh(geometry, RED_EMISSION), height), (make_green_light(), 3)
    assert render_floor(engine, bulb, light)[1] == pytest.approx(1, rel=0.05)
    roof = (tr.Mesh(tr.shapes.plane(3), RED_EMISSION), 1)
    assert render_floor(engine, bulb, roof, light)[1] < 1e-3


@pytest.mark.parametrize("engine", ENGINES)
def test_emitter_added_between_two_that_enclose_a_light_blocks_it(engine):
    bulb, shade = ((tr.Mesh(tr.shapes.box(size), RED_EMISSION), 3) for size in (0.2, 0.4))
    roof, light = tr.Mesh(tr.shapes.plane(3), RED_EMISSION), (make_green_light(), 3)
    assert render_floor(engine, bulb, (roof, 1), shade, light)[1] < 1e-3
    assert render_floor(engine, bulb, (roof, 5), shade, light)[1] == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("engine", ENGINES[:2])
def test_emitter_added_between_two_that_share_a_proxy_light_blocks_it(engine):
    green = tr.PhongMaterial(0, emission=(0, 100, 0))
    first, second = ((tr.Mesh(tr.shapes.plane(0.2), green), 3) for _ in range(2))
    roof = tr.Mesh(tr.shapes.plane(2), RED_EMISSION)
    assert render_floor(engine, first, (roof, 1), second)[1] < 1e-3


@pytest.mark.parametrize("engine", ENGINES[:2])
def test_light_within_an_emitters_bounds_is_not_enclosed(engine):
    square = tr.shapes.plane(2)
    positions = np.vstack([square.positions, square.positions + np.array([9, 4, 0])])
    triangles = np.vstack([square.triangles, square.triangles + len(square.positions)])
    panels = tr.Mesh(tr.Geometry(positions, triangles), RED_EMISSION)
    assert render_floor(engine, (panels, 1), (make_green_light(), 3))[1] < 1e-3


@pytest.mark.parametrize("engine", ENGINES)
def test_emitter_blocks_the_light_of_another(engine):
    emitter = tr.Mesh(tr.shapes.plane(0.2), tr.PhongMaterial(0, emission=(0, 100, 0)))
    roof = tr.Mesh(tr.shapes.plane(2), RED_EMISSION)
    assert render_floor(engine, (emitter, 3))[1] == pytest.approx(100 * 0.04 / 9 / np.pi, rel=0.1)
    red, green, _ = render_floor(engine, (emitter, 3), (roof, 1))
    assert green < 1e-3 and red > 0.5
