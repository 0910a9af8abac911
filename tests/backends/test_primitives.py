"""What the Matrix methods do not reach of the primitives."""

import inspect

import numpy as np
import pytest

from pyquagga.backends import cpu, gpu
from pyquagga.context import Context
from tests.support.helpers import FLOATS, NUMPY, assert_close, assert_same, matrix


def test_both_backends_export_the_same_signatures():
    def signatures(backend):
        return {
            name: [
                (p.name, p.kind, p.default)
                for p in inspect.signature(getattr(backend, name)).parameters.values()
            ]
            for name in backend.__all__
        }

    assert signatures(gpu) == signatures(cpu)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "result"),
    [
        ((7, 5), (1, 5)),
        ((7, 5), (7, 1)),
        ((7, 5), (7, 5)),
        ((0, 5), (1, 5)),
        ((5, 0), (1, 0)),
        ((3, 2, 4, 3, 5), (3, 1, 4, 1, 5)),
        ((3, 2, 4, 3, 5), (2, 1, 3, 1)),
        ((2, 70_000), (1, 70_000)),
        # Long enough to be summed in several shares:
        ((3000, 67), (1, 67)),
        ((3, 20_001), (3, 1)),
        ((150, 3, 201), (1, 3, 1)),
        ((1, 40, 60, 66), (1, 1, 1, 66)),
        ((300, 301), (1,)),
    ],
)
def test_sums_along_any_axes(backend, rng, dtype, shape, result):
    padded = (1,) * (len(shape) - len(result)) + result
    values = rng.integers(-9, 10, (*shape[:-1], shape[-1] + 1))  # Their sums are exact in any order.
    axes = tuple(axis for axis, n in enumerate(padded) if n == 1)
    expected = values[..., 1:].sum(axes).reshape(result)
    out = matrix(np.full(result, np.nan), dtype)
    out._sum_of(Context.default(), matrix(values[..., 1:], dtype))
    assert_same(out, expected)
    out._sum_of(Context.default(), matrix(values, dtype)[..., 1:], beta=2.0)
    assert_same(out, 3 * expected)


def test_a_long_sum_is_accurate_and_repeats_its_bits(backend, rng):
    values = rng.random((5000, 33), np.float32)
    first, second = matrix(np.zeros((1, 33))), matrix(np.zeros((1, 33)))
    for out in (first, second):
        out._sum_of(Context(), matrix(values))
    assert_close(first, values.sum(0, np.float64, keepdims=True))
    assert_same(second, first)


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("count", [1, 128, 129])
def test_steps_of_any_dtype_and_strides_are_stacked(backend, rng, dtype, count):
    values, context = rng.integers(3, size=(count, 3, 10)).astype(NUMPY[dtype]), Context.default()
    source, out = matrix(values, dtype), matrix(np.ones((count, 3, 5)), dtype)
    steps = [step[:, ::2]._read(context) for step in source]
    context._launch(out._backend.stack_steps, out._write(context), steps)
    assert_same(out, values[..., ::2])


def test_eight_axes_are_the_most(backend, rng):
    values = rng.random((2,) * 8, np.float32)
    m = matrix(np.zeros_like(values))
    m.assign_transpose(Context(), matrix(values))
    assert_same(m, values.T)
    with pytest.raises(ValueError, match="at most 8"):
        matrix(values[None])
    with pytest.raises(IndexError, match="at most 8"):
        m[None]
