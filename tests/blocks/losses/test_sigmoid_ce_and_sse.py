"""SigmoidCeBlock and SseBlock, alone and under the trackers."""

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import DataBlock, SequencerBlock, SigmoidCeBlock, SseBlock
from pyquagga.context import Context
from pyquagga.learning.observers import TrainLossTracker, ValidAccuracyTracker, Validator, ValidLossTracker
from pyquagga.testing import check_backward
from tests.support import block_cases as cases
from tests.support.helpers import (
    MASKS,
    Rig,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    loss_of,
    subclass,
    variable,
)
from tests.support.reporting import Log


@pytest.mark.parametrize("reduction", ["batchmean", "mean"])
@pytest.mark.parametrize("mask", [None, *MASKS])
@pytest.mark.parametrize(("labels", "K"), [("soft", 5), ("int", 1), ("bool", 3)])
@pytest.mark.parametrize("form", ["step", "whole"])
def test_labels_masks_and_reductions(backend, form, labels, K, mask, reduction):
    rig = cases.sigmoid_ce(Rig(form), K, labels, mask, reduction=reduction)
    for T, B in [(4, 3), (0, 3), (2, 0), (3, 2)]:
        rig.check(mask and cases.spoil_masked_rows, shared=True, T=T, B=B)


@pytest.mark.parametrize(
    ("x", "label", "loss", "slope"),
    [(1e4, 0, 1e4, 1), (-1e4, 1, 1e4, -1), (1e4, 1, 0, 0), (-30, 0, np.exp(-30), np.exp(-30))],
)
def test_the_sigmoid_loss_is_exact_far_out(backend, x, label, loss, slope):
    block = SigmoidCeBlock(x := variable([[x]]), constant([[label]]))
    block.fprop()
    block.bprop()
    assert_close(loss_of(block), loss, bound="fp32")
    assert_close(x.backward_matrix, [[slope]])


@pytest.mark.parametrize("shape", [(1, 6), (3, 2), (6, 1)])
def test_a_target_may_have_another_shape(backend, rng, shape):
    y_hat, y = rng.random((2, 3)), rng.random(shape)
    block = SseBlock(variable(y_hat), constant(y))
    block.fprop()
    assert_close(block.loss, np.sum((y_hat - y.reshape(2, 3)) ** 2) / 2, bound="fp32")
    check_backward(SseBlock, [y_hat, y], None)


def test_a_target_may_be_integers_or_the_prediction_itself(backend):
    x = variable([[1.5], [2]])
    for y, loss, gradient in [(constant([[1], [4]], "int"), 2.125, [[0.5], [-2]]), (x, 0, [[0], [0]])]:
        x.fprop()
        model = Model([block := SseBlock(x, y)])
        model.fprop()
        model.bprop()
        assert block.loss == loss
        assert_same(gradient_of(x), gradient)


def passes(count):
    """An SseBlock after each of several replayed passes, whose losses are 0, 1, 4, ..."""
    x = variable([[0]])
    model = Model([block := SseBlock(x, constant([[0]]))])
    for value in range(count):
        x.fill(Context(), value)
        model.fprop()
        yield block


def test_the_squared_error_is_that_of_the_latest_pass(backend):
    assert [block.loss for block in passes(5)] == [0, 1, 4, 9, 16]
    assert [loss_of(block) for block in passes(5)] == [0, 1, 4, 9, 16]


def test_a_callback_sees_the_squared_error_that_was_calculated_before_it(backend):
    context, seen = Context(), []
    for block in passes(5):
        block.calculate_loss(context)
        context.add_callback(lambda block=block: seen.append(block.loss))
    context.synchronize()
    assert seen == [0, 1, 4, 9, 16]


def test_a_callback_needs_no_calculate_loss_to_see_the_squared_error(backend):
    seen = []
    for block in passes(5):
        block.context.add_callback(lambda block=block: seen.append(block.loss))
        block.context.synchronize()
    assert seen == [0, 1, 4, 9, 16]


@pytest.mark.parametrize("form", ["single", "whole", "unrolled"])
@pytest.mark.parametrize("kind", [SigmoidCeBlock, SseBlock])
def test_trackers_weigh_batches_by_their_rows(backend, kind, form):
    x, y = np.array([2, -1, 0.5, -3, 1]), np.array([1.0, 1, 0, 0, 1])
    if form == "single":
        data = DataBlock({"x": x, "y": y}, {"x": x, "y": y}, batch_size=2)
        loss = kind(data["x"], data["y"])
    else:
        fields = {"x": np.c_[x, x], "y": np.c_[y, y]}
        data = DataBlock(fields, fields, batch_size=2, sequences=["x", "y"])
        loss = SequencerBlock(kind if form == "whole" else subclass(kind), [], [data["x"], data["y"]])
    model, log = Model([data, loss]), Log()
    train, validator = TrainLossTracker(loss, 2, log), Validator(model, 2)
    for tracker in [ValidLossTracker, ValidAccuracyTracker][: 1 + (kind is SigmoidCeBlock)]:
        validator.add_fprop_observer(tracker := tracker(loss, log))
        validator.add_observer(tracker)
    for _ in range(3):
        model.fprop()
        train.notify()
        validator.notify()
    mean = np.mean((x - y) ** 2 if kind is SseBlock else np.logaddexp(0, x) - x * y)
    expected = [f"train loss: {mean:.4f}", f"valid loss: {mean:.4f}", "valid accuracy: 0.6000"]
    assert log.lines == [f"Iteration 2: {line}" for line in expected[: 2 + (kind is SigmoidCeBlock)]]


def test_mistakes_are_named(backend):
    x = variable(np.zeros((2, 3)))
    with pytest.raises(
        ValueError, match=r"SseBlock: .* equally many elements, not shapes \(2, 3\) and \(2, 1\)"
    ):
        SseBlock(x, x[:, 0])
    with pytest.raises(ValueError, match=r"SigmoidCeBlock: true_labels must have shape \(2, 3\)"):
        SigmoidCeBlock(x, x[:, 0])
    with pytest.raises(ValueError, match=r"SigmoidCeBlock: mask must have shape \(2, 1\)"):
        SigmoidCeBlock(x, x, x)
    block = SseBlock(x, y := constant(np.zeros((2, 3))))
    y.nrows = 1
    with pytest.raises(ValueError, match="equally many elements"):
        block.fprop()
