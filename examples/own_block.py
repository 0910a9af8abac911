"""Write a block's two passes by hand, check its gradients, and fit a sine with it.

Run ``python examples/own_block.py``. The squared error falls from 0.2 to nearly 0.
"""

from __future__ import annotations

import numpy as np

from pyquagga import Model
from pyquagga.blocks import DotBlock, ParameterContainer, SseBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.testing import check_backward
from pyquagga.utils.initializers import Constant, Uniform, Xavier

HIDDEN = 32


class SwishBlock:
    """``output = x * s`` with ``s = sigmoid(beta * x)``, where beta is a row. Both inputs have gradients."""

    capturable = True  # Its passes only call Matrix and Connector methods, so a Model may replay them.

    def __init__(self, beta: Connector, x: Connector, device_id: int | None = None) -> None:
        self.context = Context(device_id)
        self.device_id = device = self.context.device_id
        self.beta, self.dL_dbeta = beta.register_usage(device, device)
        self.x, self.dL_dx = x.register_usage(device, device)
        # These share the sizes of x, so they shrink and regrow with it.
        self.s, self.slope, self.dL_dz = (Matrix.empty_like(self.x) for _ in range(3))
        self.output = Connector(Matrix.empty_like(self.x), device)

    def fprop(self) -> None:
        self.s.assign_hprod(self.context, self.beta, self.x)
        self.s.sigmoid(self.context, self.s, self.slope)
        self.output.assign_hprod(self.context, self.x, self.s)
        self.output.fprop()

    def bprop(self) -> None:
        """The gradient buffers are shared with the inputs' other consumers, so it only adds to them."""
        dL_dy = self.output.backward_matrix
        # With z = beta * x: dz = dy * x * sigmoid'(z)
        self.dL_dz.assign_hprod(self.context, dL_dy, self.x, self.slope)
        # dx += dy * s + dz * beta
        self.dL_dx.add_hprod(self.context, dL_dy, self.s)
        self.dL_dx.add_hprod(self.context, self.dL_dz, self.beta)
        # dbeta += the sum over rows of dz * x
        self.dL_dz.hprod(self.context, self.x)
        self.dL_dbeta.add_repeat_derivative(self.context, self.dL_dz, self.x.nrows, axis=0)


def check() -> None:
    """Raise AssertionError unless bprop agrees with finite differences of fprop."""
    beta, x, y_grad = (
        np.random.default_rng(i).standard_normal((rows, 4)) for i, rows in enumerate([1, 3, 3])
    )
    check_backward(SwishBlock, [beta, x], y_grad)


def train(steps: int = 300) -> list[float]:
    """The loss at every step."""
    points = np.linspace(-3, 3, 100, dtype=np.float32)[:, None]
    p = ParameterContainer(
        W={"init": Uniform(1, HIDDEN, 1.0)},
        b={"init": Uniform(1, HIDDEN, 1.0)},
        beta={"init": Constant(1, HIDDEN, 1.0)},
        V={"init": Xavier(HIDDEN, 1)},
    )
    hidden = DotBlock(p["W"], p["b"], Matrix.from_npa(points))
    swish = SwishBlock(p["beta"], hidden.output)
    guess = DotBlock(p["V"], None, swish.output)
    error = SseBlock(guess.output, Matrix.from_npa(np.sin(points)))
    model = Model([p, hidden, swish, guess, error])
    adam = AdamStep(p.trainable_parameters, FixedValuePolicy(0.02))

    losses = []
    for _ in range(steps):
        model.fprop()
        model.bprop()
        adam.notify()
        losses.append(error.loss)
    return losses


if __name__ == "__main__":
    check()
    print("bprop agrees with finite differences")
    for step, value in list(enumerate(train()))[::30]:
        print(f"step {step:3}  loss {value:.5f}")
