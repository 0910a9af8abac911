"""What the processes of a job can do together."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")


class Ranks:
    """The processes of a job: here, just this one.

    Every rank must make the same calls with a `topic`, in the same order. The topic says what the
    caller is doing, such as 'saving', so that ranks that have gone different ways can be told so.
    """

    rank, size = 0, 1
    is_launched = False
    is_main_rank = True  # Whether its lines are for the user.
    has_rows = True  # Whether its latest batch counts, or only stands in for an empty share.

    def share(self, rows: int, rank: int | None = None) -> slice:
        """A rank's rows of a batch. The first ranks get any that are left over."""
        rank = self.rank if rank is None else rank
        each, left_over = divmod(rows, self.size)
        start = rank * each + min(rank, left_over)
        length = each + 1 if rank < left_over else each
        return slice(start, start + length)

    def rows_to_run(self, rows: int) -> tuple[slice, bool]:
        """The share and True or, since blocks may need a row to run at all, the first row and False."""
        share = self.share(rows)
        return (share, True) if share.start < share.stop else (slice(0, 1), False)

    def total(self, topic: str, value: float) -> float:
        return value

    def gather(self, topic: str, value: T) -> list[T]:
        return [value]

    def first_alone(self, topic: str, work: Callable[[], None]) -> None:
        """Rank 0 does the work. The others wait for it, and raise what it raised."""
        work()

    def add_up(self, array: NDArray[Any]) -> None:
        """Replace a contiguous array by its sum over the ranks. A call with a topic must come first."""

    def spread(self, array: NDArray[Any]) -> None:
        """Replace a contiguous array by that of rank 0. A call with a topic must come first."""

    def fail(self, status: int, report: Callable[[], None]) -> None:
        """End the job, after which this process must exit. Of the ranks that fail together, one reports."""
        report()

    def abort(self, report: Callable[[], None], status: int = 1) -> None:
        """End the job at once, where other ranks could not be told."""
        report()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
