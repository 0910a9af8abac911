"""The bases of the losses that are a weighted sum of terms, and whose `loss` can be read at any time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import settings
from pyquagga._base.layout import Layout
from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Block, Input
from pyquagga.context import Context, _callbacks
from pyquagga.matrix import Matrix

IDENTITY = Function("identity")


def loss_and_count(totals: NDArray[Any]) -> tuple[Any, Any]:
    """From a row of a total and a count, or from one such row for each step."""
    if totals.size == 2 and totals.ndim <= 2:  # The usual case, at a tenth of the cost.
        total, count = totals.ravel().tolist()
        return total / count if count else 0.0, count
    total, count = np.moveaxis(np.atleast_2d(totals)[..., 0, :].astype(np.float64), -1, 0)
    return np.divide(total, count, out=np.zeros_like(total), where=count != 0).tolist(), count.tolist()


class LossBlock(Block):
    """A block that keeps the `_totals` of `loss_and_count` on its device."""

    loss: Any = None
    count: Any = None
    _totals: Matrix

    def calculate_loss(self, context: Context) -> None:
        """Set `loss` and `count` for the latest fprop, once `context` has caught up with it."""
        context.add_callback(self._report, self._totals.to_host(context))

    def _report(self, totals: NDArray[Any]) -> None:
        self.loss, self.count = loss_and_count(totals)


class Criterion(LossBlock):
    """``loss = total / count``, or 0 where the count is.

    The count is the weight of the rows, or 1 under 'sum'. Under 'mean' the total takes the mean of each row.
    """

    _reductions: ClassVar[tuple[str, ...]] = ("mean", "sum")

    def __init__(self, x: Input, mask: Input | None, reduction: str, device_id: SupportsIndex | None) -> None:
        super().__init__(x, device_id)
        self._reduction = settings.one_of(f"{type(self).__name__}: reduction", reduction, self._reductions)
        self.x, self.dL_dx = self._variable("x", x)
        self.mask = None if mask is None else self._constant(mask)
        min_axes = 2 if reduction == "batchmean" else 1
        if self.x.ndim < min_axes:
            raise self._error(f"x must have a row of scores for each example, not shape {self.x.shape}")
        steps: Sequence[SupportsIndex] = (*self.x._sizes[:-2], 1) if reduction == "batchmean" else ()
        self._totals = self._new_matrix((*steps, 2), "float64")  # Float32 cannot count past 2²⁴.
        self._total, self._count = self._totals[..., :1], self._totals[..., 1:]
        self._reported: Any = None

    @property
    def loss(self) -> Any:
        """That of the latest fprop, which this waits for.

        A callback may run several passes late, so it sees what `calculate_loss` found, if that is in use.
        """
        if self._reported is not None and _callbacks.is_running():
            return self._reported
        return loss_and_count(self._totals.to_host())[0]

    @loss.setter
    def loss(self, value: Any) -> None:
        self._reported = value

    def _add_up(self, function: Function, x: Matrix, y: Matrix | None, weights: Matrix | None) -> None:
        """The total is that of ``weights * function(x, y)``, with a weight for each row."""
        self._total._sum_values(self.context, function, x, y, weights, self._share_of_a_column(x))
        if weights is None or self._reduction == "sum":
            self._count._apply(self.context, "copy", alpha=self._divisor(x))
        else:
            self._count._sum_of(self.context, weights)

    def _slopes_of_terms(self, terms: Matrix, weights: Matrix | None) -> tuple[float, Matrix | None]:
        """The objective's derivative by each of the terms that were added up: a number, times any weights."""
        if self._reduction != "mean":
            return 1 / self._divisor(terms), weights
        if weights is None:
            return 1 / terms.nelems, None
        shares = weights._temporary("shares")
        shares._apply(self.context, "ratio", weights, self._count)
        return self._share_of_a_column(terms), shares

    def _share_of_a_column(self, terms: Matrix) -> float:
        return 1 / max(terms.shape[-1], 1) if self._reduction == "mean" else 1.0

    def _divisor(self, terms: Matrix) -> int:
        if self._reduction == "batchmean":
            return terms.shape[-2]
        return math.prod(terms.shape[:-1]) if self._reduction == "mean" else 1

    def _row_weights(self) -> Matrix | None:
        """The mask, in the dtype of x."""
        if self.mask is None or self.mask.dtype == self.x.dtype:
            return self.mask
        weights = self.mask._temporary("mask", dtype=self.x.dtype)
        weights._apply(self.context, "copy", self.mask)
        return weights


class ElementwiseCriterion(Criterion):
    """Has a term ``function(x, y)`` for each element. The two are paired in flat order, not broadcast."""

    y: Matrix | None
    dL_dy: Matrix | None

    def __init__(
        self,
        function: Function,
        x: Input,
        y: Input | None,
        mask: Input | None,
        reduction: str,
        device_id: SupportsIndex | None,
    ) -> None:
        super().__init__(x, mask, reduction, device_id)
        self._function = function
        self.y, self.dL_dy = (None, None) if y is None else self._variable_or_constant("y", y)
        self._check_shapes()

    def fprop(self) -> None:
        self._check_shapes()
        self._add_up(self._function, self.x, self._paired(), self._row_weights())

    def bprop(self) -> None:
        if not self._has_gradients or not self.x.nelems:
            return
        alpha, weights = self._slopes_of_terms(self.x, self._row_weights())
        operands = self.x, self._paired(), weights
        for part, gradient in (("by_x", self.dL_dx), ("by_y", self.dL_dy)):
            if gradient is not None and gradient.same_shape(self.x):
                gradient._evaluate(self.context, self._function, part, *operands, alpha=alpha, beta=1.0)
            elif gradient is not None:
                slopes = self.x._temporary("terms")
                slopes._evaluate(self.context, self._function, part, *operands, alpha=alpha)
                gradient.add(self.context, slopes._with_layout(Layout.packed(gradient.shape)))

    def _paired(self) -> Matrix | None:
        """y in the shape of x, which is a copy only if y has gaps."""
        y = self.y
        if y is None or y.same_shape(self.x):
            return y
        flat = y._layout().flattened()
        if flat is not None and flat.strides == (1,):
            return y._with_layout(Layout.packed(self.x.shape)._replace(offset=flat.offset))
        packed = y._temporary("loss")
        packed._apply(self.context, "copy", y)
        return packed._with_layout(Layout.packed(self.x.shape))

    def _check_shapes(self) -> None:
        self._expect("mask", self.mask, self.x._shape_across(-1))
        if self.y is not None and self.y.nelems != self.x.nelems:
            raise self._error(
                f"x and y must have equally many elements, not shapes {self.x.shape} and {self.y.shape}"
            )
