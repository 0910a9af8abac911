"""A view of a Connector passes the gradient back."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import Model, blocks
from pyquagga.connector import Connector
from pyquagga.testing import check_backward
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import assert_close, assert_same, matrix, variable

VIEWS = {
    "columns": lambda a: a[:, 1:3],
    "a row": lambda a: a[1],
    "every other, backward": lambda a: a[:, ::-2],
    "all": lambda a: a[:],
    "a view of a view": lambda a: a[:, 1:][1:].T,
    "T": lambda a: a.T,
    "transpose": lambda a: a.transpose(1, 0),
    "reshape": lambda a: a.reshape(2, -1),
    "squeeze": lambda a: a[:, :1].squeeze(),
    "expand_dims": lambda a: pq.expand_dims(a, 0),
    "iteration": lambda a: list(a)[2],
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("device_id", [0, 1])
def test_a_view_of_an_output_passes_the_gradient(backend, rng, name, device_id):
    def build(x):
        first = blocks.NonlinearityBlock(x, "tanh")
        return [first, blocks.NonlinearityBlock(VIEWS[name](first.output), "square", device_id)]

    if backend == "gpu":
        device_id = 0
    x = rng.standard_normal((3, 4))
    check_backward(build, [x], rng.standard_normal(VIEWS[name](variable(x)).shape))


def wide(a):
    return a[..., 1::2]


# The shapes of the inputs, each of which is every other element of a wider array, and the block.
CONSUMERS = {
    "dot": ([(4, 3), (1, 3), (2, 4)], blocks.DotBlock),
    "layer norm": ([(4,), (4,), (3, 4)], blocks.LayerNormBlock),
    "batch norm": ([(4,), (4,), (3, 4)], blocks.BatchNormBlock),
    "softmax": ([(3, 4)], blocks.SoftmaxBlock),
    "stack": ([(3, 4), (3, 2)], blocks.HorizontalStackBlock),
    "reshape": ([(3, 4)], lambda x: blocks.ReshapeBlock(x, (2, 6))),
    "convolution": ([(2, 2, 3), (2,), (2, 2, 4)], blocks.ConvolutionBlock),
    "pooling": ([(2, 2, 4)], lambda x: blocks.MaxPoolingBlock(x, 2)),
    "response norm": ([(2, 3, 2)], lambda x: blocks.LocalResponseNormBlock(x, 3, alpha=1)),
    "distance": ([(3, 2), (2, 3)], blocks.EuclideanBlock),
    "lookup": ([(3, 2)], lambda W: blocks.RowSlicingBlock(W, matrix([[2], [0], [2]], "int"))),
    "attention": ([(3, 2, 2), (2, 1)], blocks.AttentionBlock),
    "cell": (
        [(2, 2), (2, 2), (1, 2), (3, 2, 2), (2, 2)],
        lambda W, R, b, x, h: blocks.RnnBlock(W, R, b, None, x, None, h),
    ),
    "cross-entropy": ([(3, 4)], lambda x: blocks.SoftmaxCeBlock(x, matrix([[2], [0], [3]], "int"))),
    "squared error": ([(3, 2), (2, 3)], lambda x, y: blocks.SseBlock(x, y, reduction="mean")),
    "crf": ([(3, 1, 2), (3, 3)], lambda x, A: blocks.CrfBlock(x, A, matrix([[[1]], [[0]], [[1]]], "int"))),
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_blocks_add_to_a_gradient_that_has_gaps(backend, rng, name):
    shapes, block = CONSUMERS[name]
    arrays = [rng.standard_normal((*shape[:-1], 2 * shape[-1])) for shape in shapes]
    sample = block(*(wide(variable(each, "float64")) for each in arrays))
    y_grad = {
        key: rng.standard_normal(getattr(sample, key).shape)
        for key in ("output", "h")
        if hasattr(sample, key)
    }
    check_backward(lambda *inputs: block(*map(wide, inputs)), arrays, y_grad or None, eps=1e-5)


def test_gates_that_are_slices_learn_under_replay_as_the_batch_changes(backend, rng):
    class Gated(blocks.CompositeBlock):
        def __init__(self, x):
            a = blocks.AddBlock(x).output
            self.output = blocks.MultiplyBlock(
                a[:, :2], blocks.NonlinearityBlock(a[:, 2:], "tanh").output
            ).output

    x = variable(np.zeros((3, 4)))
    gated = Gated(x)
    model = Model(
        [gated, blocks.SseBlock(gated.output, pq.matrix.Matrix.empty_like(gated.output), reduction="sum")]
    )
    for rows in (3, 3, 3, 2, 2, 2, 3):
        values = rng.standard_normal((rows, 4)).astype(np.float32)
        x.assign_npa(None, values)
        x.fprop()
        model.fprop()
        model.bprop()
        a, g = values[:, :2], np.tanh(values[:, 2:])
        assert_close(x.backward_matrix, np.hstack([2 * a * g * g, 2 * a * a * g * (1 - g * g)]))


@pytest.mark.parametrize("width", [1, 3])
def test_a_list_of_windows_passes_the_gradient_even_where_they_overlap(backend, rng, width):
    def build(x):
        return blocks.SequentialSumPoolingBlock(List([x[:, t : t + width] for t in range(3)]))

    check_backward(build, [rng.standard_normal((2, 5))], rng.standard_normal((2, width)))


def test_a_cell_may_give_a_view_as_its_state(backend, rng):
    class Cell(blocks.CompositeBlock):
        def __init__(self, W, x, prev_h):
            self.h = blocks.DotBlock(W.T, None, blocks.MultiplyBlock(x, prev_h).output).output[:, :2]

    def build(W, x, h):
        layer = blocks.SequencerBlock(Cell, [W], [List(list(x))], ["h"], ["h"], [h])
        return [layer, blocks.SequentialSumPoolingBlock(layer.h)]

    arrays = [rng.standard_normal(shape) for shape in [(3, 2), (3, 2, 2), (2, 2)]]
    check_backward(build, arrays, rng.standard_normal((2, 2)), eps=1e-5)


@pytest.mark.parametrize(
    "constant",
    [
        lambda a: NoGradientWrapper(a[:, :2]),
        lambda a: NoGradientWrapper(a)[:, :2],
        lambda a: NoGradientWrapper(a).T,
        lambda a: Connector(a[:, :2]),
        lambda a: Connector(a[:, :2])[:, :1],
        lambda a: a.register_usage(0),
    ],
)
def test_a_value_can_still_be_made_a_constant(constant):
    assert not blocks.AddBlock(constant(variable(np.ones((2, 4))))).output.bpropagable


def test_views_whose_gradient_could_not_pass_are_refused():
    a = blocks.AddBlock(x := variable(np.ones((2, 4))))
    with pytest.raises(ValueError, match="AddBlock: its input is a new Connector around a view"):
        Model([a, blocks.AddBlock(Connector(a.output[:, :2], 0))])
    with pytest.raises(ValueError, match="whose own matrix is not contiguous"):
        blocks.AddBlock(Connector(matrix(np.ones((2, 4)))[:, :3], 0)[:, :2])
    with pytest.raises(ValueError, match="cannot have a sparse gradient"):
        blocks.RowSlicingBlock(x[:, :2], matrix([[0]], "int"), dense=False)
    both = blocks.AddBlock(a.output, a.output[:, ::-1])
    with pytest.raises(ValueError, match="takes a view, which has no second-order gradient"):
        blocks.GradientBlock([a, both], both.output, x)


def test_a_view_of_a_flattened_parameter(backend):
    p = blocks.ParameterContainer(a={"init": lambda: np.ones((1, 3))}, b={"init": lambda: np.ones((2, 2))})
    p.flatten()
    model = Model([p, blocks.L1CostBlock(p["b"][:, 1])])
    model.fprop()
    model.bprop()
    assert_same(p["b"].backward_matrix, [[0, 1], [0, 1]])
