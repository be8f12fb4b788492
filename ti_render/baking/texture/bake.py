"""`bake_texture`."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ti_render.baking.texture import padding
from ti_render.baking.texture.projection import CalibratedPhoto, SurfaceTexels
from ti_render.core import memory, source_files, validation
from ti_render.core.color import Color, encode_srgb8, validate_reflectance
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.imaging.metadata import convert_profile
from ti_render.raster.method import Raster
from ti_render.rendering.renderer import Renderer
from ti_render.scene.cameras.batch import CameraBatch
from ti_render.scene.cameras.models import Camera
from ti_render.scene.drawables import Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import UnlitMaterial
from ti_render.scene.photos import expand_to_rgba, read_photo
from ti_render.scene.scene import Scene
from ti_render.scene.texture import Pixels, Texture

_SEAM_TEXELS = 4  # rings that copy the nearest chart; farther texels are filled smoothly
_RADIUS_TEXELS = 1.5  # half a texel's diagonal, with a margin for a stretched UV map
_BYTES_PER_TEXEL = 300
_MAX_ASPECT_ERROR = 0.02


def bake_texture(
    mesh: Mesh | Geometry,
    cameras: Iterable[Camera],
    photos: Iterable[Pixels],
    size: int | Size = 1024,
    *,
    matrix: ArrayLike | None = None,
    occluders: Scene | None = None,
    unseen: Color | None = None,
) -> Texture:
    """Project calibrated photos onto the UV map of `mesh`, and return an sRGB texture.

    Each texel blends the photos that see its front face, favouring close and head-on ones. Texels
    outside the UV charts are padded, so that seams do not show.

    Args:
        cameras: One for each photo, of any kind. Lens distortion is allowed for.
        photos: Paths, Pillow images or arrays, read one at a time. Alpha is a mask. EXIF
            orientation is ignored, because calibrations describe the stored pixels.
        size: The texture's side, or its (width, height).
        matrix: The 4x4 transform from `mesh` to the cameras' world, such as `node.world_matrix`.
        occluders: Other objects that hide the mesh in the photos. It may contain the mesh itself.
        unseen: The colour of surfaces that no photo sees. By default they are filled from around.
    """
    geometry = mesh.geometry if isinstance(mesh, Mesh) else mesh
    if not isinstance(geometry, Geometry):
        raise Error(f"mesh must be a Mesh or a Geometry, not {validation.describe_value(mesh)}")
    if geometry.uvs is None:
        raise Error("mesh has no uvs: unwrap it first, with a tool such as xatlas or Blender")
    if isinstance(photos, str | os.PathLike | Image.Image) or not isinstance(photos, Iterable):
        raise Error(f"photos must be a list, not {validation.describe_value(photos)}")
    camera_batch = CameraBatch(cameras)
    size = validation.validate_image_size(size if np.ndim(size) else (size, size), "size")
    validation.check_texel_count(*size, "size")
    memory.check_available(_BYTES_PER_TEXEL * math.prod(size), f"a texture of size {size}")
    unseen_color = None if unseen is None else validate_reflectance(unseen, "unseen")
    world_matrix = validation.validate_affine_matrix(
        np.eye(4) if matrix is None else matrix, "matrix"
    )
    scene = Scene()
    node = scene.add(Mesh(geometry, UnlitMaterial()), matrix=world_matrix)  # first, so it wins ties
    if occluders is not None:
        scene.add(validation.make_type_validator(Scene)(occluders, "occluders"))

    texels = _locate_texels(geometry, world_matrix, size)
    sums, totals = np.zeros((len(texels.indices), 3)), np.zeros(len(texels.indices))
    for camera, rgba in _read_photos(camera_batch, photos):
        renderer = Renderer((rgba.shape[1], rgba.shape[0]), Raster(msaa=1))
        frame = renderer.render(scene, camera, ("instance", "position", "uv"))
        photo = CalibratedPhoto(camera, rgba, frame.instance == node.id, frame.position, frame.uv)
        colors, weights = photo.sample(texels, size)
        sums += weights[:, None] * colors
        totals += weights
    if not totals.any():
        raise Error(
            "no photo sees the front of the mesh: check the cameras' poses, matrix, and that its "
            "triangles are counter-clockwise"
        )
    return Texture(_assemble_texture(texels.indices, sums, totals, unseen_color, size))


def _locate_texels(geometry: Geometry, world_matrix: Array, size: Size) -> SurfaceTexels:
    """Rasterize the triangles in UV space, each moved to the repeat that holds its centre."""
    positions = geometry.compute_posed_positions() @ world_matrix[:3, :3].T + world_matrix[:3, 3]
    corners = positions[geometry.triangles]
    tangents = corners[:, 1] - corners[:, 0]
    normals = np.cross(tangents, corners[:, 2] - corners[:, 0]) * np.linalg.det(world_matrix)
    has_area = normals.any(axis=1)
    uvs = np.asarray(geometry.uvs, np.float64)[geometry.triangles[has_area]]
    corners, tangents, normals = corners[has_area], tangents[has_area], normals[has_area]
    uvs -= np.floor(uvs.mean(axis=1, keepdims=True))
    flat_positions = np.insert((uvs.reshape(-1, 2) - 0.5) * size * (1, -1), 2, 0, axis=1)
    flat_geometry = Geometry(flat_positions, np.arange(len(flat_positions)).reshape(-1, 3))
    flat_scene, camera = Scene(), Camera.orthographic((0, 0, 1), height=size[1])
    flat_scene.add(Mesh(flat_geometry, UnlitMaterial()))
    frame = Renderer(size, Raster(msaa=1)).render(flat_scene, camera, ("triangle", "barycentric"))
    is_covered = frame.triangle >= 0
    if not is_covered.any():
        raise Error(f"the mesh's uvs cover no texel of a {size[0]}x{size[1]} texture")
    triangles = frame.triangle[is_covered]
    points, weights = corners[triangles, 0], frame.barycentric[is_covered]
    for corner in (1, 2):  # differences, which keep map coordinates exact
        points += weights[:, corner, None] * (corners[:, corner] - corners[:, 0])[triangles]
    axes = [tangents, np.cross(normals, tangents)]
    unit_axes = [(axis / np.linalg.norm(axis, axis=1, keepdims=True))[triangles] for axis in axes]
    world_lengths, texel_lengths = (
        np.linalg.norm(each - np.roll(each, 1, axis=1), axis=2) for each in (corners, uvs * size)
    )
    radii = _RADIUS_TEXELS * (world_lengths / texel_lengths.clip(1e-30)).max(axis=1)[triangles]
    return SurfaceTexels(np.flatnonzero(is_covered), points, radii, *unit_axes)


def _read_photos(cameras: CameraBatch, photos: Iterable[Any]) -> Iterator[tuple[Camera, Array]]:
    """Yield each camera with its photo as HxWx4 uint8 sRGB."""
    for index, (camera, photo) in enumerate(itertools.zip_longest(cameras, photos)):
        if camera is None or photo is None:
            photo_count = index if photo is None else f"more than {index}"
            raise Error(f"there are {len(cameras)} cameras, but {photo_count} photos")
        pixels, metadata = read_photo(photo, f"photos[{index}]")
        source_files.register_image_source(photo)
        height, width = pixels.shape[:2]
        camera_width, camera_height = camera.size or (width, height)
        max_error = _MAX_ASPECT_ERROR + 1 / min(width, height)  # a resized photo is rounded
        if abs(math.log(width * camera_height / (height * camera_width))) > max_error:
            raise Error(
                f"photos[{index}] is {width}x{height}, but cameras[{index}] has the size "
                f"{camera_width}x{camera_height}: the photo may be rotated or cropped"
            )
        yield camera, convert_profile(expand_to_rgba(pixels), metadata.icc_profile, None)


def _assemble_texture(
    indices: Array, sums: Array, totals: Array, unseen_color: Array | None, size: Size
) -> Array:
    """Return HxWx3 uint8, from the weighted `sums` of the texels at the flat `indices`."""
    colors, is_known = np.zeros((*size[::-1], 3), np.float32), np.zeros(size[::-1], bool)
    is_seen = totals > 0
    if unseen_color is not None:
        colors.reshape(-1, 3)[indices], is_known.flat[indices] = unseen_color, True
    colors.reshape(-1, 3)[indices[is_seen]] = sums[is_seen] / totals[is_seen, None]
    is_known.flat[indices[is_seen]] = True
    return encode_srgb8(padding.inpaint(*padding.dilate(colors, is_known, _SEAM_TEXELS)))
