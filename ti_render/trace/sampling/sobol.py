"""Low-discrepancy samples that are stratified within a pixel and decorrelated between pixels.

Each 2D sample uses the first two Sobol dimensions, Owen-scrambled and shuffled by hashing (Burley,
2020).
"""

from ti_render.backend.types import I32, U32, Ref, Vec2, func, ti

_BIT_SWAPS = ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0x0000FFFF))


@func
def hash_u32(value: U32) -> U32:
    """The "lowbias32" hash of Wellons (2018)."""
    x = (value ^ value >> 16) * ti.u32(0x7FEB352D)
    x = (x ^ x >> 15) * ti.u32(0x846CA68B)
    return x ^ x >> 16


@func
def reverse_bits(value: Ref[U32]) -> U32:
    x = value
    for shift, mask in ti.static(_BIT_SWAPS):
        x = x >> shift & ti.u32(mask) | (x & ti.u32(mask)) << shift
    return x


@func
def _owen_scramble(value: Ref[U32], seed: Ref[U32]) -> U32:
    """Flip each bit by a hash of `seed` and the lower bits (Vegdahl, 2021), then bit-reverse."""
    x, key = value, seed
    x = ((x ^ x * ti.u32(0x3D20ADEA)) + key) * (key >> 16 | ti.u32(1))
    x ^= x * ti.u32(0x05526C56)
    return reverse_bits(x ^ x * ti.u32(0x53A22864))


@func
def sample_sobol_2d(reversed_index: I32, seed: I32, dimension: I32) -> Vec2:
    """Return a point in [0, 1)^2. `reversed_index` is the bit-reversed sample index."""
    key = hash_u32(ti.u32(seed) + ti.u32(dimension) * ti.u32(0x9E3779B9))
    first = _owen_scramble(ti.u32(reversed_index), key)
    second = first
    for shift, mask in ti.static(_BIT_SWAPS):  # Pascal's triangle, modulo 2
        second ^= second >> shift & ti.u32(mask)
    keys = (key ^ key >> 13) * ti.Vector([ti.u32(0xA511E9B3), ti.u32(0x63D83595)])
    bits = _owen_scramble(ti.Vector([first, second]), keys ^ keys >> 15)
    return ti.cast(ti.cast(bits >> 8, ti.i32), ti.f32) * 2.0**-24
