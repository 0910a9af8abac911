"""GradientBlock takes every path from x to y, or says which block is in the way."""

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.blocks import AddBlock, DotBlock, GradientBlock, MultiplyBlock, NonlinearityBlock
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.testing import check_backward
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import assert_same, constant, variable


def gradient(made, y, x, given=None):
    block = GradientBlock(made if given is None else given, y, x)
    Model([*made, block]).fprop()
    return block.output


@pytest.fixture
def fork():
    """x, and the blocks of ``relu6(x²) + x``."""
    x = variable([[1, 2, 3]])
    square = NonlinearityBlock(x, "square")
    clipped = NonlinearityBlock(square.output, "relu6", inplace=True)
    return x, [square, clipped, AddBlock(clipped.output, x)]


@pytest.mark.parametrize("positions", [[2], [0, 2], [1, 2], [1, 0, 2], [0, 2, 1]])
def test_a_block_that_is_missing_or_late_is_named(fork, positions):
    x, made = fork
    with pytest.raises(ValueError, match="a NonlinearityBlock lies between x and y"):
        GradientBlock([made[i] for i in positions], made[-1].output, x)


def test_a_block_that_is_given_twice_counts_once(fork):
    x, made = fork
    assert_same(gradient(made, made[-1].output, x, made[:2] + made), [[3, 5, 1]])


class Named:
    def __init__(self, x):
        self.x = x.register_usage(0)
        self.h = Connector(Matrix.empty_like(x), 0 if x.bpropagable else None)

    def fprop(self):
        """Never run."""

    bprop = fprop


class Aliased(Named):
    def __init__(self, x):
        super().__init__(x)
        self.output = self.h


class Wrapping(Named):
    def __init__(self, x):
        self.inner = NonlinearityBlock(x, "square")
        self.h = self.inner.output


@pytest.mark.parametrize("wrap", [variable, constant])
@pytest.mark.parametrize(
    ("kind", "name"), [(Named, "Named"), (Aliased, "Aliased"), (Wrapping, "a NonlinearityBlock")]
)
def test_a_hand_written_block_is_noticed_whatever_it_calls_its_output(kind, name, wrap):
    x = wrap([[1, 2]])
    own = kind(x)
    last = AddBlock(own.h, x)
    with pytest.raises(ValueError, match=f"GradientBlock: {name} "):
        GradientBlock([own, last], last.output, x)


def test_x_may_come_from_a_hand_written_block():
    source = Aliased(variable([[0, 0]]))
    source.output[...] = [3, 4]
    square = NonlinearityBlock(source.output, "square")
    assert_same(gradient([source, square], square.output, source.output), [[6, 8]])


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("stops_first", [False, True])
def test_any_block_may_lie_where_the_gradient_is_stopped(stops_first, is_given):
    x = variable([[1, 1]])
    gate = blocks.SoftmaxBlock(NoGradientWrapper(x) if stops_first else x)
    product = MultiplyBlock(x, gate.output if stops_first else NoGradientWrapper(gate.output))
    made = [gate, product]
    assert_same(gradient(made, product.output, x, made if is_given else [product]), [[0.5, 0.5]])


def test_flattened_parameters_are_told_apart():
    p = blocks.ParameterContainer(W={"init": lambda: np.ones((2, 1))}, gain={"init": lambda: np.full(2, 3.0)})
    p.flatten()
    scale = blocks.ScaleBlock(p["gain"], constant([[1, 2]]))
    dot = DotBlock(p["W"], None, scale.output)
    assert_same(gradient([p, scale, dot], dot.output, p["W"]), [[3], [6]])
    with pytest.raises(ValueError, match="ScaleBlock has no second-order gradient"):
        GradientBlock([p, scale, dot], dot.output, p["gain"])


class Descending(blocks.CompositeBlock):
    def __init__(self, W, x, prev_h):
        start = AddBlock(x, prev_h).output
        dot = DotBlock(W, None, start)
        energy = NonlinearityBlock(dot.output, "tanh")
        self.h = GradientBlock([dot, energy], energy.output, start).output


def test_a_recurrent_cell_may_take_a_gradient(backend, rng):
    def build(W, *steps):
        layer = blocks.SequencerBlock(Descending, [W], [List(steps)], ["h"], ["h"], [3])
        return [layer, AddBlock(layer.h[1])]

    W, first, second, y_grad = rng.standard_normal((4, 3, 3)) / 2
    check_backward(build, [W, first, second], y_grad, eps=1e-5)
