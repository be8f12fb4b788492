"""`Renderer`'s interface, and batches of states."""

import inspect
import os
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.mujoco_models import AMBIENT_HEADLIGHT, TOP_CAMERA, build_model, render_state
from ti_render.mujoco import Renderer, passes, state_batches

POSE_FIELDS = (
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat"),
    *("light_xpos", "light_xdir", "subtree_com"),
)
ARM = """
<camera name="side" pos="0 -2 1" euler="70 0 0"/><site name="anchor" pos="0 1 1"/>
<geom type="plane" size="0 0 .1" material="floor"/>
<body pos="0 0 .5"><joint type="slide" axis="1 0 0"/><joint axis="0 1 0"/>
  <geom type="capsule" size=".1 .3" rgba="1 .3 .1 1"/><site name="tip" pos="0 0 .45" size=".1"/>
  <camera name="wrist" pos="0 -1 0" euler="80 0 0"/><light pos="0 -.5 1.5" dir="0 .3 -1"/>
</body>
"""
FLOOR_ASSETS = """
<texture name="floor" type="2d" builtin="checker" rgb1=".2 .3 .4" width="8" height="8"/>
<material name="floor" texture="floor" texrepeat="5 5" reflectance=".3"/>
"""


def build_states(rng, count=4, other=""):
    model, _ = build_model(ARM, asset=FLOOR_ASSETS, other=other)
    states = [mujoco.MjData(model) for _ in range(count)]
    for data in states:
        data.qpos[:] = rng.uniform(-1, 1, 2)
        mujoco.mj_forward(model, data)
    return model, states


def stack_fields(states, names=POSE_FIELDS):
    return {name: np.stack([getattr(data, name) for data in states]) for name in names}


def make_tracking_camera():
    camera = mujoco.MjvCamera()
    camera.type, camera.trackbodyid, camera.distance = mujoco.mjtCamera.mjCAMERA_TRACKING, 1, 2
    return camera


def test_interface_includes_that_of_mujocos_renderer():
    for name, member in vars(mujoco.Renderer).items():
        if inspect.isfunction(member) and (name[0] != "_" or name == "__init__"):
            expected = inspect.signature(member).parameters.values()
            actual = list(inspect.signature(getattr(Renderer, name)).parameters.values())
            assert [(each.name, each.default) for each in actual[: len(expected)]] == [
                (each.name, each.default) for each in expected
            ]
        assert name[0] == "_" or hasattr(Renderer, name)


@pytest.mark.parametrize("mode", [None, "depth", "segmentation"])
@pytest.mark.parametrize(
    "camera", [-1, "wrist", make_tracking_camera()], ids=["free", "wrist", "tracking"]
)
def test_batch_equals_single_frames(mode, camera, rng):
    model, states = build_states(rng)
    expected = np.stack(
        [render_state(model, data, camera, 24, mode, shadow=True) for data in states]
    )
    assert (expected[0] != expected[1]).any()
    renderer = Renderer(model, 24, 24)
    if mode:
        getattr(renderer, f"enable_{mode}_rendering")()
    np.testing.assert_array_equal(renderer.render_batch(states, camera), expected)
    arrays = stack_fields(states)
    arrays["geom_xmat"] = arrays["geom_xmat"].reshape(4, -1, 3, 3)  # as in MJX
    actual = renderer.render_batch(SimpleNamespace(**arrays), camera)
    assert np.isclose(actual, expected, rtol=1e-4, atol=1 if mode is None else 0).mean() > 0.995


def test_quaternions_replace_matrices(rng):
    model, states = build_states(rng)
    renderer = Renderer(model, 24, 24)
    renderer.enable_depth_rendering()
    names = [name if "cam" in name else name.replace("xmat", "xquat") for name in POSE_FIELDS]
    actual = renderer.render_batch(stack_fields(states, names), "wrist")
    np.testing.assert_allclose(actual, renderer.render_batch(states, "wrist"), rtol=1e-4)


