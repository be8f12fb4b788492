"""The rasterizer's settings."""

from ti_render.core import validation
from ti_render.core.color import Color, validate_rgb
from ti_render.core.revisions import Attribute, Editable

DEBUG_VIEWS = ("light", "normals", "mip_levels")
SHADOW_METHODS = ("auto", "maps", "rays")
VISIBILITY_METHODS = ("auto", "raster", "hybrid")


class Raster(Editable):
    """Render by rasterizing.

    Args:
        msaa: Coverage samples per pixel: 1, 2, 4 or 8. A triangle is shaded once per pixel that it
            covers, so this antialiases edges cheaply.
        ssaa: Supersampling factor per axis. It also antialiases highlights and textures, at `ssaa`
            squared times the cost.
        shadows: `maps` draws shadow maps, which are cached while nothing moves. `rays` traces
            shadow rays, which is faster for small images of moving scenes, and lets posed views
            share launches. `auto` chooses from the scene and the image size.
        visibility: `raster` rasterizes every triangle. `hybrid` finds a mesh with rays where it has
            several triangles per sample. `auto` is `hybrid` for small images of large scenes.
        ambient_occlusion: Attenuate ambient and environment light where geometry occludes it.
        bloom: The fraction, from 0 to 1, of the light above display white that is scattered into
            a glow around it.
        wireframe: The colour of lines, `wire_width` pixels wide, along the edges of visible
            triangles.
        show: A debug view. `light` is normal shading. `normals` shows the shading normal's x, y and
            z as red, green and blue. `mip_levels` shows the mip level that each pixel reads from
            its first texture: blue for level 0, then cyan, green, yellow, red and magenta.
    """

    msaa = Attribute(validation.make_choice_validator(1, 2, 4, 8))
    ssaa = Attribute(validation.make_int_validator(1, 16))
    shadows = Attribute(validation.make_choice_validator(*SHADOW_METHODS), "auto")
    visibility = Attribute(validation.make_choice_validator(*VISIBILITY_METHODS), "auto")
    ambient_occlusion = Attribute(validation.validate_bool)
    bloom = Attribute(validation.make_float_validator(0, 1), 0.0)
    wireframe = Attribute(validation.allow_none(validate_rgb))
    wire_width = Attribute(validation.validate_positive)
    show = Attribute(validation.make_choice_validator(*DEBUG_VIEWS))

    def __init__(
        self,
        msaa: int = 4,
        ssaa: int = 1,
        *,
        shadows: str = "auto",
        visibility: str = "auto",
        ambient_occlusion: bool = False,
        bloom: float = 0.0,
        wireframe: Color | None = None,
        wire_width: float = 1.0,
        show: str = "light",
    ) -> None:
        self.msaa, self.ssaa, self.ambient_occlusion = msaa, ssaa, ambient_occlusion
        self.shadows, self.visibility = shadows, visibility
        self.bloom = bloom
        self.wireframe, self.wire_width, self.show = wireframe, wire_width, show

    def __repr__(self) -> str:
        return f"Raster(msaa={self.msaa}, ssaa={self.ssaa})"
