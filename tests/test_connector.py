import numpy as np
import pytest
from helpers import add_gradient, assert_same, constant, matrix, variable

from pyquagga.connector import Connector
from pyquagga.context import Context


def test_a_device_or_a_second_context_gives_a_gradient(backend):
    m, context = matrix([[1]]), Context()
    forms = [(), (None,), (context,), (0,), (np.int64(0),), (context, context)]
    assert [Connector(m, *form).bpropagable for form in forms] == [False] * 3 + [True] * 3


def test_it_stands_for_its_matrix_and_keeps_attributes_of_its_own(backend):
    m = matrix([[1, 2], [3, 4]])
    x = Connector(m, 0)
    x.nrows, x.note = 1, "mine"
    x.scale(Context(), 2)
    assert_same(x[:, 1], [[4]])
    assert (m.shape, x.note, hasattr(m, "note")) == ((1, 2), "mine", False)
    assert x.register_usage(Context()) is m
    assert x.context == {0: Context.default()}
    x.nrows = 0
    assert x


def test_gradients_start_at_zero_add_up_and_are_reset_by_fprop(backend):
    x = variable([[1, 2]])
    assert_same(x.backward_matrix, [[0, 0]])
    assert x.register_usage(0, 0)[1] is x.register_usage(0, 0)[1]
    add_gradient(x, [[1, 2]])
    add_gradient(x, [[10, np.nan]])
    for _ in range(2):
        assert_same(x.backward_matrix, [[11, np.nan]])
    x.fprop()
    assert_same(x.bprop(), [[0, 0]])


ONES = np.ones((2, 2))
FIRST_TOUCHES = {
    "add": (lambda k, g: g.add(k, matrix(ONES)), ONES),
    "add to a view": (lambda k, g: g[0].add(k, matrix([[1]])), [[1, 1], [0, 0]]),
    "read a view": (lambda k, g: g[:, 1].to_host(), 0 * ONES),
    "multiply": (lambda k, g: g.hprod(k, matrix(ONES)), 0 * ONES),
    "masked fill": (lambda k, g: g.fill(k, 5, matrix(np.eye(2))), 5 * np.eye(2)),
    "product": (lambda k, g: g.add_dot(k, matrix(ONES), matrix(ONES)), 2 * ONES),
    "product of itself": (lambda k, g: g.add_dot(k, g, matrix(ONES)), 0 * ONES),
    "scatter": (lambda k, g: g.add_rows_slice(k, matrix([[1]], "int"), matrix([[1, 1]])), [[0, 0], [1, 1]]),
    "sum of tiles": (lambda k, g: g.add_repeat_derivative(k, matrix(np.ones((4, 2))), 2, 0), 2 * ONES),
}


@pytest.mark.parametrize(("touch", "expected"), FIRST_TOUCHES.values(), ids=FIRST_TOUCHES)
def test_whatever_touches_a_reset_gradient_first_finds_zeros(backend, touch, expected):
    x = variable(ONES)
    add_gradient(x, np.nan * ONES)
    x.fprop()
    touch(Context(), x.register_usage(0, 0)[1])
    assert_same(x.backward_matrix, expected)


def test_a_gradient_first_made_while_shrunk_regrows(backend):
    x = variable(np.ones((3, 2)))
    x.nrows = 1
    add_gradient(x, [[1, 1]])
    x.nrows = 3
    x.fprop()
    assert_same(x.backward_matrix, np.zeros((3, 2)))


def test_an_array_of_a_gradient_is_zeroed_by_fprop_at_once():
    x = variable([[1, 2]])
    array = x.backward_matrix.npa
    array += 1
    assert_same(x.backward_matrix, [[1, 1]])
    x.fprop()
    assert_same(array, [[0, 0]])


def test_mistakes_are_named(backend):
    for attempt in (lambda x: x.register_usage(0, 0), lambda x: x.bprop(), lambda x: x.backward_matrix):
        with pytest.raises(ValueError, match=r"no gradient; make it as Connector\(matrix, device_id\)"):
            attempt(constant([[1]]))
    with pytest.raises(ValueError, match="a matrix with a gradient must have dtype 'float' or 'float64'"):
        variable([[1]], "int")
    with pytest.raises(TypeError, match="wraps a Matrix, not ndarray"):
        Connector(np.ones((1, 1)))
