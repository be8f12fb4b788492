"""The polynomial approximations of libm functions stay within their stated errors."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from ti_render.backend import fastmath
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import Ref, WordArray, ti


@Kernel
def _evaluate_functions(
    schedule: Ref, inputs: WordArray, logs: WordArray, powers: WordArray, bits: WordArray
) -> None:
    for index in range(inputs.shape[0]):
        x = ti.bit_cast(inputs[index], ti.f32)
        logs[index] = ti.bit_cast(fastmath.log2(x), ti.i32)
        powers[index] = ti.bit_cast(fastmath.exp2(ti.min(x, 127.9)), ti.i32)
        bits[index] = fastmath.find_lowest_bit(inputs[index])


def evaluate_functions(device, values):
    """Return log2, exp2 and find_lowest_bit of 32-bit values."""
    logs, powers, bits = np.zeros((3, len(values)), np.int32)
    _evaluate_functions(device, as_words(values), logs, powers, bits)
    return logs.view(np.float32), powers.view(np.float32), bits


def test_log2_absolute_error(device):
    x = np.concatenate([np.geomspace(1e-37, 1e38, 100_000), np.linspace(0.5, 2, 100_000)])
    x = x.astype(np.float32)
    assert_allclose(evaluate_functions(device, x)[0], np.log2(x, dtype=float), rtol=0, atol=1e-4)


def test_log2_relative_error_near_one(device):
    x = (1 + np.outer((-1, 1), np.geomspace(1e-7, 0.25, 5000))).astype(np.float32).ravel()
    assert_allclose(evaluate_functions(device, x)[0], np.log2(x, dtype=float), rtol=1e-4)


def test_exp2_relative_error(device):
    x = np.linspace(-60, 127.5, 200_000, dtype=np.float32)
    assert_allclose(evaluate_functions(device, x)[1], np.exp2(x, dtype=float), rtol=1e-5)


def test_exp2_clamps_above_denormals(device):
    assert (evaluate_functions(device, np.float32([-61, -1e4, -1e30]))[1] == 2.0**-60).all()


def test_integer_powers_of_two_are_exact(device):
    exponents = np.arange(-60, 100, dtype=np.float32)
    assert_array_equal(evaluate_functions(device, exponents)[1], 2.0 ** exponents.astype(float))
    assert_array_equal(evaluate_functions(device, np.exp2(exponents))[0], exponents)


def test_find_lowest_bit(device):
    words = np.array([(0xABCDEF01 << shift) % 2**32 for shift in range(33)], np.uint32)
    assert_array_equal(evaluate_functions(device, words)[2], np.arange(33))
