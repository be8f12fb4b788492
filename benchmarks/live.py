"""Simulations against GGUI's own scene renderer, and the cost of a surface shader.

Both draw the same Taichi fields, which a kernel moves in every frame, into a 1280x720 window under
one point light. GGUI has no shadows or MSAA, so ours are off. It needs a display and a Vulkan
driver: `xvfb-run -s '-screen 0 2600x800x24' python benchmarks/live.py`.
"""

import os
import sys
from collections.abc import Callable

import numpy as np
from scores import Score, ScoreTable
from workloads import make_argument_parser, time_interleaved

import ti_render as tr
from ti_render import gallery
from ti_render.backend.types import ti

SIZE, EYE, LIGHT, COLOR = (1280, 720), (0, 1.6, 2.4), (1, 3, 2), (0.7, 0.4, 0.2)
SIDE, SPHERE_COUNT, RADIUS = 225, 100_000, 0.006
FRAMES_PER_ROUND = 4  # GGUI may return before it has drawn the last


@ti.kernel
def update_wave(positions: ti.template(), time: ti.f32):
    for index in positions:
        x, z = 2 * ti.Vector([index // SIDE, index % SIDE]) / (SIDE - 1) - 1
        positions[index] = x, 0.1 * ti.sin(6 * x + time) * ti.cos(5 * z), z


@ti.kernel
def update_vortex(positions: ti.template(), time: ti.f32):
    for index in positions:
        u = ti.math.fract(index * ti.Vector([0.8191725, 0.6710436, 0.5497005]) / 7)
        angle, radius = 6.283 * u[0] + time * (1 - u[1]), ti.sqrt(u[1])
        positions[index] = radius * ti.cos(angle), 0.5 * u[2] - 0.25, radius * ti.sin(angle)


@tr.surface_shader
def identity_shader(surface, gain=1.0):
    surface.color *= gain


def make_mesh_case() -> tuple[Callable, tr.Mesh, Callable]:
    corner = np.arange(SIDE**2).reshape(SIDE, SIDE)[:-1, :-1].reshape(-1, 1)
    triangles = (corner + np.array([0, 1, SIDE + 1, 0, SIDE + 1, SIDE])).astype(np.int32)
    positions, indices = ti.Vector.field(3, ti.f32, SIDE**2), ti.field(ti.i32, triangles.size)
    indices.from_numpy(triangles.ravel())
    mesh = tr.Mesh(tr.Geometry(positions, triangles.reshape(-1, 3)), tr.PhongMaterial(COLOR))
    return (
        lambda time: update_wave(positions, time),
        mesh,
        lambda scene: scene.mesh(positions, indices, color=COLOR, two_sided=True),
    )


def make_particle_case() -> tuple[Callable, tr.Spheres, Callable]:
    centers = ti.Vector.field(3, ti.f32, SPHERE_COUNT)
    return (
        lambda time: update_vortex(centers, time),
        tr.Spheres(centers, RADIUS, COLOR),
        lambda scene: scene.particles(centers, RADIUS, COLOR),
    )


def time_against_ggui(make_case: Callable, window, rounds: int) -> np.ndarray:
    update, drawable, add_to_ggui = make_case()
    scene = tr.Scene(background=0.0, ambient=0.1)
    scene.add(drawable)
    scene.add(tr.PointLight(LIGHT, intensity=30, shadows=False))
    camera, renderer = tr.Camera.perspective(EYE), tr.Renderer(SIZE, tr.Raster(msaa=1))
    gui = ti.GUI("ti_render", SIZE, fast_gui=True)
    gui.fps_limit = None
    ggui_camera, canvas = ti.ui.Camera(), window.get_canvas()
    ggui_camera.position(*EYE)
    ggui_camera.lookat(0, 0, 0)
    ggui_camera.fov(45)

    def render_ours(step: int) -> None:
        for frame in range(FRAMES_PER_ROUND):
            update(step + frame / FRAMES_PER_ROUND)
            gui.img[:] = renderer.render(scene, camera).color.view(np.uint32).ravel()
            gui.core.update()

    def render_ggui(step: int) -> None:
        for frame in range(FRAMES_PER_ROUND):
            update(step + frame / FRAMES_PER_ROUND)
            ggui_scene = window.get_scene()
            ggui_scene.set_camera(ggui_camera)
            ggui_scene.ambient_light((0.1, 0.1, 0.1))
            ggui_scene.point_light(LIGHT, (1, 1, 1))
            add_to_ggui(ggui_scene)
            canvas.scene(ggui_scene)
            window.show()

    seconds = time_interleaved([render_ours, render_ggui], rounds)[0] / FRAMES_PER_ROUND
    gui.close()
    return seconds


def measure_shader_cost(rounds: int) -> float:
    plain, shaded = gallery.shapes(), gallery.shapes()
    for mesh in shaded.placement().meshes:
        mesh.material.shader = identity_shader
    draws = [lambda _, s=each: tr.render(s, size=SIZE).color for each in (plain, shaded)]
    seconds, images = time_interleaved(draws, 3 * rounds)
    assert np.array_equal(images[0][-1], images[1][-1])
    cost = float(np.median(seconds[1] / seconds[0])) - 1
    print(Score("a shader that changes nothing", np.median(seconds[1]) * 1e3, note=f"{cost:+.1%}"))
    return cost


def main() -> int:
    args = make_argument_parser(__doc__, has_meshes=False).parse_args()
    tr.init(backend=args.backend)
    cost = measure_shader_cost(args.rounds)
    if not os.environ.get("DISPLAY"):
        sys.exit("the comparison with GGUI needs a display")
    window, scores = ti.ui.Window("GGUI", SIZE, vsync=False), ScoreTable()
    for name, make_case in (
        ("100k triangles deforming", make_mesh_case),
        ("100k spheres", make_particle_case),
    ):
        if args.only in name:
            scores.add(name, time_against_ggui(make_case, window, args.rounds))
    return scores.print_summary(args.mean, args.worst) or int(cost > 0.1)


if __name__ == "__main__":
    sys.exit(main())
