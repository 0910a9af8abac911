"""Turning Ctrl-C and SIGTERM into a request to stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def deferred_signals(numbers: Iterable[int] = (signal.SIGINT, signal.SIGTERM)) -> Iterator[list[int]]:
    """Collects the signals' numbers in a list instead of acting on them.

    A repeat does not force the matter: `timeout`, `make` and job schedulers pass on a signal that the whole
    process group has received already, and that must not cost the save.
    """
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, previous)
        yield received
