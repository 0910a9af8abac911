import numpy as np
import pytest

from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.testing import check_backward
from pyquagga.utils import List
from tests.support.helpers import matrix


class Product:
    """A user's a * b, whose gradient for b is multiplied by `fault`."""

    def __init__(self, a, b, fault=1):
        self.context, self.fault = Context(), matrix(fault, "float64")
        (self.a, self.dL_da), (self.b, self.dL_db) = a.register_usage(0, 0), b.register_usage(0, 0)
        self.output = Connector(Matrix.empty_like(a), 0)

    def fprop(self):
        self.output.assign_hprod(self.context, self.a, self.b)
        self.output.fprop()

    def bprop(self):
        self.dL_da.add_hprod(self.context, self.output.backward_matrix, self.b)
        self.dL_db.add_hprod(self.context, self.output.backward_matrix, self.a, self.fault)


def lstm(W, R, x, mask, c, h):
    return blocks.LstmBlock(W, R, None, None, x, mask, c, h)


def sequence(W, *steps):
    return blocks.SequencerBlock(blocks.DotBlock, [W, None], [List(steps)], ["output"])


RIGHT = {  # How to build a block, its inputs and its y_grad. A tuple is the shape of a random array.
    "a user's": (Product, [(2, 2), (2, 2)], (2, 2)),
    "None as an input": (blocks.DotBlock, [(2, 3), None, (1, 2)], (1, 3)),
    "integer input": (blocks.RowSlicingBlock, [(3, 2), np.array([[2], [2]])], (2, 2)),
    "random": (lambda x: blocks.DropoutBlock(0.5, x), [(2, 4)], (2, 4)),
    "a List": (sequence, [(2, 1), (1, 2), (1, 2)], (2, 1, 1)),
    "two outputs": (
        lstm,
        [(1, 4), (1, 4), (2, 1), np.array([[1], [0]]), (2, 1), (2, 1)],
        {"c": (2, 1), "h": (2, 1)},
    ),
    "a loss": (blocks.SoftmaxCeBlock, [(2, 3), np.array([[0], [2]])], None),
}


@pytest.mark.parametrize(("build", "inputs", "y_grad"), RIGHT.values(), ids=RIGHT)
def test_right_blocks_pass_and_fail_once_bprop_runs_twice(backend, rng, build, inputs, y_grad):
    def drawn(x):
        if isinstance(x, dict):
            return {name: drawn(shape) for name, shape in x.items()}
        return rng.standard_normal(x) if isinstance(x, tuple) else x

    def doubled(*connectors):
        block = build(*connectors)
        bprop = block.bprop
        block.bprop = lambda: (bprop(), bprop())
        return block

    arguments = list(map(drawn, inputs)), drawn(y_grad)
    check_backward(build, *arguments)
    with pytest.raises(AssertionError, match="input 0 at"):
        check_backward(doubled, *arguments)


@pytest.mark.parametrize(("fault", "value"), [(-1, "-3"), (0, "0"), (1.001, "3.003"), (np.nan, "nan")])
def test_a_planted_mistake_is_named_with_its_place_and_both_values(backend, fault, value):
    a = np.array([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(AssertionError) as failure:
        check_backward(lambda a, b: Product(a, b, [[1, 1], [fault, 1]]), [a, a], np.ones((2, 2)))
    assert str(failure.value) == f"input 1 at (1, 0): bprop gives {value}, finite differences give 3"


def test_one_float32_array_passes_at_wider_tolerances_and_is_left_alone(backend):
    x = np.array([[0.5, -1]], np.float32)
    check_backward(lambda x: blocks.NonlinearityBlock(x, "tanh"), x, [[1, 2]], eps=1e-2, atol=1e-3)
    assert x.tolist() == [[0.5, -1]]


def test_mistakes_in_the_call_are_named(backend):
    with pytest.raises(ValueError, match="at least one floating-point input"):
        check_backward(Product, [np.ones((1, 1), np.int32)], [[1]])
    with pytest.raises(ValueError, match=r"y_grad has shape \(1,\), but output has shape \(2, 2\)"):
        check_backward(Product, [np.eye(2), np.eye(2)], [1])


def test_what_build_must_return_is_explained(backend):
    x = np.ones((2, 2))
    with pytest.raises(TypeError, match="build must return the block, or a list of blocks, not its output"):
        check_backward(lambda x: blocks.SoftmaxBlock(x).output, [x], x)
    with pytest.raises(ValueError, match="y_grad is None only for a loss block, which SoftmaxBlock is not"):
        check_backward(blocks.SoftmaxBlock, [x], None)