def test_lights_are_derived_from_body_poses(rng):
    model, states = build_states(rng)
    renderer = Renderer(model, 24, 24)
    arrays = stack_fields(states, (*POSE_FIELDS[:4], "xpos", "xquat", "subtree_com"))
    expected = renderer.render_batch(states, "side").astype(int)
    assert np.abs(renderer.render_batch(arrays, "side") - expected).mean() < 0.05


def test_batch_keeps_its_order_across_layouts_and_chunks(rng, monkeypatch):
    monkeypatch.setattr(state_batches, "_CHUNK_SIZE", 5)
    monkeypatch.setattr(passes, "_MAX_CHUNK_PIXELS", 2 * 8 * 8)
    model, data = build_model(f'{TOP_CAMERA}<geom size=".8"/>', AMBIENT_HEADLIGHT)
    rgba = rng.random((9, 1, 4)).astype(np.float32)
    rgba[:, 0, 3] = 1, 0, 1, 1, 0, 1, 1, 0, 1  # MuJoCo omits a geom whose alpha is 0
    images = Renderer(model, 8, 8).render_batch([data] * 9, "top", model_fields={"geom_rgba": rgba})
    np.testing.assert_allclose(images[:, 4, 4], rgba[:, 0, :3] * rgba[:, 0, 3:] * 255, atol=0.6)
    assert model.geom_rgba.tolist() == [[0.5, 0.5, 0.5, 1]]


def test_pose_arrays_move_tendons(rng):
    tendon = (
        '<tendon><spatial width=".1"><site site="anchor"/><site site="tip"/></spatial></tendon>'
    )
    model, states = build_states(rng, other=tendon)
    renderer = Renderer(model, 24, 24)
    renderer.enable_segmentation_rendering()
    with pytest.raises(tr.Error, match="wrap_xpos, because a tendon is visible"):
        renderer.render_batch(stack_fields(states), "side")
    arrays = stack_fields(
        states, (*POSE_FIELDS, "ten_wrapadr", "ten_wrapnum", "wrap_obj", "wrap_xpos")
    )
    ids = renderer.render_batch(arrays, "side")
    assert (ids[..., 1] == int(mujoco.mjtObj.mjOBJ_TENDON)).any(axis=(1, 2)).all()
    np.testing.assert_array_equal(ids, renderer.render_batch(states, "side"))
    with pytest.raises(tr.Error, match="out of range"):
        renderer.render_batch(arrays | {"ten_wrapnum": arrays["ten_wrapnum"] + 99})


@pytest.mark.parametrize("mode", ["color", "depth", "segmentation"])
def test_tensors_equal_arrays(mode, rng):
    torch = pytest.importorskip("torch")
    model, states = build_states(rng)
    renderer, arrays = Renderer(model, 16, 24), stack_fields(states)
    getattr(renderer, f"enable_{mode}_rendering", lambda: None)()
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
    actual = renderer.render_batch(tensors, "side", tensors=True)
    np.testing.assert_array_equal(actual.cpu().numpy(), renderer.render_batch(arrays, "side"))


@pytest.mark.sweep
def test_cuda_task_shapes_give_the_same_images(backend, rng):
    if backend != "cpu":
        pytest.skip("the emulation runs on the CPU")
    model, states = build_states(rng)
    expected = Renderer(model, 24, 24).render_batch(states, "side").astype(int)
    with emulate_cuda():
        actual = Renderer(model, 24, 24).render_batch(states, "side")
    assert np.abs(actual - expected).max() <= 2


