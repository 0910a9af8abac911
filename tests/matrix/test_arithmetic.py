import ctypes

import numpy as np
import pytest

from pyquagga.connector import Connector
from pyquagga.context import Context
from tests.support.helpers import FLOATS, NUMPY, assert_close, assert_same, host, matrix


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# What a method does to s, given a context k and operands, and the same in numpy.
METHODS = {
    "scale": (lambda k, s, a, b: s.scale(k, ctypes.c_float(0.5)), lambda s, a, b: s / 2),
    "scale to out": (lambda k, s, a, b: a.scale(k, -3, s), lambda s, a, b: -3 * a),
    "clip": (lambda k, s, a, b: s.clip(k, -0.5, 0.25), lambda s, a, b: s.clip(-0.5, 0.25)),
    "clip to out": (lambda k, s, a, b: a.clip(k, -9, 0.5, s), lambda s, a, b: a.clip(-9, 0.5)),
    "add_scaled": (lambda k, s, a, b: s.add_scaled(k, 0.5, a), lambda s, a, b: s + a / 2),
    "add": (lambda k, s, a, b: s.add(k, Connector(a)), lambda s, a, b: s + a),
    "sub": (lambda k, s, a, b: s.sub(k, a), lambda s, a, b: s - a),
    "assign": (lambda k, s, a, b: s.assign(k, a), lambda s, a, b: a),
    "assign_add": (lambda k, s, a, b: s.assign_add(k, a, b), lambda s, a, b: a + b),
    "assign_sub": (lambda k, s, a, b: s.assign_sub(k, a, b), lambda s, a, b: a - b),
    "hprod": (lambda k, s, a, b: s.hprod(k, a), lambda s, a, b: s * a),
    "assign_hprod": (lambda k, s, a, b: s.assign_hprod(k, a, b), lambda s, a, b: a * b),
    "assign_hprod of three": (lambda k, s, a, b: s.assign_hprod(k, a, b, s), lambda s, a, b: a * b * s),
    "add_hprod": (lambda k, s, a, b: s.add_hprod(k, a, b), lambda s, a, b: s + a * b),
    "add_hprod, scaled": (lambda k, s, a, b: s.add_hprod(k, a, b, b, 2), lambda s, a, b: 2 * s + a * b * b),
    "fill": (lambda k, s, a, b: s.fill(k, 1.5), lambda s, a, b: 0 * s + 1.5),
    "sync_fill": (lambda k, s, a, b: s.sync_fill(-2), lambda s, a, b: 0 * s - 2),
    "tanh": (lambda k, s, a, b: a.tanh(k, s), lambda s, a, b: np.tanh(a)),
    "sigmoid": (lambda k, s, a, b: a.sigmoid(k, s), lambda s, a, b: 1 / (1 + np.exp(-a))),
    "relu": (lambda k, s, a, b: a.relu(k, s), lambda s, a, b: a * (a > 0)),
    "tanh slope": (lambda k, s, a, b: a.tanh(k, b, s), lambda s, a, b: np.cosh(a) ** -2),
    "sigmoid slope": (lambda k, s, a, b: a.sigmoid(k, b, s), lambda s, a, b: 1 / (2 + 2 * np.cosh(a))),
    "relu slope": (lambda k, s, a, b: a.relu(k, b, s), lambda s, a, b: 1.0 * (a > 0)),
    "softmax": (lambda k, s, a, b: a.softmax(k, s), lambda s, a, b: softmax(a)),
    "softmax in place": (lambda k, s, a, b: s.softmax(k, s), lambda s, a, b: softmax(s)),
}
VIEWS = [
    ((8, 16), np.s_[...]),
    ((5, 7), np.s_[...]),
    ((6, 13), np.s_[1:, 1:10]),
    ((6, 13), np.s_[::-1, ::2]),
    ((9,), np.s_[2:]),
    ((3, 2, 4, 3, 6), np.s_[1:, :, ::2, 1:, :5]),
    ((4, 4), np.s_[:0]),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("method", "formula"), METHODS.values(), ids=METHODS)
def test_methods_change_their_view_and_nothing_else(backend, rng, dtype, method, formula):
    for shape, key in VIEWS:
        arrays = rng.standard_normal((3, *shape)).astype(NUMPY[dtype]).astype(np.float64)
        bases = [matrix(array, dtype) for array in arrays]
        method(Context.default(), *(base[key] for base in bases))
        result = host(bases[0])
        assert_close(result[key], formula(*(array[key] for array in arrays)), f"{key} of {shape}")
        result[key] = arrays[0][key]
        assert_same(result, arrays[0], f"what lies outside {key} of {shape}")


@pytest.mark.parametrize("shape", [(1, 5), (3, 1), (5,), (1, 1), (2, 1, 5), ()])
def test_operands_broadcast(backend, rng, shape):
    s, a = rng.standard_normal((2, 3, 5)), rng.standard_normal(shape)
    result = matrix(s)
    result.add(Context(), matrix(a))
    result.hprod(Context(), matrix(a))
    assert_close(result, (s + a) * a)


@pytest.mark.parametrize(
    ("target", "source"),
    [(np.s_[1:], np.s_[:-1]), (np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:], np.s_[::-1]), (np.s_[:], np.s_[:1])],
)
def test_an_operand_may_overlap_the_result(backend, target, source):
    values = np.arange(70.0 * 90).reshape(70, 90)
    m = matrix(values)
    m[target].add(Context(), m[source])
    values[target] += values[source].copy()
    assert_same(m, values)


