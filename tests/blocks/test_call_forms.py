"""Programs written as they were for Quagga."""

import inspect

import numpy as np
import pytest

import pyquagga
from pyquagga import Model, blocks
from pyquagga.blocks import DotBlock, SequencerBlock, SoftmaxCeBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List, initializers
from tests.support import reference
from tests.support.helpers import (
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    host,
    loss_of,
    variable,
)
from tests.support.reference import Value

# The positional parameters, in order. `dev` stands for ``device_id=None``.
SIGNATURES = {
    "ArgmaxBlock": "x, axis=1, dev",
    "AttentionBlock": "matrices, u, mask=None, dev",
    "ColSlicingBlock": "W, col_indexes",
    "DotBlock": "W, b, x, dev",
    "DropoutBlock": "dropout_prob, x, seed=42, dev",
    "GaussianNoiseBlock": "mean, std, x, seed=42, dev",
    "GradientReversalBlock": "x, scale_factor=1.0",
    "InputlessLstmBlock": "R, b, grad_clipping, mask, prev_c, prev_h, dev",
    "L2RegularizationBlock": "x, regularization_value",
    "LastSelectorBlock": "x",
    "LstmBlock": "W, R, b, grad_clipping, x, mask, prev_c, prev_h, dev",
    "MeanPoolingBlock": "matrix, axis=1, dev",
    "NoGradientBlock": "x",
    "NonlinearityBlock": "x, nonlinearity, dev",
    "RepeatBlock": "x, repeats, axis=None, dev",
    "RowSlicingBlock": "W, row_indexes, dense=True",
    "ScheduledSamplingBlock": "probs, true_labels, schedule, seed=42, dev",
    "SequencerBlock": "block_class, params, sequences, output_names=None, prev_names=None, paddings=None, "
    "reverse=False, dev",
    "SequentialHorizontalStackBlock": "x_sequence, y_sequence, dev",
    "SequentialMeanPoolingBlock": "matrices, dev",
    "SequentialSumPoolingBlock": "matrices, dev",
    "SigmoidCeBlock": "x, true_labels, mask=None, dev",
    "SoftmaxBlock": "x, dev",
    "SoftmaxCeBlock": "x, true_labels, mask=None, dev",
    "SseBlock": "y_hat, y, dev",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_have_quaggas_names_order_and_defaults(name):
    spelled = ", ".join(
        str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(getattr(blocks, name)).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    )
    assert spelled == SIGNATURES[name].replace("dev", "device_id=None")


def test_a_gradient_is_assigned_after_fprop_and_added_to_its_weight(backend):
    rng, context = np.random.RandomState(0), Context()
    weights, inputs = rng.rand(3, 2), rng.rand(4, 3)
    W = Connector(Matrix.from_npa(weights, "float"), context, context)
    block = DotBlock(W, None, Connector(Matrix.from_npa(inputs, "float"), context))
    block.fprop()
    _, gradient = block.output.register_usage(0, 0)
    upstream = rng.rand(gradient.nrows, gradient.ncols)
    gradient.assign(Context(), Matrix.from_npa(upstream, "float"))
    block.bprop()
    W.add(Context(), W.backward_matrix)
    assert_close(W, weights + inputs.T @ upstream)
    assert block.context is block.f_context is block.b_context


def test_a_sequencer_by_keywords_reports_through_its_own_context(backend):
    xs = List([Connector(Matrix.from_npa(np.zeros((1, 2)), "float"), 0) for _ in range(3)])
    labels = List([Connector(Matrix.from_npa([[0]], "int")) for _ in xs], len(xs))
    block = SequencerBlock(block_class=SoftmaxCeBlock, params=[], sequences=[xs, labels], reverse=True)
    xs.length = 2
    xs.fprop()
    block.fprop()
    block.bprop()
    block.calculate_loss(block.context)
    block.context.synchronize()
    assert_close(block.loss, [np.log(2)] * 2, bound="fp32")
    assert_close([x.backward_matrix.to_host() for x in xs], [[[-0.5, 0.5]]] * 2)


def test_a_users_block_keeps_bound_methods_and_sizes_of_a_connector(backend):
    x = Connector(Matrix.from_npa([[-1, 2], [3, -4]], "float"))
    output, column, relu = Matrix.empty_like(x), Matrix.empty(x.nrows, 1, x.dtype, 0), x.relu
    x.nrows = 1
    relu(Context(), output)
    assert_same(output, [[0, 2]])
    assert column.shape == (1, 1)


def test_inputs_need_no_fprop_of_their_own(backend):
    y_hat, xs = variable([[1, 2], [3, 4]]), List([variable([[1]]), variable([[4]])])
    loss, mean = blocks.SseBlock(y_hat, constant([[0, 2], [3, 2]])), blocks.SequentialMeanPoolingBlock(xs)
    loss.fprop()
    loss.bprop()
    mean.fprop()
    assert loss.loss == 2.5
    assert_same(y_hat.backward_matrix, [[1, 0], [0, 2]])
    assert_same(mean.output, [[2.5]])


def test_numpy_integers_serve_as_lengths_sizes_repeats_and_axes(backend):
    zero, one, two = np.arange(3)
    W, ids = variable([[1, 2], [4, 3], [5, 6]]), constant([[0, 1, 2], [1, 1, 0]], "int")
    lookup = blocks.RowSlicingBlock(W, ids)
    last = blocks.LastSelectorBlock(lookup.output)
    tiled = blocks.RepeatBlock(last.output, np.int32(2), zero, zero)
    mean, argmax = blocks.MeanPoolingBlock(tiled.output, zero), blocks.ArgmaxBlock(tiled.output, one)
    model = Model([lookup, last, tiled, mean, argmax])
    for resize, expected, places in [
        (lambda: setattr(ids, "ncols", two), [[4, 3]], [0, 0, 0, 0]),
        (lambda: lookup.output.set_length(one), [[2.5, 2.5]], [1, 0, 1, 0]),
        (lambda: setattr(lookup.output, "length", np.int32(3)), [[3, 4]], [1, 1, 1, 1]),
    ]:
        resize()
        model.fprop()
        assert_same(mean.output, expected)
        assert_same(argmax.output, np.c_[places])


def test_only_some_of_a_stacks_inputs_have_gradients(backend):
    ms = [constant([[1]]), variable([[2, 3]]), Connector(Matrix.from_npa([[4]], "float"), None)]
    block = blocks.HorizontalStackBlock(*ms, device_id=0)
    block.fprop()
    add_gradient(block.output, [[5, 6, 7, 8]])
    block.bprop()
    assert_same(block.output.to_host(), [[1, 2, 3, 4]])
    assert_same(ms[1].backward_matrix, [[6, 7]])


@pytest.mark.parametrize(
    ("kind", "labels", "loss", "slopes"),
    [
        (SoftmaxCeBlock, np.int32([[1], [0]]), np.log(2), [0.25, -0.25]),
        (SoftmaxCeBlock, np.float32([[0, 1], [1, 0]]), np.log(2), [0.25, -0.25]),
        (blocks.SigmoidCeBlock, np.float32([[1, 1], [1, 0]]), np.log(2), [-0.25, -0.25]),
    ],
)
def test_a_masked_loss_divides_its_gradient_by_the_whole_batch(backend, kind, labels, loss, slopes):
    x = variable([[0, 0], [1, 5]])
    block = kind(x, Connector(Matrix.from_npa(labels)), constant([[1], [0]]))
    block.fprop()
    block.bprop()
    assert block.loss is None
    assert_close(loss_of(block), loss, bound="fp32")
    assert_close(x.backward_matrix, [slopes, [0, 0]])
    assert_same(block.true_labels, labels)
    assert_close(block.probs[0], [[0.5, 0.5]])
    assert not block.probs.bpropagable


def test_a_sparse_gradient_is_added_to_its_table(backend):
    W = variable([[1, 2, 3]])
    block = blocks.ColSlicingBlock(W, constant([[2, 2]], "int"))
    block.fprop()
    _, gradient = block.output.register_usage(0, 0)
    gradient.assign(Context(), Matrix.from_npa(np.array([[10.0, 20.0]]), "float"))
    block.bprop()
    W.add(Context(), W.backward_matrix)
    assert_same(W, [[1, 2, 33]])


def test_arguments_that_quagga_refused_are_refused_alike(backend):
    x = variable([[1, 2]])
    with pytest.raises(NotImplementedError, match="axis 1, not 0"):
        blocks.ArgmaxBlock(x, 0)
    for ys in ([x, x], [variable([[1], [2]])], [constant([[1, 2]], "int")]):
        with pytest.raises(ValueError, match="StackBlock"):
            blocks.SequentialHorizontalStackBlock(List([x]), List(ys))


def test_factors_that_are_assigned_reach_a_replayed_pass(backend):
    x = variable([[3]])
    model = Model([reversal := blocks.GradientReversalBlock(x), l2 := blocks.L2RegularizationBlock(x, 0)])
    for reversal.scale_factor, l2.regularization_value, expected in [(1, 0, -1)] * 3 + [
        (2, 0, -2),
        (2, 5, 28),
    ]:
        x.fprop()
        model.fprop()
        add_gradient(reversal.output, [[1]])
        model.bprop()
        assert_same(x.backward_matrix, [[expected]])


def test_a_users_attention_from_matrix_methods_matches_the_block(backend, rng):
    xs, u = List([variable(rng.random((2, 3))) for _ in range(4)]), variable(rng.random((3, 1)))
    block, upstream, context = blocks.AttentionBlock(xs, u), variable(rng.random((2, 3))), Context()
    block.fprop()
    add_gradient(block.output, host(upstream))
    block.bprop()
    dL_dpre_a, dL_dxs = Matrix.empty_like(block.a), [Matrix.empty_like(x) for x in xs]
    dL_dpre_a.assign_dL_dpre_a(context, upstream, block.a, xs)
    Matrix.add_attention_tile(context, upstream, block.a, dL_dpre_a, u, tuple(dL_dxs)[: xs.length])
    assert_close(List(dL_dxs), gradient_of(xs))


def test_blocks_keep_their_backend_when_the_setting_flips(backend):
    built = {}
    for pyquagga.processor_type in (backend, "cpu", backend):
        x = variable([[1, 3]])
        built[x] = blocks.SseBlock(x, constant([[0, 0]]))
    for pyquagga.processor_type in ("cpu", backend):
        for x, block in built.items():
            x.fprop()
            block.fprop()
            block.bprop()
            assert block.loss == 10
            assert_same(x.backward_matrix, [[2, 6]])


def long_sequence(rng, width):
    """500 steps of order 1, as Connectors of their own and as a value for the reference."""
    array = rng.random((500, 3, width), np.float32)
    return List([variable(step) for step in array]), Value(array)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (blocks.SequentialMeanPoolingBlock, reference.mean_pooling),
        (blocks.SequentialSumPoolingBlock, reference.sum_pooling),
        (blocks.LastSelectorBlock, reference.last_step),
    ],
)
def test_pooling_five_hundred_steps_passes_allclose(backend, rng, kind, formula):
    (xs, x), upstream = long_sequence(rng, 7), rng.random((3, 7), np.float32)
    block = kind(xs)
    block.fprop()
    add_gradient(block.output, upstream)
    block.bprop()
    (formula(x) * upstream).backward()
    assert np.allclose(block.output.to_host(), formula(x).array)
    assert np.allclose([e.backward_matrix.to_host() for e in xs], x.gradient)


