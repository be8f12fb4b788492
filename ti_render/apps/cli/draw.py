"""The `draw` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import ti_render as tr
from ti_render.apps.cli import camera_setup, conversion
from ti_render.apps.cli.options import (
    CameraOptions,
    LoadOptions,
    ModelArgument,
    expand_option_groups,
    make_option_factory,
)
from ti_render.imaging import write

_drawing_option = make_option_factory("Drawing")


@dataclass
class DrawOptions:
    size: Annotated[str | None, _drawing_option("WxH", "In pixels, such as 640x480.")] = None
    hidden: Annotated[
        str | None,
        _drawing_option("STYLE", "Hidden lines: dropped (default), dashed (a sheet's) or faded."),
    ] = None
    fill: Annotated[
        str | None,
        _drawing_option("painter|regions", "Shade faces, back to front or with no overdraw."),
    ] = None
    edges: Annotated[
        str,
        _drawing_option(
            "KINDS",
            "Any of silhouette, crease, boundary (the default three), crossing and all, with "
            "commas; or none.",
        ),
    ] = "silhouette,crease,boundary"
    crease: Annotated[
        float | None, _drawing_option("DEGREES", "The minimum crease angle (44).")
    ] = None
    color: Annotated[str | None, _drawing_option("COLOUR", "The line colour: '#rrggbb'.")] = None
    width: Annotated[float, _drawing_option("PIXELS", "The width of visible lines (1.5).")] = 1.5
    background: Annotated[
        str | None, _drawing_option("COLOUR", "'#rrggbb'. By default transparent.")
    ] = None
    sheet: Annotated[
        bool, _drawing_option(None, "Front, top, side and isometric views at one scale.", "--sheet")
    ] = False
    first_angle: Annotated[
        bool,
        _drawing_option(
            None, "Use first-angle (European) projection for the sheet.", "--first-angle"
        ),
    ] = False
    title: Annotated[
        str | None, _drawing_option("TEXT", "The sheet's title. By default the model's name.")
    ] = None


@expand_option_groups
def draw(
    model: ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write: .svg, .png, .jpg or .webp.")
    ],
    *,
    load_options: LoadOptions,
    camera_options: CameraOptions,
    draw_options: DrawOptions,
) -> None:
    """Write a vector drawing of a model, with its hidden lines removed."""
    from ti_render.drawing.result import validate_drawing_path  # deferred: only `draw` needs it

    output_path, size = (
        validate_drawing_path(output),
        conversion.parse_image_size(draw_options.size),
    )
    if draw_options.sheet and camera_options != CameraOptions():
        raise tr.Error("--sheet has fixed views, and takes no camera options")
    if camera_options.aperture is not None:
        raise tr.Error("a drawing has no depth of field, and takes no --aperture")
    if not draw_options.sheet and (draw_options.first_angle or draw_options.title is not None):
        raise tr.Error("--first-angle and --title need --sheet")
    all_options: dict[str, Any] = {
        "size": size,
        "hidden": draw_options.hidden,
        "fill": draw_options.fill,
        "edges": ()
        if draw_options.edges == "none"
        else draw_options.edges.replace(",", " ").split(),
        "crease_degrees": draw_options.crease,
        "color": None
        if draw_options.color is None
        else conversion.parse_color(draw_options.color, "--color"),
        "width": draw_options.width,
    }
    options = {name: value for name, value in all_options.items() if value is not None}
    scene = conversion.load_model(model, load_options)
    write.require_writable(output_path)  # the source files are now known
    if draw_options.background not in (None, "none"):
        scene.background = conversion.parse_color(
            str(draw_options.background), "--background", " or none"
        )
    if draw_options.sheet:
        title = model.stem if draw_options.title is None else draw_options.title
        angle = "first" if draw_options.first_angle else "third"
        tr.draw_sheet(scene, title=title, angle=angle, **options).save(output_path)
    else:
        tr.draw(scene, camera_setup.create_camera(scene, camera_options, size), **options).save(
            output_path
        )
