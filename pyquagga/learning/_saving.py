"""When a run saves, and which of its ranks does."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyquagga._system import ranks
from pyquagga.learning._checkpoint import Checkpoint

SAVE_SECONDS = 10.0
# A slow disk or a large model lengthens the time between saves, so that they take at most this share.
_SAVING_SHARE = 0.03


class TimedSaver:
    """An observer that calls `save` when that is due on any rank, unless the run `is_finished`."""

    def __init__(self, save: Callable[[], None], is_finished: Callable[[], bool]) -> None:
        self._save, self._is_finished = save, is_finished
        self._next_save = time.monotonic() + SAVE_SECONDS

    def notify(self) -> None:
        is_due = ranks.current().total("asking whether to save", time.monotonic() >= self._next_save)
        if is_due and not self._is_finished():
            started = time.monotonic()
            self._save()
            finished = time.monotonic()
            self._next_save = finished + max(SAVE_SECONDS, (finished - started) / _SAVING_SHARE)


class _ReadOnlyCheckpoint(Checkpoint):
    """A folder that rank 0 checks, locks and writes, and this rank only reads."""

    def entries(self) -> list[str]:
        return []

    def save(self, files: Mapping[str, Any]) -> None:
        """Rank 0 has the same files."""

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        yield


def for_this_rank(checkpoint: Checkpoint) -> Checkpoint:
    return _ReadOnlyCheckpoint(checkpoint.path) if ranks.join().rank else checkpoint
