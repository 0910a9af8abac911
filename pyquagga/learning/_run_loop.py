"""The training loop."""

from __future__ import annotations

from typing import Protocol


class Observer(Protocol):
    def notify(self) -> object: ...


class RunLoop:
    """Notifies its observers in order, again and again, until one of them calls `stop`."""

    def __init__(self) -> None:
        self._observers: list[Observer] = []
        self._running = False

    def add_observer(self, observer: Observer) -> None:
        """Have ``observer.notify()`` called in each pass, after those that were added before it."""
        if not callable(getattr(observer, "notify", None)):
            raise TypeError(f"an observer needs a notify() method, which {type(observer).__name__} lacks")
        self._observers.append(observer)

    def start(self) -> None:
        """Notify the observers, pass after pass. This returns after the pass in which one calls `stop`."""
        if not self._observers:
            raise ValueError("this RunLoop has no observers, so nothing could ever stop it")
        self._running = True
        while self._running:
            for observer in self._observers:
                observer.notify()

    def stop(self) -> None:
        """End the loop after the current pass."""
        self._running = False
