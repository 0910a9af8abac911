import functools

import numpy as np
import pytest

from pyquagga.blocks import DotBlock, NonlinearityBlock, RnnBlock, SequencerBlock, SoftmaxCeBlock, SseBlock
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import (
    MASKS,
    Rig,
    assert_close,
    assert_same,
    below,
    constant,
    host,
    loss_of,
    subclass,
    variable,
)


@pytest.fixture(params=["whole", "unrolled"])
def form(request, backend):
    return request.param


# Each of these makes a List of width 5, and gives a function from the reference values to its steps.


def independent(rig, trained=lambda t: True):
    steps = [rig.matrix(f"x{t}", rig.B, 5, gradient=trained(t)) for t in range(rig.T)]
    return List(steps, rig.T), lambda v: [v[f"x{t}"] for t in range(rig.T)]


def partly_bpropagable(rig):
    return independent(rig, trained=lambda t: t % 2)


def column_views(rig):
    wide = Matrix.empty(rig.B, 7 * int(rig.T))
    steps = [rig.adopt(f"x{t}", Connector(wide[:, 7 * t + 1 : 7 * t + 6], 0)) for t in range(rig.T)]
    return List(steps, rig.T), lambda v: [v[f"x{t}"] for t in range(rig.T)]


def one_connector_repeated(rig):
    return List([rig.matrix("x", rig.B, 5)] * int(rig.T), rig.T), lambda v: [v["x"]] * int(rig.T)


def rearranged(order):
    def make(rig):
        steps = List._of_steps(rig.matrix("x", 9, rig.B, 5))
        return List([steps[t] for t in order], rig.T), lambda v: [v["x"][t] for t in order[: rig.T]]

    return make


def tail(rig):
    steps = List._of_steps(rig.matrix("x", rig.T + 1, rig.B, 5))
    return List(steps[1:], steps.length - 1), lambda v: [v["x"][t + 1] for t in range(rig.T)]


def shifted(rig):
    first, steps = rig.matrix("first", rig.B, 5), rig.data("x", 5)
    return List([first, *steps[:]], steps.length), lambda v: [v["first"], *v["x"]][: rig.T]


LISTS = {
    "independent": independent,
    "partly bpropagable": partly_bpropagable,
    "column views": column_views,
    "repeated": one_connector_repeated,
    "every other": rearranged([1, 3, 5, 7]),
    "backwards": rearranged([8, 7, 6, 5]),
    "shuffled": rearranged([2, 0, 2, 7]),
    "one step repeated": rearranged([3, 3, 3, 3]),
    "tail": tail,
    "shifted": shifted,
}


@pytest.mark.parametrize("make", LISTS.values(), ids=LISTS)
def test_lists_made_by_users(form, make):
    rig = Rig(form)
    xs, steps = make(rig)
    block, formula = cases.recurrent_layer(rig, "lstm", xs)
    rig.expect([block], lambda v: formula(v, reference.stack(steps(v))), h=block.h).check()
    rig.poison()
    rig.check(T=3, B=2, shared=True)
    rig.check(T=0)
    rig.check(T=2, B=0)
    rig.check(T=4, B=3, bprops=2 if form == "whole" else 1)


@pytest.mark.parametrize("make", [independent, one_connector_repeated])
def test_more_steps_than_one_launch_gathers(backend, make):
    rig = Rig(T=131, B=2)
    xs, steps = make(rig)
    block = SequencerBlock(NonlinearityBlock, [], [xs], ["output"], nonlinearity="tanh")
    rig.expect([block], lambda v: {"y": reference.tanh(reference.stack(steps(v)))}, y=block.output).check()


def test_labels_and_masks_as_columns_of_one_matrix(form):
    rig = Rig(form)
    labels = rig.matrix("y", rig.B, rig.T, draw=below(5), dtype="int")
    mask = rig.matrix("mask", rig.B, rig.T, draw=MASKS["binary"], gradient=False)
    columns = [List([Connector(m[:, t]) for t in range(4)], m.ncols) for m in (labels, mask)]
    block = rig.apply(SoftmaxCeBlock, [], [rig.data("x", 5), *columns])

    def formula(v):
        return reference.softmax_ce(v["x"], v["y"].T[..., None], v["mask"].array.T[..., None])

    rig.expect([block], formula, loss=lambda: loss_of(block)).check()
    rig.check(T=2, B=2)


