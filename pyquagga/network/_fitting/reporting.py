"""Telling the user how a fit goes: through callbacks, a bar and lines on stderr."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from pyquagga.learning._progress import BAR_SECONDS, Meter, progress_bar
from pyquagga.learning.callbacks import _Logger
from pyquagga.network._fitting.arguments import Callback
from pyquagga.network._running.history import is_count
from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.recipe import Recipe


class Reporter:
    """A Trainer's Progress, and one of its observers.

    Scores arrive in the device's callbacks, under the network's lock. They wait for `notify`, between steps,
    where the user's callbacks can do anything.
    """

    def __init__(
        self,
        recipe: Recipe,
        steps_per_epoch: int | None,
        callbacks: Iterable[Callback],
        *,
        validates: bool,
        verbose: bool,
    ) -> None:
        self._steps, self._period = recipe.steps, recipe.validation_period
        self._steps_per_epoch, self._callbacks = steps_per_epoch, callbacks
        self._validates, self._verbose = validates, verbose
        self._waiting: deque[tuple[int, Metrics]] = deque()
        self._total_loss, self._losses = 0.0, 0  # since the last line
        self._periods = 0  # that have had their line
        self._meter: Meter | None = None

    @contextlib.contextmanager
    def showing(self, first_step: int, rows: int) -> Iterator[None]:
        self._periods = first_step // self._period
        with contextlib.ExitStack() as stack:
            for callback in self._callbacks:
                if isinstance(callback, _Logger):
                    stack.callback(callback._close)
            if bar := stack.enter_context(progress_bar(first_step, self._steps, self._verbose)):
                self._meter = Meter(first_step, self._steps, rows, "examples", BAR_SECONDS, bar)
            yield

    def say(self, line: str) -> None:
        if self._verbose:
            with contextlib.suppress(OSError):  # A run has to outlive its terminal or log reader.
                print(line, file=sys.stderr)

    def trained(self, step: int, loss: float, rate: float) -> None:
        self._waiting.append((step, {"loss": loss, "lr": rate}))
        self._total_loss, self._losses = self._total_loss + loss, self._losses + 1
        if self._meter is not None:
            self._meter.trained(step, loss, rate)
        if not self._validates and (step // self._period > self._periods or step == self._steps):
            self._say_scores(step, {})

    def validated(self, step: int, metrics: Metrics) -> None:
        scores = {name: value for name, value in metrics.items() if not is_count(name)}
        self._waiting.append((step, {f"valid_{name}": value for name, value in scores.items()}))
        self._say_scores(step, scores)

    def notify(self) -> None:
        while self._waiting:
            step, scores = self._waiting.popleft()
            for callback in self._callbacks:
                callback(step, dict(scores))

    def _say_scores(self, step: int, valid: Metrics) -> None:
        scores = {"loss": self._total_loss / self._losses} if self._losses else {}
        scores |= {f"valid {name}": value for name, value in valid.items()}
        self._periods, self._total_loss, self._losses = step // self._period, 0.0, 0
        if self._steps_per_epoch is None:
            heading = f"step {step:,}/{self._steps:,}"
        else:
            heading = f"epoch {step / self._steps_per_epoch:.3g}"
        self.say("  ".join([heading, *(f"{name} {value:.4f}" for name, value in scores.items())]))
