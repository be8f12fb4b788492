"""Bad input raises `tr.Error`, naming the argument, before any kernel runs."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    make_front_camera,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)
from ti_render.backend.taichi_internal.kernel import Kernel

NAN, IDENTITY, ONE_TRIANGLE = float("nan"), np.eye(3), [(0, 1, 2)]

CASES = [
    ("triangles", lambda: tr.Geometry(IDENTITY, [(0, 1, 3)])),
    ("triangles", lambda: tr.Geometry(IDENTITY, [(0, 1, -1)])),
    ("triangles", lambda: tr.Geometry(IDENTITY, [(0, 1, 2**32)])),
    ("triangles", lambda: tr.Geometry(IDENTITY, [(0, 1, 1.5)])),
    ("triangles", lambda: tr.Geometry(IDENTITY, [0, 1, 2])),
    ("positions", lambda: tr.Geometry(IDENTITY * NAN, ONE_TRIANGLE)),
    ("positions", lambda: tr.Geometry(IDENTITY * 1e300, ONE_TRIANGLE)),
    ("positions", lambda: tr.Geometry(IDENTITY[:, :2], ONE_TRIANGLE)),
    ("positions", lambda: tr.Geometry([(0, 0, 0), (1, 0)], ONE_TRIANGLE)),
    ("positions", lambda: tr.Geometry(None, ONE_TRIANGLE)),
    ("normals", lambda: tr.Geometry(IDENTITY, ONE_TRIANGLE, normals=IDENTITY[:2])),
    ("uvs", lambda: tr.Geometry(IDENTITY, ONE_TRIANGLE, uvs=IDENTITY)),
    ("colors", lambda: tr.Geometry(IDENTITY, ONE_TRIANGLE, colors=[(255, 0, 0)] * 3)),
    ("colors", lambda: tr.Geometry(IDENTITY, ONE_TRIANGLE, colors=-IDENTITY)),
    ("geometry", lambda: tr.Mesh(IDENTITY)),
    ("material", lambda: tr.Mesh(make_square(), "red")),
    ("color", lambda: tr.PhongMaterial("red")),
    ("color", lambda: tr.UnlitMaterial((1, 0))),
    ("specular", lambda: tr.PhongMaterial(specular=-1)),
    ("shininess", lambda: tr.PhongMaterial(shininess=NAN)),
    ("shading", lambda: tr.PhongMaterial(shading="smooth")),
    ("double_sided", lambda: tr.PhongMaterial(double_sided="no")),
    ("pixels", lambda: tr.Texture(np.zeros((0, 4, 3)))),
    ("pixels", lambda: tr.Texture(np.zeros((3, 8, 8)))),
    ("pixels", lambda: tr.Texture(IDENTITY * NAN)),
    ("pixels", lambda: tr.Texture([[255, 0]])),
    ("absent.png", lambda: tr.Texture("absent.png")),
    ("filter", lambda: tr.Texture(IDENTITY, filter="cubic")),
    ("wrap", lambda: tr.Texture(IDENTITY, wrap=("repeat", "border"))),
    ("direction", lambda: tr.DirectionalLight((0, 0, 0))),
    ("intensity", lambda: tr.PointLight(intensity=-1)),
    ("position", lambda: tr.PointLight((0, np.inf, 0))),
    ("outer_degrees", lambda: tr.SpotLight(outer_degrees=200)),
    ("eye", lambda: tr.Camera.perspective((0, 0, 0))),
    ("up", lambda: tr.Camera.perspective((0, 0, 1), up=(0, 0, 0))),
    ("fov", lambda: tr.Camera.perspective((0, 0, 1), fov=180)),
    ("near", lambda: tr.Camera.perspective((0, 0, 1), near=-1)),
    ("far", lambda: make_pinhole_camera(near=2, far=1)),
    ("height", lambda: make_front_camera(0)),
    ("K", lambda: tr.Camera.from_opencv(make_pinhole_camera().K.T)),
    ("camera_from_world", lambda: make_pinhole_camera(camera_from_world=np.zeros((3, 4)))),
    ("view", lambda: tr.Camera.from_matrices(tr.transform((1, 2, 3)).T, np.eye(4))),
    ("projection", lambda: tr.Camera.from_matrices(np.eye(4), np.ones((4, 4)))),
    ("points", lambda: make_pinhole_camera().project([(1, 2)])),
    ("points", lambda: tr.Quaternion().apply([(1, 2)])),
    ("quaternion", lambda: tr.Quaternion(0, 0, 0, 0)),
    ("axis", lambda: tr.rotation((0, 0, 0), 10)),
    ("degrees", lambda: tr.rotation((0, 0, 1), NAN)),
    ("background", lambda: tr.Scene(background="#fff")),
    ("ambient", lambda: tr.Scene(ambient=-1)),
    ("up", lambda: tr.Scene(up="w")),
    ("cannot add", lambda: tr.Scene().add("chair.obj")),
    ("position", lambda: tr.Scene().add(position=(1, 2))),
    ("rotation", lambda: tr.Scene().add(rotation=(0, 90, 0))),
    ("rotation", lambda: tr.Scene().add(rotation=-IDENTITY)),
    ("scale", lambda: tr.Scene().add(scale=NAN)),
    ("matrix", lambda: tr.Scene().add(matrix=np.eye(4), scale=2)),
    ("label", lambda: tr.Scene().add(label=-1)),
    ("label", lambda: tr.Scene().add(label=2**31)),
    ("parent", lambda: tr.Scene().add(parent=tr.Scene().add())),
    ("node", lambda: tr.Scene().remove(tr.Scene().add())),
    ("postion", lambda: setattr(tr.Scene().add(), "postion", (0, 0, 0))),
    ("radius", lambda: tr.shapes.sphere(0)),
    ("segments", lambda: tr.shapes.cone(segments=2)),
    ("size", lambda: tr.shapes.box((1, 0, 1))),
    ("msaa", lambda: tr.Raster(msaa=3)),
    ("ssaa", lambda: tr.Raster(ssaa=0)),
    ("size", lambda: tr.Renderer((0, 10))),
    ("size", lambda: tr.Renderer((10.5, 10))),
    ("size", lambda: tr.Renderer(512)),
    ("size", lambda: tr.Pipeline((10**6, 1))),
    ("method", lambda: tr.Renderer(method="raster")),
    ("tonemap", lambda: tr.Renderer(tonemap="vivid")),
    ("exposure", lambda: tr.Renderer(exposure=NAN)),
    ("scene", lambda: tr.render(tr.Mesh(make_square()))),
    ("camera", lambda: tr.render(tr.Scene(), (640, 480))),
    ("outputs", lambda: tr.render(tr.Scene(), outputs=("colour",))),
    ("outputs", lambda: tr.render(tr.Scene(), outputs=())),
    ("ssaa", lambda: tr.render(tr.Scene(), size=(20_000, 1), method=tr.Raster(ssaa=2))),
    ("backend", lambda: tr.init("opengl")),
]


@pytest.mark.parametrize(("name", "call"), CASES, ids=[name for name, _ in CASES])
def test_the_error_names_the_argument(monkeypatch, name, call):
    monkeypatch.setattr(Kernel, "__call__", lambda *_: pytest.fail("a kernel ran"))
    with pytest.raises(tr.Error, match=rf"\b{name}\b"):
        call()


def test_rejected_assignment_keeps_the_old_value():
    material = tr.PhongMaterial(0.25)
    with pytest.raises(tr.Error, match="color"):
        material.color = NAN
    assert material.color.tolist() == [0.25] * 3


def test_a_node_cannot_be_its_own_ancestor():
    scene = tr.Scene()
    top = scene.add()
    bottom = scene.add(parent=scene.add(parent=top))
    for node, parent in ((top, bottom), (bottom, bottom)):
        with pytest.raises(tr.Error, match="parent"):
            node.parent = parent


@pytest.mark.parametrize(
    ("name", "value"),
    [("triangles", [(0, 1, 4)]), ("positions", IDENTITY), ("uvs", None), ("uvs", IDENTITY[:, :2])],
)
def test_inconsistent_geometry_arrays_raise_on_each_render_until_fixed(name, value):
    geometry = make_square()
    scene = make_scene(make_unlit_mesh(geometry, texture=np.ones((2, 2))))
    valid_value = getattr(geometry, name)
    render_frame(scene, make_front_camera(), (4, 4))
    setattr(geometry, name, value)
    for _ in range(2):
        with pytest.raises(tr.Error, match=name):
            render_frame(scene, make_front_camera(), (4, 4))
    setattr(geometry, name, valid_value)
    assert (render_frame(scene, make_front_camera(), (4, 4)).color == 255).all()


def test_world_matrix_that_overflows_float32_is_rejected():
    scene = tr.Scene()
    scene.add(make_square(), scale=1e25, parent=scene.add(scale=1e25))
    with pytest.raises(tr.Error, match="matrix"):
        render_frame(scene, make_front_camera(), (4, 4))
