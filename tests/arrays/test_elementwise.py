"""Operators and elementwise functions, against numpy."""

import copy
import ctypes
import itertools
import operator
import pickle

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import Model, cudart
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from tests.arrays.helpers import DTYPES, assert_like, by_numpy, needs_numpy_2, small
from tests.support.helpers import constant, matrix, variable

pytestmark = needs_numpy_2

FUNCTIONS = [
    name for name in pq.__all__ if isinstance(getattr(np, name, None), np.ufunc) and name != "matmul"
]
INEXACT = {"power", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"}
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def awkward(dtype):
    """Sixteen values, so that rows of them are whole packs in every dtype."""
    if np.dtype(dtype).kind == "f":
        return np.array(
            [0, -0.0, 1, -1, 0.1, -0.7, 2, 3, -5.5, 7.25, 40, 1e4, 1e-9, np.inf, -np.inf, np.nan], dtype
        )
    limits = np.iinfo(np.int32 if dtype is np.bool_ else dtype)
    values = [0, 0, 1, -1, 2, -2, 3, -3, 7, -7, 40, 100_003, limits.max - 1, limits.max, limits.min, 0]
    return np.array(values).astype(dtype)


def check(name, *operands, place=lambda m: m):
    given = [place(Matrix.from_npa(each)) if isinstance(each, np.ndarray) else each for each in operands]
    hosts = [place(each) if isinstance(each, np.ndarray) else each for each in operands]
    expected = by_numpy(getattr(np, name), *hosts)
    if expected is None:
        with pytest.raises((TypeError, ValueError, OverflowError), match=r"dtype|negative power"):
            getattr(pq, name)(*given)
    else:
        assert_like(getattr(pq, name)(*given), expected, f"{name} of {hosts}", ulps=6 * (name in INEXACT))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_in_every_dtype_on_awkward_values(backend, name):
    if getattr(np, name).nin == 1:
        for dtype in DTYPES:
            check(name, awkward(dtype))
            check(name, awkward(dtype), place=lambda m: m[::-1])
        return
    for left, right in itertools.product(DTYPES, DTYPES):
        a, b = awkward(left)[:, None], awkward(right)
        check(name, a, b)
        if name == "power" and b.dtype.kind == "i":
            check(name, a, np.maximum(b, 0) % 70)
        if left is right:
            check(name, a, b, place=lambda m: m[..., ::-1])


@pytest.mark.parametrize("name", ["add", "divide", "power", "less", "logical_and"])
def test_python_numbers_adapt_to_the_matrix_but_numpys_have_a_dtype(backend, name):
    numbers = [True, 2, -3, 0.1, 2**53 + 1, np.float64(0.1), np.float32(2), np.int64(5), np.bool_(True)]
    for dtype, number in itertools.product(DTYPES, numbers):
        values = np.array([0, 1, 3]).astype(dtype)
        check(name, values, number)
        check(name, number, values)


def test_other_kinds_of_operand(backend):
    m, values = matrix([1, 2], "int"), np.array([1, 2], np.int32)
    assert_like(m * ShapeElement(3), values * 3)
    assert_like(ShapeElement(3) - m, 3 - values)
    assert_like(m * ctypes.c_float(0.5), values * 0.5)
    assert_like(m + constant([[1], [5]], "int"), values + np.array([[1], [5]], np.int32))
    assert_like(np.array([[1], [5]], np.uint8) - m, np.array([[1], [5]], np.uint8) - values)
    assert_like(np.float32(2) * m, np.float32(2) * values)
    assert_like(m < 2**70, [True, True])
    assert_like(m / 2**40, values / 2.0**40)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.bool_])
