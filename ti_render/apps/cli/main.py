"""The Typer application and its commands."""

import copy
import logging
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import ti_render as tr
from ti_render import gallery
from ti_render.apps.cli import batch, camera_setup, conversion, precompile
from ti_render.apps.cli.background_load import start_loading_model
from ti_render.apps.cli.draw import draw
from ti_render.apps.cli.fast_command import FastCommand, FastGroup
from ti_render.apps.cli.options import (
    OUTPUT_OPTION,
    CameraOptions,
    EnvironmentOptions,
    LoadOptions,
    ModelArgument,
    OutputsOption,
    RenderOptions,
    VideoOptions,
    expand_option_groups,
)
from ti_render.apps.cli.writers import RenderSetup, create_writer
from ti_render.core import validation
from ti_render.core.errors import escape_control_characters

_WINDOW_SIZE = (1280, 720)

app = typer.Typer(
    cls=FastGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"ti-render {tr.__version__}")
        raise typer.Exit


def _list_scenes(is_requested: bool) -> None:
    if is_requested:
        for name, create_scene in gallery.SCENES.items():
            print(f"{name:<11}{create_scene.__doc__ or ''}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Render 3D models, with no OpenGL and no screen."""


@app.command(cls=FastCommand)
@expand_option_groups
def render(
    model: ModelArgument,
    output: Annotated[Path, OUTPUT_OPTION],
    *,
    outputs: OutputsOption = None,
    load_options: LoadOptions,
    camera_options: CameraOptions,
    environment_options: EnvironmentOptions,
    render_options: RenderOptions,
    video_options: VideoOptions,
) -> None:
    """Render an image or a video of a model, with automatic lighting and framing."""
    conversion.check_method_options(render_options.method, video_options)
    writer = create_writer(output, outputs, video_options)
    setup = _create_setup(
        start_loading_model(model, load_options),
        camera_options,
        environment_options,
        render_options,
    )
    writer.write(setup, *conversion.parse_time_and_clip(load_options))


@app.command(cls=FastCommand)
@expand_option_groups
def view(
    model: ModelArgument,
    load_options: LoadOptions,
    camera_options: CameraOptions,
    environment_options: EnvironmentOptions,
    render_options: RenderOptions,
) -> None:
    """Show a model in a window: drag to orbit, right-drag to pan, scroll to zoom."""
    setup = _create_setup(
        start_loading_model(model, load_options),
        camera_options,
        environment_options,
        render_options,
        _WINDOW_SIZE,
    )
    _show_in_window(setup, escape_control_characters(model.name))


@app.command(cls=FastCommand)
@expand_option_groups
def demo(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(gallery.SCENES)}.")] = "shapes",
    output: Annotated[Path | None, OUTPUT_OPTION] = None,
    *,
    _: Annotated[
        bool, typer.Option("--list", callback=_list_scenes, help="Describe the built-in scenes.")
    ] = False,
    outputs: OutputsOption = None,
    camera_options: CameraOptions,
    environment_options: EnvironmentOptions,
    render_options: RenderOptions,
    video_options: VideoOptions,
) -> None:
    """Show a built-in scene in a window, or with -o write an image or video of it."""
    create_scene = gallery.SCENES[
        validation.make_choice_validator(*gallery.SCENES)(name, "the demo")
    ]
    if output is not None:
        conversion.check_method_options(render_options.method, video_options)
        create_writer(output, outputs, video_options).write(
            _create_setup(create_scene, camera_options, environment_options, render_options)
        )
    elif outputs is not None:
        raise tr.Error("--outputs needs -o, the image to write them beside")
    elif video_options != VideoOptions():
        raise tr.Error("--turntable, --duration, --fps and --shutter need -o, the file to write")
    else:
        _show_in_window(
            _create_setup(
                create_scene, camera_options, environment_options, render_options, _WINDOW_SIZE
            ),
            name,
        )


app.command()(draw)


@app.command()
@expand_option_groups
def info(
    model: Annotated[Path | None, typer.Argument(help="Describe this model instead.")] = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Show the versions and the backends that are available, or a model's statistics."""
    from ti_render.apps.cli import info_tables  # deferred: rich's tables are slow to import

    if model is None and load_options != LoadOptions():
        raise tr.Error("--up, --root, --scene, --variant, --time and --clip need a model")
    if model is None:
        info_tables.print_table(info_tables.describe_installation())
    else:
        rows = info_tables.describe_model(conversion.load_model(model, load_options))
        info_tables.print_table(rows | info_tables.describe_gltf_file(model))


app.command()(batch.batch)
app.command("compile")(precompile.compile_kernels)


def _create_setup(
    create_scene: Callable[[], tr.Scene],
    camera_options: CameraOptions,
    environment_options: EnvironmentOptions,
    render_options: RenderOptions,
    default_size: validation.Size | None = None,
) -> RenderSetup:
    """`default_size` applies if `--size` is not set."""
    conversion.check_method_options(render_options.method, render_options, camera_options)
    renderer = conversion.create_renderer(render_options)
    renderer.size = renderer.size or default_size
    scene = create_scene()
    conversion.apply_environment_options(scene, environment_options)
    camera = camera_setup.create_camera(scene, camera_options, renderer.size)
    backend = None if render_options.backend is None else render_options.backend.value
    return RenderSetup(
        scene,
        camera,
        camera_setup.is_auto_framed(scene, camera_options),
        renderer,
        backend,
        camera_options.margin,
    )


def _show_in_window(setup: RenderSetup, title: str) -> None:
    tr.init(setup.backend)
    size = setup.renderer.size or _WINDOW_SIZE
    with tr.Viewer(setup.scene, setup.camera, size=size, title=f"{title} - ti_render") as viewer:
        viewer.renderer = setup.renderer
        viewer.run()


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(escape_control_characters(f"warning: {message}"), file=sys.stderr)


class _EscapingFormatter(logging.Formatter):
    """Third-party readers log file names and file contents verbatim."""

    def format(self, record: logging.LogRecord) -> str:
        record.message = escape_control_characters(record.getMessage())
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        return "\n".join([record.message, *map(escape_control_characters, traceback.splitlines())])


def _substitute_option_name(message: str, arguments: list[str]) -> str:
    """In a validation error, replace the API's parameter name with the option that was typed."""
    if match := re.match(r"(?:[A-Z]\w+\.)?([a-z_]+)(?= must )", message):
        option = "--" + match[1].replace("_", "-")
        if option in [argument.partition("=")[0] for argument in arguments]:
            return option + message[match.end() :]
    return message


def _select_commands(arguments: list[str]) -> typer.Typer:
    """Return `app` with only the command that `arguments` name. Typer analyses all that it has."""
    selected = copy.copy(app)
    selected.registered_commands = [
        command
        for command in app.registered_commands
        if arguments[:1] == [command.name or getattr(command.callback, "__name__", None)]
    ] or app.registered_commands
    return selected


def main() -> None:
    warnings.showwarning = _print_warning
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_EscapingFormatter())
    try:
        _select_commands(sys.argv[1:])(prog_name="ti-render")
    except tr.Error as error:
        sys.exit(f"error: {_substitute_option_name(str(error), sys.argv[1:])}")
