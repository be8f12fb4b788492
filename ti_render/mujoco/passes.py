"""Renders snapshots into the images that `mujoco.Renderer` returns."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.io.mjcf.assets import ModelAssets
from ti_render.io.mjcf.structs import mujoco
from ti_render.mujoco import cameras, overlays, snapshots
from ti_render.mujoco.pass_scenes import (
    PassKind,
    PassScene,
    RenderFlags,
)
from ti_render.mujoco.snapshots import Snapshots
from ti_render.raster.method import Raster
from ti_render.rendering.renderer import Renderer
from ti_render.scene.views.arrays import ViewArray, get_array_module

type Mode = Literal["color", "depth", "segmentation"]

_MAX_CACHED_SCENES = 12
_MAX_CHUNK_PIXELS = 1 << 22  # bounds the memory of intermediate images
_MIN_CELL_SIZE = 2e-4  # in model extents; a finer grid removes few triangles
_REFLECTION_CELL_FACTOR, _REFLECTION_MSAA = 2, 2  # a reflection is faint


class _Layout(NamedTuple):
    key: bytes  # from `group_by_layout`
    cell_size: float


class ImageRequest(NamedTuple):
    mode: Mode
    size: Size
    flags: RenderFlags
    font_scale: int
    tensors: bool = False


class PassRenderer:
    """Holds a model's converted assets, and the scenes of the layouts that it drew last."""

    def __init__(self, model: Any, mesh_tolerance: float) -> None:
        self._assets, self._mesh_tolerance = ModelAssets(model), mesh_tolerance
        self._scenes: OrderedDict[object, PassScene] = OrderedDict()
        msaa = min(1 << (max(model.vis.quality.offsamples, 1) - 1).bit_length(), 8)
        self._renderer = Renderer(method=Raster(msaa, shadows="rays"), exposure=0)
        self._reflection_renderer = Renderer(method=Raster(min(msaa, _REFLECTION_MSAA)), exposure=0)

    def render_groups(
        self, groups: Iterable[tuple[Sequence[int], Snapshots]], count: int, request: ImageRequest
    ) -> ViewArray:
        """Return `count` images. Each of `groups` has the indices at which its images belong."""
        images: ViewArray = None
        chunk_size = max(_MAX_CHUNK_PIXELS // (request.size[0] * request.size[1]), 1)
        for indices, states in groups:
            snapshots.check_poses(states, indices)
            cell_sizes = self._choose_cell_sizes(states, request)
            for key, rows in snapshots.group_by_layout(states, cell_sizes).items():
                layout = _Layout(key, float(cell_sizes[rows[0]]))
                for start in range(0, len(rows), chunk_size):
                    chunk = rows[start : start + chunk_size]
                    part = self._render_chunk(layout, states.select(chunk), request)
                    if len(chunk) == count:
                        return part
                    if images is None:
                        shape, module = (count, *part.shape[1:]), get_array_module(part)
                        images = module.empty(shape, dtype=part.dtype, device=part.device)
                    images[[indices[row] for row in chunk]] = part
        return images

    def _choose_cell_sizes(self, states: Snapshots, request: ImageRequest) -> Array:
        """Return each state's grid size for simplifying meshes: a power of two, or 0 for none.

        A cell covers at most `mesh_tolerance` pixels, on the nearest dense mesh.
        """
        is_dense, rows = self._assets.is_dense_mesh(states.geoms), states.cameras
        is_shaded = request.mode == "color" and not (request.flags.segment or request.flags.depth)
        if not (is_shaded and self._mesh_tolerance and is_dense.any()):
            return np.zeros(len(rows))
        offsets, radii = states.positions - rows["pos"][:, None], states.geoms["modelrbound"]
        depths = (offsets @ rows["forward"][..., None])[..., 0]
        nearest = np.where(radii > 0, depths - radii, 0)  # a user's geom has no radius
        depth = nearest.min(axis=1, where=is_dense & (depths + radii > 0), initial=np.inf)
        depth = np.minimum(depth, rows["frustum_far"])
        sizes = cameras.compute_pixel_sizes(rows, depth, request.size) * self._mesh_tolerance
        cell_sizes: Array = np.ldexp(0.5, np.frexp(sizes)[1])
        cell_sizes[cell_sizes < _MIN_CELL_SIZE * self._assets.model.stat.extent] = 0
        return cell_sizes

    def _render_chunk(self, layout: _Layout, states: Snapshots, request: ImageRequest) -> ViewArray:
        flags = request.flags

        def render_pass(kind: PassKind, output: str) -> ViewArray:
            scene = self._get_scene(layout, states, kind, flags)
            renderer = self._reflection_renderer if kind == PassKind.REFLECTION else self._renderer
            return scene.render(renderer, states, request.size, output, request.tensors)

        geoms = states.geoms[0]
        if request.mode == "segmentation":
            ids = np.column_stack([geoms["objid"], geoms["objtype"]])
            return _look_up_labels(render_pass(PassKind.IDS, "label"), ids, -1)
        if request.mode == "depth" or flags.depth:
            depth = render_pass(PassKind.IDS, "depth")
            far = float(states.cameras["frustum_far"][0])
            depth = _flip_rows(depth)
            depth = get_array_module(depth).where(depth > 0, depth, far)
            return depth if request.mode == "depth" else _visualize_depth(depth, states.cameras[0])
        if flags.segment:
            colors = _compute_segment_colors(geoms["segid"], flags.idcolor)
            return _look_up_labels(render_pass(PassKind.IDS, "label"), colors, 0)

        rgba = render_pass(PassKind.IMAGE, "color")
        if self._get_scene(layout, states, PassKind.IMAGE, flags).mirror is not None:
            _add_reflection(rgba, render_pass(PassKind.REFLECTION, "color"))
        images = _drop_alpha(_flip_rows(rgba))
        overlays.draw_labels(images, states, request.font_scale)
        return images

    def _get_scene(
        self, layout: _Layout, states: Snapshots, kind: PassKind, flags: RenderFlags
    ) -> PassScene:
        key = layout, kind, flags
        cell_size = layout.cell_size * (
            _REFLECTION_CELL_FACTOR if kind == PassKind.REFLECTION else 1
        )
        scene = self._scenes.pop(key, None) or PassScene(
            self._assets, states, kind, flags, cell_size
        )
        self._scenes[key] = scene
        if len(self._scenes) > _MAX_CACHED_SCENES:
            self._scenes.popitem(last=False)
        return scene


def _flip_rows(images: ViewArray) -> ViewArray:
    return get_array_module(images).flip(images, (1,))


def _add_reflection(rgba: ViewArray, reflection: ViewArray) -> None:
    """Add `reflection` to `rgba` in place, weighted by the alpha of `rgba`, with saturation."""
    module = get_array_module(rgba)
    pixels, reflected = (each.reshape(-1).view(module.int32) for each in (rgba, reflection))
    (indices,) = module.where(reflected != 0)  # a reflection is black in most pixels
    colors, additions = (
        each[indices].view(module.uint8).reshape(-1, 4) for each in (pixels, reflected)
    )
    additions = module.asarray(additions * (colors[:, 3:] / 255) + 0.5, dtype=module.uint8)
    sums = colors + module.minimum(additions, ~colors)
    pixels[indices] = sums.reshape(-1).view(module.int32)


def _drop_alpha(rgba: ViewArray) -> ViewArray:
    module = get_array_module(rgba)
    rgb = module.empty((*rgba.shape[:-1], 3), dtype=rgba.dtype, device=rgba.device)
    for channel in range(3):  # NumPy is slow along a short axis
        rgb[..., channel] = rgba[..., channel]
    return rgb


def _quantize(colors: ViewArray) -> ViewArray:
    """Convert non-negative display values to uint8. `colors` is overwritten."""
    module = get_array_module(colors)
    colors *= 255
    colors += 0.5
    return module.asarray(module.clip(colors, None, 255, out=colors), dtype=module.uint8)


def _look_up_labels(labels: ViewArray, values: Array, background: int) -> ViewArray:
    """Return the row of NxC `values` for each pixel's geom, with the top row first."""
    blank = np.full((1, values.shape[1]), background, values.dtype)
    table = np.concatenate([values, blank])  # the background's label, -1, is the last row
    module = get_array_module(labels)
    return module.asarray(table, device=labels.device)[_flip_rows(labels)]


def _compute_segment_colors(segment_ids: Array, encodes_id: bool) -> Array:
    if encodes_id:
        return np.asarray((segment_ids[:, None] + 1) >> (0, 8, 16) & 255).astype(np.uint8)
    samples = [
        [mujoco.mju_Halton(index + 10, base) for base in (2, 3, 5)]
        for index in segment_ids.tolist()
    ]
    return np.asarray(_quantize(0.1 + 0.8 * np.reshape(samples, (-1, 3))))


def _visualize_depth(depth: ViewArray, camera: Any) -> ViewArray:
    """Return OpenGL's reversed depth buffer as a grey image."""
    near, far = float(camera["frustum_near"]), float(camera["frustum_far"])
    grey = (far - depth) / (far - near) * (1 if camera["orthographic"] else near / depth)
    return _quantize(get_array_module(grey).stack([grey] * 3, -1))
