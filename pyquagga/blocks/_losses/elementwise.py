"""Losses with a term for each element of x.

The target y may have any shape with as many elements, and a gradient too. A mask has the shape of x with a
last axis of 1, and weighs rows; those where it is 0 may hold anything. `reduction` is 'mean', over the
unmasked elements, or 'sum'. Either gives one `loss` for a whole sequence.
"""

from __future__ import annotations

import math
from typing import SupportsIndex

from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.criterion import ElementwiseCriterion


class SseBlock(ElementwiseCriterion):
    """The squared error: a loss whose terms are ``(y_hat - y)²``.

    Args:
        y_hat: The predictions, (B, K).
        y: The targets, in any shape with as many elements. They are paired in flat order, and may have a
            gradient.
        device_id: The block's device; None means the current one.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        reduction: Under 'batchmean', `loss` is the mean over unmasked rows of each row's sum, the gradient is
            divided by B whatever the mask, and a sequence has a loss for each step. Otherwise it is the
            'mean' of the unmasked terms, or their 'sum'.
    """

    capturable = True
    _per_step_arguments = ("y_hat", "y", "mask")
    _reductions = ("batchmean", "mean", "sum")

    def __init__(
        self,
        y_hat: Input,
        y: Input,
        device_id: SupportsIndex | None = None,
        *,
        mask: Input | None = None,
        reduction: str = "batchmean",
    ) -> None:
        super().__init__(Function("squared_error"), y_hat, y, mask, reduction, device_id)
        self._arguments = y_hat, y
        self.y_hat, self.dL_dy_hat = self.x, self.dL_dx


class SmoothL1Block(ElementwiseCriterion):
    """A loss that is quadratic for small errors and linear for large ones.

    With ``d = |x - y|``, the terms are ``d² / (2 * beta)`` where d < beta, and else ``d - beta / 2``.

    Args:
        x: The predictions, (..., K).
        y: The targets, in any shape with as many elements. They are paired in flat order, and may have a
            gradient.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        beta: The error at which it turns linear.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "y", "mask")

    def __init__(
        self,
        x: Input,
        y: Input,
        mask: Input | None = None,
        *,
        beta: float = 1,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        if not 0 <= beta < math.inf:
            raise self._error(f"beta must be 0 or more, not {beta}")
        super().__init__(Function("smooth_l1", float(beta)), x, y, mask, reduction, device_id)


class SoftMarginBlock(ElementwiseCriterion):
    """The logistic loss for targets of ±1, whose terms are ``log(1 + exp(-x * y))``.

    Args:
        x: The predictions, (..., K).
        y: The targets, in any shape with as many elements. They are paired in flat order, and may have a
            gradient.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "y", "mask")

    def __init__(
        self,
        x: Input,
        y: Input,
        mask: Input | None = None,
        *,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(Function("soft_margin"), x, y, mask, reduction, device_id)


class HingeBlock(ElementwiseCriterion):
    """The hinge loss for targets of ±1, whose terms are ``max(0, margin - x * y)``.

    Args:
        x: The predictions, (..., K).
        y: The targets, in any shape with as many elements. They are paired in flat order, and may have a
            gradient.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        margin: The kink, at which the slope is 0.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "y", "mask")

    def __init__(
        self,
        x: Input,
        y: Input,
        mask: Input | None = None,
        *,
        margin: float = 1,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        if not math.isfinite(margin):
            raise self._error(f"margin must be finite, not {margin}")
        super().__init__(Function("hinge", float(margin)), x, y, mask, reduction, device_id)


class KlDivBlock(ElementwiseCriterion):
    """The Kullback-Leibler divergence: a loss whose terms are ``y * (log(y) - x)``, or 0 where y <= 0.

    Args:
        x: The predicted log-probabilities, (..., K).
        y: The targets, in any shape with as many elements. They are paired in flat order, and may have a
            gradient.
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "y", "mask")

    def __init__(
        self,
        x: Input,
        y: Input,
        mask: Input | None = None,
        *,
        reduction: str = "mean",
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(Function("kl_div"), x, y, mask, reduction, device_id)


class L1CostBlock(ElementwiseCriterion):
    """An L1 penalty: a loss whose terms are ``|x|``, with a slope of 0 at 0.

    Args:
        x: The values, (..., K).
        mask: A weight for each row, (..., 1), or None. Rows where it is 0 may hold anything.
        reduction: `loss` is the 'mean' of the unmasked terms, or their 'sum'.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x", "mask")

    def __init__(
        self,
        x: Input,
        mask: Input | None = None,
        *,
        reduction: str = "sum",
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(Function("abs"), x, None, mask, reduction, device_id)
