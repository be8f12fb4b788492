"""Points and spheres against OpenGL's point sprites: llvmpipe on a CPU, the driver on a GPU.

Points are unlit squares. Spheres are sprites that trace their pixel's ray, discard a miss, write
depth and are lit by one directional light. The camera moves every frame, and each frame ends as a
new NumPy array. A case counts only if the two images agree.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import moderngl
import numpy as np
from PIL import Image
from raster import (
    FAR,
    FOV,
    GL_FRAMEBUFFER_SRGB,
    GL_SRGB8_ALPHA8,
    NEAR,
    compute_clip_from_world,
    compute_psnr,
)
from scores import ScoreTable
from stages import measure_stage_times
from workloads import make_argument_parser, time_interleaved

import ti_render as tr

SIZE = (1920, 1080)
COUNTS = {"points": 1_000_000, "spheres": 100_000}
POINT_SIZE, RADII = 2.0, (0.004, 0.012)
AMBIENT, SPECULAR, SHININESS = 0.1, 0.04, 32.0
TO_LIGHT = (0.36, 0.48, 0.8)
MIN_PSNR = {1: 33.0, 4: 24.0}  # by sample count; an outline made by discard gets no MSAA

FOCAL_LENGTH = SIZE[1] / 2 / np.tan(np.radians(FOV) / 2)  # in pixels
POINT_SHADERS = (
    f"""#version 330
uniform mat4 clip_from_world; in vec3 position, color; flat out vec3 C;
void main() {{
    C = color; gl_Position = clip_from_world * vec4(position, 1); gl_PointSize = {POINT_SIZE};
}}""",
    """#version 330
flat in vec3 C; out vec4 pixel;
void main() { pixel = vec4(C, 1); }""",
)
# The camera never rotates, so view space is world space translated by -eye.
SPHERE_SHADERS = (
    f"""#version 330
uniform mat4 clip_from_world; uniform vec3 eye;
in vec3 position, color; in float radius; flat out vec3 C; flat out vec4 S;
void main() {{
    C = color; S = vec4(position - eye, radius);
    gl_Position = clip_from_world * vec4(position, 1);
    vec2 slope = S.xy / S.z, stretch = sqrt(1 + slope * slope);
    gl_PointSize = {2 * FOCAL_LENGTH} * radius * max(stretch.x, stretch.y) / (-S.z - radius);
}}""",
    f"""#version 330
