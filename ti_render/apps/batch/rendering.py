"""Executes one task: loads a model, renders its views and writes them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ti_render.apps.batch import output_files, records
from ti_render.apps.batch.cameras import create_cameras, get_camera_state
from ti_render.apps.batch.dependencies import DependencyTracker
from ti_render.apps.batch.job import BatchJob, SerializedJob, Task, get_relative_directory
from ti_render.apps.batch.manifest import (
    CAMERAS_FORMAT,
    CAMERAS_NAME,
    Manifest,
    format_preview_name,
)
from ti_render.apps.batch.signatures import SignatureCache, compute_signature
from ti_render.core.errors import AssetWarning
from ti_render.film.frame import Frame
from ti_render.imaging import write
from ti_render.io import files
from ti_render.io.load import load
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.rendering.renderer import Renderer
from ti_render.scene.cameras.description import describe_camera
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

CAMERAS_VERSION = 1


def render_task(
    job: BatchJob,
    serialized_job: SerializedJob,
    task: Task,
    tracker: DependencyTracker,
    signatures: SignatureCache,
    on_frame_done: Callable[[], None],
) -> list[str]:
    """Return the messages of the model's `AssetWarning`s."""
    inputs = {task.model_path: compute_signature(task.model_path)}
    with warnings.catch_warnings(record=True) as caught, files.record_input_files() as loaded_files:
        warnings.simplefilter("always", AssetWarning)
        scene = load(task.model_path, **job.load_options)
        with tracker.record_reads():
            file_camera = get_camera_state(scene)
            if job.prepare is not None:
                job.prepare(scene)
            get_automatic_lighting(scene)  # metered at rest, whichever frames this task renders
            cameras = create_cameras(scene, job, task.frames != (None,), file_camera)
    warning_messages = [str(each.message) for each in caught if each.category is AssetWarning]
    for path, size_and_mtime in loaded_files.items():
        if path not in inputs:
            inputs[path] = signatures.compute_for_reference(path, size_and_mtime)
    manifest = Manifest(
        serialized_job.fingerprint, inputs, tracker.collect_signatures(), warnings=warning_messages
    )
    for frame_index in task.frames:
        time = None if frame_index is None else frame_index / job.fps
        if time is not None:
            scene.pose(time, job.clip)
        directory = serialized_job.output_directory / get_relative_directory(
            task.model_path, frame_index
        )
        with output_files.stage_outputs(directory, manifest) as staging_directory:
            document = {
                "format": CAMERAS_FORMAT,
                "version": CAMERAS_VERSION,
                "source": str(task.model_path),
                "frame": frame_index,
                "time": time,
                "depth_scale": job.depth_scale,
                "views": _write_views(job, scene, cameras, time, staging_directory),
            }
            records.write_json(document, staging_directory / CAMERAS_NAME)
        on_frame_done()
    return warning_messages


def _write_views(
    job: BatchJob, scene: Scene, cameras: Sequence[Camera], time: float | None, directory: Path
) -> list[dict[str, Any]]:
    """Return the `views` list of `cameras.json`."""
    descriptions = []
    for index, frame in enumerate(_render_views(job, scene, cameras, time)):
        file_names = _save_view(frame, job, directory, f"view_{index:03}")
        descriptions.append({"files": file_names, **describe_camera(cameras[index], frame.size)})
        if "objects" in job.outputs:
            descriptions[-1]["objects"] = _describe_objects(frame)
    return descriptions


def _render_views(
    job: BatchJob, scene: Scene, cameras: Sequence[Camera], time: float | None
) -> Iterator[Frame]:
    def apply_motion(frame_fraction: float) -> None:
        scene.pose((time or 0) + frame_fraction / job.fps, job.clip)

    static_outputs = [name for name in job.outputs if name != "flow"]
    for camera in cameras:
        frame = job.renderer.render(scene, camera, static_outputs or "depth")
        if "flow" in job.outputs:  # separately, or a ray tracer would add motion blur
            flow = Renderer(frame.size).render(scene, camera, "flow", motion=apply_motion).flow
            arrays = {name: frame[name] for name in frame.outputs if name in static_outputs}
            objects = frame.objects if "objects" in static_outputs else None
            frame = Frame({**arrays, "flow": flow}, frame.size, objects)
        yield frame


def _describe_objects(frame: Frame) -> list[dict[str, Any]]:
    attributes = ("instance", "label", "whole_box", "visible_box", "visible_fraction", "truncation")
    return [{name: getattr(each, name) for name in attributes} for each in frame.objects]


def _save_view(frame: Frame, job: BatchJob, directory: Path, view_name: str) -> dict[str, str]:
    """Return the name of the file that holds each output."""
    if job.format in ("npz", "exr"):
        file_names = dict.fromkeys(frame.outputs, f"{view_name}.{job.format}")
        frame.save_outputs(directory / f"{view_name}.{job.format}")
    else:
        file_names = {}
        for output in frame.outputs:
            if output == "color":
                file_names[output] = f"{view_name}.{job.format}"
                frame.save(directory / file_names[output])
            elif output == "depth" and job.depth_scale is not None:
                file_names[output] = f"{view_name}.depth.png"
                frame.save_depth(directory / file_names[output], job.depth_scale)
            else:
                file_names[output] = f"{view_name}.{output}.npy"
                write.save_array(frame[output], directory / file_names[output])
    for output in frame.outputs if job.previews else ():
        if output != "color":
            frame.preview(output).save(directory / format_preview_name(view_name, output))
    return file_names
