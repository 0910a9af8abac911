"""What Quagga's matrices, connectors and steps got wrong, each with the right value."""

import gc
import operator
import weakref

import numpy as np
import pytest

from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import steps
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import add_gradient, assert_close, assert_same, constant, matrix, variable


def add_sparsely(x, value):
    _, gradient = x.register_usage_with_sparse_backward_matrix()
    gradient.add_rows_slice(matrix([[0]], "int"), matrix([[value]]))


def test_fault_4_a_sparse_part_counts_once_however_often_it_is_read(backend):
    x = variable([[0]])
    x.register_usage(0, 0)
    add_sparsely(x, 1)
    assert [x.backward_matrix.to_host().item() for _ in range(3)] == [1, 1, 1]


def test_fault_4_another_devices_part_counts_once_however_often_it_is_read():
    x = variable([[0]])
    x.register_usage(1, 1)[1].fill(Context(1), 1)
    assert [x.backward_matrix.to_host().item() for _ in range(3)] == [1, 1, 1]


def test_fault_8_derived_sizes_outlive_their_intermediates(backend):
    n, rows = ShapeElement(4), [Matrix.empty(2, 1) for _ in range(3)]
    k, tail = (n - 1) * 2, List("ab", n - 1 - 1)
    stack = Matrix.empty(rows[0].nrows + rows[1].nrows + rows[2].nrows, 1)
    gc.collect()
    n[:], rows[0].nrows = 3, 1
    stack.assign_vstack(Context(), rows)
    assert (k.value, list(tail), stack.shape) == (4, ["a"], (5, 1))


def test_fault_9_gradients_start_at_zero_on_used_memory(backend):
    x = variable(np.ones((3, 2)))
    matrix(np.full((3, 2), np.nan))  # Its memory is free again at once.
    assert_same(x.register_usage(0, 0)[1], np.zeros((3, 2)))


def test_fault_9_a_gradient_first_read_while_shrunk_has_the_full_capacity(backend):
    x = variable(np.ones((3, 2)))
    x.nrows = 1
    gradient = x.backward_matrix
    x.nrows = 3
    gradient.add(Context(), x)
    assert_same(x.backward_matrix, np.ones((3, 2)))


def test_fault_11_assign_sub_subtracts(backend):
    s = matrix([[0]])
    s.assign_sub(Context(), matrix([[5]]), matrix([[3]]))
    assert_same(s, [[2]])


@pytest.mark.parametrize(
    ("assign", "expected"),
    [
        (lambda k, s: s.assign_dot(k, matrix([[2]]), matrix([[1, 3]])), [2, 6]),
        (lambda k, s: s.assign_softmax_derivative(k, matrix([[0.5, 0.5]]), matrix([[4, 0]])), [1, -1]),
        (lambda k, s: s.fill(k, 7, matrix([[1, 1]])), [7, 7]),
    ],
    ids=["assign_dot", "assign_softmax_derivative", "masked fill"],
)
def test_fault_12_nan_does_not_survive_an_assignment(backend, assign, expected):
    s = matrix([[np.nan, np.inf]])
    assign(Context(), s)
    assert_same(s, [expected])


def test_fault_16_a_matrix_is_on_device_0_and_its_own_consumers_read_it(backend):
    m = Matrix.from_npa(np.ones((1, 1), np.float32))
    x = Connector(m, 0)
    assert (m.device_id, Matrix.empty(1, 1).device_id, Context().device_id) == (0, 0, 0)
    assert (x.register_usage(0), x.register_usage_with_sparse_backward_matrix()[0]) == (m, m)


def test_fault_17_assign_copies_the_sizes_and_keeps_no_tie(backend):
    m, source = Matrix.empty(3, 1), matrix([[1], [2]])
    m.assign(Context(), source)
    source.nrows = 1
    assert m.shape == (2, 1)
    size = weakref.ref(m.nrows)
    del m
    gc.collect()
    assert size() is None


def test_fault_17_nothing_is_nothing(backend):
    assert matrix(np.ones((2, 3)))[:, 0:0].to_host().shape == (2, 0)
    assert bool(ShapeElement(0)) is False


def test_fault_17_wrapping_a_list_wraps_every_element(backend):
    xs = List([variable([[t]]) for t in range(3)], 1)
    wrapped = NoGradientWrapper(xs)
    xs.length = 3
    assert [(x.bpropagable, x.to_host().item()) for x in wrapped] == [(False, 0), (False, 1), (False, 2)]


@pytest.mark.parametrize("length", [3, -1])
def test_fault_18_a_list_refuses_a_length_that_it_cannot_have(length):
    letters = List("ab")
    with pytest.raises(ValueError, match=r"outside 0\.\.2"):
        letters.set_length(length)
    assert len(letters) == 2


