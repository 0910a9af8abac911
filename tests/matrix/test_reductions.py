"""Maxima and weighted sums, at sizes and strides that reach every kernel."""

import numpy as np
import pytest

from pyquagga.context import Context
from tests.support.helpers import FLOATS, NUMPY, assert_close, assert_same, matrix

# A warp to a row, a block to a row, and along axis 0 a thread to a row.
WIDTHS = [1, 5, 33, 1024, 1025, 2500]


def laid_along(axis, rows, dtype):
    return matrix(rows if axis else np.transpose(rows), dtype)


def maximum(rows, axis, dtype="float", mask=None, mask_dtype="float"):
    values, places = matrix(np.ones(len(rows)), dtype), matrix(np.full(len(rows), 9), "int")
    mask = None if mask is None else laid_along(axis, mask, mask_dtype)
    laid_along(axis, rows, dtype)._maximum(Context.default(), axis, places, values, mask)
    return values, places


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_takes_the_earliest_of_the_highest(backend, rng, dtype, axis):
    for width in WIDTHS:
        rows = rng.integers(-width, 1, (9, width)).astype(NUMPY[dtype])
        rows[0], rows[1, -1], rows[2, width // 2 :] = 0, 1, 1
        out = laid_along(axis, np.full((9, 1), -1), "int")
        laid_along(axis, rows, dtype).argmax(Context.default(), out, axis)
        assert_same(out.to_host().ravel(), rows.argmax(1), f"the argmax of {width}")


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_argmax_of_a_strided_view_of_any_rank(backend, rng, axis):
    values, key = rng.standard_normal((5, 40, 14), np.float32), np.s_[::-1, 1:, ::2]
    expected = values[key].argmax(axis, keepdims=True)
    out = matrix(np.zeros_like(expected), "int64")
    matrix(values)[key].argmax(Context(), out, axis)
    assert_same(out, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_integers_are_compared_exactly(backend, axis):
    values, places = maximum([[2**60, 2**60 + 1, 0], [-(2**63)] * 3], axis, "int64")
    assert_same(values, [2**60 + 1, -(2**63)])
    assert_same(places, [1, 0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("width", [5, 70, 1100])
def test_nan_is_highest_and_minus_infinity_has_a_place(backend, dtype, axis, width):
    rows = np.full((5, width), -np.inf)
    rows[1, [0, -2, -1]] = np.inf, np.nan, np.nan
    rows[2], rows[3, -1], rows[4, [1, -1]] = np.nan, -3e38, (-0.0, 0.0)
    values, places = maximum(rows, axis, dtype)
    assert_same(values, np.array([-np.inf, np.nan, np.nan, -3e38, 0], NUMPY[dtype]))
    assert_same(places, [0, width - 2, 0, width - 1, 1])


@pytest.mark.parametrize("mask_dtype", ["float", "int", "bool"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_masked_maximum_sees_nothing_of_the_rest(backend, rng, mask_dtype, axis):
    for width in [0, *WIDTHS]:
        rows, mask = rng.integers(-9, 0, (7, width)).astype(float), rng.random((7, width)) < 0.5
        mask[0], mask[1], rows[2], rows[3, -1:] = False, np.arange(width) == width - 1, -np.inf, np.nan
        rows[~mask] = rng.choice([np.nan, np.inf, -np.inf], (~mask).sum())
        live = [np.flatnonzero(row) for row in mask]
        places = [at[row[at].argmax()] if at.size else -1 for row, at in zip(rows, live, strict=True)]
        actual = maximum(rows, axis, "float", mask, mask_dtype)
        assert_same(actual[0], [row[at] if at >= 0 else 0 for row, at in zip(rows, places, strict=True)])
        assert_same(actual[1], places, f"the places among {width}")


def test_argmax_names_its_mistakes(backend):
    m, out = matrix(np.ones((2, 3))), matrix([[0], [0]], "int")
    with pytest.raises(ValueError, match="has no axis 2"):
        m.argmax(Context(), out, 2)
    with pytest.raises(ValueError, match=r"no argmax along axis 1 of shape \(2, 0\)"):
        m[:, :0].argmax(Context(), out)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "weights", "result"),
    [
        ((3, 5, 7), (3, 5, 1), (1, 5, 7)),
        ((3, 5, 7), (1, 5, 7), (3, 5, 1)),
        ((3, 5, 8), (8,), (3, 5, 1)),
        ((0, 5, 7), (0, 5, 1), (1, 5, 7)),
        # Long enough to be summed in several shares:
        ((1100, 2, 33), (1100, 2, 1), (1, 2, 33)),
        ((40, 30, 68), (40, 30, 1), (1, 1, 68)),
        ((2, 3, 17_001), (1, 3, 17_001), (2, 3, 1)),
        ((130, 131), (130, 131), (1, 1)),
    ],
)
def test_weighted_sums_leave_out_what_has_no_weight(backend, rng, dtype, shape, weights, result):
    x, w = rng.integers(-9, 10, shape), rng.integers(-2, 3, weights) / 2  # Exact in any order.
    expected = (x * w).sum(tuple(axis for axis, n in enumerate(result) if n == 1), keepdims=True)
    x = np.where(w == 0, np.nan, x)
    out = matrix(np.full(result, np.nan), dtype)
    out._sum_of(Context.default(), matrix(x, dtype), weights=matrix(w, dtype))
    assert_same(out, expected)
    backwards = [matrix(a[..., ::-1], dtype)[..., ::-1] for a in (x, w)]
    out._sum_of(Context.default(), backwards[0], weights=backwards[1], beta=2.0)
    assert_same(out, 3 * expected)


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("width", [1, 4])
def test_terms_of_any_dtype_add_up_as_floats(backend, dtype, width):
    out = matrix(np.zeros((1, width)))
    out._sum_of(Context(), matrix(np.ones((3, width)), dtype))
    assert_same(out, np.full((1, width), 3))


@pytest.mark.parametrize("rows", [1, 300, 40_000])
def test_one_column_adds_up_to_a_number(backend, rng, rows):
    x, out = rng.random((rows, 4), np.float32), matrix(np.ones((1, 1), np.float32))
    out._sum_of(Context.default(), matrix(x)[:, 1:2], beta=2.0)
    assert_close(out, [[x[:, 1].sum(dtype=np.float64) + 2]])


def test_a_sequence_of_500_steps(backend, rng):
    values, w = rng.standard_normal((500, 3, 9), np.float32), rng.random((3, 500), np.float32)
    out, steps = matrix(values[0]), list(matrix(values))
    out.assign_sequential_weighted_sum(Context(), matrix(w), steps)
    assert_close(out, np.einsum("bt,tbd->bd", w, values, dtype=np.float64))
    out.assign_sequential_mean_pooling(Context(), steps)
    assert_close(out, values.mean(0, np.float64))
