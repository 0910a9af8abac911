"""What the loss blocks have in common."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga import _settings
from pyquagga.blocks._block import Block, Input
from pyquagga.context import Context
from pyquagga.matrix import Matrix


class Loss(Block):
    """Keeps `fields` numbers for each row of x. A forward pass leaves m * loss and m in the last two."""

    loss: Any = None
    count: Any = None

    def __init__(
        self, x: Input, mask: Input | None, device_id: SupportsIndex | None, reduction: str, fields: int = 2
    ) -> None:
        super().__init__(x, device_id)
        self._reduction = _settings.one_of(
            f"{type(self).__name__}: reduction", reduction, ("batchmean", "mean")
        )
        self.x, self.dL_dx = self._variable("x", x)
        self.mask = None if mask is None else self._constant(mask)
        self._check_rows()
        self._rows = self._new_matrix((*self.x._sizes[:-1], fields), self.x.dtype)
        self._losses_and_weights = self._rows[..., fields - 2 :]
        self._losses, self._weights = self._rows[..., fields - 2 : fields - 1], self._rows[..., fields - 1 :]
        self._total_weight = self._new_matrix((1,), self.x.dtype)
        steps = self.x._sizes[:-2] if reduction == "batchmean" else ()
        self._totals = self._new_matrix((*steps, 1, 2), self.x.dtype)

    def calculate_loss(self, context: Context) -> None:
        """Set `loss` and `count` for the latest fprop, once `context` has caught up with it."""
        self._totals._sum_of(context, self._losses_and_weights)
        context.add_callback(self._set_loss, self._totals.to_host(context))

    def _set_loss(self, totals: NDArray[Any]) -> None:
        loss, count = np.moveaxis(totals[..., 0, :].astype(np.float64), -1, 0)
        self.loss = np.divide(loss, count, out=np.zeros_like(loss), where=count != 0).tolist()
        self.count = count.tolist()

    def _sum_rows(self, terms: Matrix) -> None:
        """Take the losses of the rows from those of their elements."""
        self._losses._sum_of(self.context, terms, weights=self.mask)
        self._weights._apply(self.context, "copy", *filter(None, [self.mask]))

    def _gradient_scale(self) -> tuple[float, Matrix | None]:
        """What multiplies the gradient of a row's loss: a number, over any divisor on the device."""
        if self._reduction == "batchmean":
            return 1 / self.x.shape[-2], None
        if self.mask is None:
            return 1 / math.prod(self.x.shape[:-1]), None
        self._total_weight._sum_of(self.context, self._weights)
        return 1.0, self._total_weight

    def _check_rows(self) -> None:
        shape = self.x.shape
        if len(shape) < 2 or not shape[-1]:
            raise self._error(f"x must have a row of scores for each example, not shape {shape}")
        self._expect("mask", self.mask, (*shape[:-1], 1))