def test_assigning_methods_overwrite_nan(backend):
    a, context = matrix([[5, 3]]), Context()
    for assign in (
        lambda s: s.assign_hprod(context, a, a),
        lambda s: s.fill(context, 0),
        lambda s: a.tanh(context, s),
    ):
        s = matrix([[np.nan, np.inf]])
        assign(s)
        assert np.isfinite(host(s)).all()


@pytest.mark.parametrize("dtype", NUMPY)
def test_a_masked_fill_selects(backend, dtype):
    s = matrix([[np.nan, 1], [2, np.nan]])
    s.fill(Context(), 7, matrix([[1, 0], [0, 0]], dtype))
    assert_same(s, [[7, 1], [2, np.nan]])
    s.fill(Context(), 8, matrix([[1], [0]], dtype), true_value=0)
    assert_same(s, [[7, 1], [8, 8]])


@pytest.mark.parametrize("dtype", ["int", "int64"])
def test_a_fractional_mask_selects_integers_by_its_own_value(backend, dtype):
    s, mask = matrix([[1, 2, 3, 4]], dtype), matrix([[0, 0.5, 1, 1.5]])
    s.assign_mask_zeros(Context(), s, mask)
    assert_same(s, [[0, 2, 3, 4]])
    s.fill(Context(), 7, mask)
    assert_same(s, [[0, 2, 7, 4]])


def test_what_a_mask_leaves_out_may_be_nan(backend):
    s, mask, context = matrix([[1], [1]]), matrix([[1], [0]]), Context()
    a, b = matrix([[2], [np.nan]]), matrix([[np.inf], [3]])
    s.add_mask_zeros(context, a, mask)
    assert_same(s, [[3], [1]])
    s.add_hprod_one_minus_mask(context, mask, b)
    assert_same(s, [[3], [4]])
    s.assign_masked_addition(context, mask, a, b)
    assert_same(s, [[2], [3]])


@pytest.mark.parametrize("dtype", NUMPY)
def test_a_mask_of_any_dtype_is_made_from_lengths(backend, dtype):
    mask = matrix(np.ones((3, 2)), dtype)
    mask.mask_column_numbers_row_wise(Context(), matrix([[1], [0], [3]], "int"))
    assert_same(mask, [[1, 0], [0, 0], [1, 1]])


@pytest.mark.parametrize("bad", [-1, 2])
def test_a_target_class_out_of_range_is_named(backend, bad):
    def attempt():
        probs.assign_softmax_ce_derivative(context, probs, matrix([[bad]], "int"))
        context.synchronize()

    probs, context = matrix([[0.5, 0.5]]), Context()
    with pytest.raises(IndexError, match=rf"index {bad} is outside the range 0\.\.1"):
        attempt()


@pytest.mark.parametrize("method", ["tanh", "sigmoid", "relu"])
def test_activations_keep_nan(backend, method):
    s = matrix([[np.nan]])
    getattr(s, method)(Context(), s)
    assert np.isnan(host(s)).all()


@pytest.mark.parametrize(("dtype", "large"), [("int", 2**30 + 1), ("int64", 2**60 + 1)])
def test_integer_arithmetic_is_exact(backend, dtype, large):
    s, context = matrix([[large, -3, 0, 1, 2]], dtype), Context()
    s.add_scaled(context, 2, matrix([[1, 1, 1, 1, 1]], dtype))
    assert_same(s, [[large + 2, -1, 2, 3, 4]])
    s.clip(context, 0, 3)
    s.hprod(context, s)
    s.fill(context, -1, matrix([[0, 0, 0, 0, 1]]))
    assert_same(s, [[9, 0, 4, 9, -1]])


@pytest.mark.parametrize("dtype", ["int", "bool"])
def test_integers_refuse_fractions(backend, dtype):
    s, context = matrix([[1]], dtype), Context()
    for attempt in (
        lambda: s.scale(context, 0.5),
        lambda: s.tanh(context, s),
        lambda: s.add(context, matrix([[1]])),
    ):
        with pytest.raises(ValueError, match="cannot hold a result with fractions"):
            attempt()


@pytest.mark.parametrize("dtype", NUMPY)
def test_an_operand_of_any_dtype_enters_a_float_result(backend, dtype):
    s = matrix([[0.5, 1.5, 2.5, 3.5, 4.5]])
    s.hprod(Context(), matrix([[1, 0, 1, 1, 0]], dtype))
    assert_same(s, [[0.5, 0, 2.5, 3.5, 0]])


@pytest.mark.parametrize(
    "shape", [(3, 1), (9, 33), (3, 1024), (3, 1025), (2, 10_001), (65_536, 2), (0, 2), (2, 0)]
)
def test_softmax_of_every_size_far_from_zero(backend, rng, shape):
    x = rng.integers(-5, 5, shape)
    s = matrix(x + 1000)
    s.softmax(Context(), s)
    assert_close(s, softmax(x))


def test_mistakes_are_named(backend):
    s, other = matrix(np.ones((2, 3))), matrix(np.ones((3, 2)))
    with pytest.raises(
        ValueError, match=r"operand of shape \(3, 2\) does not fit a result of shape \(2, 3\)"
    ):
        s.add(Context(), other)
    with pytest.raises(ValueError, match=r"softmax of shape \(2, 3\) does not fit"):
        s.softmax(Context(), other)
    with pytest.raises(TypeError, match="the first argument must be a Context"):
        s.add(s, s)
    with pytest.raises(TypeError, match="Matrix or a Connector, not ndarray"):
        s.add(Context(), np.ones((2, 3)))
