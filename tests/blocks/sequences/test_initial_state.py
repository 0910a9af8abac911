"""A shortened, unrolled reverse pass equals a forward pass over the same steps turned round."""

import numpy as np
import pytest

from pyquagga.blocks import AddBlock, CompositeBlock, MultiplyBlock, SequencerBlock
from pyquagga.utils import List
from tests.support.helpers import add_gradient, assert_close, assert_same, host, variable


class Delayed(CompositeBlock):
    def __init__(self, x, prev_h, prev_other):
        self.h = AddBlock(x, MultiplyBlock(prev_h, prev_other).output).output
        self.other = self.hand_on(x, prev_h, prev_other)

    def hand_on(self, x, prev_h, prev_other):
        return prev_h


class Unchanged(Delayed):
    def hand_on(self, x, prev_h, prev_other):
        return prev_other


class LastInput(Delayed):
    def hand_on(self, x, prev_h, prev_other):
        return x


@pytest.mark.parametrize("cell", [Delayed, Unchanged, LastInput])
@pytest.mark.parametrize("padding_rows", [3, 1])
@pytest.mark.parametrize("T", [1, 3, 4])
def test_states_that_are_other_connectors(backend, rng, cell, padding_rows, T):
    x, upstream = rng.standard_normal((4, 3, 2)), rng.standard_normal((T, 3, 2))
    starts = rng.standard_normal((2, padding_rows, 2))

    def run(steps, weights, reverse):
        xs, paddings = List(map(variable, steps)), list(map(variable, starts))
        layer = SequencerBlock(cell, [], [xs], ["h"], ["h", "other"], paddings, reverse)
        xs.length = T
        layer.fprop()
        add_gradient(layer.h, weights)
        layer.bprop()
        assert_same([host(each) for each in xs.elements], steps.astype(np.float32))
        assert_same([host(each) for each in paddings], starts.astype(np.float32))
        return host(layer.h), *([host(each.backward_matrix) for each in group] for group in (xs, paddings))

    h, dx, d_starts = run(x, upstream, reverse=True)
    turned_h, turned_dx, turned_d_starts = run(x[:T][::-1], upstream[::-1], reverse=False)
    assert_close(h, turned_h[::-1])
    assert_close(dx, np.array(turned_dx[::-1]))
    assert_close(d_starts, np.array(turned_d_starts))


def test_a_row_cannot_be_the_padding_of_a_carried_state(backend):
    xs, rows = List([variable(np.ones((3, 2)))]), [variable(np.ones((1, 2))) for _ in range(2)]
    with pytest.raises(ValueError, match=r"SequencerBlock: .*\(3, 2\).*RepeatBlock"):
        SequencerBlock(Delayed, [], [xs], ["h"], ["h", "other"], rows, carry_state=True)
