"""What the blocks of Quagga (2016) got wrong, each on its smallest input and with the right result."""

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List
from tests.support.helpers import (
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    host,
    loss_of,
    subclass,
    variable,
)

pytestmark = pytest.mark.usefixtures("backend")
both_forms = pytest.mark.parametrize("form", [lambda kind: kind, subclass], ids=["whole", "unrolled"])
both_ce = pytest.mark.parametrize("kind", [blocks.SoftmaxCeBlock, blocks.SigmoidCeBlock])


def run(block, upstream=None, name="output"):
    block.fprop()
    if upstream is not None:
        add_gradient(getattr(block, name), upstream)
    block.bprop()
    return block


def numbers(*values):
    return List([variable([[value]]) for value in values])


def lstm(x, mask=None, b=None, state=constant, form=None):
    """A cell of one unit whose weights are 0, so that each gate is a half: c = prev_c / 2."""
    rows = np.ones((int((x[0] if form else x).nrows), 1))
    params = [constant(np.zeros((1, 4))), constant(np.zeros((1, 4))), b, None]
    states = [state(2 * rows), state(3 * rows)]
    if form:
        return blocks.SequencerBlock(form(blocks.LstmBlock), params, [x, mask], "ch", "ch", states)
    return blocks.LstmBlock(*params, x, mask, *states)


@pytest.mark.parametrize(
    ("build", "upstream", "expected"),
    [
        (lambda x: blocks.HorizontalStackBlock(x, x), [[1, 2]], 3),
        (lambda x: blocks.VerticalStackBlock(x, x), [[1], [2]], 3),
        (lambda x: blocks.SequentialHorizontalStackBlock(List([x]), List([x])), [[[1, 2]]], 3),
        (lambda x: blocks.SequentialSumPoolingBlock(List([x, x])), [[3]], 6),
        (lambda x: blocks.SequentialMeanPoolingBlock(List([x, x])), [[3]], 3),
    ],
)
@pytest.mark.parametrize("before", [0, 10])
def test_fault_1_stacks_and_pooling_add_to_gradients(build, upstream, expected, before):
    add_gradient(x := variable([[5]]), [[before]])
    run(build(x), upstream)
    assert_same(x.backward_matrix, [[before + expected]])


@both_ce
def test_fault_2_a_mask_spares_the_gradient_of_other_consumers(kind):
    add_gradient(x := variable([[1, 2]]), [[1, 1]])
    run(kind(x, constant([[1, 0]]), constant([[0]])))
    assert_same(x.backward_matrix, [[1, 1]])


def test_fault_3_only_the_reversed_path_is_reversed():
    add_gradient(x := variable([[5]]), [[10]])
    block = run(blocks.GradientReversalBlock(x), [[1]])
    assert_same(block.output, [[5]])
    assert_same(x.backward_matrix, [[9]])


def test_fault_5_dropout_passes_the_gradient_of_a_zero():
    run(blocks.DropoutBlock(0, x := variable([[0, 2]])), [[1, 1]])
    assert_same(x.backward_matrix, [[1, 1]])


def test_fault_5_dropout_passes_a_scaled_gradient_in_testing():
    block = blocks.DropoutBlock(0.25, x := variable([[0, 2]]))
    block.set_testing_mode()
    run(block, [[4, 8]])
    assert_same(x.backward_matrix, [[3, 6]])


@both_forms
def test_fault_6_steps_draw_their_own_masks_and_follow_the_mode(form):
    xs = List([variable(np.ones((1, 64))) for _ in range(3)])
    model = Model([block := blocks.SequencerBlock(form(blocks.DropoutBlock), [0.5], [xs], ["output"])])
    model.fprop()
    assert len({step.tobytes() for step in host(block.output)}) == 3
    model.set_testing_mode()
    model.fprop()
    assert_same(block.output, np.full((3, 1, 64), 0.5))


