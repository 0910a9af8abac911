"""The logistic function with cross-entropy."""

from __future__ import annotations

from functools import cached_property
from typing import Any, SupportsIndex

from pyquagga._base import tracing
from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.criterion import ElementwiseCriterion
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix


class SigmoidCeBlock(ElementwiseCriterion):
    """The binary cross-entropy (BCE) between ``probs = sigmoid(x)`` and the labels.

    `loss` is ``Σ m * BCE / (K * Σ m)``, or 0 if all is masked, and `count` is ``Σ m``.

    Args:
        x: The logits, (B, K).
        true_labels: Numbers from 0 to 1, (B, K).
        mask: m, a weight for each row: (B, 1), or None for ones. Rows where it is 0 may hold anything.
        device_id: The block's device; None means the current one.
        reduction: Under 'batchmean' the gradient is divided by B alone, and a sequence has a loss for each
            step. Under 'mean' it is the gradient of `loss`, which is one mean over all steps.
    """

    capturable = True
    _per_step_arguments = ("x", "true_labels", "mask")
    _reductions = ("batchmean", "mean")

    loss: Any = None  # Only `calculate_loss` sets it.

    def __init__(
        self,
        x: Input,
        true_labels: Input,
        mask: Input | None = None,
        device_id: SupportsIndex | None = None,
        *,
        reduction: str = "batchmean",
    ) -> None:
        super().__init__(Function("binary_ce"), x, None, mask, reduction, device_id)
        self.y = self.true_labels = self._constant(true_labels)
        self._check_shapes()
        self._probs: Connector | None = None

    @cached_property
    def probs(self) -> Connector:
        """``sigmoid(x)``, without a gradient. It is computed from the first time that it is asked for."""
        self._probs = self._new_constant(self.x._sizes, self.x.dtype)
        self.x.sigmoid(self.context, self._probs)
        tracing.rewire()
        return self._probs

    def fprop(self) -> None:
        super().fprop()
        if self._probs is not None:
            self.x.sigmoid(self.context, self._probs)
            self._probs.fprop()

    def _share_of_a_column(self, terms: Matrix) -> float:
        return 1 / terms.shape[-1]

    def _check_shapes(self) -> None:
        if self.x.ndim < 2 or not self.x.shape[-1]:
            raise self._error(f"x must have a row of scores for each example, not shape {self.x.shape}")
        self._expect("true_labels", self.y, self.x.shape)
        super()._check_shapes()
