"""`ti-render compile`, which fills the kernel cache by rendering small scenes."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import ti_render as tr
from ti_render.apps.cli.options import BackendName, MethodName

_IMAGE_SIZE = (32, 24)


def compile_kernels(
    models: Annotated[
        list[Path] | None,
        typer.Argument(help="Compile only what these models need.", show_default=False),
    ] = None,
    methods: Annotated[
        list[MethodName] | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="raster (default), whitted, path or light. May be repeated.",
            case_sensitive=False,
        ),
    ] = None,
    backend: Annotated[
        BackendName | None,
        typer.Option(
            metavar="NAME",
            help="cpu, cuda, vulkan or metal. By default TI_RENDER_BACKEND, or auto.",
            case_sensitive=False,
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Processes. By default one per core, up to 4."),
    ] = None,
) -> None:
    """Fill the kernel cache ahead of time, as for a container image."""
    import multiprocessing  # deferred, like the others: every command imports this module
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool

    from ti_render.backend import kernel_cache

    backend_name = tr.init(backend and backend.value)
    cache_directory = kernel_cache.get_writable_directory()
    if cache_directory is None:
        raise tr.Error(
            "the kernel cache is disabled or cannot be written: check TI_OFFLINE_CACHE and "
            "TI_OFFLINE_CACHE_FILE_PATH"
        )
    sources: list[Path | int] = [*(models or range(len(list(_generate_scenes()))))]
    jobs = list(itertools.product(dict.fromkeys(methods or [MethodName.raster]), sources))
    worker_count = min(workers or min(os.cpu_count() or 1, 4), len(jobs))
    executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"))
    try:
        futures = [executor.submit(_render_job, backend_name, *job) for job in jobs]
        for number, future in enumerate(futures, 1):
            future.result()
            if sys.stderr.isatty():
                end = "\n" if number == len(jobs) else ""
                print(f"\r{number}/{len(jobs)} scenes", end=end, file=sys.stderr)
    except BrokenProcessPool:
        raise tr.Error("a compiler process crashed or was killed: try fewer --workers") from None
    finally:
        executor.shutdown(cancel_futures=True)
    print(f"kernels for {backend_name} are in {cache_directory}")


def _render_job(backend: str, method_name: MethodName, source: Path | int) -> None:
    """In a worker: render the model `source`, or the generated scene with that index."""
    import logging

    from ti_render.backend.types import ti

    logging.getLogger("ti_render").setLevel(logging.ERROR)  # each worker would announce a compile
    scene = tr.load(source) if isinstance(source, Path) else list(_generate_scenes())[source]
    tr.init(backend)
    method: tr.Raster | tr.Whitted | tr.PathTrace | tr.LightTrace
    if method_name is MethodName.raster:
        # Small images use the first method's kernels, and large ones the second's.
        for shadows, visibility in ("rays", "hybrid"), ("maps", "raster"):
            method = tr.Raster(ssaa=2, shadows=shadows, visibility=visibility)
            tr.render(scene, size=_IMAGE_SIZE, method=method)
        method = tr.Raster(shadows="maps", visibility="raster")
    else:
        tracers = {"whitted": tr.Whitted, "path": tr.PathTrace, "light": tr.LightTrace}
        method = tracers[method_name](samples=1)
    for outputs in ("color", "depth", ("color", "depth", "normal", "instance")):
        tr.render(scene, size=_IMAGE_SIZE, method=method, outputs=outputs)
    ti.reset()  # writes Taichi's cache, which a worker's exit would not


def _generate_scenes() -> Iterator["tr.Scene"]:
    """Yield a scene for each shading preset, without and with points."""
    texture = tr.Texture([[0.0, 1.0], [1.0, 0.0]])
    presets = [
        (tr.PhongMaterial(texture=texture), False, None),
        (tr.PhongMaterial(), True, None),
        (tr.PBRMaterial(), True, tr.Environment.studio()),
        (tr.PBRMaterial(transmission=1.0, thickness=1.0), True, tr.Environment.studio()),
    ]
    sphere = tr.shapes.sphere(segments=8)
    for has_points, (material, has_shadows, environment) in itertools.product(
        (False, True), presets
    ):
        scene = tr.Scene(environment=environment)
        scene.add(
            tr.Mesh(tr.Geometry(sphere.positions, sphere.triangles, uvs=sphere.uvs), material)
        )
        scene.add(tr.DirectionalLight(shadows=has_shadows))
        if has_points:
            scene.add(tr.Points(2 * sphere.positions))
        yield scene