@both_forms
def test_fault_7_reverse_losses_are_in_input_order_when_shortened(form):
    xs = List([variable([[0, t]]) for t in range(3)])
    labels = List([constant([[0]], "int") for _ in xs])
    block = blocks.SequencerBlock(form(blocks.SoftmaxCeBlock), [], [xs, labels], reverse=True)
    assert np.round(loss_of(run(block)), 3).tolist() == [0.693, 1.313, 2.127]
    xs.length = 1
    assert np.round(loss_of(run(block)), 3).tolist() == [0.693]


def test_fault_9_gradients_start_at_zero():
    x = variable([[1, 2]])
    block = run(blocks.NonlinearityBlock(x, "tanh"))
    assert_same(x.backward_matrix, [[0, 0]])
    assert_same(block.output.backward_matrix, [[0, 0]])


def test_fault_9_a_gradient_first_read_while_shrunk_can_regrow():
    rows = ShapeElement(3)
    cell = lstm(Connector(Matrix.empty(rows, 1), 0), state=lambda _: Connector(Matrix.empty(rows, 1), 0))
    for rows[:] in (1, 3):
        cell.dL_dprev_c.fill(Context(), 0)
        run(cell, np.ones((rows.value, 1)), "h")
        assert_same(cell.c.backward_matrix, np.zeros((rows.value, 1)))
        assert_same(cell.dL_dprev_c, np.full((rows.value, 1), 0.25))


@both_forms
def test_fault_10_blocks_built_while_shrunk_serve_the_whole_sequence(form):
    xs = numbers(1, 2, 3)
    xs.length = 2
    total = blocks.SequentialSumPoolingBlock(xs)
    doubled = blocks.SequencerBlock(form(blocks.DotBlock), [constant([[2]]), None], [xs], ["output"])
    xs.length = 3
    assert_same(run(total).output, [[6]])
    assert_same(run(doubled).output, [[[2]], [[4]], [[6]]])


def test_fault_10_a_product_built_while_shrunk_serves_the_whole_batch():
    x = variable([[1], [2], [3]])
    x.nrows = 2
    block = blocks.DotBlock(constant([[2]]), None, x)
    x.nrows = 3
    assert_same(run(block).output, [[2], [4], [6]])


def test_fault_10_a_tail_made_from_the_elements_is_whole_and_a_short_one_says_so():
    xs = numbers(1, 2, 3)
    xs.length = 2
    total = blocks.SequentialSumPoolingBlock(List(xs.elements[1:], xs.length - 1))
    xs.length = 3
    assert_same(run(total).output, [[5]])
    xs.length = 2
    short = List(xs[1:], xs.length - 1)
    with pytest.raises(ValueError, match=r"a size of 2 is outside 0\.\.1"):
        xs.length = 3
    assert (len(xs), len(short)) == (2, 1)


@both_forms
def test_fault_12_nan_does_not_survive_a_masked_lstm_row(form):
    xs, b = List([variable([[np.nan], [1]])]), variable(np.zeros((1, 4)))
    layer = run(lstm(xs, List([constant([[0], [1]])]), b, form=form), [[[1], [1]]], "c")
    assert_same(layer.c, [[[2], [1]]])
    assert_close(layer.h, [[[3], [np.tanh(1) / 2]]])
    assert_same(gradient_of(xs), [[[0], [0]]])
    assert_same(b.backward_matrix, [[0.5, 0, 0.5, 0]])


@both_ce
def test_fault_13_the_loss_of_nothing_is_zero(kind):
    block = run(kind(x := variable([[1, 2, 3]]), constant([[1, 0, 0]]), constant([[0]])))
    assert (loss_of(block), block.count) == (0, 0)
    assert_same(x.backward_matrix, [[0, 0, 0]])


def test_fault_13_attention_to_nothing_is_zero():
    xs, u = numbers(1, 3), variable([[1]])
    assert_same(run(blocks.AttentionBlock(xs, u, constant([[0, 0]])), [[1]]).output, [[0]])
    assert_same(gradient_of(xs), [[[0]], [[0]]])
    assert_same(u.backward_matrix, [[0]])


