"""Moving a few instances redraws only some rows of a shadow map, with the same result."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import assert_frames_equal, make_diffuse_mesh, render_frame
from ti_render.raster.passes import shadows

CAMERA, SIZE = tr.Camera.perspective((0, 5, 6)), (48, 48)
LIGHTS = {
    "directional": lambda: tr.DirectionalLight((1, -2, -1)),
    "point above": lambda: tr.PointLight((1, 9, 0), intensity=200),
    "point among": lambda: tr.PointLight((0.1, 1, 0.2), intensity=9),
}


def make_cube_scene(light_name, positions):
    """Return a scene of cubes over a floor, and their nodes. Two more cubes fix its bounds."""
    scene, cube = tr.Scene(0), make_diffuse_mesh(tr.shapes.box(0.4))
    scene.add(LIGHTS[light_name]())
    scene.add(make_diffuse_mesh(tr.shapes.plane(8)))
    for corner in ((-3, 0.2, -3), (3, 2.5, 3)):
        scene.add(cube, position=corner)
    return scene, [scene.add(cube, position=position) for position in positions]


@pytest.fixture
def drawn_bands(monkeypatch):
    """The band of each shadow map that is drawn, or `None` for a whole map."""
    bands, draw_map = [], shadows._draw_map

    def record_band(setup, light, frustum, start, band=None):
        bands.append(band)
        draw_map(setup, light, frustum, start, band)

    monkeypatch.setattr(shadows, "_draw_map", record_band)
    return bands


@pytest.mark.parametrize("light_name", LIGHTS)
def test_moved_instances_give_the_frame_of_a_new_scene(rng, drawn_bands, light_name):
    positions = rng.uniform((-2, 0.3, -2), (2, 2, 2), (520, 3))
    positions[20:] = positions[20]  # enough boxes to be merged, but few shadows
    scene, nodes = make_cube_scene(light_name, positions)
    render_frame(scene, CAMERA, SIZE)
    for moved_count in (1, 5):
        for index in rng.choice(20, moved_count):
            nodes[index].position = positions[index] = rng.uniform((-2, 0.3, -2), (2, 2, 2))
            tr.render(scene, CAMERA, size=SIZE, outputs="depth")  # uploads, but draws no map
        drawn_bands.clear()
        actual = render_frame(scene, CAMERA, SIZE)
        assert any(drawn_bands)
        expected = render_frame(make_cube_scene(light_name, positions)[0], CAMERA, SIZE)
        assert_frames_equal(actual, expected)


def test_edited_geometry_redraws_whole_maps_even_if_a_node_also_moved(drawn_bands):
    scene, (node,) = make_cube_scene("directional", [(0, 1, 0)])
    render_frame(scene, CAMERA, SIZE)
    geometry = node.thing.geometry
    geometry.triangles, node.position = np.array(geometry.triangles[:6]), (0.5, 1, 0)
    drawn_bands.clear()
    render_frame(scene, CAMERA, SIZE)
    assert set(drawn_bands) == {None}
