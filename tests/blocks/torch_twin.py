"""Holds a block against a PyTorch function in float64. Without PyTorch, its importer is skipped."""

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.connector import Connector
from tests.support.helpers import NUMPY, add_gradient, assert_close, assert_same, gradient_of, host, matrix

torch = pytest.importorskip("torch")
F = torch.nn.functional


def run(build, arrays, dtype, upstream=None, constants=(), transposed=False):
    """The block's output or loss, and each input's gradient or None. ``upstream(shape)`` is the output's."""
    inputs = []
    for position, array in enumerate(map(np.asarray, arrays)):
        is_real = array.dtype.kind == "f"
        values = matrix(array.T if transposed else array, dtype if is_real else "int")
        has_gradient = is_real and position not in constants
        inputs.append(Connector(values._transposed() if transposed else values, 0 if has_gradient else None))
    model = Model([block := build(*inputs)])
    model.fprop()
    is_loss = hasattr(block, "calculate_loss")
    result = block.loss if is_loss else host(block.output)
    if not is_loss:
        add_gradient(block.output, upstream(result.shape) if upstream else np.ones(result.shape))
    model.bprop()
    return result, [gradient_of(each) if each.bpropagable else None for each in inputs]


def compare(build, oracle, *arrays, dtypes=("float64", "float"), constants=(), **options):
    """Real arrays have gradients unless their positions are among `constants`. This returns the last block.

    An oracle that gives a pair gives the block's `indices` too.
    """
    built = []

    def build_and_keep(*inputs):
        built.append(build(*inputs))
        return built[-1]

    for dtype in dtypes:

        def upstream(shape, dtype=dtype):
            return np.random.default_rng(1).standard_normal(shape).astype(NUMPY[dtype])

        result, gradients = run(build_and_keep, arrays, dtype, upstream, constants, **options)
        tensors = [_tensor(*each, dtype) for each in zip(arrays, gradients, strict=True)]
        expected, bound = oracle(*tensors), "fp32" if dtype == "float" else dtype
        if isinstance(expected, tuple):
            expected, indices = expected
            assert_same(built[-1].indices, indices, "the indices")
        expected.backward(
            None if isinstance(result, float) else torch.tensor(upstream(result.shape)).double()
        )
        assert_close(result, expected.detach(), "the result", bound)
        for position, (gradient, tensor) in enumerate(zip(gradients, tensors, strict=True)):
            if gradient is not None:
                assert_close(gradient, tensor.grad, f"the gradient of input {position}", bound)
    return built[-1]


def _tensor(array, gradient, dtype):
    """What the block was given, after rounding."""
    array = np.asarray(array)
    if array.dtype.kind != "f":
        return torch.tensor(array).long()
    return torch.tensor(array.astype(NUMPY[dtype])).double().requires_grad_(gradient is not None)