def test_operators(backend, rng, dtype):
    a, b = small(rng, (3, 5), dtype), abs(small(rng, 5, dtype))
    for name in OPERATORS + COMPARISONS:
        function = getattr(operator, f"__{name}__")
        for left, right in [(a, b), (a, 3), (3, b)]:
            if (expected := by_numpy(function, left, right)) is not None:
                given = (Matrix.from_npa(each) if np.ndim(each) else each for each in (left, right))
                assert_like(function(*given), expected, name, ulps=6 * (name == "pow"))
    for name in OPERATORS:
        function, m = getattr(operator, f"__i{name}__"), Matrix.from_npa(a)
        if (expected := by_numpy(function, a.copy(), b)) is None:
            with pytest.raises(TypeError, match="dtype"):
                function(m, Matrix.from_npa(b))
            assert_like(m, a, name)
        else:
            assert function(m, Matrix.from_npa(b)) is m
            assert_like(m, expected, name, ulps=6 * (name == "pow"))
    for function in (operator.neg, operator.pos, operator.abs, operator.invert):
        if (expected := by_numpy(function, a)) is not None:
            assert_like(function(Matrix.from_npa(a)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_long_rows_at_every_alignment_and_nothing_beside_them(backend, rng, dtype):
    a, b = small(rng, 9000, dtype), small(rng, 9000, dtype)
    x, y = Matrix.from_npa(a), Matrix.from_npa(b)
    for part in [np.s_[:], np.s_[:8999], np.s_[16:4119], np.s_[1:], np.s_[:3], np.s_[32:49]]:
        expected, out = a.copy(), x.copy()
        np.add(a[part], b[part], out=expected[part])
        pq.add(x[part], y[part], out=out[part])
        assert_like(out, expected, str(part))
        assert_like(x[part] < y[part], a[part] < b[part], str(part))
        for other in DTYPES:
            assert_like(x[part].astype(other), a[part].astype(other), str(part))


def test_out_may_have_another_dtype_of_the_kind_and_a_larger_shape(backend):
    a, out = matrix([0.1, 0.2]), matrix(np.zeros((3, 2)), "float64")
    assert pq.add(a, 1, out=out) is out
    assert_like(out, np.add(a.to_host(), 1, out=np.zeros((3, 2))))
    assert_like(pq.less(a, 0.15, out), np.array([[1.0, 0]] * 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.bool_])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((64, 128), (1, 0)), ((131, 77), (1, 0)), ((3, 70, 17), (0, 2, 1)), ((17, 3, 2, 65), (3, 2, 1, 0))],
)
def test_transposing_copies(backend, rng, dtype, shape, order):
    values = (1000 * rng.random(shape) * (rng.random(shape) < 0.6)).astype(dtype)
    m = Matrix.from_npa(values)
    assert_like(m.transpose(order).copy(), values.transpose(order))
    assert_like(m[::-1, ..., ::-2].transpose(order).copy(), values[::-1, ..., ::-2].transpose(order))
    expected = np.zeros(np.add(values.transpose(order).shape, 1), dtype)
    out, inner = Matrix.from_npa(expected), (slice(None, 0, -1),) * len(shape)
    out[inner], expected[inner] = m.transpose(order), values.transpose(order)
    assert_like(out, expected)


def shifted(m, lib):
    m[1:] = m[:-1]


def added_to_its_transpose(m, lib):
    m += m.T


def less_its_first_row(m, lib):
    m -= m[:1]


def reversed_into_itself(m, lib):
    lib.multiply(m[::-1], m[:, ::-1], out=m)


def added_to_a_part(m, lib):
    m[:, 1:] += m[:, :-1]


def multiplied_by_itself(m, lib):
    m @= m


