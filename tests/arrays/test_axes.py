"""Reshaping, reductions and matrix products, against numpy."""

import itertools

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.matrix import Matrix
from tests.arrays.helpers import DTYPES, assert_like, small
from tests.support.helpers import assert_close, constant, matrix


@pytest.mark.parametrize("shape", [(2, 2, 6), (2, -1, 6), (24,), (4, 6), (12, 1, 2), (2, 2, 3, 2)])
@pytest.mark.parametrize("key", [np.s_[:4, :3, :2], np.s_[::2, :3, :2], np.s_[:4, ::-1, ::-1], np.s_[::-2]])
def test_reshape_gives_a_view_wherever_numpy_does(backend, shape, key):
    values = np.arange(48, dtype=np.int32).reshape(8, 3, 2)
    m = Matrix.from_npa(values)
    view, expected = m[key].reshape(*shape), values[key].reshape(shape)
    assert_like(view, expected)
    view[...] = expected[...] = -1
    assert_like(m, values)


def test_transposes_follow_a_change_of_size_and_results_do_not(backend):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    m = Matrix.from_npa(values)
    turned, wider, flat, doubled = m.T, pq.expand_dims(m, (0, -1)), m.reshape(-1), m * 2
    m.nrows, m.ncols = 2, 1
    assert_like(turned, values[:2, :1].T)
    assert_like(wider.squeeze((0, 3)), values[:2, :1])
    assert_like(flat, values.ravel())
    assert_like(doubled, 2 * values)
    assert_like(m.reshape(-1) + m.sum(), np.float32([2, 4]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_reduction_over_every_set_of_axes(backend, rng, dtype):
    values = rng.choice([-2, -1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1], (3, 4, 16)).astype(dtype)
    m = Matrix.from_npa(values)
    for axis in [None, (), 0, -1, 1, (0, 2), (2, 1), (0, 1)]:
        for name in ("sum", "prod", "mean", "max", "min", "all", "any"):
            assert_like(
                getattr(m, name)(axis), getattr(values, name)(axis), f"{name} {axis}", ulps=name == "mean"
            )
    for other in DTYPES:
        assert_like(m.sum((0, 2), other, True), values.sum((0, 2), other, keepdims=True))
        assert_like(m.prod(1, dtype=other), values.prod(1, other))


@pytest.mark.parametrize(
    ("shape", "key", "axis"),
    [
        ((70_003,), np.s_[:], None),
        ((70_003,), np.s_[1:], None),
        ((3, 40_000), np.s_[:, :-3], 1),
        ((300, 320), np.s_[:], 1),
        ((5000, 3), np.s_[:], 1),
        ((20_000, 32), np.s_[:], 0),
        ((3000, 67), np.s_[::-1], 0),
        ((150, 3, 208), np.s_[:], (0, 2)),
        ((40, 5, 60, 48), np.s_[:, :, ::2, :32], (0, 2)),
    ],
)
def test_long_reductions(backend, rng, shape, key, axis):
    for dtype in (np.float32, np.int64, np.bool_):
        values = small(rng, shape, dtype)
        m = Matrix.from_npa(values)
        assert_like(m[key].sum(axis), values[key].sum(axis))
        turned = None if axis is None else tuple(-1 - np.atleast_1d(axis))
        assert_like(m[key].T.sum(turned), values[key].T.sum(turned))
    values = rng.standard_normal(shape)
    assert_like(Matrix.from_npa(values)[key].max(axis), values[key].max(axis))


def test_a_long_sum_is_accurate_and_repeats_its_bits(backend, rng):
    values = rng.random(1_000_001, np.float32)
    m = Matrix.from_npa(values)
    assert_close(m.sum(), values.sum(dtype=np.float64))
    assert m.sum().item() == m.sum().item()


def test_nan_and_the_ends_of_the_range_survive_a_reduction(backend):
    values = np.float32([[1, np.nan, 2], [-np.inf] * 3, [np.inf] * 3])
    extremes = np.array([[2**63 - 1] * 2, [-(2**63)] * 2, [2**53, 1]])
    for array, name in itertools.product([values, extremes], ["max", "min", "sum", "all"]):
        assert_like(getattr(Matrix.from_npa(array), name)(1), getattr(array, name)(1))


@pytest.mark.parametrize("function", [np.sum, np.prod, np.mean, np.max, np.min, np.all, np.any])
def test_numpys_reductions_take_a_matrix(backend, rng, function):
    values = small(rng, (4, 4))
    m = Matrix.from_npa(values)
    assert_like(function(m), function(values))
    row = m[:1]
    assert function(m, axis=0, keepdims=True, out=row) is row
    assert_like(row, function(values, axis=0, keepdims=True).astype(np.float32))
    with pytest.raises(ValueError, match=r"must have shape \(4,\), not \(1, 4\)"):
        function(m, axis=0, out=row)


def test_reductions_of_nothing(backend):
    values = np.zeros((0, 3), np.int32)
    m = Matrix.from_npa(values)
    for name, axis in itertools.product(["sum", "prod", "all", "any"], [None, 0, 1]):
        assert_like(getattr(m, name)(axis), getattr(values, name)(axis))
    assert_like(m.max(1), values.max(1))
    assert_like(m.mean(0), [np.nan] * 3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((2, 5, 7), (7, 3)),
        ((5, 7), (2, 7, 3)),
        ((2, 1, 5, 7), (4, 7, 1)),
        ((1, 1, 1), (3, 1, 1)),
        ((5, 0), (0, 3)),
        ((0, 5, 7), (7, 3)),
    ],
)
def test_matrix_products(backend, rng, left, right):
    def forms(values):
        turned = np.swapaxes(values, -1, -min(values.ndim, 2))
        order = (*range(values.ndim - 2), -1, -2)[: values.ndim]
        yield Matrix.from_npa(values)
        yield Matrix.from_npa(turned).transpose(order)
        yield Matrix.from_npa(values[::-1])[::-1]
        yield Matrix.from_npa(values.repeat(2, -1))[..., ::2]

    a, b = small(rng, left), small(rng, right)
    for x, y in itertools.product(forms(a), forms(b)):
        assert_like(x @ y, a @ b)
    assert_like(constant(a, "int") @ Matrix.from_npa(b), a.astype(np.int32) @ b)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda m: m.reshape(4, -1), ValueError, r"shape \(2, 3\) cannot take the shape \(4, -1\)"),
        (lambda m: m.reshape(-1, -1), ValueError, "cannot take the shape"),
        (lambda m: m.reshape(-2, -3), ValueError, "cannot take the shape"),
        (lambda m: m[:0].reshape(0, -1), ValueError, "cannot take the shape"),
        (lambda m: m.reshape(6, *[1] * 8), ValueError, "at most 8 axes"),
        (lambda m: m.reshape(2.0, 3), TypeError, "integer"),
        (lambda m: m.transpose(0), ValueError, "not an order of all the axes"),
        (lambda m: m.transpose(1, -1), ValueError, "distinct axes"),
        (lambda m: m.squeeze(0), ValueError, "only axes of length 1"),
        (lambda m: pq.expand_dims(m, 3), ValueError, "distinct axes of a matrix that has 3"),
        (lambda m: m.sum(2), ValueError, "distinct axes of a matrix that has 2"),
        (lambda m: m.sum(dtype=np.uint8), ValueError, "unsupported dtype"),
        (lambda m: m.mean(dtype="int"), TypeError, "fractions"),
        (lambda m: m[:0].max(0), ValueError, "no max over axes"),
        (lambda m: m @ m, ValueError, r"cannot multiply shapes \(2, 3\) and \(2, 3\)"),
        (lambda m: m.sum() @ m, ValueError, "cannot multiply shapes"),
        (lambda m: m[:, None] @ m.T[..., None], ValueError, "cannot multiply shapes"),
        (lambda m: (m > 0) @ (m.T > 0), TypeError, "not defined for dtype 'bool'"),
        (lambda m: pq.matmul(m, m.T, out=m), ValueError, r"must have shape \(2, 2\)"),
        (
            lambda m: pq.specify_shape(m, (2, 4)),
            ValueError,
            r"\(2, 4\) was specified, but this one has shape \(2, 3\)",
        ),
        (lambda m: pq.specify_shape(m, (None,)), ValueError, "was specified"),
    ],
)
def test_mistakes_are_named(backend, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(matrix(np.ones((2, 3))))


def test_specify_shape_returns_what_it_is_given(backend):
    vector, connector = matrix(np.zeros(20)), constant(np.zeros((3, 4, 5)))
    assert pq.specify_shape(vector, (20,)) is vector
    assert pq.specify_shape(connector, (3, None, 5)) is connector


def test_one_element_is_formatted_as_a_number(backend):
    m = matrix([[1, 2], [3, 5]])
    assert f"{m.mean():.1f} {(m > 1).sum():02d} {m}" == f"2.8 03 {m!r}"
    with pytest.raises(ValueError, match="only a matrix of one element is a number"):
        format(m, ".1f")
