"""The record layouts of a scene's device tables, and `DeviceScene`, their view in a kernel.

On the device, world space has the user's axes but a camera-relative origin, so that float32 stays
precise wherever the scene is.
"""

from typing import Any, NamedTuple

from ti_render.backend.schedule import MAX_LANES
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row, materialize
from ti_render.backend.types import (
    F32,
    I32,
    Bool,
    InputArray,
    IVec2,
    IVec3,
    Mat3,
    Mat4,
    Ref,
    Vec2,
    Vec3,
    Vec4,
    WordArray,
    func,
    ti,
)
from ti_render.device_scene.features import Features

CLUSTER_SIZE = MAX_LANES
"""Each instance's triangles are split into clusters of this size. A primitive is one triangle of
one instance, and its ID is `cluster << CLUSTER_BITS | index in the cluster`."""
CLUSTER_BITS = CLUSTER_SIZE.bit_length()
MAX_CLUSTERS = 2**30 >> CLUSTER_BITS
ABSENT = -1
MAX_MIP_LEVELS = 12  # of a radiance mip chain

TRIANGLES, POINTS, LINES, SPHERES = range(4)  # `Shape.kind`
UNLIT, PHONG, PBR, SHADOW_CATCHER, FIXED_FUNCTION = range(5)  # `Material.model`
MAIN_VIEW, TRANSMISSION_VIEW, SHADOW_VIEW, OCCLUSION_VIEW = range(4)  # `FrameUniforms.view_kind`
MIP_CHAIN_SLOTS = range(7)  # indices into `DeviceScene.mip_chains`
SPECULAR_IBL, DFG_TABLE, SKYBOX, ENVIRONMENT_MAP = MIP_CHAIN_SLOTS[:4]
TRANSMISSION_COLOR, TRANSMISSION_BACKGROUND, OCCLUSION_BUFFER = MIP_CHAIN_SLOTS[4:]

Cluster = Record(instance=I32)

Instance = Record(
    linear=Mat3,  # world from object, without the translation
    translation=Vec3,  # in the user's world space
    translation_error=Vec3,  # what rounding `translation` to float32 lost
    normal_matrix=Mat3,  # inverse transpose of `linear`, up to scale
    handedness=I32,  # sign of the determinant
    scale=F32,  # mean length of the columns of `linear`
    shape=I32,
    material=I32,
    first_cluster=I32,
    label=I32,
    node_id=I32,
    emitter_sets=I32,  # a bit for each set that it is in; see `Light.ignored_emitters`
)

Shape = Record(  # each array is a word offset in the geometry pool, or ABSENT
    positions=I32,
    triangles=I32,
    normals=I32,
    uvs=I32,
    uvs2=I32,
    colors=I32,
    alphas=I32,
    tangents=I32,
    radii=I32,
    clusters=I32,  # see geometry/clusters.py; only for a CPU's rasterizer
    kind=I32,
    triangle_count=I32,  # a point or a segment counts as two, and a sphere as one
    has_corner_normals=I32,  # generated normals are per corner, supplied ones per vertex
    has_face_colors=I32,  # if so, `colors` and `alphas` have a row for each triangle
    tint=Vec3,
    radius=F32,  # of spheres without `radii`; in pixels for points and lines
    box_centre=Vec3,
    box_half_size=Vec3,
)

BasicMaterialSample = Record(color=Vec3, alpha=F32)
MaterialSample = Record(
    **BasicMaterialSample.types,
    emission=Vec3,
    specular=Vec3,
    occlusion=F32,
    normal=Vec3,  # in tangent space
    metallic=F32,  # this field and the following ones are PBR only
    roughness=F32,
    specular_weight=F32,
    transmission=F32,
    thickness=F32,
    coat=F32,
    coat_roughness=F32,
    coat_normal=Vec3,
    sheen=Vec3,
    sheen_roughness=F32,
)
"""The material parameters at one point, after textures and shaders."""

FixedFunctionTerms = Record(  # the attributes of `FixedFunctionMaterial` of the same names
    diffuse=Vec3,
    lighting_terms=Vec3,
    is_lit=I32,
    is_additive=I32,
    ground_plane=Vec4,
    is_clipped=I32,
    is_mirror=I32,
    haze_color=Vec3,
    haze_shape=Vec3,
    fog_color=Vec3,
    fog_ramp=Vec2,
)