def test_out_modes_and_close():
    model, data = build_model(f'{TOP_CAMERA}<geom size=".8" rgba="1 0 0 1"/>', AMBIENT_HEADLIGHT)
    with Renderer(model, 6, 10) as renderer:
        with pytest.raises(tr.Error, match="call update_scene"):
            renderer.render()
        renderer.update_scene(data, np.int64(0))
        out = np.zeros((6, 10, 3), np.float64)
        assert renderer.render(out=out) is out and out[3, 5].tolist() == [255, 0, 0]
        renderer.enable_depth_rendering()
        renderer.disable_segmentation_rendering()
        with pytest.raises(ValueError, match=r"\(6, 10\).*\(6, 10, 3\)"):
            renderer.render(out=out)
        renderer.disable_depth_rendering()
        assert renderer.render().flags.c_contiguous
    with pytest.raises(RuntimeError, match="after close"):
        renderer.render()


def test_stereo_border_and_model_transform():
    model, data = build_model('<camera pos="0 0 2" ipd=".4"/><geom size=".1"/>', AMBIENT_HEADLIGHT)
    renderer = Renderer(model, 32, 64)
    renderer.update_scene(data, 0)
    scene = renderer.scene
    scene.stereo, scene.framewidth, scene.framergb = (
        mujoco.mjtStereo.mjSTEREO_SIDEBYSIDE,
        1,
        (0, 0, 1),
    )
    image = renderer.render()
    disparity = 0.2 / 2 * 16 / np.tan(np.pi / 8)
    centres = [np.average(np.arange(32), weights=half) for half in image[16, :, 0].reshape(2, 32)]
    np.testing.assert_allclose(centres, (15.5 + disparity, 15.5 - disparity), atol=0.3)
    assert image[0, 9].tolist() == image[9, -1].tolist() == [0, 0, 255]
    scene.stereo, scene.enabletransform, scene.translate = 0, 1, (0, 0, 1)
    scene.rotate, scene.scale = (1, 0, 0, 0), 1
    renderer.enable_depth_rendering()
    assert renderer.render().min() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("camera", ["missing", 2, -2, 1.5, None])
def test_invalid_camera_raises_value_error(camera, rng):
    model, states = build_states(rng, 1)
    with pytest.raises(ValueError, match="camera"):
        Renderer(model).update_scene(states[0], camera)


def test_invalid_states_raise(rng):
    model, states = build_states(rng, 2)
    arrays, renderer = stack_fields(states), Renderer(model, 8, 8)
    states[1].geom_xpos[1] = np.nan
    cases = {
        "states is empty": [],
        r"states\[1\] must be": [states[0], None],
        "another model": [build_model("")[1]],
        "state 1 has a non-finite geom position": states,
        "list of MjData": 3,
        "state 1 has a light with no direction.*mj_forward": [states[0], mujoco.MjData(model)],
        r"geom_xpos must have shape \('V', 2, 3\), not \(2, 3\)": states[0],
        r"cam_xpos must have shape \(2, 2, 3\), not \(1, 2, 3\)": arrays
        | {"cam_xpos": arrays["cam_xpos"][:1]},
        "light_xpos and light_xdir, because a light moves": stack_fields(
            states[:1], POSE_FIELDS[:4]
        ),
        "the key 'qpos'": arrays | {"qpos": 0},
    }
    for message, value in cases.items():
        with pytest.raises(tr.Error, match=message):
            renderer.render_batch(value)
    for fields in {"ngeom": [1]}, {"geom_matid": [[0, 7]]}, {"geom_rgba": np.ones((2, 2, 4))}:
        with pytest.raises(tr.Error, match="model_fields"):
            renderer.render_batch(states[:1], model_fields=fields)


@pytest.mark.skipif("TI_RENDER_ASSETS" not in os.environ, reason="needs TI_RENDER_ASSETS")
def test_simplified_robot_is_close_to_the_exact_one():
    path = Path(os.environ["TI_RENDER_ASSETS"], "robots/trs_so_arm100/scene.xml")
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    exact = Renderer(model, 64, 64, mesh_tolerance=0).render_batch([data])
    assert 0 < np.abs(Renderer(model, 64, 64).render_batch([data]) - exact.astype(int)).mean() < 1
