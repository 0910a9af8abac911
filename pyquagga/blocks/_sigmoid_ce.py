"""The logistic function with cross-entropy."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.blocks._block import Input
from pyquagga.blocks._loss import Loss


class SigmoidCeBlock(Loss):
    """The binary cross-entropy between ``probs = sigmoid(x)`` and labels in [0, 1], both (B, K).

    `loss` is ``Σ m * BCE / (K * Σ m)``, and the mask m, `count` and `reduction` are as in SoftmaxCeBlock.
    Under 'batchmean' the gradient is divided by B alone. Under 'mean' it is the gradient of `loss`.
    """

    capturable = True
    _per_step_arguments = ("x", "true_labels", "mask")

    def __init__(
        self,
        x: Input,
        true_labels: Input,
        mask: Input | None = None,
        device_id: SupportsIndex | None = None,
        *,
        reduction: str = "batchmean",
    ) -> None:
        super().__init__(x, mask, device_id, reduction)
        self.true_labels = self._constant(true_labels)
        self._check_shapes()
        self.probs = self._new_constant(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self._check_shapes()
        self.x.sigmoid(self.context, self.probs)
        self.probs.fprop()
        terms = self.x._temporary("loss")
        terms._apply(self.context, "binary_ce", self.x, self.true_labels, alpha=1 / self.x.shape[-1])
        self._sum_rows(terms)

    def bprop(self) -> None:
        """dx += m * (probs - y) / divisor"""
        if self.dL_dx is None or not self.x.nelems:
            return
        (scale, divisor), gaps = self._gradient_scale(), self.x._temporary("loss")
        gaps._apply(self.context, "subtract", self.probs, self.true_labels)
        if divisor is not None:
            gaps._apply(self.context, "ratio", gaps, divisor)
        scale /= self.x.shape[-1] if self._reduction == "mean" else 1
        self.dL_dx._apply(self.context, "weigh", self._weights, gaps, alpha=scale, beta=1.0)

    def _check_shapes(self) -> None:
        self._check_rows()
        self._expect("true_labels", self.true_labels, self.x.shape)
