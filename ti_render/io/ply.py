"""Reads PLY, mapping the properties of its elements to geometry attributes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import primitives, repair
from ti_render.io.colors import decode_valid_colors, select_corner_colors
from ti_render.io.faces import ABSENT, Faces, IndexedAttribute, make_empty_model_error
from ti_render.io.files import ModelFiles
from ti_render.io.ply_header import read_header
from ti_render.io.ply_tables import Table, read_tables, stack_columns
from ti_render.io.ragged import Ragged, compute_row_starts, find_row
from ti_render.io.splats import ply as splat_ply
from ti_render.io.text import replace_surrogates
from ti_render.scene.drawables import Drawable, Mesh, NonMeshPrimitives
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.scene import Scene

_NORMAL_PROPERTIES = ("nx ny nz", "normal_x normal_y normal_z")
_UV_PROPERTIES = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")
_COLOR_PROPERTIES = (
    *("red green blue alpha", "red green blue", "r g b a", "r g b"),
    "diffuse_red diffuse_green diffuse_blue diffuse_alpha",
    "diffuse_red diffuse_green diffuse_blue",
)


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return one mesh per texture. A file with no faces gives its edges, or else its points."""
    header = read_header(data)
    for texture_name in header.texture_names:
        files.prefetch_image(texture_name)
    tables = read_tables(data, header)
    vertex_table = tables.get("vertex", {})
    row_counts = {element.name: element.row_count for element in header.elements}
    name = replace_surrogates(files.model_path.stem)
    if splat_ply.has_splats(vertex_table):
        scene = Scene(up="-y")  # trainers keep COLMAP's axes
        scene.add(splat_ply.read_splats(vertex_table, files), name=name)
        return scene
    drawables: list[Drawable] = []
    for element, read_polygons in (("face", _read_polygons), ("tristrips", _read_strips)):
        if row_counts.get(element):
            positions = _read_positions(vertex_table, finite=True)
            corners, face_table = read_polygons(tables[element], len(positions), files)
            if len(corners.sizes):
                faces = _read_faces(positions, corners, vertex_table, face_table, files)
                drawables += _build_meshes(faces, face_table, header.texture_names, files)
    scene = Scene()
    for drawable in drawables or [
        _read_lines_or_points(vertex_table, tables.get("edge", {}), files)
    ]:
        scene.add(drawable, name=name)
    return scene


def _build_meshes(
    faces: Faces, face_table: Table, texture_names: list[str], files: ModelFiles
) -> Iterator[Mesh]:
    texture_indices = _read_texture_indices(faces, face_table, len(texture_names), files)
    for face, submesh in faces.split_by_key(texture_indices):
        texture = None
        if texture_indices[face] != ABSENT:
            texture = files.load_texture(texture_names[texture_indices[face]])
        if texture is None:
            yield Mesh(submesh.build_geometry())
        else:  # vertex colours duplicate the texture; multiplying would darken it
            geometry = replace(submesh, colors=None).build_geometry()
            yield Mesh(geometry, PhongMaterial(texture=texture))


def _read_positions(vertex_table: Table, *, finite: bool) -> Array:
    positions = _find_columns(vertex_table, "x y z", finite=finite)
    if positions is None:
        raise Error("the header declares no 'vertex' element with x, y and z")
    return positions


def _read_lines_or_points(
    vertex_table: Table, edge_table: Table, files: ModelFiles
) -> NonMeshPrimitives:
    positions = _read_positions(vertex_table, finite=False)
    finite_indices = None
    if not (is_finite := np.isfinite(positions)).all():  # depth cameras write NaN for holes
        x, y, z = is_finite.T
        finite_indices = np.flatnonzero(x & y & z)
    if not len(positions if finite_indices is None else finite_indices):
        raise make_empty_model_error()
    edges = _find_columns(edge_table, "vertex1 vertex2")
    colors = _read_colors(vertex_table, "vertex", files, finite_indices)
    if edges is None or not len(edges):
        return primitives.build_points(positions, colors, finite_indices)
    polylines = Ragged(edges.ravel(), np.full(len(edges), 2))
    _validate_indices(polylines, "edge", len(positions))
    return primitives.build_lines(positions, colors, polylines)


