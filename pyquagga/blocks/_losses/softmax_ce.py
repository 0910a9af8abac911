"""Softmax with cross-entropy."""

from __future__ import annotations

import math
from functools import cached_property
from typing import SupportsIndex

from pyquagga._base import dtypes, settings, tracing
from pyquagga.backends._arguments import RowField
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.criterion import LossBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.access import read_each


class SoftmaxCeBlock(LossBlock):
    """The cross-entropy (CE) between ``probs = softmax(x)`` and the labels.

    `calculate_loss` sets `loss` to ``Σ m * CE / Σ m``, or 0 if all is masked, and `count` to ``Σ m``.

    Args:
        x: The logits, (B, K).
        true_labels: Integers (B, 1), or probabilities (B, K).
        mask: m, a weight for each row: (B, 1), or None for ones. Rows where it is 0 may hold anything.
        device_id: The block's device; None means the current one.
        reduction: What the gradient is divided by. Under 'batchmean' it is B, whatever the mask, and a
            sequence has a loss for each step, whose gradients add up. Under 'mean' it is ``Σ m`` over all
            steps, so that it is the gradient of the single `loss`: the mean over tokens.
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
        super().__init__(x, device_id)
        self._reduction = settings.one_of("SoftmaxCeBlock: reduction", reduction, ("batchmean", "mean"))
        self.x, self.dL_dx = self._variable("x", x)
        self.mask = None if mask is None else self._constant(mask)
        self.true_labels = self._constant(true_labels)
        self.true_labels._require("SoftmaxCeBlock: true_labels", *dtypes.INTEGERS, *dtypes.FLOATS)
        self._check_shapes()
        # The backward pass makes the probabilities again from these, so they are never stored.
        self._rows = self._new_matrix((*self.x._sizes[:-1], len(RowField)), self.x.dtype)
        self._losses_and_weights = self._rows[..., RowField.LOSS : RowField.WEIGHT + 1]
        self._losses, self._weights = self._losses_and_weights[..., :1], self._losses_and_weights[..., 1:]
        self._total_weight = self._new_matrix((1,), self.x.dtype)
        steps = self.x._sizes[:-2] if reduction == "batchmean" else ()
        self._totals = self._new_matrix((*steps, 1, 2), self.x.dtype)
        self._probs: Connector | None = None

    @cached_property
    def probs(self) -> Connector:
        """``softmax(x)``, without a gradient. It is computed from the first time that it is asked for."""
        self._probs = self._new_constant(self.x._sizes, self.x.dtype)
        self.x.softmax(self.context, self._probs)
        tracing.rewire()
        return self._probs

    def fprop(self) -> None:
        self._check_shapes()
        context = self._rows._context_for(self.context)
        labels, mask, smoothing = self._targets()
        inputs = read_each(context, self.x, labels, mask)
        context._launch(self.x._backend.softmax_ce_forward, self._rows._write(context), *inputs, smoothing)
        if self._probs is not None:
            self.x.softmax(context, self._probs)
            self._probs.fprop()

    def bprop(self) -> None:
        """dx += m * (softmax(x) - y) / divisor"""
        if self.dL_dx is None or not self.x.nelems:
            return
        context = self._rows._context_for(self.context)
        scale, total = self._gradient_scale()
        divisor = total and total._read(context)
        labels, _, smoothing = self._targets()
        inputs = read_each(context, self._rows, self.x, labels)
        target, beta = self.dL_dx._target(context, 1.0)
        dL_dx, beta = target._blend(context, beta)
        context._launch(self.x._backend.softmax_ce_backward, dL_dx, *inputs, scale, divisor, beta, smoothing)

    def calculate_loss(self, context: Context) -> None:
        """Set `loss` and `count` for the latest fprop, once `context` has caught up with it."""
        self._totals._sum_of(context, self._losses_and_weights)
        super().calculate_loss(context)

    def _targets(self) -> tuple[Matrix, Matrix | None, float]:
        """What the primitives are given: the labels, the rows' weights and the smoothing."""
        return self.true_labels, self.mask, 0.0

    def _gradient_scale(self) -> tuple[float, Matrix | None]:
        """What multiplies the gradient of a row's loss: a number, over any divisor on the device."""
        if self._reduction == "batchmean":
            return 1 / self.x.shape[-2], None
        if self.mask is None:
            return 1 / math.prod(self.x.shape[:-1]), None
        self._total_weight._sum_of(self.context, self._weights)
        return 1.0, self._total_weight

    def _check_shapes(self) -> None:
        if self.x.ndim < 2 or not self.x.shape[-1]:
            raise self._error(f"x must have a row of scores for each example, not shape {self.x.shape}")
        self._expect("mask", self.mask, self.x._shape_across(-1))
        if self.true_labels.dtype in dtypes.INTEGERS:
            self._expect("true_labels, being integers,", self.true_labels, self.x._shape_across(-1))
        else:
            self._expect("true_labels, being probabilities,", self.true_labels, self.x.shape)
