"""Mean losses, in which a batch or a step weighs the `count` of its block, or 1 if it has none."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pyquagga._system import ranks
from pyquagga.learning._arguments import Logger, require_method
from pyquagga.learning.observers._periodic import Periodic
from pyquagga.learning.observers._tracker import Mean, Tracker


class _LossTracker(Tracker):
    def __init__(self, loss_block: Any, logger: Logger | None) -> None:
        require_method(self, "loss block", loss_block, "calculate_loss", "context")
        super().__init__(loss_block, logger)

    def _track(self) -> None:
        if not ranks.current().has_rows:
            return
        context = self._context
        self.loss_block.calculate_loss(context)
        context.add_callback(self._add_loss_to, self._mean)

    def _add_loss_to(self, mean: Mean) -> None:
        _add(mean, [self.loss_block.loss], [getattr(self.loss_block, "count", None)])


class TrainLossTracker(_LossTracker, Periodic):
    """Logs the mean loss since its last report, and passes it to its observers.

    Notify it after each fprop. Only a report waits for the device.

    Args:
        loss_block: A block with ``calculate_loss(context)`` and `loss`. A batch is weighted by its `count`,
            if it has one.
        period: Notifications are counted from 0, and it acts at each multiple of this after 0.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    _quantity = "train loss"

    def __init__(self, loss_block: Any, period: int, logger: Logger | None) -> None:
        _LossTracker.__init__(self, loss_block, logger)
        Periodic.__init__(self, period)

    def notify(self) -> None:
        """Add the latest loss to the mean, and report that if the period is over."""
        self._track()
        super().notify()

    def _fire(self, iteration: int) -> None:
        self._report(iteration)


class ValidLossTracker(_LossTracker):
    """Logs the mean loss of each validation, and passes it to its observers.

    Give it to both `add_fprop_observer` and `add_observer` of a Validator.

    Args:
        loss_block: A block with ``calculate_loss(context)`` and `loss`. A batch is weighted by its `count`,
            if it has one.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    _quantity = "valid loss"

    def notify_about_fprop(self) -> None:
        """Add the loss of the batch that has just run to the mean."""
        self._track()

    def notify(self, iteration: int) -> None:
        """Report the mean loss of the validation at `iteration`, and start a new mean."""
        self._report(iteration)


def _add(mean: Mean, losses: Any, counts: Any) -> None:
    """`losses` may nest. `counts` has their form, except that one number or None may stand for many."""
    total = weight = 0.0
    for loss, count in zip(losses, counts if _is_many(counts) else itertools.repeat(counts), strict=False):
        if type(loss) is not float:  # This runs for every step of every batch, and floats are the rule.
            if _is_many(loss):
                _add(mean, loss, count)
                continue
            if loss is None:
                raise TypeError("a tracked block's calculate_loss(context) must set its loss, which is None")
            loss = float(loss)
        count = 1.0 if count is None else float(count)
        if count:
            total += count * loss
            weight += count
    mean.total += total
    mean.weight += weight


def _is_many(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)