@pytest.mark.parametrize("reverse", [False, True])
def test_losses_are_listed_in_input_order_while_labels_stay_long(form, reverse):
    xs = List([variable([[0, t]]) for t in range(3)])
    labels = List([constant([[0]], "int") for _ in range(3)], len(xs))
    block = Rig(form).apply(SoftmaxCeBlock, [], [xs, labels], reverse=reverse)
    assert block.loss is None
    for T in (3, 1, 2):
        xs.set_length(np.int64(T))
        block.fprop()
        assert_close(loss_of(block), np.log(1 + np.exp(range(T))), bound="fp32")


def test_the_outputs_of_one_layer_feed_two_others(form):
    rig = Rig(form)
    lower, first = cases.recurrent_layer(rig, "gru", rig.data("x", 5), reverse=True)
    upper, second = cases.recurrent_layer(rig, "lstm", lower.h, D=6, prefix="upper ")
    W = rig.weights("V", 6, 2)
    side = SequencerBlock(
        block_class=DotBlock, params=(W, None), sequences=[lower.h], output_names=["output"]
    )

    def formula(v):
        h = first(v, v["x"])["h"]
        return second(v, h) | {"y": h @ v["V"]}

    rig.expect([lower, upper, side], formula, h=upper.h, y=side.output).check()
    rig.poison()
    rig.check(T=2, B=2)


@pytest.mark.parametrize("reverse", [False, True])
def test_blocks_gives_the_attributes_of_each_step(form, reverse):
    rig = cases.recurrent(Rig(form), "lstm", reverse=reverse)
    result = rig.check(T=3)
    steps, start = rig.block.blocks, host(rig.inputs["h0"])
    previous = [*result["h"][1:], start] if reverse else [start, *result["h"][:-1]]
    assert len(steps) == 4
    for t in range(3):
        assert_same(steps[t].c, result["c"][t])
        assert_same(steps[t].x, host(rig.inputs["x"])[t])
        assert_same(steps[t].dL_dx, result["dx"][t])
        assert_same(steps[t].prev_h, previous[t])
        assert_same(steps[t].W, rig.inputs["W"])


def test_blocks_gives_the_loss_and_probs_of_each_step(form):
    rig = cases.softmax_ce(Rig(form))
    result = rig.check()
    probs = np.exp(reference.log_softmax(reference.Value(host(rig.inputs["x"]))).array)
    assert [step.loss for step in rig.block.blocks] == list(result["loss"])
    assert_close([host(step.probs) for step in rig.block.blocks], probs)


def test_blocks_gives_no_gradient_where_all_is_constant(form):
    assert cases.recurrent(Rig(form, trainable={"nothing"}), "rnn").block.blocks[1].dL_dprev_h is None


def test_a_setting_that_is_assigned_to_every_step_takes_effect(form):
    rig = cases.dropout(Rig(form))
    for t, step in enumerate(rig.block.blocks):
        step.dropout_prob, step.note = 1.0, t
    assert not rig.check()["y"].any()
    assert [step.note for step in rig.block.blocks] == [0, 1, 2, 3]


def test_a_steps_fprop_resets_only_its_own_gradient(backend):
    rig = cases.dot(Rig())
    rig.check()
    rig.block.output[1].fprop()
    rig.upstream["y"][1] = 0
    assert_same([host(step.backward_matrix) for step in rig.block.output], rig.upstream["y"])


def test_unusual_prev_names_are_unrolled(backend):
    rig = Rig()
    W = rig.weights("W", 5, 5)
    biases = List([rig.matrix(f"b{t}", 1, 5) for t in range(4)], rig.T)
    block = SequencerBlock(DotBlock, [W], [biases], ["output"], ["output"], [rig.matrix("x", rig.B, 5)])

    def formula(v):
        steps = [v["x"]]
        for t in range(rig.T):
            steps.append(steps[-1] @ v["W"] + v[f"b{t}"])
        return {"y": reference.stack(steps[1:])}

    rig.expect([block], formula, y=block.output).check()
    rig.check(T=2)


def test_steps_of_different_shapes_are_unrolled(backend):
    xs = [variable([[1, -1]]), variable([[-2], [2]])]
    block = SequencerBlock(functools.partial(NonlinearityBlock, nonlinearity="relu"), [], [xs], ["output"])
    block.fprop()
    assert [step.tolist() for step in block.output.to_host()] == [[[1, 0]], [[0], [2]]]


