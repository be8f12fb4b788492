"""The `ti-render` command. Most tests call its entry point in this process, to save start-ups."""

import os
import re
import signal
import subprocess
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import ti_render as tr
from tests.apps.animated_gltf import write_animated_gltf
from ti_render import gallery
from ti_render.apps.cli import conversion
from ti_render.apps.cli.main import main
from ti_render.apps.cli.options import MethodName, RenderOptions

WEDGE = "v 0 0 0\nv 2 0 0\nv 0 1 0\nv 0 0 3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command line beside `wedge.obj` and `animated.gltf`, with no display."""
    write_animated_gltf(tmp_path / "animated.gltf")
    (tmp_path / "wedge.obj").write_text(WEDGE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["ti-render", *line.split()])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit_info:
            main()
        (stdout, stderr), code = capsys.readouterr(), exit_info.value.code
        if isinstance(code, str):  # Python prints it, and exits with 1
            return CommandResult(1, stdout, f"{stderr}{code}\n")
        return CommandResult(code or 0, stdout, stderr)

    return run_command


def read_image(path):
    """Return the decoded pixels."""
    with Image.open(path) as image:
        return np.asarray(image)


def test_render_matches_the_api(run_command, backend):
    assert run_command("render wedge.obj -o a.png") == (0, "", "")
    assert_array_equal(read_image("a.png"), tr.render(tr.load("wedge.obj")).color)

    options = "--size 64x48 --method raster --samples 2 --ssaa 2 --up z --background #102030"
    assert run_command(f"render wedge.obj -o a.png {options} --backend {backend}").status == 0
    scene = tr.load("wedge.obj", up="z")
    scene.background = "#102030"
    expected = tr.render(scene, size=(64, 48), method=tr.Raster(2, 2))
    assert_array_equal(read_image("a.png"), expected.color)


def render_depth(run_command, arguments):
    assert run_command(f"render {arguments} -o a.png --outputs depth") == (0, "", "")
    return np.load("a.depth.npy")


def test_environment_and_film_options_match_the_api(run_command):
    line = (
        "render wedge.obj -o a.png --size 64x48 --environment sky --environment-intensity 2 "
        "--environment-rotation 40 --background environment --ground --ambient-occlusion "
        "--wireframe ff0000 --wire-width 2 --tonemap aces --exposure -0.5"
    )
    assert run_command(line) == (0, "", "")
    scene = tr.load("wedge.obj")
    scene.background = scene.environment = tr.Environment.sky(intensity=2, degrees=40)
    scene.add_ground()
    method = tr.Raster(ambient_occlusion=True, wireframe="#ff0000", wire_width=2)
    expected = tr.render(scene, size=(64, 48), method=method, tonemap="aces", exposure=-0.5)
    assert_array_equal(read_image("a.png"), expected.color)


def test_an_environment_file_is_visible_in_hdr_output(run_command):
    Image.new("RGB", (16, 8), "#ff0000").save("red.png")
    light = "--environment red.png --environment-intensity 4 --background environment"
    assert run_command(f"render wedge.obj -o a.hdr --size 32x24 {light}").status == 0
    assert_allclose(tr.Texture("a.hdr").pixels[0, 0], (4, 0, 0), atol=0.05)


def test_demo_lists_the_built_in_scenes(run_command):
    status, stdout, _ = run_command("demo --list")
    assert status == 0 and "Cornell box" in stdout
    assert [line.split()[0] for line in stdout.splitlines()] == list(gallery.SCENES)


def test_the_tonemap_option_ignores_case():
    assert conversion.create_renderer(RenderOptions(tonemap="ACES")).tonemap == "aces"


def test_aovs_are_written_beside_the_image(run_command, tmp_path):
    assert (
        run_command("render wedge.obj -o a.1.png --size 32x24 --outputs color,depth,label").status
        == 0
    )
    frame = tr.render(tr.load("wedge.obj"), size=(32, 24), outputs=("depth", "label"))
    written = {path.name for path in tmp_path.iterdir()} - {"wedge.obj", "animated.gltf"}
    assert written == {"a.1.png", "a.1.depth.npy", "a.1.label.npy"}
    assert_array_equal(np.load("a.1.depth.npy"), frame.depth)
    assert_array_equal(np.load("a.1.label.npy"), frame.label)


