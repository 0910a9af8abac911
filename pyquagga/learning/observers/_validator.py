"""Running a model over held-out data."""

from __future__ import annotations

from typing import Protocol

from pyquagga.context import _callbacks
from pyquagga.learning._arguments import require_method
from pyquagga.learning.observers._periodic import Periodic
from pyquagga.learning.observers._tracker import Tracker, ValueObserver
from pyquagga.model import Model


class _FpropObserver(Protocol):
    def notify_about_fprop(self) -> object: ...


class Validator(Periodic):
    """Runs `model` forward in testing mode until one of its blocks raises StopIteration.

    The model is back in training mode afterwards, even if something fails.

    Args:
        model: The Model, whose data block gives the validation batches in testing mode.
        period: Notifications are counted from 0, and it acts at each multiple of this after 0.
    """

    def __init__(self, model: Model, period: int) -> None:
        super().__init__(period)
        for method in ("fprop", "set_testing_mode", "set_training_mode"):
            require_method(self, "model", model, method)
        self.model = model
        self._fprop_observers: list[_FpropObserver] = []
        self._observers: list[ValueObserver] = []

    def add_fprop_observer(self, observer: _FpropObserver) -> None:
        """Have ``observer.notify_about_fprop()`` called after each batch."""
        require_method(self, "fprop observer", observer, "notify_about_fprop")
        self._fprop_observers.append(observer)

    def add_observer(self, observer: ValueObserver) -> None:
        """Have ``observer.notify(iteration)`` called after the last batch and all its callbacks."""
        require_method(self, "observer", observer, "notify", "iteration")
        self._observers.append(observer)

    def _fire(self, iteration: int) -> None:
        for tracker in self._fprop_observers:
            if isinstance(tracker, Tracker):
                tracker._start_over()  # The validation before may have been interrupted.
        try:
            self.model.set_testing_mode()
            while self._run_batch():
                for fprop_observer in self._fprop_observers:
                    fprop_observer.notify_about_fprop()
            _callbacks.run_all()  # All of them, since a user's observer may use any context.
            for observer in self._observers:
                observer.notify(iteration)
        finally:
            self.model.set_training_mode()

    def _run_batch(self) -> bool:
        try:
            self.model.fprop()
        except StopIteration:
            return False
        return True
