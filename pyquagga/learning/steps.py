"""Optimizers. `notify` updates all parameters with a few launches, however many there are.

In the formulas p is a parameter, g its gradient, dense or sparse, and all state starts at zero.

With `clip_norm`, gradients are taken as scaled down so that their joint norm is at most that, and
a step whose norm is not finite changes nothing. The gradient buffers themselves are left alone.
"""

from __future__ import annotations

import math

from pyquagga.backends._arguments import UpdateRule
from pyquagga.learning._update import Parameters, Policy, Step

__all__ = [
    "AdamStep",
    "AdamWStep",
    "MomentumStep",
    "NagStep",
    "RmspropNagStep",
    "RmspropStep",
    "SgdStep",
    "SparseSgdStep",
]


class SgdStep(Step):
    """``p -= rate * g``. With a sparse gradient it costs what the touched rows cost, not the table."""

    def __init__(
        self, parameters: Parameters, learning_rate_policy: Policy, *, clip_norm: float | None = None
    ) -> None:
        super().__init__(parameters, UpdateRule("descent", clip_norm), "", learning_rate_policy)


class SparseSgdStep(SgdStep):
    """Another name for SgdStep."""


class MomentumStep(Step):
    """``v = momentum * v - rate * g``, and then ``p += v``."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        momentum_policy: Policy,
        *,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(
            parameters, UpdateRule("descent", clip_norm), "m", learning_rate_policy, momentum_policy
        )


class NagStep(Step):
    """Nesterov's momentum: ``v = momentum * v - rate * g``, and then ``p += momentum * v - rate * g``."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        momentum_policy: Policy,
        *,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(
            parameters, UpdateRule("nesterov", clip_norm), "m", learning_rate_policy, momentum_policy
        )


class RmspropStep(Step):
    """``p -= rate * g / sqrt(s + epsilon)``, where s is the moving mean of g²."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        ema_decay: float = 0.9,
        epsilon: float = 1e-6,
        *,
        clip_norm: float | None = None,
    ) -> None:
        rule = _rmsprop(self, "descent", clip_norm, ema_decay, epsilon)
        super().__init__(parameters, rule, "v", learning_rate_policy)


class RmspropNagStep(Step):
    """NagStep with ``g / sqrt(s + epsilon)`` for g, where s is the moving mean of g²."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        momentum_policy: Policy,
        ema_decay: float = 0.9,
        epsilon: float = 1e-6,
        *,
        clip_norm: float | None = None,
    ) -> None:
        rule = _rmsprop(self, "nesterov", clip_norm, ema_decay, epsilon)
        super().__init__(parameters, rule, "mv", learning_rate_policy, momentum_policy)


class AdamStep(Step):
    """Adam (Kingma and Ba, 2015). With m and v the moving means of g and g², at step t::

        p -= rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / sqrt(v + epsilon)

    ``epsilon_inside_root=False`` gives the paper's and PyTorch's form instead::

        p -= rate * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + epsilon)
    """

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        epsilon_inside_root: bool = True,
        clip_norm: float | None = None,
    ) -> None:
        rule = _adam(self, clip_norm, beta1, beta2, epsilon)._replace(epsilon_inside_root=epsilon_inside_root)
        super().__init__(parameters, rule, "mv", learning_rate_policy)


class AdamWStep(Step):
    """AdamW (Loshchilov and Hutter, 2019): ``p *= 1 - rate * weight_decay``, and then PyTorch's Adam."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate_policy: Policy,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        clip_norm: float | None = None,
    ) -> None:
        if not 0 <= weight_decay < math.inf:
            raise ValueError(f"AdamWStep needs a weight_decay of 0 or more, not {weight_decay}")
        rule = _adam(self, clip_norm, beta1, beta2, epsilon)
        rule = rule._replace(epsilon_inside_root=False, weight_decay=float(weight_decay))
        super().__init__(parameters, rule, "mv", learning_rate_policy)


def _rmsprop(step: Step, name: str, clip_norm: float | None, ema_decay: float, epsilon: float) -> UpdateRule:
    if not (0 <= ema_decay < 1 and epsilon >= 0):
        raise ValueError(
            f"{type(step).__name__} needs ema_decay in [0, 1) and epsilon >= 0, not {ema_decay} and {epsilon}"
        )
    return UpdateRule(name, clip_norm, beta2=float(ema_decay), epsilon=float(epsilon))


def _adam(step: Step, clip_norm: float | None, beta1: float, beta2: float, epsilon: float) -> UpdateRule:
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and epsilon >= 0):
        raise ValueError(
            f"{type(step).__name__} needs betas in [0, 1) and epsilon >= 0, "
            f"not {beta1}, {beta2} and {epsilon}"
        )
    return UpdateRule("adam", clip_norm, float(beta1), float(beta2), float(epsilon))
