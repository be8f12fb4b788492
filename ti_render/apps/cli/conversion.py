"""Converts options into the library's objects, without starting a backend or compiling."""

import re
from pathlib import Path
from typing import Any

import ti_render as tr
from ti_render.apps.cli.options import EnvironmentOptions, LoadOptions, MethodName, RenderOptions
from ti_render.core import validation
from ti_render.core.color import validate_rgb

_METHODS_BY_OPTION = {
    **dict.fromkeys(["msaa", "ssaa", "ambient_occlusion", "wireframe", "wire_width"], ("raster",)),
    **dict.fromkeys(["bounces", "seconds", "shutter"], ("whitted", "path", "light")),
    **dict.fromkeys(["aperture", "focus", "filter"], ("whitted", "path")),
    **dict.fromkeys(["seed", "denoise"], ("path", "light")),
    "clamp": ("path",),
    "bloom": ("raster", "whitted", "path", "light"),
}


def load_model(model: Path, load_options: LoadOptions) -> tr.Scene:
    """Load `model`, and pose it if `--time` or `--clip` is set."""
    up: Any = None if load_options.up is None else load_options.up.value
    scene_key, variant = map(parse_index_or_name, (load_options.scene, load_options.variant))
    scene = tr.load(model, up, load_options.root, scene=scene_key, variant=variant)
    if load_options.time is not None or load_options.clip is not None:
        scene.pose(*parse_time_and_clip(load_options))
    return scene


def parse_time_and_clip(load_options: LoadOptions) -> tuple[float, int | str]:
    time = validation.make_float_validator()(load_options.time or 0, "--time")
    return time, parse_index_or_name(load_options.clip) or 0


def apply_environment_options(scene: tr.Scene, environment_options: EnvironmentOptions) -> None:
    """Set the scene's environment and background, and add the ground plane."""
    if environment_options.environment is not None:
        scene.environment = _load_environment(environment_options.environment)
        if isinstance(scene.background, tr.Environment):
            scene.background = scene.environment
    if (factor := environment_options.environment_intensity) is not None:
        name = "--environment-intensity"
        _require_environment(name, scene).intensity *= validation.make_float_validator(0)(
            factor, name
        )
    if (degrees := environment_options.environment_rotation) is not None:
        name = "--environment-rotation"
        _require_environment(name, scene).degrees += validation.make_float_validator()(
            degrees, name
        )
    if environment_options.background == "environment":
        scene.background = _require_environment("--background environment", scene)
    elif environment_options.background == "none":
        scene.background = None
    elif environment_options.background is not None:
        scene.background = parse_color(
            environment_options.background, "--background", ", environment or none"
        )
    if environment_options.ground:
        scene.add_ground()


def create_renderer(render_options: RenderOptions) -> "tr.Renderer":
    from ti_render.lighting.exposure import validate_exposure  # deferred, to keep start-up short

    size = parse_image_size(render_options.size)
    exposure = validate_exposure(render_options.exposure, "--exposure")
    return tr.Renderer(
        size, create_method(render_options), render_options.tonemap.lower(), exposure
    )


def create_method(render_options: RenderOptions) -> "tr.Raster | tr.Whitted | tr.PathTrace":
    """Return the method that `--method` names, configured by its options."""
    method_options = _collect_method_options(render_options)
    if render_options.method is MethodName.raster:
        if render_options.samples is not None:
            if render_options.msaa is not None:
                raise tr.Error("--msaa is the same as --samples: give only one")
            method_options["msaa"] = render_options.samples
        if render_options.wireframe is not None:
            method_options["wireframe"] = parse_color(render_options.wireframe, "--wireframe")
        return tr.Raster(**method_options)

    from ti_render.trace.method import MAX_SAMPLES  # deferred: it imports Taichi

    if render_options.samples is not None or render_options.seconds is not None:
        method_options["samples"] = (
            MAX_SAMPLES if render_options.samples is None else render_options.samples
        )
    if render_options.method is MethodName.whitted:
        return tr.Whitted(**method_options)
    return (tr.PathTrace if render_options.method is MethodName.path else tr.LightTrace)(
        **method_options
    )


def check_method_options(method_name: MethodName, *groups: object) -> None:
    """Raise `Error` for an option that `method_name` would ignore."""
    for name in _collect_method_options(*groups):
        if method_name.value not in (methods := _METHODS_BY_OPTION[name]):
            option, required = name.replace("_", "-"), " or ".join(methods)
            raise tr.Error(f"--{option} needs --method {required}, not {method_name.value}")


def _collect_method_options(*groups: object) -> dict[str, Any]:
    """Return the method-specific options that are set in `groups`."""
    return {
        name: value
        for group in groups
        for name, value in vars(group).items()
        if name in _METHODS_BY_OPTION and value is not None and value is not False
    }


def _load_environment(source: str) -> tr.Environment:
    if source == "studio":
        return tr.Environment.studio()
    if source == "sky":
        return tr.Environment.sky()
    if not Path(source).suffix:
        raise tr.Error(f"--environment must be studio, sky or an image file, not {source!r}")
    return tr.Environment(source)


def _require_environment(option: str, scene: tr.Scene) -> tr.Environment:
    if scene.environment is None:
        raise tr.Error(f"{option} needs --environment: studio, sky or an image file")
    return scene.environment


def parse_color(text: str, name: str, alternatives: str = "") -> validation.Array:
    """The # is optional, since an unquoted one starts a comment in a shell."""
    if not re.fullmatch("#?[0-9a-fA-F]{6}", text):
        raise tr.Error(f"{name} must be '#rrggbb'{alternatives}, not {text!r}")
    return validate_rgb(f"#{text[-6:]}", name)


def parse_index_or_name(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else text


def parse_image_size(text: str | None) -> validation.Size | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})\s*", text)
    if match is None:
        raise tr.Error(f"--size must be WIDTHxHEIGHT, such as 640x480, not {text!r}")
    return validation.validate_image_size((int(match[1]), int(match[2])), "--size")