def test_a_users_class_is_built_once_a_step_with_the_device_if_it_takes_one(backend):
    class Plain:
        def __init__(self, x):
            self.x = x

    class Placed:
        def __init__(self, x, device_id):
            self.device_id = device_id

    xs = List([variable([[t]]) for t in range(3)])
    assert [step.x for step in SequencerBlock(Plain, [], [xs]).blocks] == xs.elements
    assert [step.device_id for step in SequencerBlock(Placed, [], [xs]).blocks] == [0, 0, 0]


def test_a_type_error_in_a_users_class_is_not_retried(backend):
    calls = []

    def broken(x, device_id=None):
        calls.append(x)
        raise TypeError("the user's own")

    with pytest.raises(TypeError, match="the user's own"):
        SequencerBlock(broken, [], [List([variable([[1]])])])
    assert len(calls) == 1


def test_mistakes_are_named(backend):
    x = variable(np.eye(2))
    xs, rnn = List([x, x]), (RnnBlock, [x, x, None, None])
    with pytest.raises(ValueError, match="1 prev_names need as many paddings, not 0"):
        SequencerBlock(*rnn, [xs, None], ["h"], ["h"], [])
    with pytest.raises(ValueError, match="sequence 1 has 1 steps, but the first has 2"):
        SequencerBlock(*rnn, [xs, List([x])], ["h"], ["h"], [x])
    with pytest.raises(ValueError, match="RnnBlock has no output named 'c'"):
        SequencerBlock(*rnn, [xs, None], ["c"], ["h"], [x])
    with pytest.raises(ValueError, match="the first of sequences sets the length"):
        SequencerBlock(DotBlock, [x, None], [])
    with pytest.raises(ValueError, match="carry_state needs prev_names"):
        SequencerBlock(DotBlock, [x, None], [xs], carry_state=True)
    with pytest.raises(TypeError, match="a List of steps, not a single matrix"):
        SequencerBlock(DotBlock, [x, None], [x])
    with pytest.raises(ValueError, match="reduction='mean' needs all steps in one built-in block"):
        SequencerBlock(subclass(SoftmaxCeBlock), [], [xs, xs], reduction="mean")
    with pytest.raises(AttributeError, match="among its output_names"):
        _ = SequencerBlock(DotBlock, [x, None], [xs]).output


def test_steps_with_sizes_of_their_own_shrink_together_or_are_refused(backend):
    xs = List([variable(np.ones((3, 2))) for _ in range(2)])
    block = SequencerBlock(DotBlock, [variable(np.eye(2)), None], [xs], ["output"])
    xs[0].nrows = 2
    with pytest.raises(ValueError, match=r"step 1 has shape \(3, 2\), but step 0 has \(2, 2\)"):
        block.fprop()
    xs[1].nrows = 2
    block.fprop()
    assert_same(block.output, np.ones((2, 2, 2)))


def test_any_attribute_of_a_step_can_be_an_output(form):
    kind = DotBlock if form == "whole" else subclass(DotBlock)
    W, xs = variable([[2]]), List([variable([[t]]) for t in range(3)])
    layer, inputs = (SequencerBlock(kind, [W, None], [xs], [name]) for name in ("output", "x"))
    xs.length = 2
    layer.fprop()
    inputs.fprop()
    assert_same(layer.output, [[[0]], [[2]]])
    assert_same(inputs.x, [[[0]], [[1]]])


def test_an_output_cannot_replace_the_sequencers_own_attribute(form):
    kind = SoftmaxCeBlock if form == "whole" else subclass(SoftmaxCeBlock)
    with pytest.raises(ValueError, match="'loss' is its own attribute; leave it out of output_names"):
        SequencerBlock(kind, [], [[variable([[1, 2]])], [constant([[0]], "int")]], ["loss"])


def test_a_built_in_blocks_input_may_be_a_list_by_keyword(form):
    kind = SseBlock if form == "whole" else subclass(SseBlock)
    xs, ys = List([variable([[t], [10]]) for t in (1, 2, 3)]), [constant([[0], [0]])] * 3
    masks = List([constant([[1], [kept]]) for kept in (0, 1, 0)])
    block = SequencerBlock(kind, [], [xs, ys], mask=masks, reduction="sum")
    xs.length = 2
    block.fprop()
    block.bprop()
    assert loss_of(block) == 1 + 4 + 100
    assert_same([host(x.backward_matrix) for x in xs], [[[2], [0]], [[4], [20]]])
    masks.length = 1
    with pytest.raises(ValueError, match="sequence mask has 1 steps, but the first has 2"):
        block.fprop()
