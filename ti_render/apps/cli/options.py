"""The commands' arguments, in shared groups. Each field of a group is one option."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class BackendName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    vulkan = "vulkan"
    metal = "metal"


class UpAxis(StrEnum):
    x = "x"
    y = "y"
    z = "z"
    negative_x = "-x"
    negative_y = "-y"
    negative_z = "-z"


class MethodName(StrEnum):
    raster = "raster"
    whitted = "whitted"
    path = "path"
    light = "light"


def make_option_factory(title: str) -> Callable[..., Any]:
    """Return a factory of options that `--help` lists under `title`."""

    def make_option(metavar: str | None, help: str, *names: str) -> Any:
        return typer.Option(
            *names,
            metavar=metavar,
            help=help,
            rich_help_panel=title,
            case_sensitive=False,
            show_default=False,
        )

    return make_option


_model_option, _camera_option, _environment_option = (
    make_option_factory("Model"),
    make_option_factory("Camera"),
    make_option_factory("Environment and background"),
)
_render_option, _raster_option = (
    make_option_factory("Rendering"),
    make_option_factory("Rasterizing"),
)
_tracing_option, _video_option = (
    make_option_factory("Ray tracing"),
    make_option_factory("Video and motion"),
)

ModelArgument = Annotated[
    Path,
    typer.Argument(
        help="A glTF, GLB, OBJ, PLY, STL, OFF or XYZ file; with extras, also FBX, USD, USDZ, 3MF, "
        "COLLADA, DXF and others.",
        show_default=False,
    ),
]
OUTPUT_OPTION = typer.Option(
    "--output",
    "-o",
    help="The image to write: .png, .jpg or .webp, or linear radiance as .exr or .hdr. "
    "Or the video: .mp4, .gif or .webp.",
    show_default=False,
)
OutputsOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help="Arrays to write beside the image, as out.depth.npy and so on. Any of color, "
        "radiance, depth, distance, label, instance, triangle, barycentric, position, normal, "
        "albedo and uv, with commas; and flow, with --shutter.",
    ),
]


@dataclass
class LoadOptions:
    up: Annotated[UpAxis | None, _model_option(None, "The up axis: y, or z for STL.")] = None
    root: Annotated[
        Path | None,
        _model_option("DIRECTORY", "Also let the model read materials and textures here."),
    ] = None
    scene: Annotated[
        str | None, _model_option("N|NAME", "A glTF scene other than the default.")
    ] = None
    variant: Annotated[str | None, _model_option("N|NAME", "A glTF material variant.")] = None
    time: Annotated[float | None, _model_option("SECONDS", "Pose the animation at this time.")] = (
        None
    )
    clip: Annotated[
        str | None, _model_option("N|NAME", "The animation. By default, the first.")
    ] = None


@dataclass
class CameraOptions:
    camera: Annotated[
        str | None,
        _camera_option(
            "N|auto",
            "One of the file's cameras, from 0, or auto to frame the model. By default the first, "
            "if there is one.",
        ),
    ] = None
    azimuth: Annotated[
        float | None,
        _camera_option("DEGREES", "Frame the model from this angle about its up axis (35)."),
    ] = None
    elevation: Annotated[
        float | None,
        _camera_option("DEGREES", "Frame the model from this angle above the horizon (20)."),
    ] = None
    eye: Annotated[str | None, _camera_option("X,Y,Z", "The camera's position.")] = None
    target: Annotated[
        str | None, _camera_option("X,Y,Z", "Look at this point. By default, the model's centre.")
    ] = None
    fov: Annotated[float | None, _camera_option("DEGREES", "The vertical field of view.")] = None
    margin: Annotated[
        float | None,
        _camera_option(
            "FRACTION", "Frame the model with this much of the image free on each side."
        ),
    ] = None
    orthographic: Annotated[
        bool, _camera_option(None, "Use an orthographic projection.", "--orthographic")
    ] = False
    projection: Annotated[
        str | None,
        _camera_option(
            "NAME",
            "front, back, left, right, top, bottom, isometric, dimetric, trimetric, cavalier, "
            "cabinet, one-point, two-point or three-point.",
        ),
    ] = None
    aperture: Annotated[
        float | None,
        _camera_option("DIAMETER", "The lens diameter in model units, for depth of field."),
    ] = None
    focus: Annotated[
        float | None, _camera_option("DEPTH", "The focus distance. By default, that of the target.")
    ] = None


@dataclass
class EnvironmentOptions:
    environment: Annotated[
        str | None,
        _environment_option(
            "FILE|studio|sky", "Image-based lighting. A file is an equirectangular image."
        ),
    ] = None
    environment_intensity: Annotated[
        float | None, _environment_option("FACTOR", "Multiplies the environment's radiance.")
    ] = None
    environment_rotation: Annotated[
        float | None, _environment_option("DEGREES", "Rotates the environment about the up axis.")
    ] = None
    background: Annotated[
        str | None,
        _environment_option(
            "COLOUR", "'#rrggbb', environment, or none (transparent, a model's default)."
        ),
    ] = None
    ground: Annotated[
        bool, _environment_option(None, "Add a shadow catcher under the model.", "--ground")
    ] = False


@dataclass
class RenderOptions:
    size: Annotated[str | None, _render_option("WxH", "In pixels, such as 640x480.")] = None
    method: Annotated[
        MethodName, _render_option("NAME", "raster (default), whitted, path or light.")
    ] = MethodName.raster
    samples: Annotated[
        int | None,
        _render_option("N", "Per pixel. raster: 1, 2, 4 (default) or 8. whitted: 4. Else 64."),
    ] = None
    tonemap: Annotated[str, _render_option("NAME", "neutral, aces, reinhard or none.")] = "none"
    exposure: Annotated[
        float | None, _render_option("STOPS", "Each stop doubles the brightness (automatic).")
    ] = None
    bloom: Annotated[
        float | None,
        _render_option("FRACTION", "Scatter this much of the light above white, such as 0.3."),
    ] = None
    backend: Annotated[
        BackendName | None,
        _render_option(
            "NAME", "cpu, cuda, vulkan or metal. By default TI_RENDER_BACKEND, or auto."
        ),
    ] = None
    msaa: Annotated[int | None, _raster_option("N", "The same as --samples.")] = None
    ssaa: Annotated[
        int | None, _raster_option("N", "The supersampling factor along each axis.")
    ] = None
    ambient_occlusion: Annotated[
        bool,
        _raster_option(
            None, "Darken occluded ambient and environment light.", "--ambient-occlusion", "--ao"
        ),
    ] = False
    wireframe: Annotated[
        str | None, _raster_option("COLOUR", "Draw the triangles' edges in this '#rrggbb'.")
    ] = None
    wire_width: Annotated[
        float | None, _raster_option("PIXELS", "The wireframe's line width (1).")
    ] = None
    bounces: Annotated[
        int | None, _tracing_option("N", "The maximum path depth. whitted: 8. Else no limit.")
    ] = None
    filter: Annotated[
        str | None,
        _tracing_option("NAME", "The pixel filter: box (default), tent, gaussian or mitchell."),
    ] = None
    seconds: Annotated[
        float | None,
        _tracing_option(
            "SECONDS", "Accumulate samples for about this long per image.", "--seconds"
        ),
    ] = None
    seed: Annotated[int | None, _tracing_option("N", "path, light: the random seed (0).")] = None
    denoise: Annotated[bool, _tracing_option(None, "path, light: remove noise.", "--denoise")] = (
        False
    )
    clamp: Annotated[
        float | None, _tracing_option("RADIANCE", "path: clamp fireflies to this radiance.")
    ] = None


@dataclass
class VideoOptions:
    turntable: Annotated[
        bool,
        _video_option(None, "Orbit the model once. The default for a static model.", "--turntable"),
    ] = False
    duration: Annotated[
        float | None, _video_option("SECONDS", "By default the animation's, or about 4 for a turn.")
    ] = None
    fps: Annotated[float | None, _video_option("N", "Frames per second (25).")] = None
    shutter: Annotated[
        float | None, _video_option("SECONDS", "Ray tracing: the exposure time, for motion blur.")
    ] = None


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each dataclass parameter's fields to Typer as options, and rebuild it on a call."""
    signature = inspect.signature(command)
    parameters = dict(signature.parameters)
    groups = {
        name: parameters.pop(name).annotation
        for name, parameter in signature.parameters.items()
        if is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    for group_fields in fields.values():
        parameters.update(group_fields)

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat_parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters.values()]
    wrapper.__signature__ = signature.replace(parameters=flat_parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in flat_parameters}
    return wrapper
