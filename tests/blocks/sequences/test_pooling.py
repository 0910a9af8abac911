"""Pooling and attention, with their masks."""

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.testing import check_backward
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import (
    MASKS,
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    host,
    rig_for,
    variable,
)

every_mask_form = pytest.mark.parametrize("mask_form", ["matrix", "list"])


@pytest.fixture(params=[*cases.POOLINGS, "attention"])
def name(request, backend):
    return request.param


def build(name, xs, mask=None):
    if name == "attention":
        return blocks.AttentionBlock(xs, constant([[1]]), mask)
    return cases.POOLINGS[name][0](xs, mask=mask)


def columns(rows):
    """A sequence of width 1, from its (B, T) values."""
    return List([variable(column[:, None]) for column in np.transpose(rows)])


def run(block):
    block.fprop()
    add_gradient(block.output, np.ones(block.output.shape))
    block.bprop()
    return block.output


@every_mask_form
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("form", ["step", "whole", "separate"])
def test_masked_places_may_hold_nan(name, form, mask, mask_form):
    rig = cases.over_steps(rig_for(form), name, mask, mask_form)
    for T, B in [(4, 3), (3, 2), (0, 3), (4, 3)]:
        rig.poison()
        rig.check(cases.spoil_masked_rows, shared=True, T=T, B=B)


