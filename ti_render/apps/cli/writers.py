"""Writers of a command's output: an image with its AOVs, or a video.

Each validates its options on construction, and everything else before it starts a backend. Modules
that only ray tracing or video needs are imported on first use.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ti_render as tr
from ti_render.apps.cli.options import VideoOptions
from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.imaging import write


class RenderSetup(NamedTuple):
    """The scene, camera and settings to render with."""

    scene: tr.Scene
    camera: tr.Camera
    is_auto_framed: bool
    renderer: "tr.Renderer"
    backend: str | None
    margin: float | None = None


def create_writer(
    path: Path, outputs: str | None, video_options: VideoOptions
) -> "ImageWriter | VideoFileWriter":
    """A `.webp` path is a video only if a video option is set."""
    if path.suffix.lower() == ".svg":
        raise tr.Error(f"{path}: for a vector drawing, use `ti-render draw`")
    shutter = validation.make_float_validator(0)(video_options.shutter or 0, "--shutter")
    has_video_options = (
        video_options.turntable
        or video_options.duration is not None
        or video_options.fps is not None
    )
    if not has_video_options and path.suffix.lower() not in (".gif", ".mp4"):
        return ImageWriter(path, outputs, shutter)
    if path.suffix.lower() in {*write.LDR_SAVE_OPTIONS, *write.RADIANCE_WRITERS} - {".webp"}:
        raise tr.Error(f"{path}: --turntable, --duration and --fps need .mp4, .gif or .webp")
    if outputs is not None:
        raise tr.Error("--outputs cannot be combined with a video")
    return VideoFileWriter(path, video_options, shutter)


class ImageWriter:
    def __init__(self, path: Path, outputs: str | None, shutter: float) -> None:
        from ti_render.film.frame import validate_output_names

        self._path, self._shutter = write.validate_image_path(path), shutter
        primary_output = "radiance" if write.needs_radiance(path) else "color"
        requested = [primary_output] if outputs is None else outputs.replace(",", " ").split()
        self._outputs = tuple(
            dict.fromkeys([primary_output, *validate_output_names(requested, "--outputs")])
        )
        if "objects" in self._outputs:
            raise tr.Error(
                "--outputs cannot include objects: `ti-render batch` writes those, as JSON"
            )
        if "flow" in self._outputs and not shutter:
            raise tr.Error("--outputs flow needs --shutter; or use `ti-render batch --frames`")
        self._array_paths = {name: path.with_suffix(f".{name}.npy") for name in self._outputs[1:]}

    def write(self, setup: RenderSetup, time: float = 0.0, clip: int | str = 0) -> None:
        if self._shutter and not setup.scene.animations:
            raise tr.Error("--shutter needs motion, but the scene has no animations")
        for path in (self._path, *self._array_paths.values()):  # the source files are now known
            write.require_writable(path)
        tr.init(setup.backend)
        if isinstance(setup.renderer.method, tr.Raster):
            self._save(setup.renderer.render(setup.scene, setup.camera, self._outputs))
        else:
            self._write_traced(setup, time, clip)

    def _write_traced(self, setup: RenderSetup, time: float, clip: int | str) -> None:
        from ti_render.apps.cli.progress import RenderProgress

        def apply_motion(shutter_time: float) -> None:
            setup.scene.pose(time + shutter_time * self._shutter, clip)

        motion = apply_motion if self._shutter else None
        accumulation = setup.renderer.accumulate(setup.scene, setup.camera, motion=motion)
        with RenderProgress(self._path) as progress:
            with progress.stop_on_interrupt():
                accumulation.finish(
                    lambda fraction: progress.update(fraction, accumulation.samples, "sample")
                )
            self._save(accumulation.frame(self._outputs))
            progress.exit_if_interrupted(accumulation.samples, "sample")

    def _save(self, frame: "tr.Frame") -> None:
        frame.save(self._path)
        if "color" in frame.outputs and _is_uniform_color(frame.color[..., :3]):
            message = f"{self._path} is all one colour: is the model in view, and lit?"
            warnings.warn(message, stacklevel=1)
        for name, path in self._array_paths.items():
            write.save_array(frame[name], path)


def _is_uniform_color(pixels: Array) -> bool:
    """A subsampled comparison rejects almost every image early."""
    return all((each == pixels[0, 0]).all() for each in (pixels[::16, ::16], pixels))


class VideoFileWriter:
    def __init__(self, path: Path, video_options: VideoOptions, shutter: float) -> None:
        from ti_render.apps.video import save

        self._fps = save.DEFAULT_FPS if video_options.fps is None else video_options.fps
        self._path = save.validate_video_path(path, self._fps)
        self._duration = validation.allow_none(validation.validate_positive)(
            video_options.duration, "--duration"
        )
        self._is_turntable, self._shutter = video_options.turntable, shutter

    def write(self, setup: RenderSetup, time: float = 0.0, clip: int | str = 0) -> None:
        from ti_render.apps.cli.progress import RenderProgress

        write.require_writable(self._path)  # the source files are now known
        is_animated = bool(setup.scene.animations)
        footage = tr.Footage(
            setup.scene,
            setup.camera,
            setup.renderer,
            turns=int(self._is_turntable or not is_animated),
            clip=clip if is_animated else None,
            start=time,
            duration=self._duration,
            fps=self._fps,
            shutter=self._shutter,
            fit=setup.is_auto_framed,
            margin=setup.margin if setup.is_auto_framed else None,
        )
        tr.init(setup.backend)
        frame_count = 0

        def render_frames(progress: RenderProgress) -> Iterator["tr.Frame"]:
            nonlocal frame_count

            def report_progress(fraction: float) -> None:
                progress.update((frame_count + fraction) / len(footage), frame_count, "frame")

            with progress.stop_on_interrupt():
                while frame_count < len(footage):
                    yield footage.frame(frame_count, report_progress)
                    frame_count += 1
                    report_progress(0)

        with RenderProgress(self._path) as progress:
            tr.save_video(render_frames(progress), self._path, self._fps)
            progress.exit_if_interrupted(frame_count, "frame")
