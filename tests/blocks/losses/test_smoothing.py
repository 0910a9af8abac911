"""Label smoothing in the cross-entropy's primitives: numpy's, the GPU's, and the kernels on the CPU."""

import numpy as np
import pytest

import pyquagga
from pyquagga.blocks._losses.weighted import SoftmaxCeLoss
from tests.emulator.running import emulate_softmax_ce
from tests.support.helpers import FLOATS, NUMPY, assert_close, constant, host, loss_of, variable

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)], autouse=True)
def _kernels(request, _settings, monkeypatch):
    if request.param == "emulated":
        emulate_softmax_ce(monkeypatch)
    else:
        pyquagga.processor_type = request.param


def check(logits, labels, mask, dtype, smoothing):
    logits = logits.astype(NUMPY[dtype])
    is_soft = labels.ndim == 2
    x = variable(np.where(mask[:, None], logits, np.nan), dtype)
    y = constant(labels, dtype) if is_soft else constant(labels[:, None], "int")
    block = SoftmaxCeLoss(x, y, constant(mask[:, None], dtype), 0, smoothing=smoothing)
    block.fprop()
    block.bprop()
    twin = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(
        twin[mask], torch.tensor(labels)[mask], label_smoothing=smoothing
    )
    loss.backward()
    assert_close(NUMPY[dtype](loss_of(block)), loss.item(), "the loss")
    assert_close(host(x.backward_matrix), twin.grad.numpy(), "the gradient")


# A thread, a warp or a block takes a row, in aligned quads or not. The longest do not fit its registers.
@pytest.mark.parametrize("K", [2, 13, 20, 127, 1024, 1025, 5001, 14000])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_loss_and_gradient_are_pytorchs(rng, dtype, is_soft, smoothing, K):
    labels = rng.dirichlet(np.ones(K), 4) if is_soft else rng.integers(K, size=4)
    logits = 2 * rng.standard_normal((4, K)) + np.linspace(0, 3, K)  # The peak rises along a row.
    check(logits, labels, np.array([True, False, True, True]), dtype, smoothing)


@pytest.mark.parametrize("K", [13, 100, 14000])
def test_a_large_offset_of_the_scores_costs_no_accuracy(rng, K):
    check(1e6 + rng.standard_normal((2, K)), np.array([0, K - 1]), np.array([True, True]), "float", 0.3)
