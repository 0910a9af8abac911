import numpy as np
import pytest

from pyquagga.context import Context
from tests.support.helpers import FLOATS, NUMPY, assert_close, assert_same, host, matrix


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("index_dtype", ["int", "int64"])
@pytest.mark.parametrize("shape", [(6, 1), (6,), (2, 3), (2, 3, 1), (0, 1)])
def test_slice_rows(backend, rng, dtype, index_dtype, shape):
    table, ids = rng.integers(-3, 3, (4, 7)).astype(NUMPY[dtype]), rng.integers(4, size=shape)
    expected = table[ids[..., 0] if shape[-1] == 1 else ids]
    out = matrix(np.ones_like(expected), dtype)
    matrix(table, dtype).slice_rows(Context(), matrix(ids, index_dtype), out)
    assert_same(out, expected)


def test_gather_and_scatter_through_views(backend, rng):
    values, ids = rng.standard_normal((6, 9)), rng.integers(3, size=(5, 2))
    whole, rows, column = matrix(values), matrix(np.zeros((5, 8)))[::-1, ::2], matrix(ids, "int")[:, 1]
    whole[::2, 1:5].slice_rows(Context(), column, rows)
    assert_close(rows, values[::2, 1:5][ids[:, 1]])
    whole[1::2, 5:].add_rows_slice(Context(), column, rows)
    np.add.at(values[1::2, 5:], ids[:, 1], host(rows))
    assert_close(whole, values)


def test_a_table_may_be_its_own_rows(backend):
    m, ids = matrix([[1], [2], [4]]), matrix([[2], [0], [1]], "int")
    m.slice_rows(Context(), ids, m)
    assert_same(m, [[4], [1], [2]])
    m.add_rows_slice(Context(), ids, m)
    assert_same(m, [[5], [3], [6]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("unused", [0, 600])  # On the GPU, only a tall table has its indexes sorted.
@pytest.mark.parametrize(
    ("height", "count", "width"),
    [
        (4, 0, 3),
        (50, 20, 5),
        (1, 32, 4),
        (1, 33, 4),
        (1, 1000, 7),
        (70, 2500, 130),
        (300, 17_000, 3),
        (2, 40, 8200),
    ],
)
def test_scatter_adds_duplicates_to_the_same_bits(backend, rng, dtype, unused, height, count, width):
    table, rows = (rng.standard_normal((n, width)).astype(NUMPY[dtype]) for n in (height + unused, count))
    ids = rng.integers(height, size=(count, 1))
    first, second = matrix(table, dtype), matrix(table, dtype)
    for result in (first, second):
        result.add_scaled_rows_slice(Context.default(), matrix(ids, "int"), -0.5, matrix(rows, dtype))
    expected = table.astype(np.float64)
    np.add.at(expected, ids[:, 0], -0.5 * rows.astype(np.float64))
    assert_close(first, expected)
    assert_same(second, first)


@pytest.mark.parametrize("method", ["slice_rows", "add_rows_slice"])
@pytest.mark.parametrize(("bad", "dtype"), [(3, "int"), (-1, "int"), (2**32, "int64")])
def test_a_bad_index_is_named_and_the_next_call_works(backend, method, bad, dtype):
    whole, rows, context = matrix(np.ones((5, 2))), matrix(np.ones((2, 2))), Context()

    def attempt(ids):
        getattr(whole[1:4], method)(context, matrix(ids, dtype), rows)
        context.synchronize()

    with pytest.raises(IndexError, match=rf"^index {bad} is outside the range 0\.\.2: check the ids"):
        attempt([[0], [bad]])
    assert_same(whole[::4], np.ones((2, 2)), "the rows around the table")
    whole.fill(context, 4)
    whole[1:4].slice_rows(context, matrix([[2], [0]], dtype), rows)
    assert_same(rows, np.full((2, 2), 4))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("repeats", [0, 1, np.int64(3)])
def test_repeat_and_its_derivative(backend, rng, dtype, axis, repeats):
    a = rng.standard_normal((2, 3, 5))
    expected = np.tile(a, np.where(np.arange(3) == axis, repeats, 1))
    tiled, total = matrix(np.full(expected.shape, np.nan), dtype), matrix(a, dtype)
    tiled.assign_repeat(Context(), total, repeats, axis)
    assert_close(tiled, expected)
    total.add_repeat_derivative(Context(), tiled, repeats, axis)
    assert_close(total, (1 + repeats) * a)


def test_mistakes_are_named(backend):
    table, context = matrix(np.ones((3, 2))), Context()
    with pytest.raises(ValueError, match="indexes must have dtype 'int' or 'int64', not 'float'"):
        table.slice_rows(context, table[:, 0], table)
    with pytest.raises(ValueError, match=r"do not give rows of shape \(3, 2\)"):
        table.slice_rows(context, matrix([[0]], "int"), table)
    with pytest.raises(ValueError, match=r"\(3, 2\) is not 2 tiles of shape \(1, 2\) along axis 0"):
        table.assign_repeat(context, table[0], 2, 0)
    with pytest.raises(ValueError, match="no axis 2"):
        table.assign_repeat(context, table, 1, 2)
