"""Host calls that wait for device work, and errors that the device reports late.

CUDA's own stream callbacks run on a driver thread, where waiting for the GIL can deadlock. These
queue behind events instead, and run in order on the thread that added them, at its later calls.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from pyquagga._base import errors
from pyquagga.cuda._events import Mark
from pyquagga.cuda._stream import Stream, take_bad_index


class _Callback(NamedTuple):
    stream: Stream
    due: Mark
    call: Callable[[], object]


_queues: dict[int, deque[_Callback]] = {}  # by thread
_busy: set[int] = set()  # Threads that are inside a callback, which no later one may interrupt.


def add(stream: Stream, call: Callable[[], object]) -> None:
    _queues.setdefault(threading.get_ident(), deque()).append(_Callback(stream, stream.mark(), call))
    run_due()


def run_due() -> None:
    """Run the callbacks whose work is done, without waiting for any other."""
    if _run(lambda queue: queue[0].due.reached()):
        _raise_device_errors()


def is_running() -> bool:
    """Whether the caller is inside a callback."""
    return threading.get_ident() in _busy


def run_all() -> None:
    """Run every callback of this thread."""
    _run(lambda queue: True)
    _raise_device_errors()


def run_through(stream: Stream) -> None:
    """Run every callback of `stream`, and those added before them."""
    _run(lambda queue: queue[0].due.reached() or any(callback.stream is stream for callback in queue))
    _raise_device_errors()


def _run(goes_on: Callable[[deque[_Callback]], bool]) -> bool:
    """Run this thread's callbacks for as long as `goes_on`, and tell whether there were any."""
    thread = threading.get_ident()
    queue = _queues.get(thread)
    if not queue or thread in _busy or not goes_on(queue):
        return False
    _busy.add(thread)
    try:
        while queue and goes_on(queue):
            _run_first(queue)
    finally:
        _busy.discard(thread)
        if not queue:  # The thread may be about to end.
            _queues.pop(thread, None)
    return True


def _raise_device_errors() -> None:
    report = take_bad_index()
    if report is not None:
        raise errors.bad_index(*report)


def _run_first(queue: deque[_Callback]) -> None:
    queue[0].due.wait()
    queue.popleft().call()


@atexit.register
def _run_at_exit() -> None:
    _busy.add(threading.get_ident())
    for queue in list(_queues.values()):
        while queue:
            _run_first(queue)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queues.clear)
