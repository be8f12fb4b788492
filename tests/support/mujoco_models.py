"""Small MuJoCo models, and the rays through a camera's pixel centres."""

import mujoco
import numpy as np

from ti_render.mujoco import Renderer

NO_HEADLIGHT = '<headlight active="0"/>'
AMBIENT_HEADLIGHT = '<headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/>'
TOP_CAMERA = '<camera name="top" pos="0 0 2" projection="orthographic" fovy="2"/>'


def build_model(world, visual="", asset="", other=""):
    """Return a model of extent 2, and its data after `mj_forward`."""
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><statistic extent="2"/><visual>{visual}</visual><asset>{asset}</asset>'
        f"<worldbody>{world}</worldbody>{other}</mujoco>"
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def render_state(model, data, camera=0, size=32, mode=None, option=None, **flags):
    """`flags` name `mjtRndFlag`s. Shadows are off unless given, which saves a kernel variant."""
    with Renderer(model, size, size) as renderer:
        for name, value in {"shadow": False, **flags}.items():
            renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{name.upper()}")] = value
        if mode:
            getattr(renderer, f"enable_{mode}_rendering")()
        renderer.update_scene(data, camera, option)
        return renderer.render()


def compute_pixel_rays(model, data, size, camera=0):
    """Return size x size x 3 world directions, scaled to a depth of 1, for a perspective camera."""
    centres = ((np.arange(size) + 0.5) * 2 / size - 1) * np.tan(
        np.radians(model.cam_fovy[camera] / 2)
    )
    local = np.stack(np.broadcast_arrays(centres, -centres[:, None], -1), axis=-1)
    return local @ data.cam_xmat[camera].reshape(3, 3).T
