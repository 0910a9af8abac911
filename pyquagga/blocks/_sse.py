"""The squared error."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np

from pyquagga._layout import Layout
from pyquagga.blocks._block import Input
from pyquagga.blocks._loss import Loss
from pyquagga.context import _callbacks
from pyquagga.matrix import Matrix


class SseBlock(Loss):
    """``loss = Σ (y_hat - y)² / B``. y may have any shape with as many elements, and a gradient too.

    The mask, `count` and `reduction` are as in SoftmaxCeBlock.
    """

    capturable = True
    _per_step_arguments = ("y_hat", "y", "mask")

    def __init__(
        self,
        y_hat: Input,
        y: Input,
        device_id: SupportsIndex | None = None,
        *,
        mask: Input | None = None,
        reduction: str = "batchmean",
    ) -> None:
        super().__init__(y_hat, mask, device_id, reduction)
        self.y_hat, self.dL_dy_hat = self.x, self.dL_dx
        self.y, self.dL_dy = self._variable_or_constant("y", y)
        self._check_shapes()
        self._gaps = self._new_matrix(self.x._sizes, self.x.dtype)
        self._reported: Any = None

    @property
    def loss(self) -> Any:
        """That of the latest fprop, which this waits for.

        A callback may run several passes late, so it sees what `calculate_loss` found, if that is in use.
        """
        if self._reported is not None and _callbacks.is_running():
            return self._reported
        self._totals._sum_of(self.context, self._losses_and_weights)
        sums, counts = np.moveaxis(self._totals.to_host()[..., 0, :].astype(np.float64), -1, 0)
        return np.divide(sums, counts, out=np.zeros_like(sums), where=counts != 0).tolist()

    @loss.setter
    def loss(self, value: Any) -> None:
        self._reported = value

    def fprop(self) -> None:
        self._check_shapes()
        self._gaps.assign_sub(self.context, self.y_hat, self._reshaped(self.y, self.y_hat))
        squares = self._gaps._temporary("loss")
        squares.assign_hprod(self.context, self._gaps, self._gaps)
        self._sum_rows(squares)

    def bprop(self) -> None:
        """dy_hat += 2 * m * (y_hat - y) / divisor, and dy the opposite."""
        if not self._has_gradients or not self.x.nelems:
            return
        (scale, divisor), slopes = self._gradient_scale(), self._gaps._temporary("slopes")
        slopes._apply(self.context, "weigh", self._weights, self._gaps, alpha=2 * scale)
        if divisor is not None:
            slopes._apply(self.context, "ratio", slopes, divisor)
        for sign, gradient in ((1, self.dL_dy_hat), (-1, self.dL_dy)):
            if gradient is not None:
                gradient.add_scaled(self.context, sign, self._reshaped(slopes, gradient))

    def _reshaped(self, x: Matrix, like: Matrix) -> Matrix:
        if x.same_shape(like):
            return x
        packed = x._temporary("loss")
        packed._apply(self.context, "copy", x)
        return packed._with_layout(Layout.packed(like.shape))

    def _check_shapes(self) -> None:
        self._check_rows()
        if self.y.nelems != self.y_hat.nelems:
            raise self._error(
                f"y_hat and y must have equally many elements, not shapes {self.x.shape} and {self.y.shape}"
            )
