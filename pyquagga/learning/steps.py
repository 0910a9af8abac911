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
    """Gradient descent: ``p -= learning_rate * g``, for each parameter p and its gradient g.

    With a sparse gradient it costs what the touched rows cost, not the table.

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

    def __init__(
        self, parameters: Parameters, learning_rate_policy: Policy, *, clip_norm: float | None = None
    ) -> None:
        super().__init__(parameters, UpdateRule("descent", clip_norm), "", learning_rate_policy)


class SparseSgdStep(SgdStep):
    """Another name for SgdStep: ``p -= learning_rate * g``, for each parameter p and its gradient g.

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """


class MomentumStep(Step):
    """Gradient descent with momentum.

    For each parameter p and its gradient g, ``v = momentum * v - learning_rate * g``, and then ``p += v``.

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        momentum_policy: Its `value` is the momentum, read at every `notify`.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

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
    """Gradient descent with Nesterov's momentum.

    For each parameter p and its gradient g, ``v = momentum * v - learning_rate * g``, and then
    ``p += momentum * v - learning_rate * g``.

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        momentum_policy: Its `value` is the momentum, read at every `notify`.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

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
    """RMSProp: ``p -= learning_rate * g / sqrt(s + epsilon)``.

    p is each parameter, g its gradient, and s the moving mean of g².

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        ema_decay: The decay of that mean: ``s = ema_decay * s + (1 - ema_decay) * g²``.
        epsilon: Keeps the divisor away from 0.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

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
    """NagStep with ``g / sqrt(s + epsilon)`` for each gradient g, where s is the moving mean of g².

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        momentum_policy: Its `value` is the momentum, read at every `notify`.
        ema_decay: The decay of that mean: ``s = ema_decay * s + (1 - ema_decay) * g²``.
        epsilon: Keeps the divisor away from 0.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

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

        p -= learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / sqrt(v + epsilon)

    ``epsilon_inside_root=False`` gives the paper's and PyTorch's form instead::

        p -= learning_rate * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + epsilon)

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        beta1, beta2: The decays of the moving means of the gradient and of its square.
        epsilon: Keeps the divisor away from 0.
        epsilon_inside_root: Chooses between those two forms.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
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
    """AdamW (Loshchilov and Hutter, 2019): weight decay, and then Adam in PyTorch's form.

    Args:
        parameters: The Connectors to train, or a dict of them. Their gradients may be dense or sparse.
        learning_rate_policy: Its `value` is the learning rate, read at every `notify`.
        beta1, beta2: The decays of the moving means of the gradient and of its square.
        epsilon: Keeps the divisor away from 0.
        weight_decay: Each step first multiplies the parameters by ``1 - learning_rate * weight_decay``.
        clip_norm: Gradients are scaled down so that their joint norm is at most this, and a step whose norm
            is not finite changes nothing. None means no clipping.
    """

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
