"""Observers that end a RunLoop."""

from __future__ import annotations

from pyquagga.learning._run_loop import RunLoop

__all__ = ["MaxIterCriterion"]


class MaxIterCriterion:
    """Stops the loop at its `max_iter`-th notification."""

    def __init__(self, observer_loop: RunLoop, max_iter: int) -> None:
        self.observer_loop = observer_loop
        self.max_iter = max_iter
        self.iteration = 0

    def notify(self) -> None:
        self.iteration += 1
        if self.iteration >= self.max_iter:
            self.observer_loop.stop()