@pytest.mark.parametrize(
    "change",
    [
        shifted,
        added_to_its_transpose,
        less_its_first_row,
        reversed_into_itself,
        added_to_a_part,
        multiplied_by_itself,
    ],
)
def test_overlapping_input_and_output(backend, rng, change):
    values = small(rng, (70, 70))
    m = Matrix.from_npa(values)
    change(m, pq)
    change(values, np)
    assert_like(m, values)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (np.s_[1, 2], 7),
        (np.s_[:, ::-2], [1.9, -2.9]),
        (np.s_[:, 1], np.arange(3)),
        (np.s_[1], np.ones((1, 1, 4), np.float32)),
        (np.s_[None, ..., 1:1], True),
        (np.s_[...], 2**53 + 1),
    ],
)
def test_assignment(backend, key, value):
    for dtype, wrap in itertools.product([np.int64, np.float64, np.bool_], [lambda v: v, Matrix.from_npa]):
        expected = np.zeros((3, 4), dtype)
        m, connector = Matrix.from_npa(expected), constant(expected, dtype)
        m[key] = connector[key] = wrap(value)
        expected[key] = value
        assert_like(m, expected)
        assert_like(connector, expected)


@pytest.mark.parametrize("duplicate", [Matrix.copy, copy.copy, copy.deepcopy])
def test_a_copy_shares_neither_memory_nor_sizes(backend, duplicate):
    m = matrix([[1, 2], [3, 4]])
    other = duplicate(m[:, ::-1])
    other[0, 0] = 9
    assert_like(m, np.float32([[1, 2], [3, 4]]))
    m[...], m.nrows = 0, 1
    assert_like(other, np.float32([[9, 1], [4, 3]]))


def test_pickling_a_matrix_says_what_to_do_instead(backend):
    with pytest.raises(TypeError, match=r"a Matrix cannot be pickled; use to_host\(\)"):
        pickle.dumps(matrix([[1]]))


def test_matrices_stay_hashable_and_true_and_connectors_compare_by_identity(backend):
    a, b, zero = matrix([1, 2]), matrix([1, 2]), matrix([[0]])
    assert {a: "a", b: "b"}[b] == "b"
    assert all([zero, matrix(np.zeros((0, 2)))])
    assert (a == b).all()
    assert not (a != b).any()
    assert not zero > 0
    for ambiguous in (a == b, a[:0] == b[:0]):
        with pytest.raises(ValueError, match=r"ambiguous; use any\(\) or all\(\)"):
            bool(ambiguous)
    first, second = pq.connector.Connector(a), pq.connector.Connector(a)
    assert [None, "a", a, first, second].index(second) == 4
    assert [None, "a", first, a].index(a) == 3
    assert (float(a.sum()), int(a.max()), (a[0] == 1).item()) == (3.0, 2, True)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda m: m + m[:, :2], ValueError, r"add cannot broadcast shapes \(2, 3\) and \(2, 2\)"),
        (lambda m: pq.add(m, 1, out=m[0]), ValueError, r"\(2, 3\), which does not fit a result of \(1, 3\)"),
        (
            lambda m: pq.exp(m, out=m),
            TypeError,
            "gives dtype 'float64', which a matrix of dtype 'int' cannot",
        ),
        (lambda m: m + 1j, TypeError, "unsupported operand"),
        (lambda m: pq.add(m, "1"), TypeError, "takes matrices, Connectors, numpy arrays and real numbers"),
        (lambda m: pq.add(1, 2), TypeError, "needs a Matrix"),
        (lambda m: m << 1, TypeError, "unsupported operand"),
        (lambda m: m + 2**31, OverflowError, "2147483648 does not fit dtype 'int'"),
        (lambda m: m**-1, ValueError, "negative power"),
        (lambda m: m.astype(np.float16), ValueError, "unsupported dtype"),
        (lambda m: m.item(), ValueError, "one element"),
        (np.exp, TypeError, "does not support ufuncs"),
        (lambda m: operator.setitem(m, [0, 1], 1), TypeError, "indexed by integers"),
        (lambda m: operator.setitem(m, 2, 1), IndexError, "outside an axis"),
        (lambda m: operator.setitem(m, 0, m), ValueError, r"\(2, 3\) does not fit a view of shape \(1, 3\)"),
        (lambda m: operator.setitem(m, 0, "1"), TypeError, "not str"),
        (lambda m: operator.setitem(m, 0, np.nan), ValueError, "NaN"),
    ],
)
def test_mistakes_are_named_before_any_launch(backend, monkeypatch, mistake, error, words):
    m = matrix(np.ones((2, 3)), "int")
    monkeypatch.setattr(Context, "_launch", lambda *call: pytest.fail(f"{call} was launched"))
    with pytest.raises(error, match=words):
        mistake(m)


