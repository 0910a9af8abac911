"""Showing how training goes: a bar on a terminal and in a notebook."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

BAR_SECONDS = 0.2

Show = Callable[[int, str], None]  # takes the step and a line about it


class Meter:
    """Calls `show` every `period` seconds, with the mean loss since the call before.

    A step trains on `per_step` of the `unit`, such as tokens.
    """

    def __init__(
        self, first_step: int, steps: int, per_step: float, unit: str, period: float, show: Show
    ) -> None:
        self._first_step, self._steps, self._per_step, self._unit = first_step, steps, per_step, unit
        self._period, self._show = period, show
        self._losses: list[float] = []
        self._started = time.monotonic()
        # The first line comes early, to show that the run has started.
        self._next_show = self._started + min(self._period, 1.0)

    def trained(self, step: int, loss: float, rate: float) -> None:
        self._losses.append(loss)
        now = time.monotonic()
        if now < self._next_show and step < self._steps:
            return
        steps_per_second = (step - self._first_step) / (now - self._started)
        minutes, seconds = divmod(math.ceil((self._steps - step) / steps_per_second), 60)
        self._show(
            step,
            f"step {step:,}/{self._steps:,}  loss {sum(self._losses) / len(self._losses):.3f}  "
            f"{steps_per_second * self._per_step:,.0f} {self._unit}/s  "
            f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left",
        )
        self._losses.clear()
        self._next_show = now + self._period

    def overall(self, step: int) -> str:
        """The time and the throughput of everything since the meter was made."""
        seconds = time.monotonic() - self._started
        amount = (step - self._first_step) * self._per_step
        return f"{seconds:.2f} s, {amount / seconds:,.0f} {self._unit}/s overall"


@contextlib.contextmanager
def progress_bar(first_step: int, steps: int, verbose: bool) -> Iterator[Show | None]:
    """What moves the bar, or None where there is none to see."""
    is_notebook = verbose and _is_notebook()
    if not (is_notebook or (verbose and sys.stderr.isatty())):
        yield None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(bar_width=None),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        auto_refresh=False,  # Its thread would compete with the training loop for the interpreter.
        expand=True,
        redirect_stdout=sys.stdout.isatty(),  # It goes to the console, so a pipe would lose it.
    )
    task = bar.add_task("starting", total=steps, completed=first_step)
    # In a notebook, rich's own live display would need ipywidgets.
    with contextlib.nullcontext() if is_notebook else bar:
        cell = None
        if is_notebook:
            from IPython.display import display

            cell = display(bar.make_tasks_table(bar.tasks), display_id=True)

        def show(step: int, status: str) -> None:
            bar.update(task, completed=step, description=status, refresh=cell is None)
            if cell is not None:
                cell.update(bar.make_tasks_table(bar.tasks))

        yield show


def _is_notebook() -> bool:
    if "IPython" not in sys.modules:  # This spares a script the import of rich.
        return False
    from rich.console import Console

    return Console().is_jupyter
