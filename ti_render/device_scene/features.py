"""Compile-time feature flags, and the presets that group them into a few kernel variants."""

from enum import Enum, auto
from typing import Any, NamedTuple

from ti_render.scene.shaders import Code


class Feature(Enum):
    """Optional kernel code. It costs neither compile time nor frame time until it is required."""

    SHADING = auto()  # Phong and unlit materials, a colour texture, lights, diffuse IBL
    SHADOWS = auto()
    LIGHT_ATTENUATION = auto()  # lights with a range, and emitter proxies
    PBR = auto()
    GOURAUD = auto()
    TEXTURE_MAPS = auto()  # other textures, a second UV set, UV transforms, anisotropic filtering
    VARYING_MATERIAL = auto()  # a shader uses emission, specular, metallic or roughness
    AMBIENT_OCCLUSION = auto()
    SKYBOX = auto()
    DEBUG_VIEWS = auto()  # wireframe, normals and mip levels
    TRANSPARENCY = auto()  # blending, alpha masks, glass, shadow catchers


VISIBILITY, BASIC, SHADOWS, EXTENDED_SHADING, TRANSPARENCY = range(5)
"""The presets. Each includes all lower ones, and `VISIBILITY` produces only the exact AOVs."""

_MIN_PRESET = {
    Feature.SHADING: BASIC,
    Feature.SHADOWS: SHADOWS,
    Feature.LIGHT_ATTENUATION: SHADOWS,
    Feature.PBR: EXTENDED_SHADING,
    Feature.GOURAUD: EXTENDED_SHADING,
    Feature.TEXTURE_MAPS: EXTENDED_SHADING,
    Feature.VARYING_MATERIAL: EXTENDED_SHADING,
    Feature.AMBIENT_OCCLUSION: EXTENDED_SHADING,
    Feature.SKYBOX: EXTENDED_SHADING,
    Feature.DEBUG_VIEWS: EXTENDED_SHADING,
    Feature.TRANSPARENCY: TRANSPARENCY,
}


class Features(NamedTuple):
    """The variant of the kernels that a frame uses.

    The host calls `require` with what the scene needs, and kernels test `includes` in `ti.static`.
    Requirements are rounded up to a preset, which keeps the number of compiled variants small.
    """

    level: int  # the preset
    has_non_mesh_primitives: bool  # points, lines or spheres
    shaders: tuple[Code, ...] = ()  # user-defined surface shaders
    has_distorted_strokes: bool = False  # points or lines, seen through a distorting lens
    has_fixed_function: bool = False  # every material is a `FixedFunctionMaterial`
    shadow_tracer: Any = None  # a class whose funcs trace the rasterizer's shadows, instead of maps

    def require(self, *required: Feature) -> "Features":
        """Return the lowest preset that includes these features and `required`."""
        return self._replace(level=max([self.level, *(_MIN_PRESET[each] for each in required)]))

    def includes(self, feature: Feature) -> bool:
        return self.level >= _MIN_PRESET[feature]

    @property
    def is_shaded(self) -> bool:
        return self.includes(Feature.SHADING)

    @property
    def has_shadows(self) -> bool:
        return self.includes(Feature.SHADOWS)

    @property
    def traces_shadows(self) -> bool:
        return self.shadow_tracer is not None

    @property
    def has_extended_shading(self) -> bool:
        """Whether each point stores a complete `MaterialSample`, and a second UV set."""
        return self.level >= EXTENDED_SHADING

    @property
    def has_transparency(self) -> bool:
        return self.includes(Feature.TRANSPARENCY)

    @property
    def geometry_only(self) -> "Features":
        """The variant for kernels that run before shading, which all presets share."""
        return self._replace(
            level=VISIBILITY, shaders=(), has_fixed_function=False, shadow_tracer=None
        )
