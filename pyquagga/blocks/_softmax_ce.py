"""Softmax with cross-entropy."""

from __future__ import annotations

from functools import cached_property
from typing import SupportsIndex

from pyquagga import _dtypes, _tracing
from pyquagga.blocks._block import Input
from pyquagga.blocks._loss import Loss
from pyquagga.connector import Connector


class SoftmaxCeBlock(Loss):
    """The cross-entropy between ``softmax(x)`` and integer labels (B, 1) or probabilities (B, K).

    With a mask m of shape (B, 1), `calculate_loss` sets `loss` to ``Σ m * CE / Σ m``, or 0 if all is
    masked, and `count` to ``Σ m``. Rows whose mask is 0 may hold anything.

    `reduction` says what the gradient is divided by. Under 'batchmean' it is B, whatever the mask,
    and a sequence has a loss for each step, whose gradients add up. Under 'mean' it is ``Σ m`` over
    all steps, so that it is the gradient of the single `loss`: the mean over tokens.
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
        # For each row: max(x), log Σ exp(x - max), m * CE, m. The probabilities are never stored.
        super().__init__(x, mask, device_id, reduction, fields=4)
        self.true_labels = self._constant(true_labels)
        self.true_labels._require("SoftmaxCeBlock: true_labels", *_dtypes.INTEGERS, *_dtypes.FLOATS)
        self._check_shapes()
        self._probs: Connector | None = None

    @cached_property
    def probs(self) -> Connector:
        """``softmax(x)``, without a gradient. It is computed from the first time that it is asked for."""
        self._probs = self._new_constant(self.x._sizes, self.x.dtype)
        self.x.softmax(self.context, self._probs)
        _tracing.rewire()
        return self._probs

    def fprop(self) -> None:
        self._check_shapes()
        context = self._rows._context_for(self.context)
        inputs = [
            None if each is None else each._read(context) for each in (self.x, self.true_labels, self.mask)
        ]
        context._launch(self.x._backend.softmax_ce_forward, self._rows._write(context), *inputs)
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
        inputs = [each._read(context) for each in (self._rows, self.x, self.true_labels)]
        dL_dx, beta = self.dL_dx._blend(context, 1.0)
        context._launch(self.x._backend.softmax_ce_backward, dL_dx, *inputs, scale, divisor, beta)

    def _check_shapes(self) -> None:
        self._check_rows()
        if self.true_labels.dtype in _dtypes.INTEGERS:
            self._expect("true_labels, being integers,", self.true_labels, self.x._shape_across(-1))
        else:
            self._expect("true_labels, being probabilities,", self.true_labels, self.x.shape)
