import numpy as np
import pytest

from pyquagga import blocks
from pyquagga.testing import check_double_backward
from pyquagga.utils import NoGradientWrapper


class Cube(blocks.CompositeBlock):
    """A user's x³, with the mistake that `fault` names."""

    def __init__(self, x, fault=None):
        self.x, self.fault = x, fault
        last = NoGradientWrapper(x) if fault == "bprop" else x
        self.output = blocks.MultiplyBlock(x, x, last).output

    def gradient_rules(self):
        def rule(dL_dy):
            x = NoGradientWrapper(self.x) if self.fault == "curvature" else self.x
            dL_dy = NoGradientWrapper(dL_dy) if self.fault == "y_grad" else dL_dy
            product = blocks.MultiplyBlock(dL_dy, self.x, x).output
            return blocks.AddBlock(product, weights=[2 if self.fault == "rule" else 3]).output

        return [(self.x, rule)]


X, Y_GRAD, X_GRAD_GRAD = np.array([[1.0, 2.0]]), [[1, 5]], np.array([[1.0, 7.0]])


def test_a_block_with_right_rules_passes(backend):
    check_double_backward(Cube, X, Y_GRAD, X_GRAD_GRAD)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bprop", r"input 0 at \(0, 1\): bprop gives 40, finite differences give 60"),
        ("rule", r"input 0 at \(0, 1\): GradientBlock gives 40, finite differences give 60"),
        ("curvature", r"input 0 at \(0, 1\): the second order gives 210, finite differences give 420"),
        ("y_grad", r"y_grad at \(0, 1\): the second order gives 0, finite differences give 84"),
    ],
)
def test_a_planted_mistake_is_named_with_its_place_and_both_values(backend, fault, message):
    with pytest.raises(AssertionError, match=message):
        check_double_backward(lambda x: Cube(x, fault), X, Y_GRAD, X_GRAD_GRAD)


@pytest.mark.parametrize("bias", [True, False])
def test_a_convolution_and_its_square_at_a_coarse_step(backend, rng, bias):
    def build(x, W, b):
        convolution = blocks.ConvolutionBlock(W, b, x, stride=2, padding=1)
        return [convolution, blocks.NonlinearityBlock(convolution.output, "square")]

    def drawn():
        return [
            rng.uniform(-1, 1, (1, 1, 3, 2)),
            rng.uniform(-1, 1, (2, 1, 2, 2)),
            rng.random(2) if bias else None,
        ]

    check_double_backward(build, drawn(), rng.uniform(-1, 1, (1, 2, 2, 2)), drawn(), eps=1e-2)


def test_mistakes_in_the_call_are_named():
    with pytest.raises(ValueError, match="an array or None for each of the 1 inputs"):
        check_double_backward(Cube, X, Y_GRAD, [X, X])
    with pytest.raises(ValueError, match="at least one"):
        check_double_backward(Cube, X, Y_GRAD, [None])
    with pytest.raises(ValueError, match=r"x_grad_grad has shape \(2, 1\), but input 0 has shape \(1, 2\)"):
        check_double_backward(Cube, X, Y_GRAD, X.T)
    with pytest.raises(ValueError, match="SoftmaxBlock has no second-order gradient"):
        check_double_backward(blocks.SoftmaxBlock, X, Y_GRAD, X)
