"""Maps overridden attributes to the table words that hold them, where a kernel can write those."""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ti_render.backend.taichi_internal.records import Record
from ti_render.backend.types import I32
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE
from ti_render.device_scene import layout
from ti_render.device_scene.tables import SceneTables
from ti_render.device_scene.view_kernels import FLOAT, INTEGER, MASK, POSITION
from ti_render.scene.drawables import Mesh
from ti_render.scene.fixed_function.material import FixedFunctionMaterial
from ti_render.scene.geometry import Geometry
from ti_render.scene.lights import Light
from ti_render.scene.materials import LitMaterial, Material, PBRMaterial, PhongMaterial
from ti_render.scene.node import Node
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.batch import ViewBatch
from ti_render.scene.views.material_variants import MaterialChoice
from ti_render.scene.views.overrides import Override

_MAX_EXACT_LABEL = 1 << 24  # on a device without float64

# The `layout.Material` column of each attribute that is stored unchanged, and from which the host
# derives nothing unless the material transmits light or is a light source.
_MATERIAL_COLUMNS: dict[type, dict[str, str]] = {
    Material: {"color": "color"},
    FixedFunctionMaterial: {
        name: name for name, kind in layout.FixedFunctionTerms.types.items() if kind is not I32
    },
    LitMaterial: {"emission": "emission"},
    PhongMaterial: {"specular": "specular", "shininess": "shininess"},
    PBRMaterial: {
        **{name: name for name in ("metallic", "roughness", "ior", "sheen", "sheen_roughness")},
        "specular": "specular_weight",
        "specular_color": "specular",
        "clearcoat": "coat",
        "clearcoat_roughness": "coat_roughness",
    },
}


class WordOverrides:
    """The per-view words of one table.

    Attributes:
        columns: VxK arrays, or 1xK for all views, whose columns are numbered consecutively.
        targets: `OverrideTarget` rows, as tuples.
    """

    def __init__(self, record: Record, start: int = 0) -> None:
        self._record, self._start, self._column_count = record, start, 0
        self.columns: list[ViewArray] = []
        self.targets: list[tuple[int, int, int]] = []

    def add(self, values: ViewArray, rows: Iterable[int], name: str, mode: int = FLOAT) -> None:
        """Set column `name` of `rows`. `values` has one number per view, or one for each word."""
        values, words = values.reshape(len(values), -1), self._record.columns[name].words
        offsets = [self._start + row * self._record.size + words.start for row in rows]
        word_count = values.shape[1] if values.shape[1] > 1 else len(words)
        self.add_words(values, offsets, word_count, mode)

    def add_words(
        self, values: ViewArray, offsets: list[int], word_count: int, mode: int = FLOAT
    ) -> None:
        """Set `word_count` words from each of `offsets` on."""
        first_column, width = self._column_count, values.shape[1]
        self.columns.append(values)
        self._column_count += width
        self.targets += [
            (offset + index, first_column + index % width, mode + index * (mode == POSITION))
            for offset in offsets
            for index in range(word_count)
        ]