flat in vec3 C; flat in vec4 S; out vec4 pixel;
void main() {{
    vec3 ray = normalize(vec3(gl_FragCoord.xy - vec2{SIZE} / 2, -{FOCAL_LENGTH}));
    float along = dot(ray, S.xyz); vec3 aside = ray * along - S.xyz;
    float inside = S.w * S.w - dot(aside, aside);
    if (inside < 0) discard;
    vec3 hit = ray * (along - sqrt(inside)), n = (hit - S.xyz) / S.w, l = vec3{TO_LIGHT};
    gl_FragDepth = {FAR / (FAR - NEAR)} * (1 + {NEAR} / hit.z);
    float lobe = pow(max(dot(n, normalize(l - ray)), 0), {SHININESS});
    vec3 lit = (C + {SPECULAR * (SHININESS + 8) / 8} * lobe) * max(dot(n, l), 0);
    pixel = vec4({AMBIENT} * C + lit, 1);
}}""",
)

Draw = Callable[[int], np.ndarray]


def make_particles(count: int) -> np.ndarray:
    """Rows of position, colour and radius, in no order, filling a box."""
    rng = np.random.default_rng(0)
    unit_positions = rng.uniform(0, 1, (count, 3))
    positions = (2 * unit_positions - 1) * (1.5, 0.8, 0.8)
    return np.column_stack(
        [positions, 0.1 + 0.7 * unit_positions, rng.uniform(*RADII, count)]
    ).astype("f4")


def compute_eye_and_target(step: int) -> np.ndarray:
    return np.array([(0.01 * step, 0, 3), (0.01 * step, 0, 0)])


def make_opengl_renderer(gl: moderngl.Context, kind: str, rows: np.ndarray, msaa: int) -> Draw:
    is_spheres = kind == "spheres"
    program = gl.program(*(SPHERE_SHADERS if is_spheres else POINT_SHADERS))
    layout = ("3f 3f 1f", "position", "color", "radius")
    if not is_spheres:
        rows, layout = rows[:, :6].copy(), ("3f 3f", "position", "color")
    sprites = gl.vertex_array(program, [(gl.buffer(rows), *layout)])
    samples = 0 if msaa == 1 else msaa
    color = gl.texture(SIZE, 4, samples=samples, internal_format=GL_SRGB8_ALPHA8)
    target = gl.framebuffer(color, gl.depth_renderbuffer(SIZE, samples=samples))
    resolved = gl.framebuffer(gl.texture(SIZE, 4, internal_format=GL_SRGB8_ALPHA8))
    gl.enable(moderngl.DEPTH_TEST | moderngl.PROGRAM_POINT_SIZE)
    gl.enable_direct(GL_FRAMEBUFFER_SRGB)

    def draw(step: int) -> np.ndarray:
        eye, look_at = compute_eye_and_target(step)
        matrix = compute_clip_from_world(eye, look_at, SIZE[0] / SIZE[1])
        program["clip_from_world"].write(matrix.T.astype("f4", order="C"))
        if is_spheres:
            program["eye"] = tuple(eye)
        target.use()
        target.clear(alpha=1)
        sprites.render(moderngl.POINTS)
        if samples:
            gl.copy_framebuffer(resolved, target)
        pixels = np.empty((SIZE[1], SIZE[0], 4), "u1")
        (resolved if samples else target).read_into(pixels, components=4)
        return pixels[::-1]

    return draw


def make_our_renderer(kind: str, rows: np.ndarray, msaa: int) -> Draw:
    scene, positions, colors = tr.Scene(0.0, AMBIENT), rows[:, :3], rows[:, 3:6]
    if kind == "spheres":
        material = tr.PhongMaterial(specular=SPECULAR, shininess=SHININESS)
        scene.add(tr.Spheres(positions, rows[:, 6], colors, material))
        scene.add(tr.DirectionalLight(np.negative(TO_LIGHT), shadows=False))
    else:
        scene.add(tr.Points(positions, colors, POINT_SIZE))
    renderer = tr.Renderer(SIZE, tr.Raster(msaa))

    def draw(step: int) -> np.ndarray:
        camera = tr.Camera.perspective(*compute_eye_and_target(step), fov=FOV, near=NEAR, far=FAR)
        return renderer.render(scene, camera).color

    return draw


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("--msaa", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--stages", action="store_true", help="also print the time per kernel")
    parser.add_argument("--images", type=Path, help="a directory for side-by-side images")
    args = parser.parse_args()
    tr.init(backend=args.backend)
    gl = moderngl.create_standalone_context(backend="egl")
    gl.gc_mode = "auto"
    print(f"peer: {gl.info['GL_RENDERER']}, {gl.info['GL_VERSION']}")
    scores = ScoreTable()
    for (kind, count), msaa in itertools.product(COUNTS.items(), args.msaa):
        name = f"{count:,} {kind} msaa{msaa}"
        if args.only not in name:
            continue
        rows = make_particles(count)
        draw = make_our_renderer(kind, rows, msaa)
        seconds, images = time_interleaved(
            [draw, make_opengl_renderer(gl, kind, rows, msaa)], args.rounds
        )
        pair = images[0][-1], images[1][-1]
        stage_summary = measure_stage_times(draw, args.rounds) if args.stages else ""
        scores.add(name, seconds, compute_psnr(*pair) >= MIN_PSNR[msaa], stage_summary)
        if args.images:
            Image.fromarray(np.hstack(pair)).save(args.images / f"{name}.png")
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
