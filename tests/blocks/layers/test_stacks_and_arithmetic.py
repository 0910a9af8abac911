"""What is particular to the stacks, sums and products."""

import numpy as np
import pytest

from pyquagga.blocks import (
    AddBlock,
    HorizontalStackBlock,
    MultiplyBlock,
    SequencerBlock,
    SequentialHorizontalStackBlock,
    VerticalStackBlock,
)
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import Rig, add_gradient, assert_same, constant, variable


def sequential(rig):
    rig.block = SequentialHorizontalStackBlock(rig.data("x", 5), rig.data("z", 2))
    return rig.expect(
        [rig.block], lambda v: {"y": reference.concatenate([v["x"], v["z"]], -1)}, y=rig.block.output
    )


@pytest.mark.parametrize("trainable", [None, {"x"}, {"z"}, {"nothing"}])
def test_two_sequences_side_by_side(backend, trainable):
    rig = sequential(Rig(trainable=trainable))
    rig.check(shared=True, bprops=2)
    for T, B in [(2, 2), (0, 3), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


@pytest.mark.parametrize(
    "case",
    [
        sequential,
        lambda rig: cases.arithmetic(rig, AddBlock, "xz", lambda x, z: x + z),
        lambda rig: cases.arithmetic(rig, MultiplyBlock, "xz", lambda x, z: x * z),
    ],
    ids=["stack", "add", "multiply"],
)
def test_a_sequence_of_any_length_takes_one_launch_for_each_gradient(backend, case):
    rig = case(Rig(T=30))
    rig.forward()
    assert cases.launches(rig.block.fprop) == {"elementwise": 2 if case is sequential else 1}
    add_gradient(rig.block.output, rig.block.output.to_host())
    assert cases.launches(rig.block.bprop) == {"elementwise": 2}


def test_a_row_that_all_steps_share_does_not_unroll_a_product(backend):
    rig = cases.arithmetic(Rig(T=30), MultiplyBlock, "rx", lambda r, x: r * x)
    assert cases.launches(rig.block.fprop) == {"elementwise": 1}


def test_a_matrix_that_all_steps_share_can_be_stacked_with_each(backend):
    rig = Rig()
    block = SequencerBlock(HorizontalStackBlock, [rig.matrix("c", rig.B, 2)], [rig.data("x", 5)], ["output"])

    def formula(v):
        return {"y": reference.stack([reference.concatenate([v["c"], x], -1) for x in v["x"]])}

    rig.expect([block], formula, y=block.output).check()


def test_the_stacked_axis_of_each_input_may_shrink_and_regrow(backend):
    rig = Rig("step")
    block = HorizontalStackBlock(rig.matrix("a", 2, rig.T), rig.matrix("b", 2, rig.B), rig.matrix("c", 2, 1))
    rig.expect([block], lambda v: {"y": reference.concatenate(list(v.values()), -1)}, y=block.output)
    for T, B in [(1, 3), (4, 0), (2, 2), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


def test_integers_can_be_stacked(backend):
    block = VerticalStackBlock(constant([[2**30 + 1]], "int"), constant([[2], [3]], "int"))
    block.fprop()
    assert_same(block.output, [[2**30 + 1], [2], [3]])


def test_mistakes_are_named(backend):
    x, wide, double = variable(np.ones((2, 3))), variable(np.ones((3, 4))), variable([[1]], "float64")
    for build, message in [
        (HorizontalStackBlock, "at least one matrix"),
        (lambda: HorizontalStackBlock(x, wide), r"equally many rows, .* \[\(2, 3\), \(3, 4\)\]"),
        (lambda: VerticalStackBlock(x, wide), "VerticalStackBlock: .* equally many columns"),
        (lambda: VerticalStackBlock(x, double), "every matrix must have dtype 'float', not 'float64'"),
        (lambda: SequentialHorizontalStackBlock(List([x]), [x, x]), "1 steps, but y_sequence has 2"),
        (lambda: SequentialHorizontalStackBlock([x], [wide]), "equally many rows"),
        (lambda: SequentialHorizontalStackBlock([x], [double]), "must have dtype 'float'"),
        (lambda: AddBlock(x, wide), r"AddBlock: shapes \[\(2, 3\), \(3, 4\)\] do not broadcast"),
        (lambda: AddBlock(x, x, weights=[1]), "2 terms need as many weights, not 1"),
        (lambda: AddBlock(x, double), "every input must have dtype 'float'"),
        (lambda: MultiplyBlock(x), "MultiplyBlock: there must be 2 or more inputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()


@pytest.mark.parametrize("block_class", [AddBlock, MultiplyBlock, HorizontalStackBlock])
def test_inputs_that_shrink_apart_are_refused(backend, block_class):
    x, y = variable(np.ones((3, 2))), variable(np.ones((3, 2)))
    block = block_class(x, y)
    y.nrows = 2
    with pytest.raises(ValueError, match=rf"{block_class.__name__}: .*\[\(3, 2\), \(2, 2\)\]"):
        block.fprop()
