"""What the demos share: their options, and a window or a file for their output."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import ti_render as tr
from ti_render.core.color import encode_srgb8

SIZE, FPS = (1280, 720), 30
VIDEO_SUFFIXES = (".gif", ".webp", ".mp4")

_parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
_parser.add_argument("--backend", help="cpu, cuda, vulkan or metal")
_parser.add_argument("-o", "--output", type=Path, help="write an image or a video, with no window")
_parser.add_argument("--seconds", type=float, help="the time of the image, or the video's length")
options = _parser.parse_args()


def _report_error(exception_type, error, traceback):
    """A `tr.Error` names its own cause, so it needs no traceback."""
    if issubclass(exception_type, tr.Error):
        _parser.print_usage(sys.stderr)
        print(f"error: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(exception_type, error, traceback)


sys.excepthook = _report_error
tr.init(options.backend)


def show_scene(
    scene,
    camera=None,
    step=lambda time: None,
    *,
    seconds=2.0,
    restart=None,
    overlay=True,
    **settings,
):
    """Show a scene that `step(time)` advances by one frame. R calls `restart()`, and
    `settings` are a `Renderer`'s."""
    renderer = tr.Renderer(SIZE, **settings)
    seconds = seconds if options.seconds is None else options.seconds
    times = np.arange(1 + round(FPS * seconds)) / FPS
    if options.output is None:
        with tr.Viewer(scene, camera, size=SIZE, title=Path(sys.argv[0]).stem) as viewer:
            viewer.renderer, viewer.overlay = renderer, overlay
            if restart is not None:
                viewer.on_key("r", restart, help="Start again")
            for tick in viewer:
                step(tick.time)
    elif options.output.suffix.lower() in VIDEO_SUFFIXES:
        frames = (renderer.render(scene, camera) for _ in map(step, times))
        tr.save_video(frames, options.output, fps=FPS)
    else:
        for time in times:
            step(time)
        renderer.render(scene, camera).save(options.output)


def show_image_grid(images, columns):
    """Show HxWx4 images in a grid, each under its name and with its pixels enlarged to fit."""
    width, height = SIZE[0] // columns, SIZE[1] // -(-len(images) // columns)
    grid = Image.new("RGB", SIZE, "#14161c")
    for index, (name, pixels) in enumerate(images.items()):
        left, top = index % columns * width, index // columns * height
        panel = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)
        grid.paste(panel, (left, top), panel)
        canvas = ImageDraw.Draw(grid)
        canvas.rectangle(
            (left - 1, top - 1, left + width, top + height), outline="#14161c", width=3
        )
        canvas.text(
            (left + 16, top + 12),
            name,
            font=ImageFont.load_default(24),
            stroke_width=3,
            stroke_fill="#14161c",
        )
    scene = tr.Scene()
    quad = tr.Mesh(tr.shapes.plane(SIZE), tr.UnlitMaterial(texture=grid))
    scene.add(quad, rotation=tr.rotation((1, 0, 0), 90))
    camera = tr.Camera.orthographic((0, 0, 1000), height=SIZE[1])
    show_scene(scene, camera, seconds=0, overlay=False)  # which would cover the first name


def make_checkerboard(cells, light, dark, side=512):
    """Return a `side` x `side` x 3 uint8 sRGB image with `cells` squares along each side."""
    rows, columns = np.mgrid[:side, :side] * cells // side
    return np.where((rows + columns)[..., None] % 2, light, dark).astype(np.uint8)


def make_floor(color="#d8d4cc", size=80):
    return tr.Mesh(tr.shapes.plane(size), tr.PhongMaterial(color, specular=0))


def minimize(compute_loss, parameters, learning_rate, seconds):
    """Run Adam for a step per frame of `seconds`, or of `--seconds`, and return the losses."""
    import torch

    step_count = max(round(FPS * (seconds if options.seconds is None else options.seconds)), 2)
    optimizer, losses = torch.optim.Adam(parameters, learning_rate), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    print(f"loss {losses[0]:.2e} to {losses[-1]:.2e} in {step_count} steps")
    return losses


def convert_radiance(radiance):
    """Return an HxWx3 tensor of linear colours as HxWx4 uint8."""
    linear = radiance.detach().cpu().numpy()
    return np.insert(encode_srgb8(linear), 3, 255, axis=-1)


def plot_losses(losses, size=(640, 360)):
    """Return an HxWx4 plot of `losses` by step, on a logarithmic axis."""
    scale = 3  # drawn larger and then reduced, for anti-aliasing
    left, top, right, bottom = scale * np.array([80, 64, size[0] - 36, size[1] - 44])
    image = Image.new("RGBA", (scale * size[0], scale * size[1]), "#1d2029")
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(16 * scale)
    exponents = np.log10(np.maximum(losses, 1e-9))
    low, high = int(np.floor(exponents.min())), int(np.floor(exponents.max())) + 1
    for exponent in range(low, high + 1):
        y = np.interp(exponent, (low, high), (bottom, top))
        canvas.line((left, y, right, y), "#3a3f4d", scale)
        canvas.text((left - 10 * scale, y), f"1e{exponent}", "#aab", font, "rm")
    for x, label in ((left, "step 1"), (right, len(losses))):
        canvas.text((x, bottom + 12 * scale), str(label), "#aab", font, "mt")
    x, y = np.linspace(left, right, len(losses)), np.interp(exponents, (low, high), (bottom, top))
    canvas.line(list(zip(x, y, strict=True)), "#ffb454", 2 * scale, "curve")
    return np.asarray(image.reduce(scale))
