"""No gradient is cut without a word."""

import warnings

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix

DATA = {"x": [[1.0, 2.0], [0.5, -1.0]], "y": [1.0, 0.0]}


class Base(pq.Network):
    x, y = pq.Vector(2), pq.Vector(1)
    first = pq.Dense(x, 4, bias=False)
    middle = pq.Dropout(first, 0)
    last = pq.Dense(middle, 1, bias=False)
    loss = pq.SquaredError(last, y)


class Sliced(blocks.CompositeBlock):
    def __init__(self, a):
        self.output = blocks.NonlinearityBlock(a[:, :3], "tanh").output


class OnlyAView(blocks.CompositeBlock):
    def __init__(self, a):
        self.output = a[:, :3]


class DeadEnd(blocks.CompositeBlock):
    def __init__(self, W, a):
        blocks.DotBlock(W, None, a)
        self.output = blocks.AddBlock(a).output


class HandWritten:
    def __init__(self, a, passes_back):
        self.hidden = {
            "a": a.register_usage(0, 0) if passes_back and a.bpropagable else (a.register_usage(0), None)
        }
        self.output = Connector(Matrix.empty_like(a), 0 if a.bpropagable else None)

    def fprop(self):
        self.output.assign(None, self.hidden["a"][0])
        self.output.fprop()

    def bprop(self):
        if self.hidden["a"][1] is not None:
            self.hidden["a"][1].add(None, self.output.backward_matrix)


@pytest.mark.parametrize(
    ("members", "unreached"),
    [
        ({}, []),
        ({"middle": pq.Apply(Sliced, Base.first)}, []),
        ({"middle": pq.Apply(OnlyAView, Base.first)}, []),
        ({"middle": pq.Apply(HandWritten, Base.first, True)}, []),
        ({"middle": pq.Apply(HandWritten, Base.first, False)}, ["first.W"]),
        ({"middle": pq.Apply(blocks.NoGradientBlock, Base.first)}, ["first.W"]),
        ({"middle": pq.Apply(DeadEnd, pq.Parameter(4, 2), Base.first)}, ["middle.parameter.W"]),
        ({"spare": pq.Dense(Base.x, 1)}, ["spare.W", "spare.b"]),
        ({"spare": pq.Dense(Base.x, 1, frozen=True)}, []),
    ],
)
def test_fit_names_exactly_the_trainable_parameters_that_do_not_move(backend, members, unreached):
    network = type("Net", (Base,), members)()
    before = network.state_dict()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        network.fit(DATA, verbose=False)
    messages = [str(each.message).split(", since")[0] for each in caught]
    assert messages == ([f"no gradient can reach {', '.join(unreached)}"] if unreached else [])
    trainable = [name for name, each in network.parameters.items() if each.bpropagable]
    assert [
        name for name in trainable if np.array_equal(before[name], network.state_dict()[name])
    ] == unreached