def test_fault_14_cross_entropy_does_not_saturate():
    assert loss_of(run(blocks.SoftmaxCeBlock(variable([[0, 200]]), constant([[0]], "int")))) == 200
    assert loss_of(run(blocks.SigmoidCeBlock(variable([[20]]), constant([[0]])))) == 20


def test_fault_14_soft_labels_weigh_each_logarithm():
    block = blocks.SoftmaxCeBlock(variable(np.log([[0.25, 0.75]])), constant([[0.5, 0.5]]))
    assert round(loss_of(run(block)), 3) == 0.837


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: lstm(variable([[1]]), constant([[0]])), "h"),
        (lambda: lstm(variable([[1]]), constant([[0]])), "c"),
        (lambda: blocks.SequentialMeanPoolingBlock(numbers(1, 2)), "output"),
        (lambda: blocks.MeanPoolingBlock(variable([[1, 2]])), "output"),
    ],
)
def test_fault_15_the_gradient_of_an_output_stays_intact(build, name):
    assert_same(getattr(run(build(), [[1]], name), name).backward_matrix, [[1]])


def test_fault_15_the_bias_alone_may_be_trainable():
    run(lstm(constant([[1]]), b=(b := variable(np.zeros((1, 4))))), [[1]], "c")
    assert_same(b.backward_matrix, [[0.5, 0, 0.5, 0]])


@pytest.mark.parametrize(
    ("build", "upstream", "expected"),
    [
        (blocks.SequentialSumPoolingBlock, [[4]], 4),
        (blocks.SequentialMeanPoolingBlock, [[4]], 2),
        (blocks.LastSelectorBlock, [[4]], 4),
        (lambda xs: blocks.AttentionBlock(xs, constant([[0]])), [[4]], 2),
        (lambda xs: blocks.SequentialHorizontalStackBlock(xs, xs), [[[1, 2]], [[3, 4]]], 7),
    ],
)
def test_fault_15_each_step_has_a_gradient_or_not(build, upstream, expected):
    xs = List([constant([[1]]), variable([[2]])])
    run(build(xs), upstream)
    assert_same(xs[1].backward_matrix, [[expected]])


@pytest.mark.parametrize("kind", [blocks.RowSlicingBlock, blocks.ColSlicingBlock])
def test_fault_18_an_index_of_minus_one_is_refused(kind):
    block = kind(variable(np.eye(3)), constant([[-1]], "int"))
    with pytest.raises(IndexError, match=r"-1 .* 0\.\.2"):
        host(block.fprop() or block.output)


def test_fault_18_an_empty_sequence_has_no_last_step():
    block = blocks.LastSelectorBlock(xs := numbers(1, 2))
    xs.length = 0
    with pytest.raises(ValueError, match="LastSelectorBlock: the sequence is empty"):
        block.fprop()


def test_fault_18_a_product_that_does_not_fit_is_refused_at_construction():
    with pytest.raises(ValueError, match=r"x of shape \(1, 2\) cannot be multiplied by W of shape \(3, 3\)"):
        blocks.DotBlock(variable(np.eye(3)), None, variable([[1, 2]]))


def test_fault_18_an_output_without_a_gradient_takes_none():
    with pytest.raises(ValueError, match="no gradient"):
        blocks.SoftmaxBlock(constant([[1]])).output.register_usage(0, 0)


def test_fault_20_gradients_are_divided_by_live_sizes():
    run(blocks.SseBlock(y_hat := variable([[1], [4]]), constant([[0], [1]])))
    run(blocks.SoftmaxCeBlock(x := variable(np.zeros((2, 2))), constant(np.eye(2))))
    run(blocks.SequentialMeanPoolingBlock(xs := numbers(1, 2)), [[1]])
    assert_same(y_hat.backward_matrix, [[1], [3]])
    assert_close(x.backward_matrix, [[-0.25, 0.25], [0.25, -0.25]])
    assert_same(gradient_of(xs), [[[0.5]], [[0.5]]])