@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_and_attention_over_five_hundred_steps_pass_allclose(backend, rng, reverse):
    xs, x = long_sequence(rng, 7)
    W, R = (np.hstack([initializers.Orthogonal(rows, 5)() for _ in range(4)]) for rows in (7, 5))
    arrays = {"W": W, "R": R, "u": initializers.Orthogonal(5, 1)(), "start": np.zeros((3, 5))}
    c, v = ({name: wrap(a) for name, a in arrays.items()} for wrap in (variable, Value))
    params, nones = [c["W"], c["R"], None, None], List([None] * 500)
    lstm = SequencerBlock(blocks.LstmBlock, params, [xs, nones], ["h"], ["c", "h"], [c["start"]] * 2, reverse)
    model = Model([lstm, attention := blocks.AttentionBlock(lstm.h, c["u"])])
    model.fprop()
    add_gradient(attention.output, np.ones((3, 5)))
    model.bprop()
    states = dict.fromkeys("ch", v["start"])
    h = reference.recurrent(reference.lstm, x, v["W"], v["R"], states, reverse=reverse)["h"]
    expected = reference.attention(h, v["u"])
    expected["y"].backward()
    assert np.allclose(attention.a.to_host(), expected["a"].array)
    for actual, wanted in [
        (lstm.h.to_host(), h.array),
        (attention.output.to_host(), expected["y"].array),
        (gradient_of(xs), x.gradient),
        *((gradient_of(c[name]), v[name].gradient) for name in arrays),
    ]:
        assert np.allclose(actual, wanted, atol=1e-5)
