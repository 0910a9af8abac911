"""CtcBlock beside PyTorch in float64, and on the cases in which CTC goes wrong."""

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import CtcBlock
from tests.blocks import two_length_cases
from tests.support.helpers import (
    FLOATS,
    NUMPY,
    Rig,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    loss_of,
    variable,
)


def run(scores, labels, frames=None, dtype="float64"):
    """`labels` is a list for each example, and `frames` their numbers of frames."""
    T, B, _ = scores.shape
    mask = np.arange(T)[:, None, None] < np.reshape([T] * B if frames is None else frames, (B, 1))
    is_label = np.arange(max(map(len, labels)))[:, None] < [len(each) for each in labels]
    padded = np.full(is_label.shape, -7)
    padded.T[is_label.T] = [k for each in labels for k in each]
    x = variable(np.where(mask, scores, np.nan), dtype)
    block = CtcBlock(
        x, constant(padded[..., None], "int"), constant(mask), constant(is_label[..., None], "bool")
    )
    model = Model([block])
    model.fprop()
    model.bprop()
    return loss_of(block), block.count, gradient_of(x)


def check(scores, labels, frames, dtype):
    torch = pytest.importorskip("torch")
    scores = scores.astype(NUMPY[dtype])
    loss, count, gradient = run(scores, labels, frames, dtype)
    twin = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    flat, lengths = torch.tensor(np.concatenate(labels)).long(), list(map(len, labels))
    expected = torch.nn.functional.ctc_loss(
        twin.log_softmax(-1), flat, list(frames), lengths, blank=scores.shape[2] - 1, reduction="none"
    ).mean()
    expected.backward()
    assert count == len(labels)
    assert_close(NUMPY[dtype](loss), expected.item(), "the loss")
    assert_close(gradient, twin.grad, "the gradient")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("T", "K", "longest"), [(9, 1, 4), (40, 5, 17), (150, 70, 40)])
def test_the_loss_and_gradient_are_pytorchs(kernels, rng, dtype, T, K, longest):
    labels = [rng.integers(K, size=n) for n in (longest, 0, longest // 2)]
    check(2 * rng.standard_normal((T, 3, K + 1)), labels, [T, T // 3, T - 2], dtype)


def test_more_states_than_threads_or_shared_memory(kernels, rng):
    labels = [np.arange(1030) % 7, np.arange(600) % 5]
    check(rng.standard_normal((1040, 2, 8)), labels, [1040, 620], "float")


@pytest.mark.parametrize("mask", [None, "binary"])
def test_gaps_anywhere_in_the_masks_and_gradients_that_add(kernels, mask):
    rig = two_length_cases.ctc(Rig("step", "float64"), mask)
    for T, B in [(4, 3), (2, 2), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(shared=True, T=T, B=B)


def test_a_repeat_needs_a_blank_between_and_an_impossible_example_is_left_out(kernels):
    loss, count, gradient = run(np.zeros((3, 2, 2)), [[0, 0], [0, 0]], frames=[3, 2])
    assert (round(loss, 4), count) == (2.0794, 1)
    assert_close(gradient[:, 0], [[-0.5, 0.5], [0.5, -0.5], [-0.5, 0.5]])
    assert not gradient[:, 1].any()
    loss, count, gradient = run(np.zeros((2, 1, 2)), [[0, 0]])
    assert (loss, count, gradient.any()) == (0, 0, False)


def test_an_empty_target_has_a_loss_and_a_gradient(kernels):
    loss, _, gradient = run(np.zeros((2, 1, 2)), [[]])
    assert round(loss, 4) == 1.3863
    assert_close(gradient, [[[0.5, -0.5]]] * 2)


def test_minus_infinity_forbids_a_label_and_nan_is_not_hidden(kernels):
    scores = np.zeros((2, 2, 3))
    scores[..., 0] = -np.inf
    loss, count, gradient = run(scores, [[0], [1]])
    assert (round(loss, 4), count) == (round(-np.log(0.75), 4), 1)
    assert np.isfinite(gradient).all()
    scores[0, 1] = np.nan
    assert np.isnan(run(scores, [[0], [1]])[0])


def test_the_gradient_repeats_its_bits(backend, rng):
    scores, labels = rng.standard_normal((200, 16, 4)), list(rng.integers(3, size=(16, 60)))
    assert_same(run(scores, labels, dtype="float")[2], run(scores, labels, dtype="float")[2])


def test_the_blank_is_no_label(backend):
    with pytest.raises(IndexError, match=r"2.*0\.\.1"):
        run(np.zeros((2, 1, 3)), [[2]])
