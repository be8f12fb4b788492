"""The equirectangular camera, and surface outputs of ray queries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr

SIZE = (64, 32)
EYE = np.array([0.3, -0.2, 0.5])
_LONGITUDE, _LATITUDE = np.meshgrid(
    np.radians((np.arange(64) + 0.5) * 360 / 64 - 180),
    np.radians(90 - (np.arange(32) + 0.5) * 180 / 32),
)
DIRECTIONS = np.dstack(
    [
        np.cos(_LATITUDE) * np.sin(_LONGITUDE),
        np.sin(_LATITUDE),
        -np.cos(_LATITUDE) * np.cos(_LONGITUDE),
    ]
)
WALL_DISTANCES = (np.sign(DIRECTIONS) * 2 - EYE) / DIRECTIONS
DISTANCES = WALL_DISTANCES.min(axis=-1)
POSITIONS = EYE + DIRECTIONS * DISTANCES[..., None]
NORMALS = -np.sign(DIRECTIONS) * np.eye(3)[WALL_DISTANCES.argmin(axis=-1)]


def make_room(material, offset=(0, 0, 0)):
    """A cube with sides of 4, whose colour is a linear function of position."""
    box, scene = tr.shapes.box(4), tr.Scene()
    box.colors = box.positions / 4 + 0.5
    return scene, scene.add(tr.Mesh(box, material), position=offset, label=3)


def test_projection_is_longitude_and_latitude():
    camera = tr.Camera.equirectangular(EYE)
    pixels = np.dstack(np.meshgrid(range(64), range(32)))
    assert_allclose(camera.project(POSITIONS, SIZE), pixels, atol=1e-9)
    assert_allclose(camera.unproject(pixels, DISTANCES, SIZE), POSITIONS, atol=1e-9)
    z_up = tr.Camera.equirectangular(up=(0, 0, 1))
    assert_allclose(z_up.project([(0, 1, 0), (1, 0, 1)], SIZE), [(31.5, 15.5), (47.5, 7.5)])
    with pytest.raises(tr.Error, match="no intrinsics"):
        camera.intrinsics()
    camera.aperture = 0.1
    with pytest.raises(tr.Error, match="no aperture"):
        camera.project(POSITIONS)


@pytest.mark.tracer
@pytest.mark.parametrize("method", [tr.Raster(), tr.Whitted(), tr.PathTrace(16)], ids=repr)
def test_panorama_has_every_output(method):
    scene, _ = make_room(tr.UnlitMaterial())
    outputs = "radiance", "depth", "distance", "position", "normal", "albedo", "label", "objects"
    frame = tr.render(
        scene, tr.Camera.equirectangular(EYE), size=SIZE, method=method, outputs=outputs
    )
    assert_allclose(frame.radiance, POSITIONS / 4 + 0.5, atol=0.02)
    assert_allclose(frame.albedo, POSITIONS / 4 + 0.5, atol=1e-4)
    assert_allclose([frame.depth, frame.distance], [DISTANCES] * 2, rtol=1e-5)
    assert_allclose(frame.position, POSITIONS, atol=1e-4)
    assert_allclose(frame.normal, NORMALS, atol=1e-5)
    assert (frame.label == 3).all()
    assert [(each.whole_box, each.truncation) for each in frame.objects] == [((0, 0, *SIZE), 0)]


@pytest.mark.tracer
def test_light_traced_panorama_has_the_irradiance_of_a_point_light():
    scene = tr.Scene()
    scene.add(tr.Mesh(tr.shapes.box(4), tr.PhongMaterial(0.5, specular=0)))
    scene.add(tr.PointLight((0, 0, 0), intensity=4))
    method = tr.LightTrace(256, bounces=1)
    frame = tr.render(
        scene, tr.Camera.equirectangular(EYE), size=SIZE, method=method, outputs="radiance"
    )
    expected = 0.5 / np.pi * 4 * 2 / np.linalg.norm(POSITIONS, axis=-1) ** 3
    block_ratios = (frame.radiance[..., 0] / expected).reshape(4, 8, 8, 8).mean(axis=(1, 3))
    assert_allclose(block_ratios, 1, atol=0.06)


@pytest.mark.tracer
def test_panorama_amodal_masks_equal_each_object_alone(rng):
    scene, camera = tr.Scene(), tr.Camera.equirectangular()
    positions = [(0, 0, 2), (0, 2, 0.1), (0.2, 0, 0), *rng.normal(0, 1.5, (12, 3))]
    nodes = [
        scene.add(tr.shapes.box(), position=each, rotation=rng.normal(size=4)) for each in positions
    ]
    objects = tr.render(scene, camera, size=SIZE, outputs="objects").objects
    assert len(objects) == len(nodes)
    for each in objects:
        for node in nodes:
            node.visible = node.id == each.instance
        alone = tr.render(scene, camera, size=SIZE, outputs="instance").instance
        assert_array_equal(each.whole_mask, alone >= 0)


@pytest.mark.tracer
def test_panoramas_render_as_views():
    scene, _ = make_room(tr.UnlitMaterial())
    cameras = [tr.Camera.equirectangular(), tr.Camera.equirectangular(EYE)]
    views = tr.Renderer(SIZE).render_views(scene, cameras, ("radiance", "depth"))
    assert_allclose(views.radiance[1], POSITIONS / 4 + 0.5, atol=0.02)
    assert_allclose(views.depth[1], DISTANCES, rtol=1e-5)


@pytest.mark.tracer
def test_rays_see_face_colors():
    geometry, scene = tr.shapes.box(4), tr.Scene()
    geometry.face_colors = np.random.default_rng(0).random((12, 3))
    scene.add(tr.Mesh(geometry, tr.UnlitMaterial()))
    hits = tr.cast_rays(scene, EYE, DIRECTIONS, outputs="albedo")
    assert_allclose(hits.albedo, geometry.face_colors[hits.triangle], atol=1e-6)


@pytest.mark.tracer
def test_panorama_flow_crosses_the_seam():
    scene, node = make_room(tr.UnlitMaterial())

    def rotate_room(time):
        node.rotation = tr.rotation((0, 1, 0), -3 * 360 / 64 * time)

    camera = tr.Camera.equirectangular()
    flow = tr.render(scene, camera, size=SIZE, outputs="flow", motion=rotate_room).flow
    assert_allclose(flow, np.broadcast_to((3, 0), flow.shape), atol=1e-3)


@pytest.mark.tracer
def test_panorama_points_keep_their_size_in_every_direction():
    rows, columns = [8, 16, 24, 16], [10, 32, 50, 0]
    scene, expected = tr.Scene(), np.full((32, 64), -1)
    scene.add(tr.Points(2 * DIRECTIONS[rows, columns], size=3))
    for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
        expected[row - 1 : row + 2, np.arange(column - 1, column + 2)] = index
    frame = tr.render(scene, tr.Camera.equirectangular(), size=SIZE, outputs="triangle")
    assert_array_equal(frame.triangle, expected)


@pytest.mark.tracer
@pytest.mark.parametrize("offset", [(0, 0, 0), (4e5, 0, -5e6)])
def test_rays_give_surface_outputs(offset):
    scene, _ = make_room(tr.UnlitMaterial(), offset)
    outputs = "position", "normal", "albedo"
    hits = tr.cast_rays(scene, EYE + offset, 3 * DIRECTIONS, far=2.5, outputs=outputs)
    is_hit = (DISTANCES < 2.5)[..., None]
    assert_allclose(hits.position, (POSITIONS + offset) * is_hit, rtol=0, atol=1e-4)
    assert_allclose(hits.normal, NORMALS * is_hit, atol=1e-5)
    assert_allclose(hits.albedo, (POSITIONS / 4 + 0.5) * is_hit, atol=1e-4)
    with pytest.raises(tr.Error, match=r"no uv: ask for it with outputs=.*'uv'"):
        _ = hits.uv


@pytest.mark.tracer
def test_sphere_normals_face_each_ray():
    scene = tr.Scene()
    scene.add(tr.Spheres([(3, 0, 0), (-3, 0, 0)], 1))
    origins, directions = [(9, 0, 0), (0, 0, 0), (3, 0, 0)], [(-1, 0, 0), (1, 0, 0), (1, 0, 0)]
    hits = tr.cast_rays(scene, origins, directions, outputs="normal")
    assert_allclose(hits.normal, np.negative(directions), atol=1e-5)
