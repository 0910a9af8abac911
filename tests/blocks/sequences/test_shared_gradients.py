"""An unrolled sequence takes the gradients of shared weights once, but only where nothing can tell."""

import numpy as np
import pytest

from pyquagga.blocks import CompositeBlock, DotBlock, NonlinearityBlock, SequencerBlock
from pyquagga.context import Context
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import Rig, add_gradient, assert_same, host, subclass, variable

pytestmark = pytest.mark.usefixtures("backend")

# The products and sums of a backward pass over four steps, when x has no gradient.
ONCE, EVERY_STEP = (1, 1), (4, 4)


class Dense(CompositeBlock):
    def __init__(self, W, b, x):
        self.dot = DotBlock(W, b, x)
        self.output = self.dot.output


def products_and_sums(block):
    counts = cases.launches(block.bprop)
    return counts["gemm"], counts["reduce_sum"]


def dense(cell, formula=lambda x, W, b: x @ W + b, trainable=("W", "b")):
    """A rig that has been checked."""
    rig = Rig(trainable=set(trainable))
    params = [rig.weights("W", 5, 5), rig.matrix("b", 1, 5)]
    rig.block = rig.apply(cell, params, [rig.data("x", 5)], ["output"])
    rig.expect([rig.block], lambda v: {"y": formula(**v)}, y=rig.block.output).check(shared=True)
    return rig


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("T", [2, 9])
def test_only_the_products_for_dx_grow_with_the_length(T, reverse):
    rig = cases.own_cell(Rig(T=9), reverse=reverse)
    rig.check(T=T)
    assert products_and_sums(rig.block) == (2 * T + 2, 2)
    assert cases.launches(rig.block.bprop, only_side_stream=True) == {
        "stack_steps": 4,
        "gemm": 2,
        "reduce_sum": 2,
    }


def test_no_gradient_inside_a_cell_is_zeroed_before_it_is_added_to():
    rig = cases.own_cell(Rig(T=9))
    rig.forward()
    add_gradient(rig.block.h, host(rig.block.h))
    # Each step adds to gradients 14 times, and the steps of x lie in one buffer that is zeroed once.
    assert cases.launches(rig.block.bprop)["elementwise"] == 14 * 9 + 1


@pytest.mark.parametrize(
    ("trainable", "expected"), [("Wb", ONCE), ("W", (1, 0)), ("b", (0, 1)), ("x", (4, 0))]
)
def test_either_parameter_may_be_constant(trainable, expected):
    rig = dense(Dense, trainable=trainable)
    rig.check(bprops=2)
    assert products_and_sums(rig.block) == expected


def test_a_weight_may_serve_twice_in_a_step():
    class Twice(CompositeBlock):
        def __init__(self, W, b, x):
            self.output = Dense(W, None, Dense(W, b, x).output).output

    assert products_and_sums(dense(Twice, lambda x, W, b: (x @ W + b) @ W).block) == (4 + 2, 1)


@pytest.mark.parametrize(("own", "expected"), [("W", (4, 1)), ("b", (1, 4))])
def test_a_parameter_that_differs_by_step_is_left_to_each_step(own, expected):
    rig, rows = Rig(), {"W": 5, "b": 1}
    names = {name: [f"{name}{t if name == own else 0}" for t in range(4)] for name in rows}
    made = {each: rig.matrix(each, rows[name], 5) for name in rows for each in dict.fromkeys(names[name])}
    sequences = [*([made[each] for each in names[name]] for name in rows), rig.data("x", 5, gradient=False)]
    block = SequencerBlock(Dense, [], sequences, ["output"])

    def formula(v):
        return {"y": reference.stack([v["x"][t] @ v[names["W"][t]] + v[names["b"][t]] for t in range(4)])}

    rig.expect([block], formula, y=block.output).check()
    assert products_and_sums(block) == expected


def test_parameters_that_the_first_step_makes_for_all_are_not_put_off():
    made = []

    class Squashed(CompositeBlock):
        def __init__(self, W, b, x):
            made[:] = made or [NonlinearityBlock(each, "tanh").output for each in (W, b)]
            self.output = DotBlock(*made, x).output

    rig = dense(Squashed, lambda x, W, b: x @ reference.tanh(W) + reference.tanh(b))
    assert products_and_sums(rig.block) == EVERY_STEP