@every_mask_form
@pytest.mark.parametrize("dtype", ["int", "bool", "float64"])
def test_a_mask_may_have_any_dtype(name, dtype, mask_form):
    cases.over_steps(Rig(), name, "binary", mask_form, dtype).check(cases.spoil_masked_rows)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("spans", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_masked_mean_along_an_axis(backend, axis, spans, mask):
    def spoil(arrays):
        arrays["x"][np.broadcast_to(arrays["weights"] == 0, arrays["x"].shape)] = np.nan

    rig = cases.masked_mean(Rig(), axis, mask, spans)
    for T, B in [(4, 3), (1, 2), (3, 1), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(spoil, T=T, B=B)


@pytest.mark.parametrize("as_list", [False, True])
def test_a_mask_may_stay_long_while_the_sequence_shrinks(name, as_list):
    rows = [[1, 0, 1], [0, 1, 1]]
    xs = columns([[1, 2, 3], [4, 5, 6]])
    model = Model([block := build(name, xs, columns(rows) if as_list else constant(rows))])
    for xs.length, expected in [(2, [[1], [5]]), (1, [[1], [0]])] * 3:
        model.fprop()
        assert_same(block.output, expected)


def test_an_empty_sequence_pools_to_zeros_and_leaves_the_other_row_as_if_alone(name):
    both, alone = columns([[1, 2], [np.nan, np.inf]]), columns([[1, 2]])
    output = run(build(name, both, constant([[1, 1], [0, 0]])))
    assert_same(output, [host(run(build(name, alone)))[0], [0]])
    assert_same(gradient_of(both), np.pad(gradient_of(alone), [(0, 0), (0, 1), (0, 0)]))


def test_one_connector_may_be_every_step(name):
    x = variable([[2]])
    assert_close(run(build(name, [x] * 4)), [[8 if name == "sum" else 2]])
    assert_close(x.backward_matrix, [[4 if name == "sum" else 1]])


def test_a_fully_masked_attention_row_has_no_weights_and_no_gradient(backend):
    xs = columns([[1, 2], [3, 4]])
    run(block := build("attention", xs, constant([[1, 1], [0, 0]])))
    assert_same(host(block.a).round(4), np.float32([[0.2689, 0.7311], [0, 0]]))
    assert_same(gradient_of(xs)[:, 1], [[0], [0]])


def test_attention_takes_scores_of_any_size(backend):
    xs = columns([[1e30, -1e30], [-1e30, -2e30], [500, 500]])
    run(block := build("attention", xs))
    assert_same(block.a, [[1, 0], [1, 0], [0.5, 0.5]])
    assert_same(gradient_of(xs)[..., 0].T, block.a)


def test_attention_against_finite_differences(backend, rng):
    def attend(u, *steps):
        return blocks.AttentionBlock(steps, u, constant([[1, 0, 1], [1, 1, 1]]))

    inputs = [rng.standard_normal(shape) for shape in [(2, 1), (2, 2), (2, 2), (2, 2)]]
    check_backward(attend, inputs, {"output": rng.random((2, 2)), "a": rng.random((2, 3))})


def test_a_maximum_shows_nan_and_keeps_its_gradient_inside_the_sequence(backend):
    xs = columns([[1, np.nan], [-np.inf, -np.inf], [2, 2], [9, -np.inf]])
    output = run(build("max", xs, constant([[1, 1], [1, 1], [1, 1], [0, 1]])))
    assert_same(output, [[np.nan], [-np.inf], [2], [-np.inf]])
    assert_same(gradient_of(xs)[..., 0].T, [[0, 1], [1, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize("form", ["whole", "unrolled"])
def test_a_recurrent_layer_is_pooled_in_every_precision(precision, form):
    rig = Rig(form)
    mask = rig.mask("binary")
    layer, formula = cases.recurrent_layer(rig, "lstm", rig.data("x", 5), mask)
    block = blocks.AttentionBlock(layer.h, rig.weights("u", 6, 1), mask)

    def pooled(v):
        return reference.attention(formula(v, v["x"], v["mask"])["h"], v["u"], v["mask"])

    rig.expect([layer, block], pooled, y=block.output)
    for T, B in [(4, 3), (3, 2), (4, 3), (4, 3)]:
        rig.check(cases.spoil_masked_rows, T=T, B=B)


def test_the_cost_of_a_sequence_in_one_buffer_does_not_grow_with_its_length(name):
    def launches(T):
        rig = cases.over_steps(Rig(T=T), name, "binary")
        rig.check()
        return cases.launches(lambda: (rig.block.fprop(), rig.block.bprop()))

    assert launches(40) == launches(4)


def test_mistakes_are_named(name):
    xs = columns([[1, 2], [3, 4]])
    for steps, mask, message in [
        ([], None, "the sequence must have steps"),
        ([xs[0], variable([[1]])], None, "all matrices of one shape and dtype"),
        (xs[0], None, r"must be a List, or have shape \(T, B, D\), not \(2, 1\)"),
        ([constant([[1]], "int")], None, "must have dtype 'float' or 'float64', not 'int'"),
        (xs, constant([[1], [1]]), "mask has 1 steps, but the sequence has 2"),
        (xs, [xs[0]], "mask has 1 steps, but the sequence has 2"),
        (xs, constant([[1, 1]]), r"mask must have shape \(2, 2\), or be 2 steps of shape \(2, 1\)"),
        (xs, [constant([[1, 1], [1, 1]])] * 2, r"mask must have shape \(2, 2\)"),
    ]:
        with pytest.raises(ValueError, match=f"Block: .*{message}"):
            build(name, steps, mask)


def test_a_mask_that_shrinks_below_its_sequence_is_refused_under_replay(name):
    mask = constant([[1, 1]])
    model = Model([build(name, columns([[1, 2]]), mask)])
    for _ in range(3):
        model.fprop()
    mask.ncols = 1
    with pytest.raises(ValueError, match="mask has 1 steps, but the sequence has 2"):
        model.fprop()


def test_other_mistakes_are_named(backend):
    with pytest.raises(ValueError, match=r"AttentionBlock: u must have shape \(1, 1\)"):
        blocks.AttentionBlock(columns([[1]]), variable([[1], [2]]))
    with pytest.raises(ValueError, match="MeanPoolingBlock: axis must be 0 or 1"):
        blocks.MeanPoolingBlock(variable([[1]]), 2)
    with pytest.raises(ValueError, match=r"MeanPoolingBlock: mask must have shape \(2, 3\)"):
        blocks.MeanPoolingBlock(variable(np.ones((2, 3))), 1, mask=constant([[1], [1]]))