class TableOverrides:
    """A batch's overrides of nodes and materials. `is_complete` is false if any needs the host.

    Each override of a material must satisfy `is_material_column`.

    Attributes:
        hidden_rows: The instances that some view may hide.
        changes_casters: Whether the views' materials differ in the shadows that they cast.
    """

    def __init__(self, views: ViewBatch, tables: SceneTables) -> None:
        self._views, self._tables = views, tables
        self.materials = WordOverrides(layout.Material)
        self.instances = WordOverrides(layout.Instance)
        self.hidden_rows: list[int] = []
        self.changes_casters = False
        self._instance_rows: dict[int, int] = {}
        self._material_rows: dict[Material, list[int]] = defaultdict(list)
        if views.overrides:
            node_ids = views.scene.placement().get_instance_node_ids()
            self._instance_rows = {node_id: row for row, node_id in enumerate(node_ids)}
            for row, material in enumerate(tables.materials):
                self._material_rows[material].append(row)
        self._has_labels = self._add_labels()
        self.is_complete = all(map(self._add, views.overrides))

    def _add(self, override: Override) -> bool:
        target, attribute, values = override
        if isinstance(target, Light | Geometry):  # see `ViewLights` and `ViewGeometry`
            return True
        if isinstance(target, Node):
            return (
                self._add_visibility(target, values) if attribute == "visible" else self._has_labels
            )
        if isinstance(values, MaterialChoice):
            self._add_material_choice(target, values)
            return True
        if (column := _get_material_column(override)) is None:
            return False
        self.materials.add(values, self._material_rows[target], column)
        return True

    def _add_material_choice(self, mesh: Mesh, choice: MaterialChoice) -> None:
        flat_scene = self._views.scene.placement()
        rows = np.flatnonzero(flat_scene.mesh_index == flat_scene.meshes.index(mesh)).tolist()
        material_rows = np.array([self._material_rows[each][0] for each in choice.materials])
        self.instances.add(material_rows[choice.indices], rows, "material", INTEGER)
        used = self._tables.material_rows[[*material_rows, *self._material_rows[mesh.material]]]
        states = used[["reads_alpha", "casts_shadow", "is_double_sided"]]
        self.changes_casters |= bool(used["is_transparent"].any() or (states != states[0]).any())

    def _add_labels(self) -> bool:
        """Add the labels that instances inherit, if every override of one is a valid array."""
        labels = {
            each.target: each.values for each in self._views.overrides if each.attribute == "label"
        }
        if not all(map(_is_label_array, labels.values())):
            return False
        nodes = self._views.scene._nodes
        for node in {
            each for root in labels for each in root.walk() if each.id in self._instance_rows
        }:
            candidates, ancestor = [], node  # the first that is not 0 is the effective label
            while ancestor is not None:
                for each in nodes.get(ancestor._record.owner_id, ancestor), ancestor:
                    candidates.append(labels.get(each, np.array([each.label])))
                ancestor = ancestor.parent
            values = functools.reduce(
                lambda first, second: first + (first == 0) * second,
                arrays.convert_to_float64(candidates),
            )
            self.instances.add(values, [self._instance_rows[node.id]], "label", INTEGER)
        return True

    def _add_visibility(self, root: Node, flags: ViewArray) -> bool:
        """A hidden instance gets a scale of 0, which leaves only triangles without pixels."""
        nodes = [node for node in root.walk() if node.id in self._instance_rows]
        if not (
            root.visible and _is_flag_array(flags) and all(type(n.thing) is Mesh for n in nodes)
        ):
            return False
        rows = [self._instance_rows[node.id] for node in nodes]
        self.instances.add(flags, rows, "linear", MASK)
        self.hidden_rows += rows
        return True


def _get_material_column(override: Override) -> str | None:
    target, attribute, _ = override
    columns = [each for kind, each in _MATERIAL_COLUMNS.items() if isinstance(target, kind)]
    return next((each[attribute] for each in columns if attribute in each), None)


def is_material_column(override: Override) -> bool:
    """Whether a kernel can copy the values of `override` to a column of `layout.Material`."""
    target, attribute, values = override
    return (
        _get_material_column(override) is not None
        and not getattr(target, "transmission", 0)
        and not getattr(target, "is_light_source", False)
        and is_valid_array(override)
        and not (attribute == "emission" and values.max() > 1)
    )


def get_hiding_flags(views: ViewBatch, node: Node) -> list[ViewArray]:
    """Return the overrides of `visible` for `node` and for its ancestors."""
    return [
        values
        for target, attribute, values in views.overrides
        if attribute == "visible"
        and _is_flag_array(values)
        and target._graph.is_in_subtree(node._record, target._record)
    ]


def _is_flag_array(values: ViewArray) -> bool:
    return not isinstance(values, list) and values.ndim == 1 and str(values.dtype).endswith("bool")


def _is_label_array(values: ViewArray) -> bool:
    if isinstance(values, list) or values.ndim != 1 or "int" not in str(values.dtype):
        return False
    low, high = arrays.compute_range(values).tolist()
    return bool(low >= 0 and high <= _MAX_EXACT_LABEL)


def is_valid_array(override: Override) -> bool:
    """Whether `override` is an array whose every value the attribute would store unchanged.

    The valid values are an interval, so assigning the extremes checks them all.
    """
    _, attribute, values = override
    if isinstance(values, list) or str(values.dtype).endswith("uint8"):  # which means sRGB
        return False
    if attribute == "shadows" or _is_flag_array(values):
        return attribute == "shadows" and _is_flag_array(values)
    target, extremes = copy.copy(override.target), arrays.compute_range(values)
    if attribute == "direction":  # its extremes may be zero
        return extremes.shape == (2, 3) and bool(np.abs(extremes).max() <= MAX_MAGNITUDE)
    try:
        for extreme in extremes:
            setattr(target, attribute, extreme)
    except Error:  # raised again, with the view's index, when the host assigns it
        return False
    return bool(np.size(getattr(target, attribute)) >= extremes[0].size)
