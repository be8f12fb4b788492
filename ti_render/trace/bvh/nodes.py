"""The device memory layout of the BVH.

A node is eight `NodeChild` rows and a leaf is eight `LeafPrimitive` rows. Both are stored as
structures of arrays, so that a ray is tested against all eight in SIMD.
"""

from typing import Any, NamedTuple

from ti_render.backend.taichi_internal.records import CompileTime, Record
from ti_render.backend.types import F32, I32, Mat3, Vec3, WordArray

BVH_WIDTH = 8
MAX_BVH_DEPTH = 24  # of one TLAS or BLAS; `BVH` enforces it

# A link has a kind in its low bits. The other bits hold a word address, or an instance index.
KIND_BITS = 3
KIND_MASK = (1 << KIND_BITS) - 1
NODE, LEAF, EMPTY, INSTANCE, EXIT_BLAS = range(5)

NodeChild = Record(low=Vec3, high=Vec3, link=I32)
LeafPrimitive = Record(
    a=Vec3,  # a triangle's vertices; for a sphere, a = b = c = its centre
    b=Vec3,
    c=Vec3,
    instance=I32,  # ABSENT in a BLAS, which instances share
    triangle=I32,
    radius=F32,
)
# Both are multiples of a cache line.
NODE_WORDS = BVH_WIDTH * (NodeChild.size + 1)
LEAF_WORDS = BVH_WIDTH * LeafPrimitive.size

CAMERA_RAY, AOV_RAY, SPECULAR_RAY, SCATTERED_RAY, ANY_HIT_RAY = range(5)
SHADOW_RAY, PUNCTUAL_SHADOW_RAY, WHITTED_SHADOW_RAY = range(5, 8)
"""Ray kinds. Each can hit everything that the later kinds can.

| CAMERA_RAY | Also hits shadow catchers |
| AOV_RAY | For AOVs. This kind and CAMERA_RAY cull the back faces of single-sided surfaces |
| SPECULAR_RAY | After delta lobes only. The last kind that hits points and lines |
| SCATTERED_RAY | After a non-delta lobe |
| ANY_HIT_RAY | Terminates at any hit |
| SHADOW_RAY | Is attenuated by transparent surfaces, and blocked by solid or rough glass |
| PUNCTUAL_SHADOW_RAY | Passes straight through all glass, with Fresnel losses and absorption |
| WHITTED_SHADOW_RAY | Passes through all glass, and through the light's `ignored_emitters` |
"""

TraceInstance = Record(  # per-instance data for traversal and light sampling
    object_from_world=Mat3,  # without the translation
    root=I32,  # the link to its BLAS; unused if its triangles are inlined in the TLAS
    last_ray_kind=I32,  # the last ray kind that can hit it
    is_flipped=I32,  # inlined in the TLAS under a mirroring transform
    is_one_sided=I32,
    is_transparent=I32,
    axis_mixing=F32,  # how much its transform mixes the axes, and so their rounding errors
    first_light_source=I32,  # the `LightSource` row of an emitter's first chunk, or ABSENT
)


class BVHBuffers(NamedTuple):
    """The kernel arguments that describe a `SceneBVH`."""

    words: WordArray
    trace_instances: WordArray
    root: I32


class DeviceBVH(CompileTime):
    """Kernel-side view of a `SceneBVH`.

    Ray casts give `only_node_id`. Unless it is MISS, rays hit only that scene node.
    """

    def __init__(self, buffers: BVHBuffers, only_node_id: Any = None) -> None:
        self.only_node_id, self.has_node_filter = only_node_id, only_node_id is not None
        self.is_ray_cast = self.has_node_filter
        self.words, self.root = buffers.words, buffers.root
        self.instances = TraceInstance.table(buffers.trace_instances)
