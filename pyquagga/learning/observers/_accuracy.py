"""The share of rows that a model classifies rightly."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._system import ranks
from pyquagga.blocks import SequencerBlock
from pyquagga.blocks._sequences.forms import Unrolled
from pyquagga.context import Context
from pyquagga.learning._arguments import Logger
from pyquagga.learning.observers._tracker import Mean, Tracker
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.view import matrix_of


class ValidAccuracyTracker(Tracker):
    """Logs the accuracy of each validation, and passes it to its observers.

    The loss block, or each step of a SequencerBlock, has `probs`, `true_labels` and perhaps a `mask`,
    which gives each row's weight. The prediction is the highest column, or ``p > 0.5`` if there is only
    one. Labels are a column of classes, or probabilities that are read in the same way.

    Give it to both `add_fprop_observer` and `add_observer` of a Validator.

    Args:
        loss_block: That block, or the SequencerBlock over it.
        logger: Gets a line through its `info` method, as a ``logging.Logger`` does. None is silent.
    """

    _quantity = "valid accuracy"

    def __init__(self, loss_block: Any, logger: Logger | None) -> None:
        super().__init__(loss_block, logger)
        # Asking also makes a built-in block compute `probs`, before any pass has been recorded without.
        for block in _classifiers(loss_block, active_only=False):
            if not (hasattr(block, "probs") and hasattr(block, "true_labels")):
                raise TypeError(
                    "ValidAccuracyTracker: the loss block needs probs and true_labels, as SoftmaxCeBlock "
                    f"has them and {type(block).__name__} does not"
                )

    def notify_about_fprop(self) -> None:
        """Count the right answers of the batch that has just run."""
        if not ranks.current().has_rows:
            return
        context = self._context
        for block in _classifiers(self.loss_block, active_only=True):
            probs, mask = matrix_of(block.probs), getattr(block, "mask", None)
            context.add_callback(
                _add,
                self._mean,
                _column(context, probs),
                _column(context, matrix_of(block.true_labels)),
                1.0 if mask is None else mask.to_host(context),
                is_binary=probs.shape[-1] == 1,
            )

    def notify(self, iteration: int) -> None:
        """Report the accuracy of the validation at `iteration`, and start counting afresh."""
        self._report(iteration)


def _classifiers(block: Any, *, active_only: bool) -> list[Any]:
    """The loss blocks within `block`. A sequence that runs at once is one, with a leading time axis."""
    if not isinstance(block, SequencerBlock):
        return [block]
    members = block._form.members
    if active_only and isinstance(block._form, Unrolled):
        members = members[: block._length]
    return [each for member in members for each in _classifiers(member, active_only=active_only)]


def _column(context: Context, x: Matrix) -> NDArray[Any]:
    """A download of `x` if it is a column, and otherwise of just the place of each row's highest."""
    if x.shape[-1] == 1:
        return x.to_host(context)
    places = x._allocate((*x.shape[:-1], 1), "int", x.device_id)
    x.argmax(context, places, axis=-1)
    return places.to_host(context)


def _add(
    mean: Mean, predicted: NDArray[Any], labels: NDArray[Any], mask: NDArray[Any] | float, *, is_binary: bool
) -> None:
    is_right = (predicted > 0.5) == (labels > 0.5) if is_binary else predicted == labels
    weights = np.broadcast_to(np.asarray(mask, np.float64), is_right.shape)
    mean.total += float(weights[is_right].sum())
    mean.weight += float(weights.sum())
