"""Values, such as a learning rate, that may change as training goes on. Each has `value` and `notify`."""

from __future__ import annotations

import math

from pyquagga._tracing import Tracked
from pyquagga.matrix._stateful import State, Stateful

__all__ = ["CosineValuePolicy", "FixedValuePolicy"]


class FixedValuePolicy(Stateful):
    def __init__(self, value: float) -> None:
        self.value = value

    def notify(self) -> None:
        """Change nothing."""


class CosineValuePolicy(Stateful):
    """Falls from `initial_value` to `final_value` along half a cosine, in `steps` notifications.

    The first `warmup_steps` of those rise linearly to `initial_value` instead. Notify the policy
    after the step that reads it.
    """

    def __init__(
        self, initial_value: float, steps: int, final_value: float = 0.0, warmup_steps: int = 0
    ) -> None:
        if not 0 <= warmup_steps < steps:
            raise ValueError(
                f"CosineValuePolicy needs 0 <= warmup_steps < steps, not {warmup_steps} and {steps}"
            )
        self._initial, self._final = initial_value, final_value
        self._steps, self._warmup_steps = steps, warmup_steps
        self._step = Tracked(0)

    @property
    def value(self) -> float:
        step = self._step._get()
        if step < self._warmup_steps:
            return self._initial * (step + 1) / self._warmup_steps
        progress = min((step - self._warmup_steps) / (self._steps - self._warmup_steps), 1.0)
        return self._final + (self._initial - self._final) * (1 + math.cos(math.pi * progress)) / 2

    def notify(self) -> None:
        self._step._set(self._step._get() + 1)

    def _state(self) -> State:
        return {"step": self._step}
