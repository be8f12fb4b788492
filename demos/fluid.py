"""A dam breaks, by the material point method (Hu et al., 2018). Colour shows speed."""

import show
import taichi as ti

import ti_render as tr

PARTICLE_COUNT, GRID_SHAPE, SUBSTEPS, DT, STIFFNESS = 16_000, (48, 32, 20), 7, 1.1e-3, 90.0
CELL_SIZE, BOUNDARY_CELLS = 1 / 32, 2
positions, velocities = (ti.Vector.field(3, ti.f32, PARTICLE_COUNT) for _ in range(2))
gradients = ti.Matrix.field(3, 3, ti.f32, PARTICLE_COUNT)
volumes, speeds = (ti.field(ti.f32, PARTICLE_COUNT) for _ in range(2))
grid = ti.Vector.field(4, ti.f32, GRID_SHAPE)  # momentum and mass; then velocity


@ti.kernel
def reset_particles():
    for p in positions:
        u = ti.math.fract(p * ti.Vector([0.8191725, 0.6710436, 0.5497005]))
        positions[p] = (BOUNDARY_CELLS + 0.5 + u * ti.Vector([12, 20, 14])) * CELL_SIZE
        velocities[p], gradients[p], volumes[p] = 0, 0, 1


@ti.func
def compute_stencil(position):
    """Return a particle's first of 3x3x3 cells, its offset from it, and the B-spline weights."""
    base_cell = ti.cast(position / CELL_SIZE - 0.5, ti.i32)
    x = position / CELL_SIZE - base_cell
    return (
        base_cell,
        x,
        ti.Matrix.rows([0.5 * (1.5 - x) ** 2, 0.75 - (x - 1) ** 2, 0.5 * (x - 0.5) ** 2]),
    )


@ti.kernel
def run_substep():
    for cell in ti.grouped(grid):
        grid[cell] = 0
    ti.loop_config(serialize=ti.cfg.arch == ti.cpu)  # there, one thread beats atomic additions
    for p in range(PARTICLE_COUNT):
        base_cell, x, w = compute_stencil(positions[p])
        pressure = 4 * DT * STIFFNESS * ti.max(1 - volumes[p], 0) / CELL_SIZE**2
        affine = (gradients[p] + ti.Matrix.identity(ti.f32, 3) * pressure) * CELL_SIZE
        for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
            momentum = velocities[p] + affine @ (ti.Vector([i, j, k]) - x)
            grid[base_cell + ti.Vector([i, j, k])] += (
                w[i, 0] * w[j, 1] * w[k, 2] * ti.Vector([momentum.x, momentum.y, momentum.z, 1])
            )
    for cell in ti.grouped(grid):
        v = grid[cell].xyz / (grid[cell].w + 1e-9) - ti.Vector([0, 9.8 * DT, 0])
        is_blocked = (cell <= BOUNDARY_CELLS) & (v < 0) | (
            cell >= ti.Vector(GRID_SHAPE) - 1 - BOUNDARY_CELLS
        ) & (v > 0)
        grid[cell].xyz = ti.select(is_blocked, 0.0, v)
    for p in positions:
        base_cell, x, w = compute_stencil(positions[p])
        v, gradient = ti.Vector.zero(ti.f32, 3), ti.Matrix.zero(ti.f32, 3, 3)
        for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
            weighted_velocity = (
                w[i, 0] * w[j, 1] * w[k, 2] * grid[base_cell + ti.Vector([i, j, k])].xyz
            )
            v += weighted_velocity
            gradient += weighted_velocity.outer_product(ti.Vector([i, j, k]) - x) * (4 / CELL_SIZE)
        velocities[p], gradients[p], speeds[p] = v, gradient, v.norm()
        volumes[p] = ti.min(volumes[p] * (1 + DT * gradient.trace()), 1.05)
        positions[p] = ti.math.clamp(
            positions[p] + v * DT, CELL_SIZE, (ti.Vector(GRID_SHAPE) - 2) * CELL_SIZE
        )


colors = tr.colormap(speeds, ["#0b3d91", "#1d8fe0", "#8fe3f5", "#ffffff"], low=0, high=3.2)
scene = tr.Scene(background="#e3e6ea")
scene.add(tr.Spheres(positions, 0.011, colors, tr.PhongMaterial(specular=0.06, shininess=60)))
scene.add(
    tr.Mesh(tr.shapes.plane(12), tr.ShadowCatcher()),
    position=(0, BOUNDARY_CELLS * CELL_SIZE - 0.01, 0),
)
reset_particles()


def step(time):
    for _ in range(SUBSTEPS):
        run_substep()


camera = tr.Camera.perspective((0.1, 1.0, 2.2), (0.78, 0.27, 0.3), fov=28)
show.show_scene(scene, camera, step, seconds=5.3, restart=reset_particles)
