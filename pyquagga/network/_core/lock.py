"""Letting threads use one network in turn."""

from __future__ import annotations

import threading

from pyquagga.context._context import ContextSet, swap_contexts


class NetworkLock:
    """A re-entrant lock, whose holder works on the network's own contexts in place of its thread's.

    Recorded graphs, scratch memory and cuBLAS handles belong to a context. So they serve whichever thread
    comes next, and a thread that ends leaves nothing behind.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A waiting thread holds this, so that `fit` cannot take the lock back ahead of it after each step.
        self._turnstile = threading.Lock()
        self._owner: int | None = None
        self._contexts = ContextSet()
        self._displaced: list[ContextSet] = []  # one for each level of re-entry

    def __enter__(self) -> None:
        if self._owner != threading.get_ident():
            with self._turnstile:
                self._lock.acquire()
            self._owner = threading.get_ident()
        self._displaced.append(swap_contexts(self._contexts))

    def __exit__(self, *exception: object) -> None:
        swap_contexts(self._displaced.pop())
        if not self._displaced:
            self._owner = None
            self._lock.release()
