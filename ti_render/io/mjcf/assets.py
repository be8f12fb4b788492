"""Converts `mjvGeom`s to geometries and textures, which it caches for one model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.mjcf import model_surfaces, primitives
from ti_render.io.mjcf.cube_mapping import build_cube_atlas, map_cube_texture
from ti_render.io.mjcf.structs import mujoco
from ti_render.io.mjcf.surfaces import Surface, cluster_vertices
from ti_render.scene.geometry import Geometry
from ti_render.scene.texture import Texture

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH, SDF = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in "PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH SDF".split()  # noqa: SIM905
)
ARROW, ARROW1, ARROW2, LINE, LINEBOX, TRIANGLE, DISC = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("ARROW", "ARROW1", "ARROW2", "LINE", "LINEBOX", "TRIANGLE", "DISC")
)
CUBE_FROM_SKY = np.array([(1.0, 0, 0), (0, 0, 1), (0, -1, 0)])
_MIN_DENSE_TRIANGLES = 256

type _Row = tuple[float, ...]
type Sizing = tuple[_Row, _Row, _Row, _Row]
"""A 4x4 matrix from a geom's (size, 1) to a part's x, y and z scale and its offset along z."""

_X, _Y, _Z, _ONE, _ZERO = (tuple(row) for row in np.eye(5, 4).tolist())
UNSCALED: Sizing = _ONE, _ONE, _ONE, _ZERO
SCALED: Sizing = _X, _Y, _Z, _ZERO
_FLAT: Sizing = _X, _Y, _ONE, _ZERO
_MEAN_RADIUS = 0.5, 0.5, 0, 0

type _SurfaceKey = tuple[Any, ...]  # a function that returns a `Surface`, then its arguments
_PRIMITIVES: dict[int, list[tuple[Callable[[primitives.Quality], Surface], Sizing]]] = {
    PLANE: [(primitives.make_square, _FLAT)],
    SPHERE: [(primitives.make_sphere, SCALED)],
    ELLIPSOID: [(primitives.make_sphere, SCALED)],
    CAPSULE: [
        (primitives.make_tube, SCALED),
        (primitives.make_top_cap, (_X, _Y, _MEAN_RADIUS, (-0.5, -0.5, 1, 0))),
        (primitives.make_bottom_cap, (_X, _Y, _MEAN_RADIUS, (0.5, 0.5, -1, 0))),
    ],
    CYLINDER: [(primitives.make_cylinder, SCALED)],
    BOX: [(primitives.make_box, SCALED)],
    ARROW: [(primitives.make_arrow, (_X, _Y, (0, 0, 1 / 6, 0), _ZERO))],
    ARROW1: [(primitives.make_flush_arrow, (_X, _Y, (0, 0, 1 / 6, 0), _ZERO))],
    ARROW2: [(primitives.make_double_arrow, (_X, _Y, (0, 0, 1 / 3, 0), _ZERO))],
    TRIANGLE: [(primitives.make_triangle, _FLAT)],
}


class GeomPart(NamedTuple):
    """One instance that draws part of a geom. A primitive's size only scales its instances."""

    geometry: Geometry
    sizing: Sizing


class ModelTexture(NamedTuple):
    texture: Texture
    is_srgb: bool
    cube_shape: tuple[int, ...] | None  # of a cube map's pixels, before they became an atlas


class _UVMapping(NamedTuple):
    """UVs are `source` times `scale`, plus `offset`; or for a cube map, a direction's face UVs."""

    source: str  # "uvs", "positions" or "cube"
    scale: tuple[float, ...]
    offset: float = 0.0
    cube_shape: tuple[int, ...] = ()


