"""`KHR_materials_variants`: named sets of alternative materials."""

from ti_render.io.gltf.json_object import JsonObject

_EXTENSION = "KHR_materials_variants"


def get_variants(root: JsonObject) -> list[JsonObject]:
    return root.get_extension(_EXTENSION).get_objects("variants")


def find_material_owner(
    primitive: JsonObject, variants: list[JsonObject], variant: JsonObject | None
) -> JsonObject:
    """Return the object whose `material` applies: the mapping of `variant`, or else `primitive`."""
    if variant is not None:
        for mapping in primitive.get_extension(_EXTENSION).get_objects("mappings"):
            if variant in mapping.get_references("variants", variants):
                return mapping
    return primitive
