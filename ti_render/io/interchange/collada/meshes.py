"""Reads the primitives of a `<geometry>` through pycollada."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.colors import decode_valid_colors
from ti_render.io.faces import Faces, IndexedAttribute
from ti_render.io.interchange.collada.document import (
    Document,
    Element,
    describe_element,
    parse_numbers,
)
from ti_render.io.interchange.libraries import translate_library_errors

_PRIMITIVE_TAGS = (
    *("triangles", "tristrips", "trifans", "polylist", "polygons"),
    *("lines", "linestrips"),
)
_COLUMN_COUNTS = {"POSITION": 3, "NORMAL": 3, "TEXCOORD": 2, "COLOR": 3}  # the minimum
_BYTES_PER_CORNER = 64


@dataclass(frozen=True)
class Primitive:
    """Polygons or polylines that share a material `symbol`. `sizes` are their corner counts.

    Attributes:
        uv_sets: By the `set` of their input.
    """

    symbol: str
    is_lines: bool
    sizes: Array
    positions: IndexedAttribute
    normals: IndexedAttribute | None
    colors: IndexedAttribute | None
    uv_sets: dict[str | None, IndexedAttribute]

    def get_faces(self, uv_set: str | None) -> Faces:
        """Return the polygons with the UVs of `uv_set`, or else with the first ones."""
        uvs = self.uv_sets.get(uv_set) or next(iter(self.uv_sets.values()), None)
        return Faces(self.sizes, self.positions, self.normals, uvs, self.colors)

    def select_corners(self, sizes: Array, corners: Array) -> "Primitive":
        def select(attribute: IndexedAttribute) -> IndexedAttribute:
            return IndexedAttribute(attribute.values, attribute.indices[corners])

        return replace(
            self,
            sizes=sizes,
            positions=select(self.positions),
            normals=self.normals and select(self.normals),
            colors=self.colors and select(self.colors),
            uv_sets={key: select(uvs) for key, uvs in self.uv_sets.items()},
        )


class MeshReader:
    """Reads each geometry and each source once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._arrays: dict[Element, Array] = {}
        self._sources: dict[tuple[Element, str], Array | None] = {}
        self._primitives: dict[Element, list[Primitive]] = {}

    def get_primitives(self, geometry: Element) -> list[Primitive]:
        if geometry not in self._primitives:
            if (mesh := geometry.find("mesh")) is None:
                self._document.files.add_warning(
                    f"geometry '{geometry.get('id')}' is skipped: it is not a <mesh>"
                )
            elements = [] if mesh is None else list(mesh.iterchildren(*_PRIMITIVE_TAGS))
            self._primitives[geometry] = [
                primitive
                for element in elements
                if any((indices.text or "").strip() for indices in element.iter("p"))
                and len((primitive := self._read_primitive(element)).sizes)
            ]
        return self._primitives[geometry]

    def _read_primitive(self, element: Element) -> Primitive:
        with translate_library_errors(describe_element(element)):
            inputs = self._list_inputs(element)
            corners, sizes = self._read_indices(element)
            self._document.budget.reserve(_BYTES_PER_CORNER * len(corners), "a primitive")
            attributes: dict[str, dict[str | None, IndexedAttribute]] = {}
            for shared_input, source_input in inputs:
                semantic = source_input.get("semantic")
                indices = corners[:, int(shared_input.get("offset", 0))]
                try:
                    attribute = self._read_attribute(source_input, indices)
                except Error as cause:
                    if semantic == "POSITION":
                        raise
                    self._document.files.add_warning(f"a {semantic} input is skipped: {cause}")
                    continue
                attributes.setdefault(semantic, {}).setdefault(shared_input.get("set"), attribute)
        positions, normals, colors = (
            next(iter(attributes.get(semantic, {}).values()), None)
            for semantic in ("POSITION", "NORMAL", "COLOR")
        )
        if positions is None:
            raise Error(f"{describe_element(element)} has no VERTEX input with a POSITION")
        primitive = Primitive(
            element.get("material", ""),
            element.tag.startswith("line"),
            sizes,
            positions,
            normals,
            colors,
            attributes.get("TEXCOORD", {}),
        )
        if element.find("ph") is not None:
            return _triangulate_holes(primitive, element)
        return self._drop_degenerate_elements(primitive, element)

    def _list_inputs(self, element: Element) -> list[tuple[Element, Element]]:
        """Return (the input with the offset, the input with the source) for each attribute."""
        pairs = []
        for shared_input in element.iterchildren("input"):
            if shared_input.get("semantic") != "VERTEX":
                pairs.append((shared_input, shared_input))
            elif (vertices := self._find_target(shared_input, element, "vertices")) is not None:
                pairs += [(shared_input, each) for each in vertices.iterchildren("input")]
        return [pair for pair in pairs if pair[1].get("semantic") in _COLUMN_COUNTS]

    def _find_target(self, reference: Element, sibling: Element, tag: str) -> Element | None:
        """Resolve a `source` URL, first beside `sibling`: exporters reuse IDs across meshes."""
        url = reference.get("source", "")
        for candidate in sibling.itersiblings(tag, preceding=True):
            if candidate.get("id") == url.removeprefix("#"):
                return candidate
        return self._document.find_element(url, tag)

    def _read_indices(self, element: Element) -> tuple[Array, Array]:
        """Return a row of indices for each corner, and the corner count of each polygon or line."""
        collada = self._document.collada
        stride = 1 + max(int(each.get("offset", 0)) for each in element.iterchildren("input"))
        element, loader = _prepare_for_pycollada(element, stride, collada)
        # The sources are read and checked separately, so that a bad one costs only its attribute.
        unbounded = np.broadcast_to(np.float32(0), (2**31 - 1, 3))
        source = collada.source.FloatSource("any", np.zeros(3), tuple("XYZ"), xmlnode=element)
        source.data = unbounded
        loaded = loader.load(self._document.context, {"any": source}, element)
        corners = loaded.index.reshape(-1, stride)
        if not hasattr(loaded, "vcounts"):
            return corners, np.full(len(loaded), loaded.index.shape[1])
        sizes = loaded.vcounts.astype(np.intp)
        if sizes.sum() != len(corners) or sizes.min() < 0:
            raise ValueError(f"its polygons declare {sizes.sum()} corners, not {len(corners)}")
        return corners, sizes

    def _read_attribute(self, source_input: Element, indices: Array) -> IndexedAttribute:
        semantic = source_input.get("semantic")
        source = self._find_target(source_input, source_input.getparent(), "source")
        if source is None:
            url = source_input.get("source")
            raise Error(f"{describe_element(source_input)} names the undefined source '{url}'")
        if (source, semantic) not in self._sources:
            self._sources[source, semantic] = self._read_source(source, semantic)
        if (values := self._sources[source, semantic]) is None:
            raise Error(f"{describe_element(source)} has no finite value")
        for index in indices[(indices < 0) | (indices >= len(values))][:1]:
            raise Error(
                f"{describe_element(source_input)} has the index {index}, "
                f"which is out of range for {len(values):,} values"
            )
        return IndexedAttribute(values, indices)

    def _read_source(self, source: Element, semantic: str) -> Array | None:
        """Apply the accessor, in float64. pycollada uses float32, and ignores offset and stride."""
        accessor = source.find("technique_common/accessor")
        array = source.find("float_array")
        if array is None and accessor is not None:
            array = self._document.find_element(accessor.get("source"), "float_array")
        if accessor is None or array is None:
            raise Error(f"{describe_element(source)} needs a <float_array> and an <accessor>")
        if array not in self._arrays:
            try:
                self._arrays[array] = np.fromstring(array.text.strip(), sep=" ")
            except ValueError:
                self._arrays[array] = parse_numbers(array)  # raises an error with the text
        names = [parameter.get("name") for parameter in accessor.iterchildren("param")]
        stride = int(accessor.get("stride", len(names)))
        column_count = _COLUMN_COUNTS[semantic]
        columns = [index for index, name in enumerate(names) if name]  # an unnamed one is skipped
        if len(columns) < column_count:
            columns = list(range(min(stride, 4)))
        columns = columns[: column_count + (semantic == "COLOR")]
        if len(columns) < column_count or columns[-1] >= stride:
            raise Error(f"{describe_element(accessor)} needs {column_count} values per {semantic}")
        numbers = self._arrays[array]
        starts = np.arange(
            max(int(accessor.get("offset", 0)), 0), len(numbers) - columns[-1], stride
        )
        self._document.budget.reserve(8 * len(starts) * len(columns), "a source")
        values: Array = numbers[starts[:, None] + columns]
        name, files = f"{describe_element(array)} of {semantic}", self._document.files
        match semantic:
            case "COLOR":
                return decode_valid_colors(values, name, files)
            case "POSITION":
                validation.check_finite(values, name)
        # `Faces` generates the normals of a mesh that has a zero one.
        return repair.repair_rows(values, 0, name, files)

    def _drop_degenerate_elements(self, primitive: Primitive, element: Element) -> Primitive:
        keep_mask = primitive.sizes >= (2 if primitive.is_lines else 3)
        if keep_mask.all():
            return primitive
        self._document.files.add_warning(
            f"{describe_element(element)}: {np.sum(~keep_mask):,} polygons or lines are skipped: "
            "they have too few corners"
        )
        return primitive.select_corners(
            primitive.sizes[keep_mask], np.repeat(keep_mask, primitive.sizes)
        )