@pytest.mark.parametrize("capturable", [False, True])
def test_a_users_bprop_may_overwrite_x_and_dy(capturable):
    class Wiper(CompositeBlock):
        def __init__(self, W, b, x):
            self.x = NonlinearityBlock(x, "scale").output
            self.output = DotBlock(W, b, self.x).output

        def bprop(self):
            super().bprop()
            for each in (self.x, self.output.backward_matrix):
                each.fill(Context.default(), np.nan)

    class Outer(CompositeBlock):
        def __init__(self, W, b, x):
            self.output = Wiper(W, b, x).output

    Wiper.capturable = capturable
    for cell in (Wiper, Outer):
        assert products_and_sums(dense(cell).block) == EVERY_STEP


@pytest.mark.parametrize("patched", [lambda step: step, lambda step: step.dot], ids=["cell", "part"])
def test_a_patched_bprop_sees_the_gradient_so_far(patched):
    W, seen = variable([[1]]), []
    block = SequencerBlock(Dense, [W, None], [[variable([[x]]) for x in (1, 2, 4)]], ["output"])
    spy = patched(block.blocks[1])
    original = spy.bprop
    spy.bprop = lambda: (original(), seen.append(host(W.backward_matrix).item()))
    block.fprop()
    add_gradient(block.output, np.ones((3, 1, 1)))
    block.bprop()
    assert seen == [6]
    assert_same(W.backward_matrix, [[7]])


def test_a_subclass_of_dot_block_is_left_alone():
    assert products_and_sums(dense(subclass(DotBlock)).block) == EVERY_STEP


def test_a_sequencer_among_the_parts_may_hide_anything():
    class Nested(Dense):
        def __init__(self, W, b, x):
            super().__init__(W, b, x)
            SequencerBlock(subclass(NonlinearityBlock), [], [[x]], nonlinearity="relu")

    assert products_and_sums(dense(Nested).block) == EVERY_STEP


def test_steps_that_are_run_by_hand_give_their_own_gradients():
    W = variable([[1]])
    block = SequencerBlock(Dense, [W, None], [[variable([[x]]) for x in (1, 2, 4)]], ["output"])
    block.fprop()
    add_gradient(block.output, np.ones((3, 1, 1)))
    for t in (2, 2, 0):
        block.blocks[t].bprop()
    assert_same(W.backward_matrix, [[9]])


def test_one_block_that_is_every_step_runs_for_each():
    W = variable([[1]])
    step = Dense(W, None, variable([[5]]))
    block = SequencerBlock(lambda _: step, [], [[W] * 3])
    block.fprop()
    add_gradient(step.output, [[1]])
    assert cases.launches(block.bprop) == {"gemm": 6}
    assert_same(W.backward_matrix, [[15]])


def test_steps_are_gathered_only_while_they_have_one_shape():
    W, xs = variable([[1]]), List([variable(np.ones((2, 1))) for _ in range(3)])
    block = SequencerBlock(Dense, [W, None], [xs], ["output"])
    for rows, gathers in [((2, 2, 2), 2), ((1, 2, 2), 0), ((1, 1, 1), 2), ((1, 1, 2), 0)]:
        for x, x.nrows in zip(xs, rows, strict=True):
            x.fprop()
        W.fprop()
        block.fprop()
        add_gradient(block.output, block.output.to_host())
        assert cases.launches(block.bprop)["stack_steps"] == gathers
        assert_same(W.backward_matrix, [[sum(rows)]])


def test_the_gradients_of_separate_steps_are_assigned_or_added_as_each_needs():
    xs = List([variable([[t]]) for t in range(3)])
    block = SequencerBlock(NonlinearityBlock, [], [xs], ["output"], nonlinearity="scale", factor=2)
    block.fprop()
    add_gradient(block.output, np.ones((3, 1, 1)))
    assert cases.launches(block.bprop) == {"elementwise": 1 + 3}
    assert cases.launches(block.bprop) == {"elementwise": 1, "add_to_steps": 1}
    assert_same([host(x.backward_matrix) for x in xs], np.full((3, 1, 1), 4))