def test_operands_must_be_on_one_device():
    with pytest.raises(ValueError, match="not on one device"):
        matrix([1], device_id=0) + matrix([1], device_id=1)


@pytest.mark.parametrize(("part", "expected"), [(np.s_[:], [[3, 3]]), (np.s_[:, 1:], [[0, 3]])])
def test_a_gradient_that_was_just_reset_counts_as_zeros(backend, part, expected):
    x = variable([[1, 2]])
    gradient = x.backward_matrix
    for change in (operator.iadd, lambda view, value: operator.setitem(view, ..., value)):
        gradient[...] = np.nan
        x.fprop()
        change(gradient[part], 3)
        assert_like(gradient, np.float32(expected))


def test_a_product_sees_what_an_expression_wrote(precision):
    W, x = variable(np.ones((3, 5))), constant(np.ones((2, 3)))
    block = pq.blocks.DotBlock(W, None, x)
    model = Model([block])
    for value in (1, 2, 3, 4):
        W[...] = value
        model.fprop()
        assert_like(block.output, np.full((2, 5), 3 * value, np.float32))


@pytest.mark.parametrize(("in_place", "runs"), [(True, 1), (False, 4)])
def test_a_block_is_replayed_unless_its_expressions_make_matrices(backend, in_place, runs):
    class Doubling:
        capturable = True

        def fprop(self):
            results.append(pq.multiply(results[-1], 2, out=results[-1] if in_place else None))

    results, model = [matrix([1, 3])], Model([Doubling()])
    for _ in range(4):
        model.fprop()
    assert len(results) == 1 + runs
    assert_like(results[-1], np.float32([16, 48]))


def test_expressions_are_ordered_with_work_on_other_contexts(backend):
    m, one, context = matrix(np.zeros((512, 1024))), matrix([[1]]), Context()
    for _ in range(20):
        m.add(context, one)
    doubled = m[::-1] * 2
    m.fill(context, -1)
    assert (doubled == 40).all()
    assert m.max().item() == -1


@pytest.mark.gpu
def test_a_loop_of_expressions_allocates_only_at_first(monkeypatch, rng):
    pq.processor_type = "gpu"
    x, W = matrix(rng.random((50, 30))), matrix(rng.random((30, 30)))

    def step(x):
        y = pq.tanh(x @ W.T + x[::-1]).reshape(-1, 10)[:, ::-1]
        y[1:] += y[:-1]
        return (y / abs(y).sum(0) * (y > 0)).T.reshape(50, 30)

    for _ in range(3):
        x = step(x)
    monkeypatch.setattr(cudart, "cuda_malloc", lambda *_: pytest.fail("cudaMalloc was called"))
    for _ in range(10):
        x = step(x)
    assert x.sum().item() == pytest.approx(10, 1e-5)


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    pq.processor_type = "gpu"
    rows, columns = np.arange(2**16 + 16), np.arange(2**15 + 16)
    m = (matrix(rows % 3 == 0, "bool")[:, None] & matrix(columns % 5 == 0, "bool")).T.copy()
    count = np.count_nonzero(rows % 3 == 0) * np.count_nonzero(columns % 5 == 0)
    assert (m.sum().item(), (~m)[::-1, ::-1].copy().sum().item()) == (count, m.nelems - count)
    assert_like(m.any(0), rows % 3 == 0)
    assert_like(m.any(1), columns % 5 == 0)