class ModelAssets:
    """The geometries and textures of `model`, each converted on first use."""

    def __init__(self, model: Any) -> None:
        self.model = model
        quality = model.vis.quality
        self._quality = primitives.Quality(
            max(quality.numslices, 3), max(quality.numstacks, 2), max(quality.numquads, 1)
        )
        self._is_dense = np.zeros(2 * model.nmesh + 2, bool)  # by `dataid` + 1
        self._is_dense[1:-1:2] = model.mesh_facenum >= _MIN_DENSE_TRIANGLES
        self._make_surface = functools.cache(lambda source: source[0](*source[1:]))
        self._textures: dict[tuple[int, bool], ModelTexture | None] = {}
        # The scenes that draw a geometry own it, because its key may depend on a changing size.
        self._geometries: WeakValueDictionary[object, Geometry] = WeakValueDictionary()

    def get_parts(self, geom: Any, cell_size: float = 0.0) -> list[GeomPart]:
        """Return the triangles of an `mjvGeom` row. Lines, skins and flexes have no parts.

        A dense mesh is simplified on a grid of `cell_size`, unless that is 0.
        """
        mapping, parts = self._get_uv_mapping(geom), []
        cell_size = cell_size if self.is_dense_mesh(geom) else 0.0
        for source, sizing in self._list_surfaces(geom):
            if (geometry := self._geometries.get(key := (source, mapping, cell_size))) is None:
                surface = self._make_surface(source) if cell_size else source[0](*source[1:])
                surface = cluster_vertices(surface, cell_size) if cell_size else surface
                geometry = self._geometries[key] = Geometry(*_apply_uv_mapping(surface, mapping))
            parts.append(GeomPart(geometry, sizing))
        return parts

    def is_dense_mesh(self, geoms: Any) -> Array:
        """Whether each of the `mjvGeom` rows `geoms` is a mesh that is worth simplifying."""
        is_mesh = (geoms["type"] == MESH) | (geoms["type"] == SDF)
        return np.asarray(is_mesh & self._is_dense.take(geoms["dataid"] + 1, mode="clip"))

    def make_deformed_geometry(self, geom: Any, surface: Surface) -> Geometry:
        """Return a new geometry for a skin or a flex. Its vertices are those of `surface`."""
        texture, mapping = self.get_geom_texture(geom), None
        if texture is not None and texture.cube_shape is None and surface.uvs is not None:
            repeats = self._get_texture_settings(geom)[2]
            mapping = _UVMapping("uvs", tuple(each if each > 0 else 1.0 for each in repeats))
        return Geometry(*_apply_uv_mapping(surface, mapping))

    def get_sky(self) -> tuple[Geometry, Texture] | None:
        """Return a unit cylinder, seen from inside, and the first skybox; or `None`."""
        index = self.find_skybox()
        sky = None if index is None else self.get_texture(index)
        if sky is None or sky.cube_shape is None:
            return None
        if (geometry := self._geometries.get("sky")) is None:
            cylinder = primitives.make_cylinder(self._quality._replace(stack_count=4))
            inside = cylinder._replace(triangles=cylinder.triangles[:, ::-1])
            surface = map_cube_texture(inside, CUBE_FROM_SKY, sky.cube_shape)
            geometry = self._geometries["sky"] = Geometry(*surface)
        return geometry, sky.texture

    def find_skybox(self) -> int | None:
        """Return the index of the first skybox texture."""
        indices = np.flatnonzero(self.model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
        return int(indices[0]) if len(indices) else None

    def get_geom_texture(self, geom: Any) -> ModelTexture | None:
        """Return the colour texture of a geom. Its alpha counts only if the geom is transparent."""
        index = self._get_texture_settings(geom)[0]
        return None if index < 0 else self.get_texture(index, bool(is_transparent(geom)))

    def get_texture(self, index: int, keeps_alpha: bool = False) -> ModelTexture | None:
        """Return texture `index`, or `None` if it has neither three channels nor four."""
        _check_index(index, self.model.ntex, "texid")
        channel_count = self.model.tex_nchannel[index]
        key = index, bool(keeps_alpha and channel_count == 4)
        if key not in self._textures:
            self._textures[key] = self._load_texture(*key) if channel_count in (3, 4) else None
        return self._textures[key]

    def _load_texture(self, index: int, keeps_alpha: bool) -> ModelTexture:
        pixels, color_space = mujoco.mj_loadTexture(self.model, index)
        if self.model.tex_type[index] != int(mujoco.mjtTexture.mjTEXTURE_2D):
            atlas = Texture(build_cube_atlas(pixels[..., :3]), wrap="clamp")
            return ModelTexture(atlas, False, pixels.shape)
        is_srgb = color_space == int(mujoco.mjtColorSpace.mjCOLORSPACE_SRGB)
        return ModelTexture(Texture(pixels if keeps_alpha else pixels[..., :3]), is_srgb, None)

    def _get_texture_settings(self, geom: Any) -> tuple[int, bool, list[float]]:
        """Return the texture's index or -1, `texuniform` and `texrepeat`."""
        model, material = self.model, int(geom["matid"])
        if material < 0:
            return -1, False, []
        if geom["texid"] >= 0:
            return int(geom["texid"]), bool(geom["texuniform"]), geom["texrepeat"].tolist()
        _check_index(material, model.nmat, "matid")
        index = int(model.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)])
        return index, bool(model.mat_texuniform[material]), model.mat_texrepeat[material].tolist()

    def _get_uv_mapping(self, geom: Any) -> _UVMapping | None:
        if (texture := self.get_geom_texture(geom)) is None:
            return None
        _, is_uniform, repeats = self._get_texture_settings(geom)
        kind, size = int(geom["type"]), geom["size"].tolist()
        if texture.cube_shape is not None:
            scale = tuple(size) if is_uniform else (1.0, 1.0, 1.0)
            return _UVMapping("cube", scale, cube_shape=texture.cube_shape)
        extents = np.array([size[0], size[0] if kind == DISC else size[1]])
        extents[extents <= 0] = 1
        if kind in (MESH, SDF, HFIELD) and not geom["texcoord"]:
            u, v = (np.array(repeats) / (1 if is_uniform else extents)).tolist()
            return _UVMapping("positions", (u / 2, -v / 2), -0.5)
        uv_scale = np.where(np.array(repeats) > 0, repeats, 1) * (extents if is_uniform else 1)
        is_infinite = kind == PLANE and min(size[:2]) <= 0
        return _UVMapping("uvs", tuple(uv_scale.tolist()), -0.5 * is_infinite)

    def _list_surfaces(self, geom: Any) -> list[tuple[_SurfaceKey, Sizing]]:
        model, kind, index = self.model, int(geom["type"]), int(geom["dataid"])
        size = tuple(geom["size"].tolist())
        if kind in (MESH, SDF) and index >= 0:
            _check_index(index, 2 * model.nmesh, "dataid")
            is_hull = index % 2 and model.mesh_graphadr[index // 2] >= 0
            make = model_surfaces.make_convex_hull if is_hull else model_surfaces.make_mesh
            return [((make, model, index // 2), UNSCALED)]
        if kind == HFIELD and index >= 0:
            _check_index(index, model.nhfield, "dataid")
            return [((model_surfaces.make_height_field, model, index), UNSCALED)]
        if kind == PLANE and index >= 0:
            material = get_plane_material(model, index)
            return [((model_surfaces.make_plane, model, size, material), UNSCALED)]
        if kind == DISC and max(size[1], 0) < size[0]:
            return [((primitives.make_disc, max(size[1], 0) / size[0]), (_X, _X, _X, _ZERO))]
        return [((make, self._quality), sizing) for make, sizing in _PRIMITIVES.get(kind, [])]


def is_transparent(geoms: Any) -> Array:
    """Whether MuJoCo blends each of the `mjvGeom` rows `geoms`."""
    return np.asarray(geoms["rgba"][..., 3] < 0.995)


def get_plane_material(model: Any, plane_index: int) -> int:
    """Return the material of the model's plane with `mjvGeom.dataid` equal to `plane_index`."""
    materials = model.geom_matid[model.geom_type == PLANE]
    _check_index(plane_index, len(materials), "dataid")
    return int(materials[plane_index])


def compute_part_matrices(
    sizings: Array, sizes: Array, positions: Array, rotations: Array
) -> Array:
    """Return [..., P, 4, 4] world matrices, from Px4x4 `Sizing`s and the geom of each part."""
    terms = (sizings[:, :, :3] @ sizes[..., None])[..., 0] + sizings[:, :, 3]
    matrices = np.zeros((*positions.shape[:-1], 4, 4))
    np.multiply(rotations, terms[..., None, :3], out=matrices[..., :3, :3])
    matrices[..., :3, 3] = positions + rotations[..., 2] * terms[..., 3:]
    matrices[..., 3, 3] = 1
    return matrices


def _check_index(index: int, count: int, field: str) -> None:
    if index >= count:
        raise Error(f"a geom's {field} is {index}, but the model has only {count} valid values")


def _apply_uv_mapping(surface: Surface, mapping: _UVMapping | None) -> Surface:
    if mapping is None:
        return surface._replace(uvs=None)
    if mapping.source == "cube":
        return map_cube_texture(surface, np.diag(mapping.scale), mapping.cube_shape)
    has_uvs = mapping.source == "uvs" and surface.uvs is not None
    source: Any = surface.uvs if has_uvs else surface.positions[:, :2]
    return surface._replace(uvs=source * mapping.scale + mapping.offset)
