"""Twelve MuJoCo states with random poses and colours, from one call and without OpenGL."""

import mujoco
import numpy as np
import show

from ti_render.mujoco import Renderer

LINK = """<body pos="0 0 {z}"><joint axis="{axis}"/>
<geom type="sphere" size=".085" rgba=".2 .2 .2 1"/>
<geom type="capsule" fromto="0 0 0 0 0 .32" size=".06"/>"""
model = mujoco.MjModel.from_xml_string(f"""
<mujoco>
  <statistic extent="1.2" center="0 0 .4"/>
  <visual>
    <headlight diffuse=".5 .5 .5" ambient=".3 .3 .3"/><rgba haze=".15 .25 .35 1"/>
    <global azimuth="120" elevation="-18"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".3 .5 .7" rgb2="0 0 0" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1=".2 .3 .4" rgb2=".1 .2 .3" width="128"
      height="128"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="4 4" reflectance=".2"/>
  </asset>
  <worldbody>
    <light directional="true" pos="-.6 0 2" dir=".3 0 -1" diffuse=".5 .5 .5"/>
    <geom type="plane" size="0 0 .05" material="floor"/>
    {LINK.format(z=0.09, axis="1 0 0")}{LINK.format(z=0.36, axis="0 1 0")}
    {LINK.format(z=0.36, axis="1 0 0")}</body></body></body>
  </worldbody>
</mujoco>
""")

rng, states = np.random.default_rng(1), [mujoco.MjData(model) for _ in range(12)]
for state in states:
    state.qpos[:] = rng.uniform(-1, 1, model.nq) * (0.6, 1.2, 1.5)
    mujoco.mj_forward(model, state)
colors = np.tile(model.geom_rgba, (len(states), 1, 1))
colors[:, 2::2, :3] = rng.uniform(0.1, 1, (len(states), 3, 3))

images = Renderer(model, 240, 320).render_batch(states, model_fields={"geom_rgba": colors})
opaque = np.insert(images, 3, 255, axis=-1)
show.show_image_grid({str(index): image for index, image in enumerate(opaque)}, columns=4)
