"""Collecting garbage by the bytes that it holds.

A model's blocks refer to each other, so only Python's collector frees a model that was dropped. That goes
by the number of objects and knows nothing of their buffers, so it would let dozens of models pile up.
"""

from __future__ import annotations

import contextlib
import gc
import math
from collections.abc import Iterator
from contextvars import ContextVar

# Less memory than this is not worth a collection, which takes tens of milliseconds.
SLACK = 128 << 20


class MemoryTracker:
    """The bytes in use. Garbage is collected whenever they have doubled since the last time."""

    def __init__(self) -> None:
        self.used = self.peak = self._kept = 0
        self._limit = ContextVar[float]("limit", default=math.inf)

    def make_room(self, nbytes: int) -> None:
        if self.used + nbytes > 2 * self._kept + SLACK and gc.isenabled():
            gc.collect()
            self._kept = self.used
        if self.used + nbytes > (limit := self._limit.get()):
            gc.collect()
            if self.used + nbytes > limit:
                raise MemoryError(
                    f"the buffers take over {(self.used + nbytes) / 2**30:,.1f} GiB, "
                    f"and there is room for {limit / 2**30:,.1f} GiB"
                )

    @contextlib.contextmanager
    def limited(self, nbytes: int) -> Iterator[None]:
        """Meanwhile, the calling thread gets MemoryError if the bytes in use would grow by over `nbytes`."""
        token = self._limit.set(self.used + nbytes)
        try:
            yield
        finally:
            self._limit.reset(token)

    def enter(self, nbytes: int) -> _Entry:
        """The bytes count for as long as the result is kept."""
        self.used += nbytes
        self.peak = max(self.peak, self.used)
        return _Entry(self, nbytes)


class _Entry:
    def __init__(self, tracker: MemoryTracker, nbytes: int) -> None:
        self._tracker, self._nbytes = tracker, nbytes

    def __del__(self) -> None:
        self._tracker.used -= self._nbytes
