"""A vertex shader swells a ball, and a surface shader cracks it open. Both are Taichi functions."""

import show
import taichi as ti

import ti_render as tr


@ti.func
def compute_wave_noise(position, time):
    """Sines that bend each other: smooth, irregular, and from -1 to 1."""
    for _ in range(3):
        position += 0.7 * ti.sin(1.3 * position.yzx + time)
    return ti.sin(position).sum() / 3


@tr.vertex_shader
def swell(vertex, time=0.0, height=0.12):
    vertex.position += vertex.normal * height * compute_wave_noise(2 * vertex.position, time)


@tr.surface_shader
def lava(surface, time=0.0, glow="#ff5a0a"):
    heat = ti.max(1 - 9 * ti.abs(compute_wave_noise(4 * surface.position, 0.3 * time)), 0)
    surface.color *= 1 - heat
    surface.roughness = 0.28 + heat
    surface.emission = glow * 7 * heat**3


ball = tr.shapes.sphere(1, 128)
ball.shader = swell
scene = tr.Scene(background="#39414f", environment=tr.Environment.studio(1.6))
scene.add(tr.Mesh(ball, tr.PBRMaterial("#3a3632", shader=lava)))


def step(time):
    swell.time = lava.time = time  # parameters are data: nothing compiles again


show.show_scene(
    scene, tr.Camera.perspective((0, 0.6, 4.4), fov=32), step, tonemap="aces", exposure=0.8
)
