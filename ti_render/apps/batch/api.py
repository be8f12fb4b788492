"""`tr.batch` and its argument validation. The other modules are imported on the first call."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.scene.axes import UpAxis, validate_up_axis
from ti_render.scene.scene import Scene

if TYPE_CHECKING:
    from ti_render.apps.batch.job import Views
    from ti_render.apps.batch.report import BatchReport
    from ti_render.rendering.settings import Method

FORMATS = ("png", "jpg", "webp", "npz", "exr")
_MAX_FRAME_COUNT = 1_000_000


def batch(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    views: "Views" = 1,
    azimuth: float | None = None,
    elevation: float | None = None,
    fov: float | None = None,
    margin: float | None = None,
    frames: Iterable[int] | None = None,
    fps: float = 30.0,
    clip: int | str = 0,
    size: Size | None = None,
    method: "Method | None" = None,
    tonemap: str = "none",
    exposure: float | None = None,
    outputs: Iterable[str] = ("color",),
    format: str = "png",
    depth_scale: float | None = None,
    previews: bool = False,
    thumbnails: bool = False,
    contact_sheet: bool = False,
    up: UpAxis | None = None,
    root: str | os.PathLike[str] | None = None,
    prepare: Callable[[Scene], object] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    backend: str | None = None,
    time_limit: float | None = None,
    redo: bool = False,
    progress: bool = True,
) -> "BatchReport":
    """Render views of many models, into one directory each under `output`.

    A rerun renders only what is missing or stale. A file that is invalid, crashes its worker or
    times out does not stop the others: see the report's `failures`.

    Args:
        files: Models, or directories to search for them.
        views: The number of cameras to space around each model; or the cameras; or a function
            of the scene and the size that returns them. One view frames the whole model; with
            `frames`, it is the file's first camera, if there is one.
        azimuth, elevation, fov: In degrees, of the first such camera, as in `framing_camera`.
        margin: The fraction of the image that such cameras leave free on each side.
        frames: Animation frame indices: frame n is `clip` after `n / fps` seconds.
        size, method, tonemap, exposure, outputs: As in `render`.
        format: `png`, `jpg` or `webp` for `color`, with other outputs beside it as `.npy`; or
            `npz` or `exr`, for one file per view.
        depth_scale: Write depth as a 16-bit PNG, in place of `.npy`: 1000 for millimetres.
        previews: Also write a preview image of each output other than `color`.
        thumbnails: Also copy each model's first image into `thumbnails/`, named after the model.
        contact_sheet: Also write labelled grids of those images into `contact_sheet/`.
        up, root: As in `load`.
        prepare: Called with each scene once it is loaded, to light, label or otherwise edit it.
        workers: Local processes. By default one for each core, up to 8.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to use instead.
        backend: The workers' backend. By default their `TI_RENDER_BACKEND`, or else `auto`.
        time_limit: Timeout in seconds per file or frame, excluding start-up and compilation.
        redo: Render even up-to-date outputs.
        progress: Show a progress bar on standard error.

    Raises:
        Error: An argument is invalid, another batch is writing to `output`, it holds a
            `report.json` that no batch wrote, or the workers or the cluster cannot be used.
    """
    import secrets

    import cloudpickle

    from ti_render.apps.batch import cluster, discovery, runner
    from ti_render.apps.batch.fingerprint import compute_fingerprint
    from ti_render.apps.batch.job import BatchJob, SerializedJob
    from ti_render.backend.runtime import BACKENDS
    from ti_render.film.frame import validate_output_names
    from ti_render.imaging import exr
    from ti_render.rendering.renderer import Renderer
    from ti_render.scene.cameras.framing import convert_margin_to_fill

    validate_azimuth = validation.make_float_validator()
    validate_elevation = validation.make_float_validator(-90, 90)
    validate_fov = validation.make_float_validator(0, 180, strict=True)
    validate_clip_index = validation.make_int_validator(-(2**31))
    validate_backend = validation.make_choice_validator("auto", *BACKENDS)
    validate_time_limit = validation.make_float_validator(0, 1e6, strict=True)
    angles = {
        "azimuth": validation.allow_none(validate_azimuth)(azimuth, "azimuth"),
        "elevation": validation.allow_none(validate_elevation)(elevation, "elevation"),
        "fov": validation.allow_none(validate_fov)(fov, "fov"),
        "margin": margin,
    }
    convert_margin_to_fill(margin)
    overviews = [
        name
        for name, is_requested in {"thumbnails": thumbnails, "contact_sheet": contact_sheet}.items()
        if validation.validate_bool(is_requested, name)
    ]
    job = BatchJob(
        renderer=Renderer(size, method, tonemap, exposure),
        views=_validate_views(views),
        framing_options={name: degrees for name, degrees in angles.items() if degrees is not None},
        outputs=tuple(dict.fromkeys(validate_output_names(outputs, "outputs"))),
        format=validation.make_choice_validator(*FORMATS)(format, "format"),
        depth_scale=validation.allow_none(validation.validate_positive)(depth_scale, "depth_scale"),
        previews=validation.validate_bool(previews, "previews"),
        load_options={
            "up": validation.allow_none(validate_up_axis)(up, "up"),
            "root": validation.allow_none(discovery.to_absolute_path)(root, "root"),
        },
        clip=clip if isinstance(clip, str) else validate_clip_index(clip, "clip"),
        fps=validation.validate_positive(fps, "fps"),
        prepare=validation.allow_none(validation.validate_callable)(prepare, "prepare"),
    )
    if margin is not None and not isinstance(job.views, int):
        raise Error("margin cannot be combined with custom cameras in views")
    if overviews and ("color" not in job.outputs or format in ("npz", "exr")):
        raise Error(
            f"{overviews[0]} needs color among the outputs, and a format of png, jpg or webp"
        )
    if job.framing_options and not isinstance(job.views, int):
        raise Error("azimuth, elevation and fov cannot be combined with custom cameras in views")
    if depth_scale is not None and ("depth" not in job.outputs or format in ("npz", "exr")):
        raise Error("depth_scale needs depth among the outputs, and a format of png, jpg or webp")
    if "flow" in job.outputs and frames is None:
        raise Error("flow needs frames: it is the motion from each frame to the next")
    if root is not None and not job.load_options["root"].is_dir():
        raise Error(f"root must be an existing directory, not {root}")
    if format == "exr":
        exr.import_openexr()
    if scheduler is not None:
        if workers is not None:
            raise Error(f"workers={workers} cannot be combined with a scheduler, which has its own")
        cluster.import_distributed()
    try:
        pickled_job = cloudpickle.dumps(job)
    except Exception as cause:  # the user's objects may raise anything
        raise Error(f"prepare and views must be picklable: {cause}") from cause
    model_paths = discovery.find_models(files)
    serialized_job = SerializedJob(
        pickled_job,
        compute_fingerprint((sys.modules["ti_render"].__version__, job)),
        discovery.to_absolute_path(output, "output"),
        validation.allow_none(validate_backend)(backend, "backend"),
        validation.allow_none(validate_time_limit)(time_limit, "time_limit"),
        run_id=secrets.token_hex(8),
    )
    return runner.run_batch(
        serialized_job,
        model_paths,
        _validate_frames(frames),
        workers=validation.allow_none(validation.make_int_validator(1, 1024))(workers, "workers"),
        overviews=overviews,
        image_name=f"view_000.{job.format}",
        scheduler=scheduler,
        redo=validation.validate_bool(redo, "redo"),
        progress=validation.validate_bool(progress, "progress"),
    )


def _validate_views(value: Any) -> "Views":
    from ti_render.apps.batch.cameras import MAX_VIEW_COUNT, validate_camera_list

    if callable(value):
        return validation.validate_callable(value, "views")
    if isinstance(value, Iterable) and not isinstance(value, str):
        return validate_camera_list(
            validation.validate_bounded_list(value, "views", MAX_VIEW_COUNT), "views"
        )
    return validation.make_int_validator(1, MAX_VIEW_COUNT)(value, "views")


def _validate_frames(value: Any) -> list[int | None]:
    if value is None:
        return [None]
    is_iterable = isinstance(value, Iterable)
    values = (
        validation.validate_bounded_list(value, "frames", _MAX_FRAME_COUNT) if is_iterable else []
    )
    indices = [validation.make_int_validator(0)(each, "each of frames") for each in values]
    if not indices:
        raise Error(f"frames must be one or more numbers, such as range(48), not {value!r}")
    return list(dict.fromkeys(indices))
