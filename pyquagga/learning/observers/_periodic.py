"""Counting notifications."""

from __future__ import annotations

from pyquagga.learning._arguments import checked_count


class Periodic:
    """`iteration` is the number of notifications so far, and so the number that the next one has."""

    def __init__(self, period: int) -> None:
        self.period = checked_count(self, "period", period)
        self.iteration = 0

    def notify(self) -> None:
        """Count a notification, from 0, and act if its number is a multiple of the period other than 0."""
        iteration = self.iteration
        self.iteration += 1
        if iteration and iteration % self.period == 0:
            self._fire(iteration)

    def _fire(self, iteration: int) -> None:
        raise NotImplementedError
