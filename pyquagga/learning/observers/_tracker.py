"""What the trackers share: a mean that callbacks add to, and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pyquagga._system import ranks
from pyquagga.context import Context
from pyquagga.learning._arguments import Logger, checked_logger, require_method


class ValueObserver(Protocol):
    def notify(self, value: Any, /) -> object: ...


@dataclass
class Mean:
    total: float = 0.0
    weight: float = 0.0


class Tracker:
    _quantity: ClassVar[str]

    def __init__(self, loss_block: Any, logger: Logger | None) -> None:
        self.loss_block = loss_block
        self.logger = checked_logger(self, logger)
        self._observers: list[ValueObserver] = []
        self._start_over()

    def add_observer(self, observer: ValueObserver) -> None:
        """Have each reported mean passed to ``observer.notify(value)``."""
        require_method(self, "observer", observer, "notify", "value")
        self._observers.append(observer)

    @property
    def _context(self) -> Context:
        context = getattr(self.loss_block, "context", None)
        return context if isinstance(context, Context) else Context.default()

    def _start_over(self) -> None:
        """Callbacks that are still queued keep the old mean, so they cannot reach the new one."""
        self._mean = Mean()

    def _report(self, iteration: int) -> None:
        mean = self._mean
        self._start_over()
        # Reporting from a callback would let the step at which observers react depend on timing.
        self._context.synchronize()
        shares = ranks.current().gather(f"reporting the {self._quantity}", mean)
        mean = Mean(sum(share.total for share in shares), sum(share.weight for share in shares))
        heading = f"Iteration {iteration}: {self._quantity}"
        if not mean.weight:  # Observers would take a 0 for the best loss ever.
            self.logger.info(f"{heading}: no unmasked rows were seen")
            return
        value = mean.total / mean.weight
        self.logger.info(f"{heading}: {value:.4f}")
        for observer in self._observers:
            observer.notify(value)
