"""Attention pooling."""

from __future__ import annotations

import math
from typing import SupportsIndex

from pyquagga.blocks._core.block import Input
from pyquagga.blocks._sequences.over_steps import OverSteps, Steps
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix


class AttentionBlock(OverSteps):
    """Attention pooling: ``output = Σ a[:, t] * matrices[t]``, of shape (B, D).

    The weights `a`, of shape (B, T), are the softmax over t of ``matrices[t] @ u``. A row without steps gives
    zeros.

    Args:
        matrices: The sequence: a List of (B, D), or one (T, B, D) Connector.
        u: The query, (D, 1).
        mask: (B, T), or a List of (B, 1). Steps where it is 0 are left out, and may hold anything.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self, matrices: Steps, u: Input, mask: Steps | None = None, device_id: SupportsIndex | None = None
    ) -> None:
        super().__init__(matrices, mask, device_id)
        self.u, self.dL_du = self._variable("u", u, self.x.dtype)
        self._expect("u", self.u, (self.x.shape[2], 1))
        if self._has_gradients:  # They may be due to u alone.
            self.output = Connector(self.output._matrix, self.device_id)
        self.a = self._new_output((self._batch, self._length), self.x.dtype)
        self._u_as_row = self.u._transposed()
        self._kept = None if self._mask is None else self._mask._selected(2, 0)._transposed()

    def _forward(self, output: Matrix) -> None:
        self._expect("u", self.u, (self.x.shape[2], 1))
        context, a = self.context, self.a._matrix
        a._assign_step_products(context, self._u_as_row, self.x)
        if self._kept is not None:
            a.fill(context, -math.inf, self._kept, 0)
        a.softmax(context, a)
        if self._kept is not None:  # A row that is all masked has become NaN.
            a.fill(context, 0, self._kept, 0)
        self.a.fprop()
        output.assign_sequential_weighted_sum(context, a, self.x)

    def _backward(self, dL_dy: Matrix) -> None:
        context, a = self.context, self.a._matrix
        dL_dscores = a._temporary("attention")
        dL_dscores._assign_step_products(context, dL_dy, self.x)  # the gradient of a, so far
        if (from_consumers := self.a._gradient_if_any()) is not None:
            dL_dscores.add(context, from_consumers)
        dL_dscores.assign_softmax_derivative(context, a, dL_dscores)
        if self.dL_du is not None:
            self.dL_du.add_attention_derivative(context, dL_dscores, self.x)
        if self.dL_dx is not None:
            Matrix.add_attention_tile(context, dL_dy, a, dL_dscores, self.u, self.dL_dx)
