"""Observers that end a RunLoop."""

from __future__ import annotations

import math
from typing import Protocol

from pyquagga.learning._arguments import checked_count, require_method

__all__ = ["EarlyStoppingCriterion", "MaxIterCriterion"]


class _Loop(Protocol):
    def stop(self) -> object: ...


class _Criterion:
    def __init__(self, observer_loop: _Loop, max_iter: int) -> None:
        require_method(self, "loop", observer_loop, "stop")
        self.observer_loop = observer_loop
        self.max_iter = checked_count(self, "max_iter", max_iter)
        self.iteration = 0

    def _count(self) -> None:
        self.iteration += 1
        if self.iteration >= self.max_iter:
            self.observer_loop.stop()


class MaxIterCriterion(_Criterion):
    """Stops the RunLoop `observer_loop` at its `max_iter`-th notification, from the loop or a tracker."""

    def notify(self, value: object = None) -> None:
        """Count a notification. A tracker's `value` is not read."""
        self._count()


class EarlyStoppingCriterion(_Criterion):
    """Stops the RunLoop `observer_loop` once `max_iter` losses in a row were not below `best_loss`."""

    best_loss = math.inf

    def notify(self, loss: float) -> None:
        """Compare `loss` with the best so far. NaN is never better."""
        if loss < self.best_loss:
            self.best_loss, self.iteration = loss, 0
        else:
            self._count()
