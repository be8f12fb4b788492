"""A sheet of springs falls on a ball. The renderer reads the simulation's own field."""

import numpy as np
import show
import taichi as ti

import ti_render as tr

GRID_SIZE, RADIUS, SUBSTEPS = 72, 0.42, 36
SPACING, DT = 2 / (GRID_SIZE - 1), 1 / show.FPS / SUBSTEPS / 2
NEIGHBOURS = [(i, j) for i in range(-2, 3) for j in range(-2, 3) if 0 < abs(i) + abs(j) <= 2]
positions, velocities = (ti.Vector.field(3, ti.f32, (GRID_SIZE, GRID_SIZE)) for _ in range(2))
CENTRE = ti.Vector([0.0, 0.62, 0.0])


@ti.kernel
def reset_cloth():
    for i, j in positions:
        positions[i, j], velocities[i, j] = (
            (i * SPACING - 0.95, 1.25, j * SPACING - 1.03),
            (0, 0, 0),
        )


@ti.kernel
def run_substep():
    for i, j in positions:
        acceleration = ti.Vector([0.0, -9.8, 0.0])
        for a, b in ti.static(NEIGHBOURS):
            if 0 <= i + a < GRID_SIZE and 0 <= j + b < GRID_SIZE:
                offset = positions[i + a, j + b] - positions[i, j]
                rest_length_ratio = SPACING * (a * a + b * b) ** 0.5 / offset.norm(1e-12)
                acceleration += (
                    offset
                    * (1 - rest_length_ratio)
                    * ti.static(3e5 if abs(a) + abs(b) == 1 else 8e3)
                )
        velocities[i, j] = (velocities[i, j] + acceleration * DT) * (1 - 2 * DT)
    for i, j in positions:
        position, velocity = positions[i, j] + velocities[i, j] * DT, velocities[i, j]
        normal = (position - CENTRE).normalized()
        if (position - CENTRE).norm() < RADIUS + 0.01:
            position, velocity = CENTRE + normal * (RADIUS + 0.01), velocity * 0.5
        if position.y < 0.01:
            position.y, velocity = 0.01, velocity * 0.5
        positions[i, j], velocities[i, j] = position, velocity


corners = np.arange(GRID_SIZE * GRID_SIZE).reshape(GRID_SIZE, GRID_SIZE)[:-1, :-1].reshape(-1, 1)
triangles = (corners + np.array([0, 1, GRID_SIZE + 1, 0, GRID_SIZE + 1, GRID_SIZE])).reshape(-1, 3)
sheet = tr.Geometry(
    positions,
    triangles,
    uvs=np.mgrid[0 : 1 : GRID_SIZE * 1j, 0 : 1 : GRID_SIZE * 1j].reshape(2, -1).T,
    crease_degrees=180,
)
stripes = np.mgrid[:512, :512] // 16 % 2
texture = np.uint8([(250, 244, 232), (224, 110, 96), (186, 28, 40)])[stripes.sum(axis=0)]

scene = tr.Scene(background="#c9d2dc")
scene.add(tr.Mesh(sheet, tr.PhongMaterial(texture=texture, specular=0)))
scene.add(tr.Spheres([CENTRE.to_list()], RADIUS, "#2b4a6f"))
scene.add(tr.Mesh(tr.shapes.cylinder(0.06, 0.4)), position=(0, 0.2, 0))
scene.add(tr.Mesh(tr.shapes.plane(12), tr.ShadowCatcher()))
reset_cloth()


def step(time):
    for _ in range(SUBSTEPS):
        run_substep()


camera = tr.Camera.perspective((2.0, 1.5, 2.6), (0, 0.36, 0), fov=30)
show.show_scene(scene, camera, step, seconds=3, restart=reset_cloth)
