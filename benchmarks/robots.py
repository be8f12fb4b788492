"""`ti_render.mujoco.Renderer` against MuJoCo's OpenGL renderer and MuJoCo Warp's ray caster.

All draw the same MJCF scene with shadows, in new random poses for every round. A case counts only
if we agree with MuJoCo in colour and in each pixel's geom. MuJoCo Warp draws neither multisampling,
reflections nor haze, so only its segmentation is compared. Its CPU mode uses one core.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "egl")

import mujoco
import numpy as np
from scores import ScoreTable
from workloads import MODELS_DIRECTORY, make_argument_parser, time_interleaved

import ti_render as tr
from ti_render.mujoco import Renderer

ROBOTS_DIRECTORY = MODELS_DIRECTORY.parent / "robots"
SCENES = [ROBOTS_DIRECTORY / name / "scene.xml" for name in ("trs_so_arm100", "anybotics_anymal_c")]
MAX_COLOR_ERROR, MAX_GEOM_MISMATCH = 4.0, 0.02  # mean absolute, of 255; fraction of pixels
MAX_OPENGL_FRAMES = 2  # per round. MuJoCo draws each frame separately, so more only take longer
CAMERA = "benchmark"


def load_model(path: Path) -> mujoco.MjModel:
    """Add a fixed camera at the default free camera's pose, since MuJoCo Warp has no free one."""
    spec, camera = mujoco.MjSpec.from_file(str(path)), mujoco.MjvCamera()
    model = spec.compile()
    mujoco.mjv_defaultFreeCamera(model, camera)
    view = mujoco.mjv_camera2GLCamera(model, mujoco.MjData(model), camera)
    axes = np.concatenate([np.cross(view.forward, view.up), view.up])
    spec.worldbody.add_camera(name=CAMERA, pos=view.pos, xyaxes=axes, fovy=model.vis.global_.fovy)
    return spec.compile()


def sample_states(model: mujoco.MjModel, count: int, seed: int) -> list[mujoco.MjData]:
    rng, states = np.random.default_rng(seed), [mujoco.MjData(model) for _ in range(count)]
    hinges = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE]
    for state in states:
        state.qpos[hinges] += rng.uniform(-0.4, 0.4, len(hinges))
        mujoco.mj_fwdKinematics(model, state)
    return states


def render_states(renderer, states: list[mujoco.MjData]) -> np.ndarray:
    if len(states) > 1 and isinstance(renderer, Renderer):
        return renderer.render_batch(states, CAMERA)
    images = []
    for state in states:
        renderer.update_scene(state, CAMERA)
        images.append(renderer.render())
    return np.stack(images)


def compare_with_opengl(model, side: int, count: int, rounds: int) -> tuple[np.ndarray, bool, str]:
    """Return the seconds per frame, whether the images agree, and a note."""
    states = [sample_states(model, count, seed) for seed in range(rounds + 1)]
    counts = count, min(count, MAX_OPENGL_FRAMES)
    with Renderer(model, side, side) as ours, mujoco.Renderer(model, side, side) as peer:
        runners = [
            lambda step, renderer=renderer, length=length: render_states(
                renderer, states[step][:length]
            )
            for renderer, length in zip((ours, peer), counts, strict=True)
        ]
        seconds, images = time_interleaved(runners, rounds)
        for renderer in ours, peer:
            renderer.enable_segmentation_rendering()
        mismatch = np.mean(runners[0](0)[: counts[1], ..., 0] != runners[1](0)[..., 0])
    error = np.abs(images[0][-1][: counts[1]].astype(np.float32) - images[1][-1]).mean()
    is_correct = error <= MAX_COLOR_ERROR and mismatch <= MAX_GEOM_MISMATCH
    note = f"colour error {error:.1f}, geom mismatch {mismatch:.2%}"
    return seconds / np.reshape(counts, (2, 1)), is_correct, note


def compare_with_warp(
    model, side: int, count: int, rounds: int, is_gpu: bool
) -> tuple[np.ndarray, bool, str]:
    """Both read the same `mujoco_warp.Data`, and on a GPU both leave their images there."""
    import mujoco_warp as mjw
    import warp as wp

    wp.config.log_level = wp.LOG_ERROR
    wp.set_device("cuda" if is_gpu else "cpu")
    warp_model, worlds = mjw.put_model(model), []
    for seed in range(rounds + 1):
        states = sample_states(model, min(count, 64), seed)
        worlds.append(data := mjw.make_data(model, nworld=count, nconmax=1, njmax=1))
        for name in (
            "geom_xpos",
            "geom_xquat",
            "site_xpos",
            "site_xquat",
            "cam_xpos",
            "cam_xmat",
            "light_xpos",
            "light_xdir",
        ):
            target = getattr(data, name)
            values = np.array([getattr(state, name) for state in states], np.float32)
            target.assign(np.resize(values, target.numpy().shape))

    def create_context(**outputs):
        return mjw.create_render_context(
            model,
            count,
            (side, side),
            use_shadows=True,
            render_skybox=True,
            cam_active=[CAMERA],
            **outputs,
        )

    def render_with_warp(context, data) -> None:
        mjw.refit_bvh(warp_model, data, context)
        mjw.render(warp_model, data, context)
        wp.synchronize()

    def render_with_ours(step: int) -> None:
        images = ours.render_batch(worlds[step], CAMERA, tensors=is_gpu)
        int(images[-1, 0, 0, 0])  # waits for the GPU

    with Renderer(model, side, side) as ours:
        color_context = create_context(render_rgb=True, render_depth=False)
        runners = [render_with_ours, lambda step: render_with_warp(color_context, worlds[step])]
        seconds, _ = time_interleaved(runners, rounds)
        id_context = create_context(render_rgb=True, render_depth=False, render_seg=True)
        render_with_warp(id_context, worlds[0])
        ours.enable_segmentation_rendering()
        ids = ours.render_batch(worlds[0], CAMERA)[..., 0]
    mismatch = np.mean(ids != id_context.seg_data.numpy().reshape(*ids.shape, 2)[..., 0])
    return seconds / count, mismatch <= MAX_GEOM_MISMATCH, f"geom mismatch {mismatch:.2%}"


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("--scenes", type=Path, nargs="+", default=SCENES)
    parser.add_argument("--side", type=int, default=84, help="of a batch's images")
    parser.add_argument("--count", type=int, default=32, help="states in a batch")
    args, table = parser.parse_args(), ScoreTable()
    is_gpu = tr.init(args.backend) == "cuda"
    cases = ("OpenGL", 256, 1), ("OpenGL", args.side, args.count), ("Warp", args.side, args.count)
    for path in args.scenes:
        model = load_model(path)
        for peer, side, count in cases:
            name = f"{path.parent.name} {count} x {side}x{side}, {peer}"
            if args.only not in name:
                continue
            if peer == "Warp":
                table.add(name, *compare_with_warp(model, side, count, args.rounds, is_gpu))
            else:
                table.add(name, *compare_with_opengl(model, side, count, args.rounds))
    return table.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