def test_a_failed_array_write_leaves_no_temporary_file(run_command, tmp_path):
    (tmp_path / "a.depth.npy").mkdir()
    status, _, stderr = run_command("render wedge.obj -o a.png --size 8x8 --outputs depth")
    assert (status, stderr.startswith("error: a.depth.npy: cannot write")) == (1, True)
    assert not list(tmp_path.glob(".*"))


def test_file_cameras_set_the_view_and_the_aspect_ratio(run_command):
    first, second = (
        render_depth(run_command, "animated.gltf"),
        render_depth(run_command, "animated.gltf --camera 1"),
    )
    assert (first.shape, second.shape) == ((1024, 128), (64, 1024))
    assert_allclose([first.max(), second.max()], [3, 5], rtol=1e-5)
    assert render_depth(run_command, "animated.gltf --camera auto").shape == (768, 1024)
    assert (render_depth(run_command, "animated.gltf --fov 100") > 0).sum() < (first > 0).sum()


def test_the_camera_is_posed_by_angles_or_by_eye_and_target(run_command):
    scene, size = tr.load("wedge.obj"), (40, 30)
    for options, camera in {
        "--azimuth -70 --elevation 5": tr.framing_camera(scene, size, azimuth=-70, elevation=5),
        "--eye -1,2,6 --target 0,0,1 --fov 60": tr.Camera.perspective(
            (-1, 2, 6), (0, 0, 1), fov=60
        ),
        "--eye 4,4,4": tr.Camera.perspective((4, 4, 4), (1, 0.5, 1.5)),
        "--eye 0,0,5 --target 0,0,1 --fov 90 --orthographic": tr.Camera.orthographic(
            (0, 0, 5), (0, 0, 1), height=8
        ),
    }.items():
        expected = tr.render(scene, camera, size=size, outputs="depth").depth
        assert_allclose(
            render_depth(run_command, f"wedge.obj --size 40x30 {options}"), expected, rtol=1e-5
        )


@pytest.mark.parametrize("elevation", [20, 90])
def test_orthographic_framing_is_centred_and_fills_the_image(run_command, elevation):
    covered = (
        render_depth(
            run_command, f"wedge.obj --size 200x200 --orthographic --elevation {elevation}"
        )
        > 0
    )
    extents = np.array([np.flatnonzero(covered.any(axis))[[0, -1]] for axis in (0, 1)])
    assert_allclose(extents.mean(axis=1), 99.5, atol=2)
    assert_allclose(np.ptp(extents, axis=1).max(), 176, atol=4)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("whitted --samples 2 --bounces 0 --filter tent", tr.Whitted(2, 0, filter="tent")),
        (
            "path --samples 3 --bounces 2 --seed 5 --filter gaussian --clamp 0.2 --seconds 600",
            tr.PathTrace(3, 2, 5, "gaussian", clamp=0.2),
        ),
        ("path --samples 2 --denoise", tr.PathTrace(2, denoise=True)),
    ],
)
def test_ray_tracing_options_match_the_api(run_command, options, method):
    if "--denoise" in options:
        pytest.importorskip("pyoidn")
    lens = "--eye 4,4,4 --aperture 0.5 --focus 3"
    assert run_command(f"render wedge.obj -o a.png --size 32x24 {lens} --method {options}") == (
        0,
        "",
        "",
    )
    camera = tr.Camera.perspective((4, 4, 4), (1, 0.5, 1.5), aperture=0.5, focus=3)
    expected = tr.render(tr.load("wedge.obj"), camera, size=(32, 24), method=method)
    assert_array_equal(read_image("a.png"), expected.color)


def test_seconds_alone_set_no_limit_on_samples():
    render_options = RenderOptions(method=MethodName.path, seconds=5)
    assert conversion.create_method(render_options).samples > 10**6


def test_the_shutter_interval_starts_at_the_time_option(run_command):
    view = "--size 80x10 --camera 1 --method whitted --samples 8"  # 10 pixels to a unit
    for name, video_options in {
        "sharp": "--time 0.5",
        "blurred": "--time 0.5 --shutter 0.5",
    }.items():
        assert run_command(f"render animated.gltf -o {name}.png {view} {video_options}").status == 0
    sharp, blurred = (
        read_image(f"{name}.png")[..., 3].sum(axis=0) for name in ("sharp", "blurred")
    )
    assert_allclose(blurred.sum(), sharp.sum(), rtol=0.1)
    shift = np.average(range(80), weights=blurred) - np.average(range(80), weights=sharp)
    assert_allclose(shift, 5, atol=0.5)  # half of the unit that it slides


