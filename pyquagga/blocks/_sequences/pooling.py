"""Pooling the steps of a sequence: their mean, their sum, their maximum, or the last.

A mask leaves out the places where it is 0, which may hold anything, and weighs the others in a sum or
a mean. Pooling nothing gives zeros and no gradient. A sequence's mask is (B, T), or a List of (B, 1).
"""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.blocks._images.mean_pooling import Mean
from pyquagga.blocks._sequences.over_steps import OverSteps, Steps
from pyquagga.matrix import Matrix


class SequentialMeanPoolingBlock(OverSteps):
    """The mean of the steps, as `output` of shape (B, D). A row without steps gives zeros.

    Args:
        matrices: The sequence: a List of (B, D), or one (T, B, D) Connector.
        device_id: The block's device; None means the current one.
        mask: (B, T), or a List of (B, 1). Steps where it is 0 are left out, and may hold anything.
            Its other values weigh the steps.
    """

    capturable = True

    def __init__(
        self, matrices: Steps, device_id: SupportsIndex | None = None, *, mask: Steps | None = None
    ) -> None:
        super().__init__(matrices, mask, device_id)
        self._mean = Mean(self.x, 0, self._mask)

    def _forward(self, output: Matrix) -> None:
        self._mean.forward(self.context, output)

    def _backward(self, dL_dy: Matrix) -> None:
        if self.dL_dx is not None:
            self._mean.backward(self.context, self.dL_dx, dL_dy)


class SequentialSumPoolingBlock(OverSteps):
    """The sum of the steps, as `output` of shape (B, D). A row without steps gives zeros.

    Args:
        matrices: The sequence: a List of (B, D), or one (T, B, D) Connector.
        device_id: The block's device; None means the current one.
        mask: (B, T), or a List of (B, 1). Steps where it is 0 are left out, and may hold anything.
            Its other values weigh the steps.
    """

    capturable = True

    def __init__(
        self, matrices: Steps, device_id: SupportsIndex | None = None, *, mask: Steps | None = None
    ) -> None:
        super().__init__(matrices, mask, device_id)

    def _forward(self, output: Matrix) -> None:
        output._sum_of(self.context, self.x, weights=self._mask)

    def _backward(self, dL_dy: Matrix) -> None:
        if self.dL_dx is not None and self._mask is not None:
            self.dL_dx._apply(self.context, "weigh", self._mask, dL_dy, beta=1.0)
        elif self.dL_dx is not None:
            self.dL_dx.add(self.context, dL_dy)


class SequentialMaxPoolingBlock(OverSteps):
    """Each element's maximum over the steps, as `output` of shape (B, D). A row without steps gives zeros.

    NaN is highest, and the earliest step of a tie gets the gradient.

    Args:
        matrices: The sequence: a List of (B, D), or one (T, B, D) Connector.
        device_id: The block's device; None means the current one.
        mask: (B, T), or a List of (B, 1). Steps where it is 0 are left out, and may hold anything.
    """

    capturable = True

    def __init__(
        self, matrices: Steps, device_id: SupportsIndex | None = None, *, mask: Steps | None = None
    ) -> None:
        super().__init__(matrices, mask, device_id)
        self._winners = self._new_matrix(self.x._sizes[1:], "int")

    def _forward(self, output: Matrix) -> None:
        self.x._maximum(self.context, 0, self._winners, output, self._mask)

    def _backward(self, dL_dy: Matrix) -> None:
        if self.dL_dx is not None:
            steps = self.x._count_up(self.context, self.x.shape[0])[:, None, None]
            self.dL_dx._apply(self.context, "match", steps, self._winners, dL_dy, beta=1.0)


class LastSelectorBlock(OverSteps):
    """The last step, as `output` of shape (B, D), on the sequence's device.

    Args:
        x: The sequence: a List of (B, D), or one (T, B, D) Connector.
        mask: (B, T), or a List of (B, 1). Each row then gives its last step where that is not 0, or zeros.
    """

    capturable = True

    def __init__(self, x: Steps, *, mask: Steps | None = None) -> None:
        first = getattr(x, "elements", x)
        first = first[0] if isinstance(first, (list, tuple)) and first else first
        super().__init__(x, mask, getattr(first, "device_id", None))
        if self._mask is not None:
            self._is_last = self._new_matrix((self._length, self._batch, 1), self.x.dtype)

    def _forward(self, output: Matrix) -> None:
        if self._mask is None:
            output._apply(self.context, "copy", self._last_of(self.x))
            return
        steps = self.x._count_up(self.context, self.x.shape[0])[:, None, None]
        lasts = self.x._temporary("pooling", self._mask.shape[1:], "int")
        steps._with_layout(self._mask._spread(steps))._maximum(self.context, 0, lasts, mask=self._mask)
        self._is_last._apply(self.context, "match", steps, lasts)
        output._sum_of(self.context, self.x, weights=self._is_last)

    def _backward(self, dL_dy: Matrix) -> None:
        if self.dL_dx is not None and self._mask is not None:
            self.dL_dx._apply(self.context, "weigh", self._is_last, dL_dy, beta=1.0)
        elif self.dL_dx is not None:
            self._last_of(self.dL_dx).add(self.context, dL_dy)

    def _last_of(self, steps: Matrix) -> Matrix:
        if not self._length:
            raise self._error("the sequence is empty, so it has no last step")
        return steps[self._length.value - 1]
