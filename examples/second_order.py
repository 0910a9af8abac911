"""Two uses of a gradient that is itself differentiated.

    python examples/second_order.py

A gradient penalty (Gulrajani et al., 2017) holds a critic's slope near 1, so that the gap between its mean
scores for two samples estimates the distance between them. Hessian-vector products (Pearlmutter, 1994) find
the sharpest curvature of a loss without ever forming the Hessian.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyquagga
from pyquagga.blocks import (
    CompositeBlock,
    DotBlock,
    GradientBlock,
    MultiplyBlock,
    NonlinearityBlock,
    ParameterContainer,
    SseBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.utils.initializers import Constant, Xavier

ROWS = 128


class Critic(CompositeBlock):
    def __init__(self, p: ParameterContainer, x: Connector) -> None:
        hidden = NonlinearityBlock(DotBlock(p["W1"], p["b1"], x).output, "softplus").output
        self.output = DotBlock(p["W2"], None, hidden).output


class GradientPenalty(CompositeBlock):
    """Adds the mean of ``(‖∂critic/∂x‖² - 1)²``, times `weight`, to the objective."""

    def __init__(self, p: ParameterContainer, x: Connector, weight: float) -> None:
        critic = Critic(p, x)
        slope = GradientBlock([critic], critic.output, x).output
        root = weight**0.5
        squared_norm = DotBlock(filled((2, 1), root), None, MultiplyBlock(slope, slope).output).output
        SseBlock(squared_norm, filled((ROWS, 1), root))


def filled(shape: tuple[int, int], value: float) -> Connector:
    return Connector(Matrix.from_npa(np.full(shape, value), "float"))


def distance(shift: Sequence[float], steps: int) -> float:
    """Estimate the Wasserstein distance from a cloud of points to its copy moved by `shift`."""
    rng, context = np.random.default_rng(0), Context()
    p = ParameterContainer(
        W1={"init": Xavier(2, 32)}, b1={"init": Constant(1, 32)}, W2={"init": Xavier(32, 1)}
    )
    ends, between = filled((2 * ROWS, 2), 0), filled((ROWS, 2), 0)
    critic = Critic(p, ends)
    model = pyquagga.Model([p, critic, GradientPenalty(p, between, weight=20)])
    learning_rate = CosineValuePolicy(0.01, steps)
    step = AdamStep(p.trainable_parameters, learning_rate)

    # The loss is the mean score of the cloud, less that of its copy.
    shares = Matrix.from_npa(np.repeat([[1 / ROWS], [-1 / ROWS]], ROWS, axis=0), "float")
    _, dL_dscores = critic.output.register_usage(context, context)
    for _ in range(steps):
        cloud = rng.standard_normal((ROWS, 2))
        ends.assign_npa(context, np.concatenate([cloud, cloud + shift], dtype=np.float32))
        between.assign_npa(context, (cloud + rng.random((ROWS, 1)) * shift).astype(np.float32))
        model.fprop()
        dL_dscores.add(context, shares)
        model.bprop()
        step.notify()
        learning_rate.notify()
    return -float(np.sum(critic.output.to_host() * shares.to_host()))


def sharpness(x: NDArray[Any], y: NDArray[Any], rounds: int = 50) -> float:
    """The Hessian's largest eigenvalue in magnitude, for the squared error of ``tanh(x @ W)`` at W = 0."""
    context = Context()
    p = ParameterContainer(W={"init": Constant(x.shape[1], y.shape[1])})
    dot = DotBlock(p["W"], None, Matrix.from_npa(x, "float"))
    fit = NonlinearityBlock(dot.output, "tanh")
    gradient = GradientBlock([dot, fit], SseBlock(fit.output, Matrix.from_npa(y, "float")), p["W"])
    model = pyquagga.Model([p, dot, fit, gradient])  # Without the loss, whose bprop would add to H @ v.

    _, direction = gradient.output.register_usage(context, context)
    v = np.random.default_rng(0).standard_normal(p["W"].shape, np.float32)
    for _ in range(rounds):
        model.fprop()
        direction.assign_npa(context, v / np.linalg.norm(v))
        model.bprop()
        v = p["W"].backward_matrix.to_host()  # ∂⟨gradient, v⟩/∂W = H @ v
    return float(np.linalg.norm(v))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Show a gradient penalty and Hessian-vector products.")
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    pyquagga.processor_type = parser.parse_args(argv).device or pyquagga.processor_type
    print(f"The critic puts a shift of length 5 at {distance([3, 4], steps=500):.2f}.")
    x = np.random.default_rng(0).standard_normal((200, 3)) * [1, 2, 3]
    print(f"The loss has a curvature of up to {sharpness(x, np.sign(x[:, :1])):.2f}.")


if __name__ == "__main__":
    main()
