import numpy as np
import pytest

import pyquagga
from pyquagga.blocks import DotBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import ShapeElement
from tests.emulator.running import emulate_operands
from tests.support.helpers import FLOATS, assert_close, assert_same, host, matrix

PLACINGS = {
    "whole": lambda rows, columns: ((rows, columns), np.s_[:]),
    "inset": lambda rows, columns: ((rows + 2, columns + 3), np.s_[1:-1, 1:-2]),
    "strided": lambda rows, columns: ((rows, 2 * columns), np.s_[::-1, ::2]),
}


def placed(rng, placing, shape, dtype):
    """A view of that shape, surrounded by NaN."""
    whole, key = PLACINGS[placing](*shape)
    values = np.full(whole, np.nan)
    values[key] = rng.standard_normal(shape)
    return matrix(values, dtype)[key]


def check_products(rng, placing, operations, dtype, precision, bound):
    for m, k, n in [(5, 7, 3), (16, 32, 8), (1, 9, 40), (40, 9, 1), (6, 1, 5), (3, 0, 2), (0, 2, 3)]:
        steps = [-1 if operation == "T" else 1 for operation in operations]
        s, a, b = (
            placed(rng, placing, shape, dtype) for shape in ((m, n), (m, k)[:: steps[0]], (k, n)[:: steps[1]])
        )
        left, right = (host(x).T if op == "T" else host(x) for x, op in zip((a, b), operations, strict=True))
        product, before = left.astype(np.float64) @ right, host(s).astype(np.float64)
        s.add_dot(Context.default(), a, b, *operations, alpha=0.5, beta=-2, precision=precision)
        assert_close(s, product / 2 - 2 * before, f"add_dot at {m, k, n}", bound)
        s.fill(Context.default(), np.nan)
        s.assign_dot(Context.default(), a, b, *operations, precision=precision)
        assert_close(s, product, f"assign_dot at {m, k, n}", bound)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.parametrize("operations", ["NN", "NT", "TN", "TT"])
def test_products(backend, rng, dtype, placing, operations):
    check_products(rng, placing, operations, dtype, "fp32", None)


@pytest.mark.parametrize("precision", ["tf32", "mixed"])
@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.parametrize("operations", ["NN", "NT", "TN", "TT"])
def test_products_in_lower_precision(backend, rng, precision, placing, operations):
    check_products(rng, placing, operations, "float", precision, precision if backend == "gpu" else "fp32")


@pytest.mark.parametrize("precision", ["tf32", "mixed"])
def test_float64_is_never_lowered(backend, rng, precision):
    check_products(rng, "whole", "NN", "float64", precision, "float64")


def test_a_large_product_keeps_full_precision_by_default(backend, rng):
    a, b = rng.standard_normal((2, 256, 256), np.float32)
    s = matrix(a)
    s.assign_dot(Context(), matrix(a), matrix(b))
    assert_close(s, a.astype(np.float64) @ b)


def test_the_result_may_be_a_factor(backend, rng):
    a = rng.standard_normal((40, 40))
    s = matrix(a)
    s.add_dot(Context(), s, s, "N", "T")
    assert_close(s, a + a @ a.T)


def test_leading_axes_count_as_rows(backend, rng):
    x, W = rng.standard_normal((3, 4, 5)), rng.standard_normal((5, 2))
    s = matrix(np.zeros((3, 4, 2)))[:, :3]
    s.assign_dot(Context(), matrix(x)[:, 1:], matrix(W))
    assert_close(s, x[:, 1:] @ W)


def test_mistakes_are_named_and_change_nothing(backend):
    s, a, context = matrix(np.eye(2)), matrix(np.ones((2, 3))), Context()
    with pytest.raises(
        ValueError, match=r"\(2, 3\) and \(2, 3\), taken as N and N, do not multiply to shape \(2, 2\)"
    ):
        s.assign_dot(context, a, a)
    with pytest.raises(ValueError, match="a matrix operation must be one of 'N', 'T', not 'X'"):
        s.assign_dot(context, a, a, "N", "X")
    with pytest.raises(ValueError, match="a factor must have dtype 'float', not 'int'"):
        s.assign_dot(context, s, matrix(np.eye(2), "int"))
    with pytest.raises(ValueError, match="two axes or more"):
        s.assign_dot(context, s, matrix([1, 2]))
    with pytest.raises(ValueError, match="precision must be one of"):
        s.assign_dot(context, s, s, precision="fp8")
    assert_same(s, np.eye(2))


def test_weights_of_any_height_need_no_copy_until_a_product_writes_below_them(backend, monkeypatch, rng):
    emulate_operands(monkeypatch)
    x, weights = rng.standard_normal((5, 70), np.float32), rng.standard_normal((70, 8), np.float32)
    context, W, y = Context.default(), matrix(weights), matrix(np.zeros((5, 8), np.float32))
    with_spare_rows = W._with_axes([(ShapeElement(72), 8), W._axes()[1]])
    with_spare_rows[70:].fill(context, np.nan)  # as memory that was in use before may hold

    def check(copies):
        y.assign_dot(context, matrix(x), W, precision="tf32")
        assert_close(y, x.astype(np.float64) @ weights, bound="tf32")
        assert len(W._copies) == copies

    check(copies=0)
    W.assign_dot(context, matrix(x), matrix(np.full((5, 8), np.nan, np.float32)), "T", precision="tf32")
    W.assign_npa(context, weights)
    check(copies=1)


def test_clearing_the_rows_below_a_view_with_a_unit_axis_leaves_its_own_alone(backend, monkeypatch, rng):
    emulate_operands(monkeypatch)
    x, weights = rng.standard_normal((5, 70), np.float32), rng.standard_normal((70, 8), np.float32)
    W, y = matrix(weights), matrix(np.zeros((5, 8), np.float32))
    y.assign_dot(Context.default(), matrix(x), W[:, None], precision="tf32")
    assert_same(W, weights)
    assert_close(y, x.astype(np.float64) @ weights, bound="tf32")


@pytest.mark.parametrize("precision", ["tf32", "mixed"], indirect=True)
def test_weights_from_an_array_function_are_outdated_only_by_a_change(precision, rng):
    W, x = matrix(rng.random((70, 8), np.float32)), Connector(matrix(rng.random((5, 70), np.float32)))
    model = pyquagga.Model([DotBlock(Connector(each), None, x) for each in (W, pyquagga.exp(W))])
    for _ in range(5):  # The later ones are replayed.
        model.fprop()
    W.fill(Context.default(), 0.0)
    with pytest.raises(ValueError, match="computed by an array function"):
        model.fprop()