def test_rasterizing_imports_no_tracing_or_video_module(run_python, tmp_path):
    line = "-X importtime -m ti_render demo knot -o a.png --size 8x8"
    imported = {row.split("|")[-1].strip() for row in run_python(*line.split()).stderr.splitlines()}
    assert "ti_render.apps.cli.writers" in imported
    assert not imported & {
        "ti_render.rendering.accumulation",
        "ti_render.apps.video",
        "rich.progress",
        "av",
    }


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("options", "name", "unit"),
    [("--method path --samples 1000000", "a.png", "sample"), ("--duration 9999", "a.gif", "frame")],
)
def test_a_terminal_shows_progress_and_sigint_saves_partial_output(
    child_environment, tmp_path, options, name, unit
):
    (tmp_path / "wedge.obj").write_text(WEDGE)
    line = f"-m ti_render render wedge.obj --size 48x32 -o {name} {options}"
    master_fd, slave_fd = os.openpty()
    child = subprocess.Popen(
        [sys.executable, *line.split()],
        cwd=tmp_path,
        env={**child_environment, "TERM": "xterm", "COLUMNS": "100"},
        stderr=slave_fd,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(slave_fd)
    received = b""

    def read_until(pattern):
        nonlocal received
        while not (match := re.search(pattern.encode(), received)):
            chunk = os.read(master_fd, 4096)
            assert chunk, received
            received += chunk
        return match

    try:
        read_until(rf"\d:\d\d.* left, [1-9][\d,]* {unit}s")
        child.send_signal(signal.SIGINT)
        message_match = read_until(rf"interrupted: saved {name} with ([\d,]+) {unit}s")
        assert child.wait(timeout=60) == 130
    finally:
        child.kill()
        os.close(master_fd)
    with Image.open(tmp_path / name) as image:
        assert np.asarray(image.convert("RGB")).std() > 10
        assert unit == "sample" or image.n_frames == int(message_match[1].replace(b",", b""))


def read_video_frames(path):
    with Image.open(path) as video:
        return [np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(video)]


def test_video_defaults_to_a_turntable_unless_the_model_is_animated(run_command):
    assert run_command("render wedge.obj -o a.gif --size 32x24 --fps 2") == (0, "", "")
    tr.save_video(tr.turntable(tr.load("wedge.obj"), None, tr.Renderer((32, 24)), fps=2), "b.gif")
    assert len(read_video_frames("a.gif")) == 8
    assert_array_equal(read_video_frames("a.gif"), read_video_frames("b.gif"))

    assert (
        run_command(
            "render animated.gltf -o a.webp --size 80x10 --camera 1 --time 0.5 --fps 2"
        ).status
        == 0
    )
    left_columns = [
        np.flatnonzero(frame[..., 3].any(axis=0))[0] for frame in read_video_frames("a.webp")
    ]
    assert_allclose(left_columns, [48, 58, 68, 38], atol=1)
    assert run_command("render animated.gltf -o a.webp --size 8x8").status == 0
    assert len(read_video_frames("a.webp")) == 1


@pytest.mark.parametrize("options", ["--camera auto", "--elevation 60 --orthographic --turntable"])
def test_automatic_framing_contains_the_model_in_every_frame(run_command, options):
    assert run_command(f"render animated.gltf -o a.webp --size 64x48 --fps 4 {options}").status == 0
    covered = np.any([frame[..., 3] for frame in read_video_frames("a.webp")], axis=0)
    assert 0 < covered.sum() == covered[1:-1, 1:-1].sum()


def read_info_table(run_command, line):
    result = run_command(line)
    assert result.status == 0
    return {row.split()[0]: " ".join(row.split()[1:]) for row in result.stdout.splitlines()}


def test_scene_time_and_clip_choose_what_is_loaded(run_command):
    rows = read_info_table(run_command, "info animated.gltf --time 1 --clip slide")
    assert rows["bounds"] == "(2, 0, 0) to (3, 1, 0)"
    assert rows["animations"] == "0: 'slide', 2 s"
    assert rows["cameras"] == "0: perspective, 128x1024"
    assert rows["lights"] == "1 (DirectionalLight: 1)"
    for scene in ("1", "dots"):
        assert read_info_table(run_command, f"info animated.gltf --scene {scene}")["points"] == "3"


def test_info_counts_every_kind_of_texture(run_command, tmp_path):
    Image.new("RGB", (4, 2), "white").save("white.png")
    (tmp_path / "a.mtl").write_text("newmtl a\nmap_Kd white.png\nmap_Ks white.png\n")
    (tmp_path / "a.obj").write_text("mtllib a.mtl\n" + WEDGE[:24] + "vt 0 0\nf 1/1 2/1 3/1\n")
    model = read_info_table(run_command, "info a.obj")
    assert (model["textures"], model["images"]) == ("2 (color: 1, specular: 1)", "1 (4x2: 1)")


@pytest.mark.parametrize("name", ["", *gallery.SCENES])
def test_each_demo_writes_an_image(run_command, name):
    assert run_command(f"demo {name} -o a.png --size 96x64").status == 0
    assert read_image("a.png").shape == (64, 96, 4)
    assert read_image("a.png")[..., :3].std() > 15


def test_info_describes_the_installation_or_a_model(run_command):
    installed, model = (
        read_info_table(run_command, "info"),
        read_info_table(run_command, "info wedge.obj"),
    )
    assert {"taichi", "cuda", "vulkan", "metal", "auto"} < set(installed)
    assert (installed["cpu"], installed["ti_render"]) == ("available", tr.__version__)
    assert (model["triangles"], model["bounds"]) == ("4", "(0, 0, 0) to (2, 1, 3)")
    assert run_command("--version") == (0, f"ti-render {tr.__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("render absent.obj -o a.png", "absent.obj"),
        ("render wedge.obj -o a.xyz", "a.xyz"),
        ("render wedge.obj -o absent/a.png", "absent"),
        ("render wedge.obj -o a.png --size 640", "--size"),
        ("render wedge.obj -o a.png --size 0x10", "--size"),
        ("render wedge.obj -o a.png --samples 3", "1, 2, 4, 8"),
        ("render wedge.obj -o a.png --background red", "background"),
        ("render wedge.obj --background environment -o a.png", "needs --environment"),
        ("render wedge.obj --environment-rotation 9 -o a.png", "needs --environment"),
        ("render wedge.obj --environment beach -o a.png", "studio, sky"),
        ("render wedge.obj --environment absent.hdr -o a.png", "absent.hdr"),
        (
            "render wedge.obj --environment sky --environment-intensity -1 -o a.png",
            "--environment-intensity",
        ),
        ("render wedge.obj --outputs color,dpeth -o a.png", "dpeth"),
        ("render wedge.obj --tonemap filmic -o a.png", "aces"),
        ("render wedge.obj --exposure nan -o a.png", "exposure"),
        ("render wedge.obj --wireframe red -o a.png", "--wireframe"),
        ("render wedge.obj --camera 0 -o a.png", "has none"),
        ("render animated.gltf --camera 2 -o a.png", "0 to 1"),
        ("render animated.gltf --camera 1 --fov 40 -o a.png", "perspective"),
        ("render animated.gltf --camera 1 --azimuth 40 -o a.png", "--azimuth"),
        ("render wedge.obj --eye 1,2 -o a.png", "--eye"),
        ("render wedge.obj --eye 1,2,3 --elevation 4 -o a.png", "--elevation"),
        ("render wedge.obj --eye 1,2,3 --target 1,2,3 -o a.png", "target"),
        ("render wedge.obj --fov 180 -o a.png", "--fov"),
        ("render wedge.obj --azimuth inf -o a.png", "--azimuth"),
        ("render wedge.obj --time 1 -o a.png", "no animations"),
        ("render animated.gltf --clip run -o a.png", "slide"),
        ("render animated.gltf --scene 2 -o a.png", "scene"),
        (
            "render wedge.obj --denoise -o a.png",
            "--denoise needs --method path or light, not raster",
        ),
        ("render wedge.obj --bounces 0 -o a.png", "--bounces needs --method whitted or path"),
        ("render wedge.obj --aperture 0.1 -o a.png", "--aperture needs --method"),
        ("render animated.gltf --shutter 0.1 -o a.png", "--shutter needs --method"),
        ("render wedge.obj --method whitted --seed 0 -o a.png", "--seed needs --method path"),
        ("render wedge.obj --method path --ao -o a.png", "--ambient-occlusion needs --method"),
        ("render wedge.obj --method path --msaa 4 -o a.png", "--msaa needs --method raster"),
        ("render wedge.obj --samples 2 --msaa 4 -o a.png", "only one"),
        ("render wedge.obj --msaa=3 -o a.png", "error: --msaa must be one of"),
        ("batch wedge.obj -o set --depth-scale 0", "error: --depth-scale must be above 0"),
        ("render wedge.obj --method path --samples 0 -o a.png", "samples"),
        ("render wedge.obj --method path --seconds 0 -o a.png", "seconds"),
        ("render wedge.obj --method path --filter sinc -o a.png", "mitchell"),
        ("render wedge.obj --method path --aperture -1 -o a.png", "--aperture"),
        ("render wedge.obj --method path --focus 2 -o a.png", "needs --aperture"),
        ("render wedge.obj --method path --shutter 1 -o a.png", "no animations"),
        ("render animated.gltf --method path --shutter -1 -o a.png", "--shutter"),
        ("render wedge.obj --turntable -o a.png", ".mp4"),
        ("render wedge.obj --fps 60 -o a.gif", "50"),
        ("render wedge.obj --duration 0 -o a.gif", "--duration"),
        ("render wedge.obj --duration 1e12 -o a.gif", "frames"),
        ("render wedge.obj --outputs depth -o a.gif", "--outputs"),
        ("render wedge.obj -o absent/a.gif", "absent"),
        ("demo --turntable", "-o"),
        ("demo --outputs depth", "-o"),
        ("render wedge.obj --outputs objects -o a.png", "ti-render batch"),
        ("render wedge.obj --outputs flow -o a.png", "--shutter"),
        ("render wedge.obj -o a.svg", "ti-render draw"),
        ("info --time 1", "need a model"),
        ("demo teapot -o a.png", "shapes"),
        ("info absent.ply", "absent.ply"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_1(
    run_command, tmp_path, monkeypatch, line, expected_message
):
    monkeypatch.setattr(tr, "init", lambda _: pytest.fail("the backend was started"))
    status, stdout, stderr = run_command(line)
    assert (status, stdout, len(stderr.splitlines())) == (1, "", 1)
    assert stderr.startswith("error: ")
    assert expected_message in stderr
    assert {path.name for path in tmp_path.iterdir()} == {"wedge.obj", "animated.gltf"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("line", ["view wedge.obj", "demo"])
def test_a_window_with_no_display_suggests_render(run_command, line):
    status, _, stderr = run_command(line)
    assert status == 1
    assert "no display" in stderr
    assert "ti-render render" in stderr


@pytest.mark.parametrize("line", ["render wedge.obj", "paint", "render wedge.obj -o a.png --up w"])
def test_a_usage_error_exits_with_2(run_command, line):
    assert run_command(line).status == 2


def test_a_missing_material_library_is_only_a_warning(run_command, tmp_path):
    (tmp_path / "wedge.obj").write_text(f"mtllib lost.mtl\n{WEDGE}")
    status, _, stderr = run_command("render wedge.obj -o a.png --size 8x8")
    assert (status, len(stderr.splitlines())) == (0, 1)
    assert stderr.startswith("warning: ")
    assert "lost.mtl" in stderr


@pytest.mark.parametrize(("target", "is_blank"), [("0,0,0", False), ("0,0,200", True)])
def test_only_a_uniform_image_causes_a_warning(run_command, tmp_path, target, is_blank):
    """At this distance the wedge covers a pixel or two, off every sixteenth row and column."""
    (tmp_path / "wedge.obj").write_text(WEDGE)
    status, _, stderr = run_command(
        f"render wedge.obj -o a.png --size 48x48 --eye 0,0,60 --target {target}"
    )
    assert (status, "all one colour" in stderr) == (0, is_blank)
