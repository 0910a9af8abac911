"""An array function runs when it is called, so its result must not stand for something that changes."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import Model, blocks
from pyquagga.connector import Connector
from tests.support.helpers import assert_close, assert_same, constant, matrix, variable

REFUSAL = "computed by an array function"
FUNCTIONS = {
    "exp": pq.exp,
    "operators": lambda x: 1 - x[:] * 2,
    "a view of a result": lambda x: pq.exp(x).T,
    "matmul": lambda x: pq.matmul(x, x),
    "sum": lambda x: x.sum(1, keepdims=True),
    "in place": lambda x: pq.exp(x).__imul__(2),
    "mean": lambda x: x.mean(),
    "astype": lambda x: (x[:] > 0).astype("float"),
    "a reshape that copies": lambda x: x.T.reshape(4)[:2],
    "patches": lambda x: pq.extract_patches(x[None, None], (1, 2)),
    "convolution": lambda x: pq.convolve2d(x[None, None], x[None, None])[0, 0],
    "softmax": lambda x: pq.softmax_cross_entropy(x, matrix([0, 1], "int"))[1],
}


def into_a_buffer(write):
    def function(x):
        write(x, y := matrix(np.ones((2, 2))))
        return y

    return function


IN_A_COMPOSITE = FUNCTIONS | {
    "copy": lambda x: x.copy(),
    "out": into_a_buffer(pq.exp),
    "an assignment": into_a_buffer(lambda x, y: y.__setitem__(..., x)),
    "a method": into_a_buffer(lambda x, y: x.softmax(None, y)),
    "two methods": into_a_buffer(lambda x, y: (y.assign_dot(None, x, x), y.scale(None, 2))),
}


class Plus(blocks.CompositeBlock):
    def __init__(self, x, function):
        self.output = blocks.AddBlock(x, function(x)).output


class Direct(blocks.CompositeBlock):
    def __init__(self, x, function):
        self.output = function(x)


@pytest.mark.parametrize("name", IN_A_COMPOSITE)
def test_a_composite_refuses_a_function_of_an_output_or_a_parameter(backend, name):
    for x in (blocks.AddBlock(constant(np.ones((2, 2)))).output, variable(np.ones((2, 2)))):
        with pytest.raises(ValueError, match=f"AddBlock: .*{REFUSAL}"):
            Plus(x, IN_A_COMPOSITE[name])


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("wrap", [matrix, constant])
def test_a_function_of_an_input_serves_until_that_changes(backend, name, wrap):
    x = wrap(np.ones((2, 2)))
    model = Model([block := blocks.AddBlock(x, FUNCTIONS[name](x))])
    for _ in range(3):
        model.fprop()
    assert_close(block.output, 1 + np.broadcast_to(FUNCTIONS[name](x).to_host(), (2, 2)))
    x[...] = 2
    for _ in range(2):
        with pytest.raises(ValueError, match=REFUSAL):
            model.fprop()


def test_a_model_refuses_a_function_of_an_output_or_a_parameter_at_its_first_pass(backend):
    p = blocks.ParameterContainer(W={"init": lambda: np.ones((2, 2))})
    first = blocks.AddBlock(constant(np.ones((2, 2))))
    for before, x in ((p, p["W"]), (first, first.output)):
        with pytest.raises(ValueError, match=REFUSAL):
            Model([before, blocks.AddBlock(pq.exp(x))]).fprop()


@pytest.mark.parametrize(
    "source", [lambda x: x, lambda x: pq.Dense(x, 2), lambda x: pq.Parameter(1, 2, frozen=True)]
)
@pytest.mark.parametrize("block", [Plus, Direct])
def test_a_network_refuses_it_by_name(source, block):
    class Net(pq.Network):
        x = pq.Vector(2)
        y = pq.Apply(block, source(x), pq.exp)

    with pytest.raises(ValueError, match=rf"Net\.y: .*{REFUSAL}"):
        Net()


def test_a_composite_may_compute_constants_and_look_at_its_input(backend):
    def function(x):
        assert x.to_host().shape == (2, 2)
        return pq.exp(pq.matrix.Matrix.empty_like(x))

    model = Model([first := blocks.AddBlock(constant(np.ones((2, 2)))), plus := Plus(first.output, function)])
    for _ in range(3):
        model.fprop()
    assert_same(plus.output, np.full((2, 2), 2))


def test_a_copy_keeps_the_values_of_its_moment(backend):
    x = variable([[1.0]])
    model = Model([block := blocks.AddBlock(x, (x[:] * 2).copy())])
    x[...] = 5
    model.fprop()
    assert_same(block.output, [[7]])


def test_a_result_may_be_kept_up_to_date_by_hand(backend):
    x = matrix([[1.0]])
    model = Model([block := blocks.AddBlock(y := pq.square(x))])
    for value in (2, 3, 4):
        x[...] = value
        pq.square(x, y)
        model.fprop()
        assert_same(block.output, [[value**2]])


def test_a_parameter_may_start_from_a_function_of_another(backend):
    first = variable([[1.0]])
    model = Model([block := blocks.AddBlock(first, Connector(first[:] * 2, 0))])
    first[...] = 5
    model.fprop()
    assert_same(block.output, [[7]])