def _read_faces(
    positions: Array, corners: Ragged, vertex_table: Table, face_table: Table, files: ModelFiles
) -> Faces:
    normals = _find_columns(vertex_table, *_NORMAL_PROPERTIES)
    if normals is not None:
        repair.check_normals(normals, files)
    vertex_colors = _read_colors(vertex_table, "vertex", files)
    return Faces(
        corners.sizes,
        IndexedAttribute(positions, corners.values),
        None if normals is None else IndexedAttribute(_to_float(normals), corners.values),
        _read_uvs(vertex_table, face_table, corners, files),
        select_corner_colors(vertex_colors, _read_colors(face_table, "face", files), corners),
    )


def _find_columns(table: Table, *name_sets: str, finite: bool = False) -> Array | None:
    """Stack the properties of the first of `name_sets` that `table` has in full, or None."""
    for name_set in name_sets:
        names = name_set.split()
        columns = [column for name in names if isinstance(column := table.get(name), np.ndarray)]
        if len(columns) == len(names):
            with np.errstate(invalid="ignore"):  # converting a signalling NaN warns
                values = stack_columns(columns)
            if finite and values.dtype.kind == "f":
                validation.check_finite(values, f"({', '.join(names)})")
            return values
    return None


def _to_float(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _get_index_lists(table: Table, element: str) -> Ragged:
    index_lists = table.get("vertex_indices", table.get("vertex_index"))
    if not isinstance(index_lists, Ragged):
        raise Error(f"the '{element}' element has no list called vertex_indices")
    return index_lists


def _read_polygons(table: Table, vertex_count: int, files: ModelFiles) -> tuple[Ragged, Table]:
    """Return the vertex indices and the table rows of the faces with at least 3 corners."""
    corners = _get_index_lists(table, "face")
    _validate_indices(corners, "face", vertex_count)
    if (keep_mask := repair.find_polygons(corners.sizes, files)) is None:
        return corners, table
    return corners.select_rows(keep_mask), {
        name: column.select_rows(keep_mask) if isinstance(column, Ragged) else column[keep_mask]
        for name, column in table.items()
    }


def _read_strips(table: Table, vertex_count: int, files: ModelFiles) -> tuple[Ragged, Table]:
    """Return the triangles of strips, and their strips' scalar properties. Index -1 restarts."""
    indices, sizes = _get_index_lists(table, "tristrips")
    is_restart = indices == -1
    if indices.dtype.kind == "u" and np.iinfo(indices.dtype).max >= vertex_count:
        is_restart = indices == np.iinfo(indices.dtype).max
    _validate_indices(Ragged(np.where(is_restart, 0, indices), sizes), "strip", vertex_count)
    offsets = np.arange(len(indices))
    strip_starts = np.maximum(
        np.repeat(compute_row_starts(sizes), sizes),
        np.maximum.accumulate((offsets + 1) * is_restart),
    )
    last_corners = np.flatnonzero(offsets - strip_starts >= 2)
    is_odd = (last_corners - strip_starts[last_corners]) & 1
    a, b, c = indices.take([last_corners - 2 + is_odd, last_corners - 1 - is_odd, last_corners])
    keep_mask = (a != b) & (b != c) & (c != a)  # degenerate triangles only join strips
    triangles = np.column_stack([a, b, c])[keep_mask]
    if not len(triangles):
        files.add_warning(f"the {len(sizes):,} triangle strips hold no triangle")
    rows = np.repeat(np.arange(len(sizes)), sizes)[last_corners[keep_mask]]
    return Ragged(triangles.ravel(), np.full(len(triangles), 3)), {
        name: column[rows] for name, column in table.items() if not isinstance(column, Ragged)
    }


def _validate_indices(rows: Ragged, element: str, vertex_count: int) -> None:
    vertex_indices, sizes = rows
    if vertex_indices.dtype.kind == "f":
        raise Error(f"the vertices of each {element} must be a list of integers")
    if vertex_indices.size and not 0 <= vertex_indices.min() <= vertex_indices.max() < vertex_count:
        corner = int(np.argmax((vertex_indices < 0) | (vertex_indices >= vertex_count)))
        raise Error(
            f"{element} {find_row(corner, sizes)} has the index {vertex_indices[corner]}, "
            f"which is out of range for {vertex_count:,} vertices"
        )


def _read_uvs(
    vertex_table: Table, face_table: Table, corners: Ragged, files: ModelFiles
) -> IndexedAttribute | None:
    uv_lists = face_table.get("texcoord")
    if isinstance(uv_lists, Ragged) and len(uv_lists.values):
        return _index_corner_uvs(uv_lists, corners.sizes, files)
    uvs = _find_columns(vertex_table, *_UV_PROPERTIES)
    if uvs is not None:
        uvs = repair.repair_rows(uvs, 0, "UVs", files)
    return None if uvs is None else IndexedAttribute(uvs, corners.values)


def _index_corner_uvs(uv_lists: Ragged, sizes: Array, files: ModelFiles) -> IndexedAttribute | None:
    """Index the per-face `texcoord` lists. An empty list means a face without UVs."""
    has_uvs = uv_lists.sizes == 2 * sizes
    for face in np.flatnonzero(~has_uvs & (uv_lists.sizes > 0))[:1]:
        files.add_warning(
            f"texcoord lists of the wrong length are skipped: face {face} has "
            f"{uv_lists.sizes[face]} texcoords for {sizes[face]} corners"
        )
        uv_lists = uv_lists.select_rows(has_uvs)
    pairs = repair.repair_rows(uv_lists.values.reshape(-1, 2), 0, "texcoord", files)
    if pairs is None or not len(pairs):
        return None
    pairs = np.ascontiguousarray(pairs, np.float32)
    # Equal pairs get one index, so that their corners can share a vertex.
    unique_pairs, rows = np.unique(pairs.view(np.uint64).ravel(), return_inverse=True)
    indices = np.full(sizes.sum(), ABSENT)
    indices[np.repeat(has_uvs, sizes)] = rows
    return IndexedAttribute(unique_pairs.view(np.float32).reshape(-1, 2), indices)


def _read_colors(
    table: Table, element: str, files: ModelFiles, used_rows: Array | None = None
) -> Array | None:
    """Return the table's colours. Rows outside `used_rows` are black, and are not validated."""
    colors = _find_columns(table, *_COLOR_PROPERTIES)
    if colors is None:
        return None
    if used_rows is not None and not repair.is_finite(colors):
        colors[np.delete(np.arange(len(colors)), used_rows)] = 0
    return decode_valid_colors(colors, f"{element} colours", files)


def _read_texture_indices(
    faces: Faces, face_table: Table, texture_count: int, files: ModelFiles
) -> Array:
    """Return each face's index into the `comment TextureFile` entries, or `ABSENT`."""
    if faces.uvs is None or not texture_count:
        return np.full(len(faces.sizes), ABSENT, np.int8)
    column = _find_columns(face_table, "texnumber")
    texture_indices = np.zeros(len(faces.sizes)) if column is None else column[:, 0]
    has_uvs = faces.uvs.indices[compute_row_starts(faces.sizes)] != ABSENT
    is_named = texture_indices < texture_count
    for face in np.flatnonzero(has_uvs & ~is_named)[:1]:
        files.add_warning(
            f"textures that the header does not name are skipped: face {face} uses texture "
            f"{texture_indices[face]}"
        )
    is_textured = has_uvs & is_named & (texture_indices >= 0)
    return np.where(is_textured, texture_indices.astype(np.float64), ABSENT).astype(np.intp)