Material = Record(
    **MaterialSample.types,
    model=I32,
    casts_shadow=I32,
    is_double_sided=I32,
    is_emitter=I32,  # its emission exceeds 1
    is_transparent=I32,  # surfaces behind it may be visible
    reads_alpha=I32,
    alpha_cutoff=F32,  # negative unless the alpha mode is "mask"
    is_refracting=I32,
    shininess=F32,
    shading=I32,  # index into SHADING_MODES
    highlight=I32,  # index into HIGHLIGHT_MODELS
    ior=F32,
    absorption=Vec3,  # log2 of the transmittance over one world unit
    has_tangents=I32,
    has_bump_map=I32,
    tangent_uv_set=I32,  # the normal map's UV set, from which tangents are derived
    tangent_u=Vec2,
    tangent_v=Vec2,
    has_second_uvs=I32,
    shader=I32,  # 1 + index into `Features.shaders`, or 0 for none
    parameters=I32,  # word offset in the shader parameter table
    is_varying=I32,  # it has maps or a shader
    has_uvs=I32,  # its maps or shader read UVs
    may_emit=I32,
    first_map=I32,
    map_count=I32,
    alpha_map_count=I32,  # maps that affect alpha or transmission come first
    **FixedFunctionTerms.types,
)

MAX_MAP_GROUP_SIZE = 4
TextureMap = Record(  # one texture lookup, which scales up to three `MaterialSample` words
    texels=I32,  # word offset in the texel pool
    group_size=I32,  # number of consecutive maps, from this one, with equal texel addresses
    hdr_slice_count=I32,  # number of consecutive atlases to sum
    size=IVec2,
    filter=I32,  # index into FILTERS
    wrap=IVec2,  # indices into WRAP_MODES
    uv_set=I32,
    u_from_uv=Vec3,
    v_from_uv=Vec3,
    targets=IVec3,  # the `MaterialSample` word for each of R, G and B, or ABSENT
    scale=Vec3,
    bias=Vec3,
)

Light = Record(
    position_homogeneous=Vec4,  # (position, 1), or (direction towards the light, 0)
    intensity=Vec3,  # irradiance, at distance 1 if it has a position
    cone=Vec4,  # dot(cone, (to_light, 1)) is the square root of a spot light's falloff
    has_shape_attenuation=I32,  # whether the next four fields apply
    emitter_normal=Vec3,  # a proxy light's intensity scales with cosine + `isotropic_weight`
    back_face_weight=F32,  # back-face emission relative to the front's
    isotropic_weight=F32,
    falloff=Vec2,  # (term added to the squared distance, 1 / range squared)
    is_ao_light=I32,  # emits nothing; its shadowing measures ambient occlusion
    size=F32,  # its radius, or the tangent of its angular radius
    range=F32,  # 0 if unlimited
    # The emitters that do not block it: those in a half-open range of instances or, if this is
    # (bit, -1), those with that bit in `Instance.emitter_sets`.
    ignored_emitters=IVec2,
    first_map=I32,
    map_count=I32,  # of shadow maps; for a ray tracer, 1 if it casts shadows
    ambient=Vec3,  # this field and the next four are a `FixedFunctionLight`'s
    specular=Vec3,
    falloff_terms=Vec4,
    shadow_extent=F32,
    shadow_origin=Vec3,
    # The remaining fields of row i describe iteration i of the light loop. This one is the index of
    # the light to visit.
    sorted_index=I32,
    block_end=I32,  # the iteration after the block that starts here
    block_offset=Vec3,  # centre of the block's bounding sphere, relative to that light
    block_radius=F32,  # radius that encloses the block's ranges; 0 if no block starts here
)

ShadowMap = Record(
    texel_from_world=Mat4,  # to homogeneous (column, row, reversed depth, w)
    texel_step_x=Vec3,  # world-space step between adjacent texels, at w = 1
    texel_step_y=Vec3,
    texel_size=F32,
    start=I32,
    size=IVec2,
    softness=F32,  # penumbra radius in texels per unit of reversed depth to the blocker
    max_filter_radius=F32,  # in texels
    max_reversed_depth=F32,  # of the blocker nearest to the light
)

MipLevel = Record(start=I32, size=IVec2)
MipChainHeader = Record(
    level_count=I32, intensity=F32, levels=ti.types.vector(MAX_MIP_LEVELS * MipLevel.size, ti.i32)
)