def test_fault_21_a_masked_lstm_may_start_from_constants():
    run(lstm(variable([[1], [1]]), constant([[1], [0]]), b := variable(np.zeros((1, 4)))), [[1], [1]], "c")
    assert_same(b.backward_matrix, [[0.5, 0, 0.5, 0]])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: blocks.DotBlock(x, x, x),
        lambda x: blocks.NonlinearityBlock(x, "relu"),
        blocks.SoftmaxBlock,
        lambda x: blocks.DropoutBlock(0, x),
        lambda x: blocks.GaussianNoiseBlock(0, 0, x),
        lambda x: blocks.RowSlicingBlock(x, constant([[0]], "int"), dense=False),
        lambda x: blocks.ColSlicingBlock(x, constant([[0]], "int")),
        blocks.HorizontalStackBlock,
        blocks.VerticalStackBlock,
        lambda x: blocks.RepeatBlock(x, 1, 0),
        blocks.MeanPoolingBlock,
        blocks.GradientReversalBlock,
        lambda x: blocks.SequentialSumPoolingBlock([x]),
        lambda x: blocks.SequentialMeanPoolingBlock([x]),
        lambda x: blocks.LastSelectorBlock([x]),
        lambda x: blocks.AttentionBlock([x], x),
    ],
)
def test_fault_21_bprop_does_nothing_without_a_trainable_input(build):
    block = run(build(constant([[1]])))
    assert not block.output.bpropagable
    assert_same(block.output, [[2 if isinstance(block, blocks.DotBlock) else 1]])


def test_fault_21_a_nonlinearity_has_a_gradient_in_testing():
    block = blocks.NonlinearityBlock(x := variable([[0]]), "sigmoid")
    block.set_testing_mode()
    run(block, [[1]])
    assert_same(x.backward_matrix, [[0.25]])


@pytest.mark.parametrize(("axis", "mean"), [(0, [[2, 4]]), (1, [[1.5], [4.5]])])
def test_fault_22_mean_pooling_works(axis, mean):
    block = run(blocks.MeanPoolingBlock(x := variable([[1, 2], [3, 6]]), axis), np.ones_like(mean))
    assert_same(block.output, mean)
    assert_same(x.backward_matrix, np.full((2, 2), 0.5))


def test_fault_22_argmax_gives_integers():
    block = run(blocks.ArgmaxBlock(variable([[1, 3, 2], [5, 5, 4]]), 1))
    assert (block.output.dtype, block.output.bpropagable) == ("int", False)
    assert_same(block.output, [[1], [0]])


def test_fault_22_a_masked_rows_label_may_be_out_of_range():
    x = variable(np.zeros((2, 2)))
    block = run(blocks.SoftmaxCeBlock(x, constant([[0], [99]], "int"), constant([[1], [0]])))
    assert round(loss_of(block), 3) == 0.693
    assert_close(x.backward_matrix, [[-0.25, 0.25], [0, 0]])


def test_fault_23_attention_and_no_gradient_are_exported():
    assert {"AttentionBlock", "NoGradientBlock"} <= set(blocks.__all__)
    assert not blocks.NoGradientBlock(variable([[1]])).output.bpropagable


def test_fault_23_the_squared_error_has_calculate_loss():
    assert loss_of(run(blocks.SseBlock(variable([[1], [4]]), constant([[0], [1]])))) == 5


def test_fault_23_a_sequencer_takes_tuples():
    block = blocks.SequencerBlock(blocks.DotBlock, (constant([[2]]), None), (numbers(1, 2),), ("output",))
    assert_same(run(block).output, [[[2]], [[4]]])


def test_fault_23_a_type_error_in_a_cell_is_not_retried():
    attempts = []

    def cell(x, device_id=None):
        attempts.append(device_id)
        raise TypeError("the cell's own")

    with pytest.raises(TypeError, match="the cell's own"):
        blocks.SequencerBlock(cell, [], [numbers(1, 2)])
    assert attempts == [0]
