"""Reads the meshes, curves and points of a DXF file's model space, through ezdxf."""

import functools
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import memory, optional_imports
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import primitives
from ti_render.io.faces import Faces, IndexedAttribute
from ti_render.io.files import ModelFiles
from ti_render.io.interchange import via_trimesh
from ti_render.io.interchange.instancing import ExpansionBudget, build_scene, walk_instances
from ti_render.io.interchange.libraries import translate_library_errors
from ti_render.io.ragged import Ragged
from ti_render.io.text import normalize_newlines
from ti_render.scene.drawables import DEFAULT_GREY, Drawable, Mesh, Points
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.scene import Scene

type _Color = tuple[int, ...] | None
"""sRGB bytes, or None for colour 7, which is black or white depending on the background."""

_BINARY_MAGIC = b"AutoCAD Binary DXF"
_PEAK_BYTES_PER_BYTE = 30  # ezdxf makes an object of every value
_BYTES_PER_VERTEX = 256
_BY_BLOCK, _FOREGROUND, _BY_LAYER = 0, 7, 256  # AutoCAD colour indices
_CURVE_TYPES = ("LINE", "LWPOLYLINE", "POLYLINE", "ARC", "CIRCLE", "ELLIPSE", "SPLINE", "HELIX")
_IGNORED_TYPES = ("INSERT", "ATTDEF", "VIEWPORT")
_CURVE_TOLERANCE = 1e-3  # the distance from a curve to its chords, relative to the curve's size


class _Context(NamedTuple):
    """A block, with the layer and colour that its entities inherit from the INSERT."""

    block: Any
    layer: str
    color: _Color


