"""The blocks of a Network's losses: means over all steps, with smoothed targets and weighted classes.

Their masks are 0 or 1. Smoothing acts in training mode only.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.blocks._core.criterion import IDENTITY, ElementwiseCriterion
from pyquagga.blocks._losses.elementwise import SseBlock
from pyquagga.blocks._losses.sigmoid_ce import SigmoidCeBlock
from pyquagga.blocks._losses.softmax_ce import SoftmaxCeBlock
from pyquagga.context import Context
from pyquagga.matrix import Matrix

Weights = NDArray[np.float64]  # one for each class


class _Smoothing(Modes):
    _smoothing_in_training: float

    @property
    def _smoothing(self) -> float:
        return self._smoothing_in_training if self._smoothing_in_training and self.training_mode else 0.0


class SoftmaxCeLoss(_Smoothing, SoftmaxCeBlock):
    """The cross-entropy against ``(1 - smoothing) * y + smoothing / K``."""

    capturable = True

    def __init__(
        self, x: Input, targets: Input, mask: Input | None, device_id: int, *, smoothing: float
    ) -> None:
        super().__init__(x, targets, mask, device_id, reduction="mean")
        self._smoothing_in_training = smoothing
        self.set_training_mode()

    def _targets(self) -> tuple[Matrix, Matrix | None, float]:
        return self.true_labels, self.mask, self._smoothing


class WeightedSoftmaxCeLoss(SoftmaxCeLoss):
    """A row's loss is ``-Σ t log p``, where t is `weight` times the smoothed targets.

    As in PyTorch, the divisor, `count`, is the weight of the rows' ids or, for probabilities, their number.
    The kernels take probabilities and a weight for each row, so they get ``t / Σ t`` and ``Σ t``. An id that
    is not smoothed stands for the former.
    """

    capturable = True
    mask: Matrix

    def __init__(
        self, x: Input, targets: Input, mask: Input, device_id: int, *, smoothing: float, weight: Weights
    ) -> None:
        super().__init__(x, targets, mask, device_id, smoothing=smoothing)
        self._has_ids = self.true_labels.dtype in dtypes.INTEGERS
        self._weight = _row(self, weight, self.x.dtype)
        self._weight_by_id = self._matrix_kind.from_npa(weight[:, None], self.x.dtype, self.device_id)
        self._ids = _row(self, np.arange(len(weight)), "int")
        self._id_weights = self._new_matrix(self.mask._sizes, self.x.dtype)
        self._row_weights = self._new_matrix(self.mask._sizes, self.x.dtype)
        needs_probabilities = smoothing or not self._has_ids
        self._probabilities = self._new_matrix(self.x._sizes, self.x.dtype) if needs_probabilities else None

    def fprop(self) -> None:
        context = self.context
        if self._has_ids:
            ids = self.true_labels._temporary("ids")
            ids._apply(context, "select", self.mask, self.true_labels, options=(0, 0))
            self._weight_by_id.slice_rows(context, ids, self._id_weights)
            self._id_weights._apply(context, "multiply", self._id_weights, self.mask)
        self._total_weight._sum_of(context, self._id_weights if self._has_ids else self.mask)
        if self._probabilities is not None:
            self._weigh_probabilities(self._probabilities)
        super().fprop()

    def calculate_loss(self, context: Context) -> None:
        self._totals[..., :1]._sum_of(context, self._losses)
        self._totals[..., 1:]._apply(context, "copy", self._total_weight)
        context.add_callback(self._report, self._totals.to_host(context))

    def _weigh_probabilities(self, t: Matrix) -> None:
        context, sums, smoothing = self.context, self._row_weights, self._smoothing
        if self._has_ids:
            t._apply(context, "match", self.true_labels, self._ids, self._weight, alpha=1 - smoothing)
        else:
            t._apply(context, "multiply", self.true_labels, self._weight, alpha=1 - smoothing)
        if smoothing:
            t._apply(context, "copy", self._weight, alpha=smoothing / t.shape[-1], beta=1.0)
        sums._sum_of(context, t)
        t._apply(context, "ratio", t, sums)
        sums._apply(context, "weigh", self.mask, sums)
        # If every id has the weight 0, there is no mean, and so no gradient.
        sums._apply(context, "select", self._total_weight, sums, options=(0, 0))

    def _targets(self) -> tuple[Matrix, Matrix | None, float]:
        if self._probabilities is None:
            return self.true_labels, self._id_weights, 0.0
        return self._probabilities, self._row_weights, 0.0

    def _gradient_scale(self) -> tuple[float, Matrix | None]:
        return 1.0, self._total_weight


class MeanLoss(ElementwiseCriterion):
    """Its mask may also have the shape of x. A row then adds to `count` the share of it that is unmasked."""

    capturable = True

    def _add_up(self, function: Function, x: Matrix, y: Matrix | None, weights: Matrix | None) -> None:
        if self.mask is None:
            super()._add_up(function, x, y, weights)
        else:
            self._total._sum_values(self.context, function, x, y, weights, self._share_of_a_column(x))
            self._count._sum_values(self.context, IDENTITY, self.mask, None, None, 1 / self.mask.shape[-1])

    def _check_shapes(self) -> None:
        self._expect("mask", self.mask, self.x._shape_across(-1), self.x.shape)
        self._expect("y", self.y, self.x.shape)


class ScaledMeanLoss(MeanLoss):
    """`scale` times the mean of ``function(x, y)``."""

    capturable = True

    def __init__(
        self, function: Function, x: Input, y: Input | None, mask: Input | None, scale: float, device_id: int
    ) -> None:
        super().__init__(function, x, y, mask, "mean", device_id)
        self._scale = scale

    def _share_of_a_column(self, terms: Matrix) -> float:
        return self._scale * super()._share_of_a_column(terms)

    def _slopes_of_terms(self, terms: Matrix, weights: Matrix | None) -> tuple[float, Matrix | None]:
        if weights is None:
            return self._scale / terms.nelems, None
        return super()._slopes_of_terms(terms, weights)


class SquaredErrorLoss(SseBlock, MeanLoss):
    capturable = True


class SigmoidCeLoss(SigmoidCeBlock, MeanLoss):
    capturable = True


class WeightedSigmoidCeLoss(_Smoothing, SigmoidCeLoss):
    """A term is ``-weight * (a log p + b log(1 - p))``, with ``a = pos_weight * y`` and ``b = 1 - y``.

    That is the cross-entropy against ``a / (a + b)``, times ``weight * (a + b)``. Smoothing first makes y
    ``(1 - smoothing) * y + smoothing / 2``. As in PyTorch, the weights do not change the divisor.
    """

    capturable = True
    mask: Matrix

    def __init__(
        self,
        x: Input,
        targets: Input,
        mask: Input,
        device_id: int,
        *,
        smoothing: float,
        weight: Weights,
        pos_weight: Weights,
    ) -> None:
        super().__init__(x, targets, mask, device_id, reduction="mean")
        self._weight, self._pos_weight = (_row(self, each, self.x.dtype) for each in (weight, pos_weight))
        self._targets = self._new_matrix(self.x._sizes, self.x.dtype)
        self._term_weights = self._new_matrix(self.x._sizes, self.x.dtype)
        self._smoothing_in_training = smoothing
        self.set_training_mode()

    def fprop(self) -> None:
        context, a, sums, smoothing = self.context, self._targets, self._term_weights, self._smoothing
        a._apply(context, "copy", self.true_labels)
        if smoothing:
            a._apply(context, "copy", alpha=smoothing / 2, beta=1 - smoothing)
        sums._apply(context, "copy")
        sums._apply(context, "subtract", sums, a)
        a._apply(context, "multiply", a, self._pos_weight)
        sums._apply(context, "add", sums, a)
        a._apply(context, "ratio", a, sums)
        sums._apply(context, "weigh", self.mask, sums, self._weight)
        super().fprop()

    def _paired(self) -> Matrix:
        return self._targets

    def _row_weights(self) -> Matrix:
        return self._term_weights


def _row(block: Block, values: NDArray[Any], dtype: str) -> Matrix:
    return block._matrix_kind.from_npa(values[None], dtype, block.device_id)
