import numpy as np
import pytest

from pyquagga.blocks import ReshapeBlock
from pyquagga.matrix import Matrix, ShapeElement
from tests.support.helpers import NUMPY, add_gradient, assert_same, constant, gradient_of, matrix, variable

VALUES = np.arange(24).reshape(4, 3, 2)


@pytest.mark.parametrize("shape", [(2, 2, 6), (2, -1, 6), [24], -1])
def test_values_and_gradients_keep_their_order(backend, shape):
    x = variable(VALUES)
    block = ReshapeBlock(x, shape)
    block.fprop()
    add_gradient(block.output, -VALUES.reshape(shape))
    block.bprop()
    assert_same(block.output, VALUES.reshape(shape))
    assert_same(gradient_of(x), -VALUES)


@pytest.mark.parametrize("dtype", NUMPY)
def test_a_strided_view_keeps_its_dtype(backend, dtype):
    block = ReshapeBlock(matrix(VALUES, dtype)[::-1, 1:], (2, -1))
    block.fprop()
    assert block.output.dtype == dtype
    assert_same(block.output, VALUES.astype(NUMPY[dtype])[::-1, 1:].reshape(2, -1))


def test_live_sizes_are_followed_and_fixed_ones_checked(backend):
    rows = ShapeElement(4)
    x = Matrix.empty(rows, 6)
    live, fixed = ReshapeBlock(x, (rows, -1, 2)), ReshapeBlock(x, (4, 3, 2))
    for count in (0, 3):
        rows[:] = count
        live.fprop()
        assert live.output.shape == (count, 3, 2)
    with pytest.raises(ValueError, match=r"x of shape \(3, 6\) cannot take the shape \(4, 3, 2\)"):
        fixed.fprop()


@pytest.mark.parametrize(
    "shape", [(5, 5), (5, -1), (0, -1), (-1, -1), (-2, -12), (2.0, 12), (1,) * 8 + (24,)]
)
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="ReshapeBlock: "):
        ReshapeBlock(constant(VALUES), shape)
