"""The `batch` command."""

import functools
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import ti_render as tr
from ti_render.apps.cli import conversion
from ti_render.apps.cli.options import (
    EnvironmentOptions,
    RenderOptions,
    UpAxis,
    expand_option_groups,
    make_option_factory,
)
from ti_render.core.errors import escape_control_characters

_MAX_PRINTED_LINES = 20

_view_option, _file_option, _model_option, _worker_option = map(
    make_option_factory, ("Views", "Files", "Model", "Workers")
)


@dataclass
class ViewOptions:
    views: Annotated[int, _view_option("N", "Cameras, spaced evenly around each model (1).")] = 1
    azimuth: Annotated[
        float | None, _view_option("DEGREES", "Of the first camera, about the up axis (35).")
    ] = None
    elevation: Annotated[
        float | None, _view_option("DEGREES", "Of all cameras, above the horizon (20).")
    ] = None
    fov: Annotated[float | None, _view_option("DEGREES", "The vertical field of view (30).")] = None
    margin: Annotated[
        float | None, _view_option("FRACTION", "Of the image, left free on each side (0.06).")
    ] = None
    file_camera: Annotated[
        bool, _view_option(None, "Use each file's first camera, if it has one.", "--file-camera")
    ] = False
    frames: Annotated[
        str | None,
        _view_option("START:STOP[:STEP]", "Animation frames, up to but not including STOP."),
    ] = None
    fps: Annotated[float, _view_option("N", "Animation frames per second (30).")] = 30.0
    clip: Annotated[str | None, _view_option("N|NAME", "The animation. By default, the first.")] = (
        None
    )
    up: Annotated[UpAxis | None, _model_option(None, "The up axis: y, or z for STL.")] = None
    root: Annotated[
        Path | None,
        _model_option("DIRECTORY", "Also let the models read materials and textures here."),
    ] = None


@dataclass
class FileOptions:
    outputs: Annotated[str, _file_option("NAMES", "Such as color,depth,label (color).")] = "color"
    format: Annotated[
        str,
        _file_option(
            "NAME", "png (default), jpg or webp, with other outputs as .npy; or npz or exr."
        ),
    ] = "png"
    depth_scale: Annotated[
        float | None, _file_option("FACTOR", "Write depth times this as a 16-bit PNG: 1000 for mm.")
    ] = None
    previews: Annotated[
        bool, _file_option(None, "Also write a preview image of each other output.", "--previews")
    ] = False
    thumbnails: Annotated[
        bool, _file_option(None, "Also write thumbnails/MODEL.png for each model.", "--thumbnails")
    ] = False
    contact_sheet: Annotated[
        bool, _file_option(None, "Also write a labelled grid of all models.", "--contact-sheet")
    ] = False


@dataclass
class WorkerOptions:
    workers: Annotated[
        int | None, _worker_option("N", "Local processes. By default one for each core, up to 8.")
    ] = None
    scheduler: Annotated[
        str | None, _worker_option("ADDRESS", "Run on this Dask cluster instead.")
    ] = None
    time_limit: Annotated[
        float | None, _worker_option("SECONDS", "The timeout for each file, or each frame.")
    ] = None
    redo: Annotated[bool, _worker_option(None, "Render even up-to-date outputs.", "--redo")] = False
    quiet: Annotated[bool, _worker_option(None, "Show no progress bar.", "--quiet")] = False


@expand_option_groups
def batch(
    files: Annotated[list[Path], typer.Argument(help="Models, or directories to search for them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    *,
    view_options: ViewOptions,
    file_options: FileOptions,
    worker_options: WorkerOptions,
    environment_options: EnvironmentOptions,
    render_options: RenderOptions,
) -> None:
    """Render views of many models. A rerun renders only what is missing or stale."""
    if view_options.clip is not None and view_options.frames is None:
        raise tr.Error("--clip needs --frames")
    conversion.check_method_options(render_options.method, render_options)
    renderer = conversion.create_renderer(render_options)
    # The environment is loaded here, so its pixels are part of the job's fingerprint.
    template_scene = tr.Scene()
    conversion.apply_environment_options(template_scene, environment_options)
    up: Any = view_options.up and view_options.up.value
    report = tr.batch(
        files,
        output,
        views=_select_views(view_options),
        azimuth=view_options.azimuth,
        elevation=view_options.elevation,
        fov=view_options.fov,
        margin=view_options.margin,
        frames=_parse_frames(view_options.frames),
        fps=view_options.fps,
        clip=conversion.parse_index_or_name(view_options.clip) or 0,
        size=renderer.size,
        method=renderer.method,
        tonemap=renderer.tonemap,
        exposure=renderer.exposure,
        outputs=file_options.outputs.replace(",", " ").split(),
        format=file_options.format.lower(),
        depth_scale=file_options.depth_scale,
        previews=file_options.previews,
        thumbnails=file_options.thumbnails,
        contact_sheet=file_options.contact_sheet,
        up=up,
        root=view_options.root,
        prepare=_make_prepare_function(template_scene, environment_options),
        workers=worker_options.workers,
        scheduler=worker_options.scheduler,
        backend=render_options.backend and render_options.backend.value,
        time_limit=worker_options.time_limit,
        redo=worker_options.redo,
        progress=not worker_options.quiet,
    )
    _print_messages("warning", [line for lines in report.warnings.values() for line in lines])
    _print_messages(
        "failed", [f"{model_path}: {reason}" for model_path, reason in report.failures.items()]
    )
    print(escape_control_characters(f"{report}: see {output / 'report.json'}"))
    if report.failures:
        raise typer.Exit(1)


def _select_views(view_options: ViewOptions) -> Any:
    if not view_options.file_camera:
        return view_options.views
    angles = view_options.azimuth, view_options.elevation, view_options.fov
    if view_options.views != 1 or any(angle is not None for angle in angles):
        raise tr.Error(
            "--file-camera cannot be combined with --views, --azimuth, --elevation, --fov"
        )
    if view_options.margin is not None:
        raise tr.Error("--file-camera cannot be combined with --margin")
    from ti_render.apps.batch.cameras import select_default_camera  # deferred: it imports Taichi

    return select_default_camera


def _make_prepare_function(
    template_scene: tr.Scene, environment_options: EnvironmentOptions
) -> "functools.partial[None] | None":
    if environment_options == EnvironmentOptions():
        return None
    return functools.partial(
        _prepare_scene,
        template_scene.environment,
        template_scene.background,
        environment_options.ground,
    )


def _prepare_scene(
    environment: tr.Environment | None, background: Any, ground: bool, scene: tr.Scene
) -> None:
    scene.environment, scene.background = environment or scene.environment, background
    if ground:
        scene.add_ground()


def _parse_frames(text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,7}):(\d{1,7})(?::([1-9]\d{0,6}))?", text)
    if match is None or int(match[1]) >= int(match[2]):
        raise tr.Error(f"--frames must be START:STOP or START:STOP:STEP, like 0:48, not {text!r}")
    return range(int(match[1]), int(match[2]), int(match[3] or 1))


def _print_messages(prefix: str, lines: list[str]) -> None:
    for line in lines[:_MAX_PRINTED_LINES]:
        print(f"{prefix}: {escape_control_characters(line)}", file=sys.stderr)
    if len(lines) > _MAX_PRINTED_LINES:
        print(f"{prefix}: and {len(lines) - _MAX_PRINTED_LINES} more", file=sys.stderr)
