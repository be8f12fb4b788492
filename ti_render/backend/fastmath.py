"""Arithmetic in the forms that make good SIMD. A call into libm would keep a lane loop scalar."""

from ti_render.backend.types import F32, I32, Mat3, Ref, Vec3, func, ti

_ROOT_HALF_BITS = 0x3F3504F3
_LOG2_OVER_M = (1.4426476, -0.72054081, 0.48521486, -0.3911311, 0.25567236)
_EXP2 = (1.0, 0.69313362, 0.24065419, 0.05342167, 0.012776148)


@func
def fast_max(value: Ref, low: Ref) -> Ref:
    """`ti.max` for floats, in one instruction instead of three. NaN gives `low`."""
    x = value
    return ti.select(x > low, x, low)


@func
def fast_min(value: Ref, high: Ref) -> Ref:
    x = value
    return ti.select(x < high, x, high)


@func
def clamp(value: Ref, low: Ref, high: Ref) -> Ref:
    x = value
    x = ti.select(x > low, x, low)
    return ti.select(x < high, x, high)


@func
def find_lowest_bit(bits: Ref[I32]) -> I32:
    """Return the index of the lowest set bit, or the type's width (32 or 64) if none is set.

    Taichi's `clz` is wrong on Vulkan for bit 31.
    """
    value = bits
    return ti.i32(ti.math.popcnt(~value & (value - 1)))


@func
def pop_lowest_bit(bits: Ref[I32]) -> I32:
    """Clear the lowest set bit and return its index. Unlike a list, a bit set needs no stores."""
    index = find_lowest_bit(bits)
    bits &= bits - 1
    return index


@func
def dot(a: Vec3, b: Vec3) -> F32:
    """As `a.dot(b)`, which takes Taichi several times as long to compile."""
    terms = a * b
    return terms[0] + terms[1] + terms[2]


@func
def normalize(vector: Vec3) -> Vec3:
    """Return `vector` with length 1. A zero vector stays zero."""
    return vector * ti.rsqrt(dot(vector, vector) + 1e-37)


@func
def normalize_l1(vector: Vec3) -> Vec3:
    """Divide by the L1 norm. Unlike `normalize`, this squares nothing, so it cannot overflow."""
    x, y, z = ti.abs(vector)
    return vector * (1 / (x + y + z + 1e-37))


@func
def max_component(vector: Vec3) -> F32:
    return fast_max(fast_max(vector[0], vector[1]), vector[2])


@func
def mix(a: Ref, b: Ref, weight: F32) -> Ref:
    start = a
    return start + (b - start) * weight


@func
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a.yzx * b.zxy - a.zxy * b.yzx


@func
def transform_vector(matrix: Ref[Mat3], vector: Vec3) -> Ref:
    """The first three columns of a matrix times a vector. Faster to compile than `@`."""
    x, y, z = vector
    return matrix[:, 0] * x + matrix[:, 1] * y + matrix[:, 2] * z


@func
def evaluate_quartic(x: Ref, c: Ref[tuple[float, ...]]) -> Ref:
    """`c` has the lowest power first. Estrin's scheme halves Horner's dependency chain."""
    square = x * x
    return (c[0] + c[1] * x) + square * (c[2] + c[3] * x + c[4] * square)


@func
def log2(x: F32) -> F32:
    """For x > 0, within 1e-4 of the true value, and relatively so near 1: highlights need that."""
    bits = ti.bit_cast(x, ti.i32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    m = ti.bit_cast(bits - (exponent << 23), ti.f32) - 1
    return exponent + m * evaluate_quartic(m, _LOG2_OVER_M)


@func
def exp2(x: F32) -> F32:
    """For x < 128, within a relative 1e-5. Stops at 2**-60, well short of slow denormals."""
    bounded = fast_max(x, -60.0)
    integer = ti.floor(bounded)
    fraction = bounded - integer
    return ti.bit_cast((ti.i32(integer) + 127) << 23, ti.f32) * evaluate_quartic(fraction, _EXP2)
