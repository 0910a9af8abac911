import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import SoftmaxCeBlock
from pyquagga.context import Context
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import (
    FLOATS,
    MASKS,
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    constant,
    host,
    loss_of,
    variable,
)


def run(logits, labels, mask=None, dtype="int"):
    x = variable(logits)
    block = SoftmaxCeBlock(x, constant(labels, dtype), None if mask is None else constant(mask))
    block.fprop()
    block.bprop()
    return loss_of(block), host(x.backward_matrix)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", ["batchmean", "mean"])
@pytest.mark.parametrize("mask", [None, *MASKS])
@pytest.mark.parametrize("labels", ["int", "int64", "one-hot", "soft"])
def test_labels_masks_and_reductions(backend, dtype, reduction, mask, labels):
    for form in ("step", "whole"):
        rig = cases.softmax_ce(Rig(form, dtype), labels=labels, mask=mask, reduction=reduction)
        rig.check(mask and cases.spoil_masked_rows)
        rig.check(mask and cases.spoil_masked_rows, shared=True, T=3, B=2)


@pytest.mark.parametrize("mask", [None, "binary"])
@pytest.mark.parametrize("sizes", [{"T": 0}, {"B": 0}])
def test_the_mean_over_no_tokens_is_zero(backend, mask, sizes):
    rig = cases.softmax_ce(Rig(), mask=mask, reduction="mean")
    rig.poison()
    assert rig.check(**sizes)["loss"] == 0


@pytest.mark.parametrize("K", [2, 127, 1024, 1025, 5001])
@pytest.mark.parametrize("labels", ["int", "soft"])
def test_narrow_and_wide_rows(backend, K, labels):
    cases.softmax_ce(Rig(T=3, B=5), K, labels, "binary").check(cases.spoil_masked_rows)


@pytest.mark.parametrize(
    ("logits", "labels", "dtype", "loss"),
    [
        ([[0, 200]], [[0]], "int", 200),
        ([[0, 200]], [[1, 0]], "float", 200),
        ([[1e6, 1e6]], [[0]], "int", np.log(2)),
        ([[0, 0, -np.inf]], [[1, 0, 0]], "float", np.log(2)),
        (np.log([[0.25, 0.75]]), [[0.5, 0.5]], "float", -np.log(0.25 * 0.75) / 2),
    ],
)
def test_the_loss_does_not_saturate(backend, logits, labels, dtype, loss):
    actual, gradient = run(logits, labels, dtype=dtype)
    assert_close(actual, loss, bound="fp32")
    assert np.isfinite(gradient).all()


def test_a_label_on_a_masked_row_may_be_anything(backend):
    loss, gradient = run(np.zeros((3, 2)), [[-1], [0], [99]], mask=[[0], [1], [0]])
    assert_close(loss, np.log(2), bound="fp32")
    assert_close(gradient, np.array([[0, 0], [-0.5, 0.5], [0, 0]]) / 3)


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_named_and_the_next_call_works(backend, label):
    with pytest.raises(IndexError, match=rf"index {label} is outside the range 0\.\.2"):
        run(np.zeros((2, 3)), [[0], [label]])
    assert_close(run(np.zeros((1, 3)), [[2]])[0], np.log(3), bound="fp32")


def test_a_mask_leaves_the_gradient_of_other_consumers_alone(backend):
    x = variable([[1, 2]])
    block = SoftmaxCeBlock(x, constant([[0]], "int"), constant([[0]]))
    block.fprop()
    add_gradient(x, [[1, 1]])
    block.bprop()
    assert_same(x.backward_matrix, [[1, 1]])


def test_probs_asked_for_late_stay_current_under_replay(backend, rng):
    x = variable(rng.standard_normal((3, 4)))
    block = SoftmaxCeBlock(x, constant(np.zeros((3, 1)), "int"))
    model = Model([block])
    for _ in range(3):
        model.fprop()
    assert block.loss is None
    assert not block.probs.bpropagable
    for _ in range(3):
        assert_close(block.probs, np.exp(reference.log_softmax(reference.Value(host(x))).array))
        x.assign_npa(Context(), rng.standard_normal((3, 4), np.float32))
        model.fprop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"true_labels": ((2, 3), "int")}, r"true_labels, being integers, must have shape \(2, 1\)"),
        ({"true_labels": ((2, 1), "float")}, r"true_labels, being probabilities, must have shape \(2, 3\)"),
        ({"true_labels": ((2, 1), "bool")}, "true_labels must have dtype"),
        ({"mask": ((2, 3), "float")}, r"mask must have shape \(2, 1\)"),
        ({"x": ((2, 0), "float")}, "x must have a row of scores"),
    ],
)
def test_mistakes_are_named(backend, arguments, message):
    forms = {"x": ((2, 3), "float"), "true_labels": ((2, 1), "int")} | arguments
    with pytest.raises(ValueError, match=f"SoftmaxCeBlock: {message}"):
        SoftmaxCeBlock(**{name: constant(np.zeros(shape), dtype) for name, (shape, dtype) in forms.items()})