def _prepare_for_pycollada(element: Element, stride: int, collada: Any) -> tuple[Element, Any]:
    """Return a copy of a primitive with one input of `stride` indices, and the class that loads it.

    Line strips, and the rings of polygons with holes, are presented as plain polygons.
    """
    prepared = element.makeelement(element.tag)
    attributes = {"semantic": "VERTEX", "source": "#any", "offset": str(stride - 1)}
    prepared.append(element.makeelement("input", attributes))
    for child in element.iter("vcount", "p", "h"):
        if (child.text or "").strip():
            prepared.append(copy.copy(child))
            prepared[-1].tag = "p" if child.tag == "h" else child.tag
    if element.tag in ("triangles", "lines", "polylist"):  # pycollada reads only their first <p>
        first, *others = prepared.findall("p")
        first.text = " ".join(indices.text for indices in (first, *others))
    loaders = {
        "lines": collada.lineset.LineSet,
        "linestrips": collada.polygons.Polygons,
        "polygons": collada.polygons.Polygons,
        "polylist": collada.polylist.Polylist,
    }
    return prepared, loaders.get(element.tag, collada.triangleset.TriangleSet)


def _triangulate_holes(primitive: Primitive, element: Element) -> Primitive:
    """Triangulate `<polygons>`, whose `sizes` count each outer ring `<p>` and each hole `<h>`."""
    tags = [ring.tag for ring in element.iter("p", "h") if (ring.text or "").strip()]
    outer_rings = [index for index, tag in enumerate(tags) if tag == "p" and index]
    values, indices = primitive.positions
    corner_lists, start = [], 0
    for ring_sizes in np.split(primitive.sizes, outer_rings):
        end = start + ring_sizes.sum()
        corner_lists.append(start + _triangulate_rings(values[indices[start:end]], ring_sizes))
        start = end
    triangles = np.vstack(corner_lists)
    return primitive.select_corners(np.full(len(triangles), 3), triangles.ravel())


def _triangulate_rings(points: Array, ring_sizes: Array) -> Array:
    """Return Tx3 indices into `points`: an outer ring, whose winding is kept, and then holes."""
    import mapbox_earcut  # imported lazily: few models need it

    points = points - points[0]
    outer = points[: ring_sizes[0]]
    normal = np.cross(outer, np.roll(outer, -1, axis=0)).sum(axis=0)
    projected = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), axis=1))
    ring_ends = np.cumsum(ring_sizes).astype(np.uint32)
    triangles = mapbox_earcut.triangulate_float64(projected, ring_ends).reshape(-1, 3)
    a, b, c = points[triangles.T]
    is_reversed = np.cross(b - a, c - a).sum(axis=0) @ normal < 0
    return np.asarray(triangles[:, ::-1] if is_reversed else triangles, np.intp)