@dataclass
class _Batch:
    """The polygons, polylines and points of one layer and colour, as lists of positions."""

    polygons: list[list[Any]] = field(default_factory=list)
    polylines: list[list[Any]] = field(default_factory=list)
    points: list[Any] = field(default_factory=list)


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return a node per block instance, layer and colour, in drawing units."""
    memory.check_available(_PEAK_BYTES_PER_BYTE * len(data), "parsing the file")
    try:
        with translate_library_errors("ezdxf cannot read it"):
            document = _read_document(data)
    except Error as cause:
        return via_trimesh.read_as_fallback(data, files, cause, "meshes or z coordinates")
    budget = ExpansionBudget(len(data))
    with translate_library_errors("ezdxf cannot read it"):
        reader = _DrawingReader(document, budget)
        scene = build_scene(reader.read_instances(), budget)
    skipped = ", ".join(f"{count:,} {name}" for name, count in reader.skipped_counts.items())
    if not scene.nodes:
        raise Error(f"it has no visible mesh, curve or point{f', only {skipped}' * bool(skipped)}")
    if skipped:
        files.add_warning(f"entities that are not meshes, curves or points are skipped: {skipped}")
    size = np.ptp(scene.bounds, axis=0)
    scene.up = "z" if size[2] > 1e-6 * size.max() else "y"  # a flat drawing faces the camera
    return scene


def _import_ezdxf(submodule: str = "") -> Any:
    return optional_imports.import_optional(f"ezdxf{submodule}", "dxf", "a .dxf file")


def _read_document(data: bytes) -> Any:
    if data.startswith(_BINARY_MAGIC):
        tags = _import_ezdxf(".lldxf.tagger").binary_tags_loader(data)
        return _import_ezdxf(".document").Drawing.load(tags)
    text = b"\n".join(map(bytes.rstrip, normalize_newlines(data).split(b"\n")))
    # The recovering reader detects the encoding, and accepts the quirks of other exporters.
    return _import_ezdxf(".recover").read(io.BytesIO(text))[0]


class _DrawingReader:
    """Converts each block once for each `_Context`.

    Attributes:
        skipped_counts: The number of entities that cannot be drawn, by type.
    """

    def __init__(self, document: Any, budget: ExpansionBudget) -> None:
        self._document, self._budget = document, budget
        self._layers = {layer.dxf.name.casefold(): layer for layer in document.layers}
        self._colors, self._paths = _import_ezdxf(".colors"), _import_ezdxf(".path")
        self._mesh_builder = _import_ezdxf(".render").MeshBuilder
        self._get_drawables = functools.cache(self._read_drawables)
        self._get_inserts = functools.cache(self._read_inserts)
        self.skipped_counts: Counter[str] = Counter()

    def read_instances(self) -> Iterator[tuple[str, list[Drawable], Array]]:
        model_space = self._document.modelspace()  # SolidWorks leaves it empty
        root = _Context(
            model_space if len(model_space) else self._document.active_layout(), "0", None
        )
        for context, matrix in walk_instances(root, self._get_inserts, self._budget):
            for layer, drawables in self._get_drawables(context):
                yield layer, drawables, matrix

    def _list_visible_entities(self, context: _Context) -> Iterator[tuple[Any, str, _Color]]:
        """Yield (entity, layer name, colour)."""
        for entity in context.block:
            if not entity.dxf.is_supported("layer"):
                self.skipped_counts[entity.dxftype()] += 1
                continue
            name = context.layer if entity.dxf.layer == "0" else entity.dxf.layer
            layer = self._layers.get(name.casefold())
            is_hidden = layer is not None and (
                layer.is_frozen() or (layer.is_off() and entity.dxftype() != "INSERT")
            )
            if not (is_hidden or entity.dxf.invisible):
                layer_color = None if layer is None else self._read_color(layer, None, None)
                yield entity, name, self._read_color(entity, layer_color, context.color)

    def _read_color(self, entity: Any, layer_color: _Color, block_color: _Color) -> _Color:
        if entity.rgb is not None:
            return tuple(entity.rgb)
        index = abs(entity.dxf.color)  # a layer that is off has a negative colour
        if index >= _BY_LAYER or index in (_BY_BLOCK, _FOREGROUND):
            return {_BY_BLOCK: block_color, _FOREGROUND: None}.get(index, layer_color)
        return tuple(self._colors.aci2rgb(index))

    def _read_inserts(self, context: _Context) -> list[tuple[_Context, Array]]:
        children = []
        for entity, layer, color in self._list_visible_entities(context):
            if entity.dxftype() != "INSERT":
                continue
            if (block := entity.block()) is None or block.block.is_xref:
                self.skipped_counts["INSERT of an external or undefined block"] += 1
                continue
            self._budget.reserve(8 * _BYTES_PER_VERTEX * entity.mcount, "an array of blocks")
            for insert in entity.multi_insert() if entity.mcount > 1 else [entity]:
                matrix = np.array(list(insert.matrix44().rows())).T
                children.append((_Context(block, layer, color), matrix))
        return children

    def _read_drawables(self, context: _Context) -> list[tuple[str, list[Drawable]]]:
        batches: dict[tuple[str, _Color], _Batch] = defaultdict(_Batch)
        for entity, layer, color in self._list_visible_entities(context):
            entity_type, vertex_count = entity.dxftype(), 4
            if entity_type in ("3DFACE", "SOLID", "TRACE"):
                batches[layer, color].polygons.append(entity.wcs_vertices())
            elif entity_type == "POINT":
                batches[layer, color].points.append(entity.dxf.location)
            elif entity_type == "POLYLINE" and entity.is_poly_face_mesh:
                for *corners, record in entity.faces():
                    face_color = self._read_color(record, color, color)
                    batches[layer, face_color].polygons.append([v.dxf.location for v in corners])
                vertex_count *= len(entity)
            elif entity_type == "MESH" or (entity_type == "POLYLINE" and entity.is_polygon_mesh):
                builder = self._mesh_builder
                mesh = (builder.from_mesh if entity_type == "MESH" else builder.from_polyface)(
                    entity
                )
                batches[layer, color].polygons.extend(mesh.faces_as_vertices())
                vertex_count *= len(mesh.faces)
            elif entity_type in _CURVE_TYPES:
                batches[layer, color].polylines.append(polyline := self._flatten_curve(entity))
                vertex_count = len(polyline)
            elif entity_type not in _IGNORED_TYPES:
                self.skipped_counts[entity_type] += 1
            self._budget.reserve(_BYTES_PER_VERTEX * vertex_count, f"a {entity_type}")
        return [
            (layer, list(_build_drawables(batch, color)))
            for (layer, color), batch in batches.items()
        ]

    def _flatten_curve(self, entity: Any) -> list[Any]:
        path = self._paths.make_path(entity)
        if not path.has_curves:
            return list(path.control_vertices())
        controls = _convert_positions(path.control_vertices())
        tolerance = _CURVE_TOLERANCE * float(np.ptp(controls, axis=0).max())
        # Subdivision would not end with a tolerance below the rounding error.
        if not tolerance > 1e-12 * np.abs(controls).max():
            return list(path.control_vertices())
        return list(path.flattening(tolerance))


def _convert_positions(vectors: Any) -> Array:
    return np.array([vector.xyz for vector in vectors]).reshape(-1, 3)


def _build_drawables(batch: _Batch, color: _Color) -> Iterator[Drawable]:
    srgb = None if color is None else np.array(color, np.uint8)
    # A triangle is stored with a repeated corner.
    polygons = [corners for each in batch.polygons if len(corners := list(dict.fromkeys(each))) > 2]
    if polygons:
        # Faces are separate entities, so join them for smooth normals.
        vertex_indices: dict[Any, int] = {}
        indices = [
            vertex_indices.setdefault(corner, len(vertex_indices))
            for corners in polygons
            for corner in corners
        ]
        positions = IndexedAttribute(_convert_positions(vertex_indices), np.array(indices))
        geometry = Faces(np.array(list(map(len, polygons))), positions).build_geometry()
        yield Mesh(geometry, PhongMaterial(DEFAULT_GREY if srgb is None else srgb))
    if polylines := [polyline for polyline in batch.polylines if len(polyline) > 1]:
        vertices = _convert_positions(vertex for polyline in polylines for vertex in polyline)
        sizes = np.array(list(map(len, polylines)))
        yield primitives.build_lines(vertices, srgb, Ragged(np.arange(len(vertices)), sizes))
    if batch.points:
        yield Points(_convert_positions(batch.points), srgb)
