"""The shading batch: surface points that share a material and are shaded together in SIMD lanes."""

from typing import Any

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import CompileTime, Record, allocate_local_array
from ti_render.backend.types import F32, I32, Vec2, Vec3, ti
from ti_render.device_scene.features import Features
from ti_render.device_scene.layout import BasicMaterialSample, MaterialSample, Point
from ti_render.shading import shadows

SurfacePoint = Record(
    position=Vec3,
    normal=Vec3,  # on the visible side; not normalised until shading
    face_normal=Vec3,  # unit geometric normal, on the visible side
    smooth_height=F32,  # height above the triangle of the surface implied by its normals
    shadow_offset=Vec3,  # from `position` to the point at which shadow maps are sampled
    tangent=Vec3,
    normal_map_scale=Vec2,  # multiplies a normal map's x and y
    scale=F32,  # `Instance.scale`
    noise=F32,  # in [0, 1], decorrelated from neighbouring points
    radiance=Vec3,  # output: premultiplied radiance towards the camera
    transmittance=Vec3,  # output: fraction of the light from behind that is transmitted
    # Output: fraction of a transparent background visible by refraction.
    background_transmittance=Vec3,
    mirror_reflectance=Vec3,  # output: weight of the reflection ray that the tracer must add
)

UVFootprint = Record(uv=Vec2, dx=Vec2, dy=Vec2)
"""A texture coordinate and its screen-space derivatives, per pixel right and down."""

_ShadingGeometry = Record(
    to_eye=Vec3,
    n_dot_v=F32,
    coat_normal=Vec3,
    indirect=Vec3,  # the radiance that ambient occlusion scales
    to_light=Vec3,  # this field and the following ones describe the current light
    n_dot_l=F32,
    l_dot_v=F32,
    attenuation=F32,  # irradiance at normal incidence, divided by `Light.intensity`
    scratch=F32,  # intermediate value passed from one lane loop to the next
)

_Corner = Record(
    position=Vec3,
    normal=Vec3,
    to_eye=Vec3,
    color=Vec3,  # the sum of the lights without shadows
    to_light=Vec3,  # this field and the following ones describe the current light
    n_dot_l=F32,
    light_color=Vec3,
    scratch=F32,
)


class BatchTriangles(CompileTime):
    """The triangles of a batch's points, which fixed-function shading lights at their corners.

    Attributes:
        count: `count[0]` is the number of triangles.
        spans: Each triangle's first lane in the batch, and its lane count in whole SIMD vectors.
        corners: Corner `c` of triangle `t` is at index `c * stride + t`.
        weights: Each point's barycentrics, for corners 1 and 2.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.stride, self.count = schedule.shading_batch_size, allocate_local_array(ti.i32, 1)
        self.spans = Record(first=I32, lane_count=I32).lanes(self.stride)
        self.corners = _Corner.lanes(3 * self.stride)
        self.weights = Record(barycentrics=Vec2).lanes(schedule.shading_batch_capacity)


class ShadingBatch(CompileTime):
    """Per-lane shading state in a kernel.

    The visibility engine fills `points`, `footprints` and each material sample's colour and alpha.

    Attributes:
        point_count: `point_count[0]` is the number of lanes that hold points.
        footprints: The first UV set's, then the second's from index `capacity`.
        material_samples: One `MaterialSample` per point, or one `BasicMaterialSample` without
            extended shading.
        shading_geometry: View and light vectors per point, and their cosines.
        triangles: Exists only with `Features.has_fixed_function`.
        shadow_spreads: If shadows are traced, a step within each fragment for antialiasing them.
        is_traced: If true, the engine also sets `to_eye`, and traces the rays for
            `mirror_reflectance` and `transmittance`.
        cast_shadows: The engine's light visibility test, which scales `attenuation`.
    """

    is_traced = False
    cast_shadows: Any = staticmethod(shadows.cast_shadows)

    def __init__(self, schedule: Schedule, features: Features) -> None:
        self.schedule, self.features, self.capacity = (
            schedule,
            features,
            schedule.shading_batch_capacity,
        )
        if features.traces_shadows:
            self.cast_shadows = features.shadow_tracer.cast_shadows
            self.shadow_spreads = Point.lanes(self.capacity)
        self.point_count = allocate_local_array(ti.i32, 1)
        self.points = SurfacePoint.lanes(self.capacity)
        self.shading_geometry = _ShadingGeometry.lanes(self.capacity)
        if features.has_fixed_function:
            self.triangles = BatchTriangles(schedule)
        self.footprints = UVFootprint.lanes(
            self.capacity * (2 if features.has_extended_shading else 1)
        )
        self.material_samples = (
            MaterialSample if features.has_extended_shading else BasicMaterialSample
        ).indexed_lanes(self.capacity)

    def get_material_sample(self, lane: Any, material: Any) -> Any:
        """Return the row with all `MaterialSample` fields for `lane`.

        Without extended shading only colour and alpha vary, so that row is `material`.
        """
        return self.material_samples[lane] if self.features.has_extended_shading else material
