"""Expressions that tell LLVM what it cannot prove. None changes a value that is in range.

They are plain Python, which runs while a kernel compiles.
"""

from ti_render.backend.types import I32

INDEX_MASK = 2**30 - 1
"""The largest index of any device array."""


def assume_below(value: I32, bound: int) -> I32:
    """Return `value`, which must lie in [0, `bound`), where `bound` is a power of two.

    With a known range, LLVM drops overflow checks and remainder loops. On a `while` loop's counter
    it also hides the trip count, which prevents unrolling.
    """
    assert bound & (bound - 1) == 0, f"bound must be a power of two, not {bound}"
    return value & (bound - 1)


def assume_array_index(index: I32) -> I32:
    """Return `index`, which must lie in [0, `INDEX_MASK`].

    Adding a small offset then cannot overflow, so LLVM folds the offset into the address.
    """
    return index & INDEX_MASK