_ProjectionUniforms = Record(  # `pack_camera_uniforms` depends on this field order
    clip_from_world=Mat4,  # z / w is reversed depth: 1 / depth, or -depth if orthographic
    origin_from_ndc=Mat3,  # (x, y, 1) to the camera ray's origin
    ray_from_ndc=Mat3,  # (x, y, 1) to its direction, scaled to one unit of depth
    eye=Vec4,  # (position, 1), or (direction towards the camera, 0)
    reversed_depth_range=Vec2,  # at the far and near planes
    half_size=Vec2,  # of the image in pixels, before supersampling
)

CameraUniforms = Record(
    **_ProjectionUniforms.types,
    origin=Vec3,  # of the device's world space, in the user's
    origin_error=Vec3,  # what rounding `origin` to float32 lost
    handedness=I32,
    # The remaining fields are set only if `Features.has_distorted_strokes`.
    lens_from_world=Mat3,  # to OpenCV's axes
    world_from_lens=Mat3,
    focal_terms=Vec3,  # fx, skew and fy, in the final image's pixels
    radial_numerator=Vec4,
    radial_denominator=Vec3,
    tangential=Vec2,  # (p2, p1)
    max_radius_squared=F32,  # beyond it, the radial scale is constant
    is_fisheye=I32,
    is_equirectangular=I32,
    min_axis_cosine=F32,  # of the angle between a pixel's ray and the optical axis
)

FrameUniforms = Record(  # the header of the per-frame tables
    **CameraUniforms.types,
    view_kind=I32,
    ignored_emitters=IVec2,  # in a shadow view: as in its `Light`
    is_receiver_view=I32,  # a shadow view from the camera, which finds shadow receivers
    ambient=Vec3,
    has_environment=I32,
    irradiance=ti.types.matrix(9, 3, ti.f32),  # spherical harmonics of irradiance / pi
    environment_from_world=Mat3,
    background=Vec4,  # premultiplied
    unlit_gain=F32,  # scales unlit materials, to cancel automatic exposure
    has_skybox=I32,
    skybox_from_world=Mat3,
    has_transmission_buffer=I32,
    transmission_half_height=F32,
    ao_light_count=I32,  # they are the last lights
    has_occlusion_buffer=I32,
    has_light_ranges=I32,
    runtime_zero=I32,  # added to a trip count to stop LLVM from unrolling the loop
    wireframe=Vec4,  # colour, and width in pixels
    debug_view=I32,  # which of `Raster.show`'s options is active
    word_count=I32,  # of this view's tables; other views' tables may follow
    light_count=I32,
    cluster_count=I32,
    has_cluster_tables=I32,  # whether any shape has `clusters`
    instances=I32,  # word offsets in the scene tables, after the clusters
    shapes=I32,
    materials=I32,
    maps=I32,
    parameters=I32,
    shadow_maps=I32,  # word offsets in the per-frame tables, after the lights
    mip_chains=I32,
)

Scalar = Record(value=F32)
Point = Record(xyz=Vec3)
Tangent = Record(xyzw=Vec4)
TexCoord = Record(uv=Vec2)
Triangle = Record(vertices=IVec3)
Segment = Record(vertices=IVec2)


class SceneBuffers(NamedTuple):
    """The kernel arguments that describe a scene."""

    features: Ref[Features]
    uniforms: InputArray  # each view's `FrameUniforms`, lights, shadow maps and mip chain headers
    tables: WordArray
    geometry: WordArray
    texels: WordArray
    radiance_texels: WordArray
    shadow_texels: WordArray


class DeviceScene(CompileTime):
    """In a kernel: the `SceneBuffers` of one view, as typed tables."""

    def __init__(self, buffers: SceneBuffers, view_index: Any = 0) -> None:
        uniforms, tables = buffers.uniforms, buffers.tables
        start = (
            view_index
            if isinstance(view_index, int)
            else materialize(view_index * FrameUniforms.table(uniforms)[0].word_count)
        )
        self.features, self.view_index = buffers.features, view_index
        self.view = FrameUniforms.table(uniforms, start)[0]
        lens_record = CameraUniforms if self.features.has_distorted_strokes else _ProjectionUniforms
        self.lens = lens_record.table(uniforms, start)[0]
        self.lights = Light.table(uniforms, start + FrameUniforms.size)
        self.clusters = Cluster.table(tables)
        self.instances = Instance.table(tables, self.view.instances)
        self.shapes = Shape.table(tables, self.view.shapes)
        self.materials = Material.table(tables, self.view.materials)
        self.geometry, self.frame_words, self.table_words = buffers.geometry, uniforms, tables
        if self.features.is_shaded:
            self.texels, self.radiance_texels = buffers.texels, buffers.radiance_texels
            self.shadow_texels = buffers.shadow_texels
            self.maps = TextureMap.table(tables, self.view.maps)
            self.shadow_maps = ShadowMap.table(uniforms, self.view.shadow_maps)
            self.mip_chains = MipChainHeader.table(uniforms, self.view.mip_chains)


