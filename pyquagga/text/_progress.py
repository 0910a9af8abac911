"""Showing how a job's training goes: a bar where one can be seen, and else a line now and then."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

from pyquagga.learning._progress import BAR_SECONDS, Meter, Show, progress_bar
from pyquagga.text._messages import say

_LINE_SECONDS = 5.0


class JobMeter(Meter):
    def __init__(
        self,
        first_step: int,
        steps: int,
        tokens_per_step: float,
        bar: Show | None,
        say: Callable[[str], None],
    ) -> None:
        period, show = (BAR_SECONDS, bar) if bar else (_LINE_SECONDS, lambda _, status: say(status))
        super().__init__(first_step, steps, tokens_per_step, "tokens", period, show)
        self._say = say

    def validated(self, step: int, metrics: Mapping[str, float]) -> None:
        scores = "  ".join(f"{name} {value:.4f}" for name, value in metrics.items() if name != "count")
        self._say(f"step {step:,}/{self._steps:,}  valid {scores}")


@contextlib.contextmanager
def show_progress(first_step: int, steps: int, tokens_per_step: float, verbose: bool) -> Iterator[JobMeter]:
    with progress_bar(first_step, steps, verbose) as bar:
        yield JobMeter(first_step, steps, tokens_per_step, bar, say if verbose else lambda _: None)
