"""Showing how training goes: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping

from pyquagga.text._messages import say

_BAR_SECONDS = 0.2
_LINE_SECONDS = 5.0


class Meter:
    """Calls `show(step, status)` every `period` seconds, with the mean loss since the call before."""

    def __init__(
        self,
        first_step: int,
        steps: int,
        tokens_per_step: float,
        period: float,
        show: Callable[[int, str], None],
        say: Callable[[str], None],
    ) -> None:
        self._first_step, self._steps, self._tokens_per_step = first_step, steps, tokens_per_step
        self._period, self._show, self._say = period, show, say
        self._losses: list[float] = []
        self._started = time.monotonic()
        # The first line comes early, to show that the run has started.
        self._next_show = self._started + min(self._period, 1.0)

    def trained(self, step: int, loss: float) -> None:
        self._losses.append(loss)
        now = time.monotonic()
        if now < self._next_show and step < self._steps:
            return
        steps_per_second = (step - self._first_step) / (now - self._started)
        minutes, seconds = divmod(math.ceil((self._steps - step) / steps_per_second), 60)
        self._show(
            step,
            f"step {step:,}/{self._steps:,}  loss {sum(self._losses) / len(self._losses):.3f}  "
            f"{steps_per_second * self._tokens_per_step:,.0f} tokens/s  "
            f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left",
        )
        self._losses.clear()
        self._next_show = now + self._period

    def validated(self, step: int, metrics: Mapping[str, float]) -> None:
        scores = "  ".join(f"{name} {value:.4f}" for name, value in metrics.items() if name != "count")
        self._say(f"step {step:,}/{self._steps:,}  valid {scores}")

    def overall(self, step: int) -> str:
        """The time and the throughput of everything since the meter was made."""
        seconds = time.monotonic() - self._started
        tokens = (step - self._first_step) * self._tokens_per_step
        return f"{seconds:.2f} s, {tokens / seconds:,.0f} tokens/s overall"


@contextlib.contextmanager
def show_progress(first_step: int, steps: int, tokens_per_step: float, verbose: bool) -> Iterator[Meter]:
    if not (verbose and sys.stderr.isatty()):
        line = say if verbose else lambda _: None
        yield Meter(first_step, steps, tokens_per_step, _LINE_SECONDS, lambda _, status: line(status), line)
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    # Without rich's refresh thread, which would compete with the training loop for the interpreter.
    columns = BarColumn(bar_width=None), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, expand=True) as bar:
        task = bar.add_task("starting", total=steps, completed=first_step)

        def show(step: int, status: str) -> None:
            bar.update(task, completed=step, description=status, refresh=True)

        yield Meter(first_step, steps, tokens_per_step, _BAR_SECONDS, show, say)
