"""Holding a block against a PyTorch function in float64."""

import numpy as np
import pytest
from helpers import NUMPY, add_gradient, assert_close, assert_same, gradient_of, matrix, variable

from pyquagga.connector import Connector

torch = pytest.importorskip("torch")


def transposed(values, dtype):
    """A variable with these values, whose axes lie in memory in the opposite order."""
    return Connector(matrix(values.T, dtype)._transposed(), 0)


def compare(build, function, *arrays, dtype="float64", wrap=variable):
    """The output and the gradient of each array, and any indices that `function` gives beside its output."""
    arrays = [array.astype(NUMPY[dtype]) for array in arrays]
    ours = [wrap(array, dtype) for array in arrays]
    theirs = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    block, expected = build(*ours), function(*theirs)
    block.fprop()
    if isinstance(expected, tuple):
        expected, indices = expected
        assert_same(block.indices, indices.numpy(), "the indices")
    assert_close(block.output, expected.detach().numpy(), "the output")
    slopes = np.random.default_rng(1).standard_normal(expected.shape).astype(NUMPY[dtype])
    add_gradient(block.output, slopes)
    block.bprop()
    expected.backward(torch.tensor(slopes, dtype=torch.float64))
    for position, (x, tensor) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(gradient_of(x), tensor.grad.numpy(), f"gradient {position} of shape {x.shape}")
    return block