def test_fault_18_a_shared_size_cannot_pass_the_capacity(backend):
    m = Matrix.empty(n := ShapeElement(2), 1)
    with pytest.raises(ValueError, match=r"3 is outside 0\.\.2"):
        n[:] = 3
    assert m.shape == (2, 1)


@pytest.mark.parametrize("method", ["slice_rows", "slice_columns", "slice_columns_and_transpose"])
def test_fault_18_an_index_of_minus_one_is_refused(backend, method):
    def gather():
        getattr(matrix([[1]]), method)(context, matrix([[-1]], "int"), matrix([[0]]))
        context.synchronize()

    context = Context()
    with pytest.raises(IndexError, match=r"index -1 is outside the range 0\.\.0"):
        gather()


def test_fault_18_device_0_counts_as_asking_for_a_gradient(backend):
    with pytest.raises(ValueError, match="has no gradient"):
        constant([[1]]).register_usage(0, 0)


def test_fault_20_a_size_mixes_with_floats_numpy_integers_and_none():
    n = ShapeElement(np.int32(4))
    assert (1.0 / n, type(1.0 / n), (n + np.int32(1)).value) == (0.25, float, 5)
    assert operator.eq(n, None) is False


def test_fault_22_both_backends_have_every_method(backend):
    s, context = Matrix.empty(2, 1), Context()
    s.assign_transpose(context, matrix([[1, 2]]))
    s.add(context, variable([[10], [20]]))
    assert_same(s, [[11], [22]])
    s.argmax(context, place := Matrix.empty(1, 1, "int"), axis=0)
    assert (place.to_host().dtype, place.to_host().item()) == (np.int32, 1)
    s.assign_gaussian_noise(context, Matrix.get_random_generator(0), 100, 1)
    assert 0 < abs(s.to_host() - 100).max() < 5


@pytest.mark.parametrize(
    ("kind", "policies", "moved"),
    [
        (steps.SgdStep, [0.5], 1),
        (steps.SparseSgdStep, [0.5], 1),
        (steps.MomentumStep, [0.5, 0.5], 1),
        (steps.NagStep, [0.5, 0.5], 1.5),
        (steps.RmspropStep, [0.5], 1 / np.sqrt(0.4 + 1e-6)),
        (steps.RmspropNagStep, [0.5, 0.5], 1.5 / np.sqrt(0.4 + 1e-6)),
        (steps.AdamStep, [0.5], 1 / np.sqrt(4 + 1e-5)),
    ],
)
def test_fault_24_every_step_takes_both_gradients_and_an_iterator(backend, kind, policies, moved):
    dense, sparse = variable([[0]]), variable([[0]])
    add_gradient(dense, [[2]])
    add_sparsely(sparse, 2)
    kind(iter([dense, sparse]), *map(FixedValuePolicy, policies)).notify()
    assert_close(dense, [[-moved]])
    assert_close(sparse, [[-moved]])


@pytest.fixture
def slow(backend):
    """A context with a few milliseconds of work queued, which an unordered one would overtake."""
    side = 4096 if backend == "gpu" else 2
    a, product, context = Matrix.empty(side, side), Matrix.empty(side, side), Context()

    def delayed():
        product.assign_dot(context, a, a)
        return context

    return delayed


def test_fault_26_a_write_through_one_view_waits_for_a_read_through_another(slow):
    m, copy = matrix([[1, 2], [3, 4]]), matrix([[0, 0]])
    copy.assign(reader := slow(), m[0])
    assert m.last_usage_context is reader
    m[:, 1].fill(Context(), 9)
    assert_same(copy, [[1, 2]])


def test_fault_26_a_step_waits_for_readers_and_writers_on_other_contexts(slow):
    p, copy, one = variable([[0]]), matrix([[0]]), matrix([[1]])
    step, gradient = steps.SgdStep([p], FixedValuePolicy(1)), p.register_usage(0, 0)[1]
    for t in range(4):
        p.fprop()
        gradient.add(slow(), one)
        copy.assign(slow(), p)
        step.notify()
        assert_same([copy.to_host(), p.to_host()], [[[-t]], [[-t - 1]]])


def test_fault_26_contexts_take_turns_at_their_intermediate_results(slow):
    first, second, a, b = (matrix([[value]]) for value in (0, 0, 1, 10))
    first.assign_sum(slow(), [a, a])
    second.assign_sum(Context(), [b, b])
    assert_same([first.to_host(), second.to_host()], [[[2]], [[20]]])
