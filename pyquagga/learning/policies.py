"""Values, such as a learning rate, that may change as training goes on. Each has `value` and `notify`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping

from numpy.typing import ArrayLike

from pyquagga._base.fixed_arguments import FixedArguments
from pyquagga._base.tracing import Tracked
from pyquagga.learning._arguments import Logger, checked_count, checked_logger
from pyquagga.matrix._core.access import number
from pyquagga.matrix._stateful import State, Stateful

__all__ = [
    "ConditionalValuePolicy",
    "CosineValuePolicy",
    "FixedValuePolicy",
    "PlateauValuePolicy",
    "ScheduledValuePolicy",
]


class FixedValuePolicy(Stateful):
    """A `value`, such as a learning rate, that changes only when it is assigned."""

    def __init__(self, value: float) -> None:
        self.value = value

    def notify(self) -> None:
        """Change nothing."""


class CosineValuePolicy(FixedArguments, Stateful):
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
        """The value for the next step."""
        step = self._step._get()
        if step < self._warmup_steps:
            return self._initial * (step + 1) / self._warmup_steps
        progress = min((step - self._warmup_steps) / (self._steps - self._warmup_steps), 1.0)
        return self._final + (self._initial - self._final) * (1 + math.cos(math.pi * progress)) / 2

    def notify(self) -> None:
        """Move on by one step."""
        self._step._set(self._step._get() + 1)

    def _state(self) -> State:
        return {"step": self._step}


class ScheduledValuePolicy(Stateful):
    """A `value`, such as a learning rate, that changes at given iterations.

    Args:
        schedule: The value starts at ``schedule[0]``. Notification n, counted from 0, adopts ``schedule[n]``
            if there is one.
        name: What the log calls the value.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    def __init__(self, schedule: Mapping[int, float], name: str, logger: Logger | None) -> None:
        if not isinstance(schedule, Mapping) or 0 not in schedule:
            raise ValueError(
                "ScheduledValuePolicy needs a dict from iteration to value that has iteration 0, "
                f"such as {{0: 0.1, 5000: 0.01}}, not {schedule!r}"
            )
        for iteration in schedule:
            if not (isinstance(iteration, numbers.Real) and iteration >= 0 and iteration % 1 == 0):
                raise ValueError(
                    f"ScheduledValuePolicy: iterations are whole numbers from 0, so {iteration!r} never comes"
                )
        self.schedule, self.name = schedule, name
        self.logger = checked_logger(self, logger)
        self.value = schedule[0]
        self._iteration = Tracked(0)

    def notify(self) -> None:
        """Count an iteration, and adopt its value if the schedule has one."""
        iteration = self._iteration._get()
        self._iteration._set(iteration + 1)
        if iteration in self.schedule:
            self.value = self.schedule[iteration]
            self.logger.info(f"Iteration {iteration}: {self.name} is now {self.value}")

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Restore the iteration from the `arrays` of `state_dict`, and the value that goes with it."""
        super().load_state_dict(arrays)
        self.value = self.schedule[max((n for n in self.schedule if n < self._iteration._get()), default=0)]

    def _state(self) -> State:
        return {"iteration": self._iteration}


class ConditionalValuePolicy(FixedArguments, Stateful):
    """A `value`, such as a learning rate, that decays whenever a loss fails to improve.

    Args:
        initial_value: The value until the first decay.
        decay_func: Gives the next value from the present one.
        name: What the log calls the value.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    _assignable = ("decay_func", "name", "logger")

    def __init__(
        self, initial_value: float, decay_func: Callable[[float], float], name: str, logger: Logger | None
    ) -> None:
        if not callable(decay_func):
            raise TypeError(
                "ConditionalValuePolicy: decay_func must be a function such as lambda value: value / 2, "
                f"not {decay_func!r}"
            )
        self.decay_func, self.name = decay_func, name
        self.logger = checked_logger(self, logger)
        self._value, self._best_loss = Tracked(number(initial_value)), Tracked(math.inf)

    @property
    def value(self) -> float:
        """The present value, which may be assigned."""
        return self._value._get()

    @value.setter
    def value(self, value: float) -> None:
        self._value._set(number(value))

    def notify(self, loss: float) -> None:
        """Decay the value if `loss` is above the best so far, or is NaN."""
        if loss <= self._best_loss._get():
            self._best_loss._set(float(loss))
        else:
            self.value = self.decay_func(self.value)
            self.logger.info(f"Loss {loss:.4f} is not the best: {self.name} is now {self.value}")

    def _state(self) -> State:
        return {"value": self._value, "best_loss": self._best_loss}


class PlateauValuePolicy(FixedArguments, Stateful):
    """A `value`, such as a learning rate, that falls when a loss has stopped improving.

    Args:
        initial_value: The value until the first fall.
        factor: What each fall multiplies it by.
        patience: It falls after this many losses in a row that were not below the best, and counts afresh.
        min_value: It falls no further than this.
    """

    def __init__(
        self, initial_value: float, factor: float = 0.5, patience: int = 1, min_value: float = 0.0
    ) -> None:
        if not (0 < factor < 1 and 0 <= min_value <= initial_value < math.inf):
            raise ValueError(
                "PlateauValuePolicy needs 0 < factor < 1 and 0 <= min_value <= initial_value, "
                f"not {factor}, {min_value} and {initial_value}"
            )
        self._initial, self._factor, self._min_value = map(float, (initial_value, factor, min_value))
        self._patience = checked_count(self, "patience", patience)
        self._value, self._best_loss, self._waited = Tracked(self._initial), Tracked(math.inf), Tracked(0)

    @property
    def value(self) -> float:
        """The present value."""
        return self._value._get()

    def notify(self, loss: float) -> None:
        """Compare `loss` with the best so far. NaN is never better."""
        waited = self._waited._get() + 1
        if loss < self._best_loss._get():
            self._best_loss._set(float(loss))
            waited = 0
        elif waited >= self._patience:
            self._value._set(max(self.value * self._factor, self._min_value))
            waited = 0
        self._waited._set(waited)

    def _state(self) -> State:
        return {"value": self._value, "best_loss": self._best_loss, "waited": self._waited}