@func
def compute_instance_offset(scene: Ref[DeviceScene], instance_index: I32) -> Vec3:
    """Return an instance's translation in the device's world space.

    Both the translation and the origin are sums of two floats, which keeps 48 bits of each.
    """
    instance = scene.instances[instance_index]
    # The XOR with zero keeps a GPU's compiler from reassociating the sum.
    bits = ti.bit_cast(instance.translation - scene.view.origin, ti.i32) ^ scene.view.runtime_zero
    return ti.bit_cast(bits, ti.f32) + (instance.translation_error - scene.view.origin_error)


@func
def decode_primitive_id(scene: Ref[DeviceScene], primitive: I32) -> tuple[I32, I32]:
    """Return a primitive's instance index, and its triangle index in that instance's geometry."""
    cluster, index_in_cluster = primitive >> CLUSTER_BITS, primitive & ((1 << CLUSTER_BITS) - 1)
    instance = scene.clusters[cluster].instance
    first_triangle = (cluster - scene.instances[instance].first_cluster) * CLUSTER_SIZE
    return instance, first_triangle + index_in_cluster


@func
def encode_primitive_id(first_cluster: I32, triangle: I32) -> I32:
    """Return the ID of a triangle of the instance whose clusters start at `first_cluster`."""
    cluster = ti.i32(ti.u32(triangle) // ti.u32(CLUSTER_SIZE))
    return (first_cluster + cluster << CLUSTER_BITS) + (triangle - cluster * CLUSTER_SIZE)


@func
def get_vertex_indices(scene: Ref[DeviceScene], shape: Ref[Row], triangle: I32) -> IVec3:
    """Return a triangle's vertex indices.

    A segment is two triangles: (start, start, end) and (start, end, end).
    """
    vertices = ti.Vector([triangle, triangle, triangle])
    if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind == TRIANGLES:
        vertices = Triangle.table(scene.geometry, shape.triangles)[triangle].vertices
    elif shape.kind != SPHERES:
        stroke = triangle >> 1
        endpoints = ti.Vector([stroke, stroke + (shape.kind == LINES)])
        if shape.triangles != ABSENT:
            endpoints = Segment.table(scene.geometry, shape.triangles)[stroke].vertices
        vertices = ti.Vector(
            [endpoints[0], ti.select(triangle & 1, endpoints[1], endpoints[0]), endpoints[1]]
        )
    return vertices


@func
def is_transparent_shape(shape: Ref[Row], material: Ref[Row]) -> Bool:
    """Whether surfaces behind this shape may be visible through it."""
    return (material.is_transparent != 0) | ((material.reads_alpha != 0) & (shape.alphas != ABSENT))


@func
def is_ignored_emitter(scene: Ref[DeviceScene], instance: I32, ignored_emitters: IVec2) -> Bool:
    """Whether `instance` lets through the light that has these `Light.ignored_emitters`."""
    start, stop = ignored_emitters
    is_ignored = ((instance >= start) & (instance < stop)) | (stop < 0)
    if is_ignored:
        row = scene.instances[instance]
        is_member = (stop >= 0) | ((row.emitter_sets & start) != 0)
        is_ignored = is_member & (scene.materials[row.material].is_emitter != 0)
    return is_ignored


@func
def compute_clip_from_object(scene: Ref[DeviceScene], instance: I32) -> Mat4:
    world_from_object = ti.Matrix.identity(ti.f32, 4)
    world_from_object[:3, :3] = scene.instances[instance].linear
    world_from_object[:3, 3] = compute_instance_offset(scene, instance)
    return scene.view.clip_from_world @ world_from_object
