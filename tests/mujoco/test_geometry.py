"""Depth and segmentation, against `mj_ray` and known dimensions."""

import mujoco
import numpy as np
import pytest

from tests.support.mujoco_models import TOP_CAMERA, build_model, compute_pixel_rays, render_state
from ti_render.io.mjcf import primitives
from ti_render.io.mjcf.surfaces import cluster_vertices
from ti_render.mujoco import Renderer

GEOM, SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)
SHAPES = {
    "sphere": 'size=".5"',
    "capsule": 'size=".3 .4"',
    "ellipsoid": 'size=".3 .5 .7"',
    "cylinder": 'size=".4 .5"',
    "box": 'size=".3 .4 .5"',
    "mesh": 'mesh="wedge"',
    "hfield": 'hfield="hills"',
    "plane": 'size=".6 .4 .1"',
}
ASSETS = """
<mesh name="wedge" vertex="-.5 -.5 -.2  .7 -.4 -.2  0 .7 -.2  .1 0 .6"/>
<hfield name="hills" nrow="3" ncol="4" size=".7 .5 .4 .1"
  elevation="0 1 0 .5 .2 .9 .3 0 1 0 .4 .7"/>
"""


@pytest.mark.parametrize("kind", SHAPES)
def test_depth_and_segmentation_match_mj_ray(kind, rng):
    angles = " ".join(map(str, rng.uniform(-40, 40, 3)))
    model, data = build_model(
        '<camera pos=".2 -1.5 2" euler="37 5 0"/>'
        f'<geom type="{kind}" {SHAPES[kind]} euler="{angles}"/>',
        '<quality numslices="96" numstacks="64"/>',
        ASSETS,
    )
    rays, expected = compute_pixel_rays(model, data, 32), np.empty((32, 32))
    for index in np.ndindex(32, 32):
        geom_id = np.empty(1, np.int32)
        expected[index] = mujoco.mj_ray(
            model, data, data.cam_xpos[0], rays[index], None, 1, -1, geom_id
        )
    depth = render_state(model, data, mode="depth")
    ids = render_state(model, data, mode="segmentation")
    is_hit = (ids == (0, GEOM)).all(axis=-1)
    assert (depth.dtype, ids.dtype) == (np.float32, np.int32)
    assert is_hit.sum() > 60 and (is_hit != (expected > 0)).sum() <= 2
    assert np.quantile(np.abs(depth - expected)[is_hit & (expected > 0)], 0.97) < 2e-3
    assert (ids[~is_hit] == -1).all()
    assert (depth[~is_hit] == model.vis.map.zfar * model.stat.extent).all()


def test_calibrated_camera_has_its_focal_length_and_principal_point():
    model, data = build_model(
        '<camera resolution="32 32" sensorsize=".01 .01" focalpixel="40 20" principalpixel="4 2"/>'
        '<geom type="box" size=".2 .2 .1" pos="0 0 -2.1"/>'
    )
    rows, columns = np.nonzero(render_state(model, data, mode="segmentation")[..., 0] == 0)
    assert (np.ptp(columns) + 1, np.ptp(rows) + 1) == (40 * 0.4 / 2, 20 * 0.4 / 2)
    assert (abs(columns.mean() - 15.5), abs(rows.mean() - 15.5)) == (4, 2)


def test_free_camera_looks_at_its_target():
    model, data = build_model('<geom size=".1" pos="1 2 3"/>')
    camera = mujoco.MjvCamera()
    camera.lookat, camera.distance, camera.azimuth, camera.elevation = (1, 2, 3), 1.5, 30, -50
    depth = render_state(model, data, camera, size=33, mode="depth")
    assert depth[16, 16] == pytest.approx(1.4, abs=2e-3)


def test_scene_option_selects_groups():
    model, data = build_model(
        f'{TOP_CAMERA}<geom size=".3" pos="-.5 0 0"/><geom size=".3" pos=".5 0 0" group="3"/>'
        '<site size=".2" pos="0 .6 0"/>'
    )
    option = mujoco.MjvOption()
    option.geomgroup[:] = 0, 0, 0, 1, 0, 0
    for each, expected in (None, [0, -1]), (option, [-1, 1]):
        ids = render_state(model, data, mode="segmentation", option=each)
        assert ids[16, [8, 24], 0].tolist() == expected
        assert ids[6, 16].tolist() == [0, SITE]


