import numpy as np
import pytest

from pyquagga._replay import Replayer
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.utils import List
from tests.support.helpers import add_gradient, assert_same, constant, matrix, variable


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


def add_row(x, row, values):
    """Act as a consumer with a sparse gradient."""
    forward, gradient = x.register_usage_with_sparse_backward_matrix()
    gradient.add_rows_slice(
        matrix([[row]], "int", forward.device_id), matrix([values], "float", forward.device_id)
    )


def test_sparse_consumers_share_one_gradient_which_fprop_clears(backend):
    m = matrix(np.zeros((3, 1)))
    x = Connector(m, 0)
    forward, gradient = x.register_usage_with_sparse_backward_matrix()
    add_row(x, 2, [1])
    add_row(x, 2, [10])
    assert isinstance(gradient, SparseMatrix)
    assert (forward, x.bprop(), x.backward_matrix) == (m, gradient, gradient)
    for _ in range(2):
        x.add(Context(), x.backward_matrix)
        assert_same(x, [[0], [0], [11]])
        x.fprop()


@pytest.mark.parametrize("sparse_first", [False, True])
def test_dense_and_sparse_parts_add_up_at_any_size(backend, sparse_first):
    x = variable(np.ones((3, 1)))
    for x.nrows in (2, 3, 1, 3):
        x.fprop()
        consumers = [lambda: add_gradient(x, np.ones(x.shape)), lambda: add_row(x, x.shape[0] - 1, [10])]
        for consume in 2 * consumers[:: -1 if sparse_first else 1]:
            consume()
            x.bprop()
        assert_same(x.backward_matrix, [[2]] * (x.shape[0] - 1) + [[22]])
    x.fprop()
    assert_same(x.backward_matrix, np.zeros((3, 1)))


def test_a_replayed_reading_follows_what_the_sparse_part_holds(backend):
    x, seen = variable(np.ones((2, 1))), matrix(np.ones((2, 1)))
    read = Replayer(lambda: seen.assign(Context.default(), x.backward_matrix))
    for row in (None, 0, 1, None):
        x.fprop()
        add_gradient(x, [[1], [1]])
        if row is not None:
            add_row(x, row, [10])
        for _ in range(3):
            read()
            assert_same(seen, [[1 + 10 * (row == 0)], [1 + 10 * (row == 1)]])


def test_the_steps_of_a_sequence_may_be_sparse_tables(backend):
    whole = variable(np.ones((3, 2, 1)))
    steps = List._of_steps(whole)
    add_row(steps[0], 1, [1])
    add_row(steps[2], 0, [2])
    assert isinstance(steps[0].backward_matrix, SparseMatrix)
    assert_same(whole.backward_matrix[..., 0], [[0, 1], [0, 0], [2, 0]])
    add_gradient(steps[2], [[10], [10]])
    for _ in range(2):
        assert_same(whole.backward_matrix[..., 0], [[0, 1], [0, 0], [12, 10]])
        assert_same([step.backward_matrix.to_host()[:, 0] for step in steps], [[0, 1], [0, 0], [12, 10]])
    steps.length = 2
    assert_same(whole.backward_matrix[..., 0], [[0, 1], [0, 0]])
    steps.length = 3
    steps[0].fprop()
    assert_same(whole.backward_matrix[..., 0], [[0, 0], [0, 0], [12, 10]])
    whole.fprop()
    assert_same(whole.backward_matrix, np.zeros((3, 2, 1)))


@pytest.mark.parametrize("home", [0, 1])
def test_a_sparse_part_joins_those_of_three_devices(home):
    x = variable(np.ones((2, 1)), device_id=home)
    add_row(x, 1, [100])
    for device in range(3):
        _, gradient = x.register_usage(Context(device), Context(device))
        gradient.add(Context(device), matrix([[2**device]], device_id=device))
    for _ in range(2):
        assert_same(x.backward_matrix, [[7], [107]])
    assert (x.backward_matrix.device_id, sorted(x.context)) == (home, [0, 1, 2])


def test_the_forward_and_backward_devices_of_a_consumer_may_differ():
    x = Connector(matrix([[1]], device_id=1), 0)
    forward, gradient = x.register_usage(fu_device_id=2, bo_device_id=1)
    gradient.add(Context(1), x)
    assert [each.device_id for each in (forward, gradient, x.backward_matrix)] == [2, 1, 0]
    assert_same(x.backward_matrix, [[1]])
    with pytest.raises(ValueError, match=r"stays on its matrix's device, 1, .* consumed on device 0"):
        x.register_usage_with_sparse_backward_matrix()


def test_mistakes_are_named(backend):
    for attempt in (
        lambda x: x.register_usage(0, 0),
        Connector.register_usage_with_sparse_backward_matrix,
        Connector.bprop,
        lambda x: x.backward_matrix,
    ):
        with pytest.raises(ValueError, match=r"no gradient; make it as Connector\(matrix, device_id\)"):
            attempt(constant([[1]]))
    with pytest.raises(ValueError, match="a matrix with a gradient must have dtype 'float' or 'float64'"):
        variable([[1]], "int")
    with pytest.raises(TypeError, match="wraps a Matrix, not ndarray"):
        Connector(np.ones((1, 1)))


@pytest.mark.parametrize("flag", [False, True])
def test_a_flag_is_not_taken_for_a_device(backend, flag):
    with pytest.raises(TypeError, match=f"takes a device id, or None for no gradient, not {flag}"):
        Connector(Matrix.empty(1, 1), flag)
