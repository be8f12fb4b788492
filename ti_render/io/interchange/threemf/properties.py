"""Resolves the property groups of 3MF's core and materials specifications to colour layers."""

import functools
import io
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.color import LINEAR_FROM_SRGB8
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging.read import read_image
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.archive import Archive
from ti_render.io.interchange.threemf.package import convert_structures, import_lib3mf
from ti_render.scene.drawables import DEFAULT_GREY
from ti_render.scene.texture import Texture, Wrap

_WRAP_MODES: dict[str, Wrap] = {"Wrap": "repeat", "Mirror": "mirror"}  # the rest clamp


class Layer(NamedTuple):
    """One layer of the surface, with a row of `values` for each of some properties.

    Attributes:
        values: Linear RGBA or, if there is a `texture`, UVs with v up.
        is_material: Whether it is a base or composite material, whose alpha is its opacity.
        is_multiplied: Whether it multiplies the layers below, instead of being mixed over them.
        is_cropped: For u and v, whether the texture is transparent outside 0 to 1.
    """

    values: Array
    texture: Texture | None = None
    is_material: bool = False
    is_multiplied: bool = False
    is_cropped: tuple[bool, ...] = (False, False)


class PropertyReader:
    """Reads the properties that triangles use. Each texture is decoded once."""

    def __init__(self, model: Any, archive: Archive, files: ModelFiles) -> None:
        self._model, self._archive, self._files = model, archive, files
        self._lib3mf = import_lib3mf()
        self._get_texture_layer = functools.cache(self._read_texture_layer)

    def read_layers(self, group_id: int, property_ids: Array) -> list[Layer]:
        """Return the layers of `property_ids` in the group `group_id`, lowest first."""
        model, types = self._model, self._lib3mf.PropertyType
        unique_ids, rows = np.unique(property_ids, return_inverse=True)
        ids = unique_ids.tolist()
        match model.GetPropertyTypeByID(group_id):
            case types.BaseMaterial:
                group = model.GetBaseMaterialGroupByID(group_id)
                layers = [Layer(_decode_colors(map(group.GetDisplayColor, ids)), is_material=True)]
            case types.Colors:
                layers = [
                    Layer(_decode_colors(map(model.GetColorGroupByID(group_id).GetColor, ids)))
                ]
            case types.Composite:
                group = model.GetCompositeMaterialsByID(group_id)
                colors = np.array([_mix_composite(group, each) for each in ids])
                layers = [Layer(colors, is_material=True)]
            case types.TexCoord:
                layers = [self._read_texture_group(model.GetTexture2DGroupByID(group_id), ids)]
            case _:
                layers = self._read_multiproperties(model.GetMultiPropertyGroupByID(group_id), ids)
        return [layer._replace(values=layer.values[rows]) for layer in layers]

    def _read_multiproperties(self, group: Any, ids: list[int]) -> list[Layer]:
        buffer = [0] * group.GetLayerCount()  # the binding fails without one that is large enough
        layer_property_ids = np.array([group.GetMultiProperty(each, buffer) for each in ids])
        layers = []
        for index in range(group.GetLayerCount()):
            definition = group.GetLayer(index)
            (layer,) = self.read_layers(definition.ResourceID, layer_property_ids[:, index])
            is_multiplied = definition.TheBlendMethod == self._lib3mf.BlendMethod.Multiply
            layers.append(layer._replace(is_multiplied=is_multiplied))
        return layers

    def _read_texture_group(self, group: Any, ids: list[int]) -> Layer:
        layer = self._get_texture_layer(group.GetTexture2D().GetUniqueResourceID())
        if layer is None:
            return Layer(np.tile([*[DEFAULT_GREY] * 3, 0], (len(ids), 1)))
        uvs = convert_structures(list(map(group.GetTex2Coord, ids)), np.float64, 2)
        return layer._replace(values=uvs)

    def _read_texture_layer(self, resource_id: int) -> Layer | None:
        """Return a layer without values, or None after a warning."""
        resource = self._model.GetTexture2DByID(resource_id)
        attachment = resource.GetAttachment()
        path = "" if attachment is None else attachment.GetPath()
        try:
            if (member_name := self._archive.find_member(path)) is None:
                raise Error("the package has no such part")
            texture = Texture(read_image(io.BytesIO(self._archive.read_member(member_name))))
        except Error as cause:
            self._files.add_warning(f"texture '{path}' is skipped: {cause}")
            return None
        styles = [self._lib3mf.TextureTileStyle(style).name for style in resource.GetTileStyleUV()]
        wrap_u, wrap_v = (_WRAP_MODES.get(style, "clamp") for style in styles)
        texture.wrap = wrap_u if wrap_u == wrap_v else (wrap_u, wrap_v)
        if resource.GetFilter() == self._lib3mf.TextureFilter.Nearest:
            texture.filter = "nearest"
        is_cropped = tuple(style == "NoTileStyle" for style in styles)
        return Layer(np.empty((0, 2)), texture, is_cropped=is_cropped)


def _decode_colors(colors: Any) -> Array:
    encoded = convert_structures(list(colors), np.uint8, 4)
    return np.hstack([LINEAR_FROM_SRGB8[encoded[:, :3]], encoded[:, 3:] / 255])


def _mix_composite(group: Any, property_id: int) -> Array:
    """Return the mean of the constituents' display colours, weighted by their mixing ratios."""
    materials = group.GetBaseMaterialGroup()
    buffer = [import_lib3mf().CompositeConstituent()] * materials.GetCount()
    constituents = group.GetComposite(property_id, buffer)
    colors = _decode_colors(materials.GetDisplayColor(each.PropertyID) for each in constituents)
    ratios = [each.MixingRatio for each in constituents]
    return np.asarray(np.average(colors, axis=0, weights=ratios if any(ratios) else None))