def test_later_geom_wins_at_equal_depth():
    model, data = build_model(TOP_CAMERA + '<geom type="box" size=".5 .5 .1"/>' * 2)
    assert render_state(model, data, mode="segmentation")[16, 16, 0] == 1


def test_skin_flex_and_tendon_follow_the_state():
    model, data = build_model(
        f'{TOP_CAMERA}<site name="a" pos="-1 -.75 .5" size=".01"/>'
        '<body name="bone"><joint type="slide" axis="0 0 1"/><geom size=".01"/>'
        '<site name="b" pos="1 -.75 .25" size=".01"/></body>'
        '<flexcomp name="cloth" type="grid" dim="2" count="2 2 1" spacing=".6 .6 .1" radius=".01"'
        ' pos=".5 .5 0"><edge equality="true"/></flexcomp>',
        asset='<skin vertex="-.9 0 0  0 0 0  -.9 .9 0" face="0 1 2"><bone body="bone"'
        ' bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 1 2" vertweight="1 1 1"/></skin>',
        other='<tendon><spatial width=".1"><site site="a"/><site site="b"/></spatial></tendon>',
    )
    raised = mujoco.MjData(model)
    raised.qpos[0], raised.qpos[3::3] = 0.25, 0.5
    mujoco.mj_forward(model, raised)
    pixels = [12, 8, 28], [5, 24, 16]
    renderer = Renderer(model, 32, 32)
    renderer.enable_segmentation_rendering()
    kinds = [int(getattr(mujoco.mjtObj, f"mjOBJ_{name}")) for name in ("SKIN", "FLEX", "TENDON")]
    assert renderer.render_batch([raised], "top")[0, *pixels, 1].tolist() == kinds
    renderer.enable_depth_rendering()
    depths = renderer.render_batch([data, raised], "top")[:, *pixels]
    np.testing.assert_allclose(depths[0, :2], (2, 1.99), atol=0.01)
    np.testing.assert_allclose(depths[1], (1.75, 1.49, 1.405), atol=0.01)


@pytest.mark.parametrize(
    ("kind", "size", "area"),
    [
        ("TRIANGLE", (0.8, 0.6, 0), 0.24),
        ("DISC", (0.8, 0.4, 0), np.pi * 0.48),
        ("ARROW", (0.4, 0.4, 1), np.pi * 0.7**2),
        ("ARROW1", (0.4, 0.4, 1), np.pi * 0.4**2),
        ("ARROW2", (0.4, 0.4, 1), np.pi * 0.7**2),
    ],
)
def test_geom_added_to_the_scene_is_drawn(kind, size, area):
    model, data = build_model(TOP_CAMERA)
    renderer = Renderer(model, 64, 64)
    renderer.update_scene(data, "top")
    geom, geom_type = renderer.scene.geoms[0], getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")
    mujoco.mjv_initGeom(geom, geom_type, np.array(size), np.zeros(3), np.eye(3).ravel(), np.ones(4))
    renderer.scene.ngeom, geom.segid = 1, 0
    renderer.enable_depth_rendering()
    assert (renderer.render() < 10).mean() * 4 == pytest.approx(area, rel=0.04)


def test_reload_assets_reads_an_edited_height_field():
    model, data = build_model(f'{TOP_CAMERA}<geom type="hfield" hfield="hills"/>', asset=ASSETS)
    renderer = Renderer(model, 8, 8)
    renderer.enable_depth_rendering()
    renderer.render_batch([data], "top")
    model.hfield_data[:] = 0.5
    renderer.reload_assets()
    assert renderer.render_batch([data], "top")[0, 4, 4] == pytest.approx(1.8)


@pytest.mark.parametrize("cell_size", [0.05, 0.13, 0.3])
def test_vertex_clustering_keeps_a_surface_closed_and_near(cell_size):
    sphere = primitives.make_sphere(primitives.Quality(200, 100, 1))
    coarse = cluster_vertices(sphere, cell_size)
    assert len(coarse.triangles) < len(sphere.triangles) / 3
    assert np.linalg.norm(coarse.positions - coarse.normals, axis=1).max() < 3**0.5 * cell_size
    faces = np.unique(coarse.positions, axis=0, return_inverse=True)[1][coarse.triangles]
    edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    assert sorted(edges.tolist()) == sorted(edges[:, ::-1].tolist())
