"""Dropout."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga._base.tracing import Tracked, TrackedAttribute
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix import Matrix
from pyquagga.matrix._methods.random import probability


class DropoutBlock(Block, Modes):
    """Zeroes each element with probability p in training mode, and scales by 1 - p in testing mode.

    Args:
        dropout_prob: p. It may be assigned between steps.
        x: The input, of any shape. `output` has the same.
        seed: Seeds its random numbers. Blocks of one Model draw different ones even if their seeds are equal.
        device_id: The block's device; None means the current one.
        inverted: Whether training instead divides what it keeps by 1 - p, so that testing changes nothing.
    """

    capturable = True
    _per_step_arguments = ("x",)
    _forgets_output = True

    dropout_prob = TrackedAttribute[float]()

    def __init__(
        self,
        dropout_prob: float,
        x: Input,
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
        *,
        inverted: bool = False,
    ) -> None:
        super().__init__(x, device_id)
        self.dropout_prob = probability(dropout_prob)
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)
        self.generator = self._new_generator(seed)
        self._inverted = inverted
        self._probability_and_scale = Tracked((0.0, 1.0))  # of the latest fprop
        self.set_training_mode()

    def fprop(self) -> None:
        p = probability(self.dropout_prob)
        if self.training_mode:
            self.generator._advance(self.context)
            self._probability_and_scale._set((p, 1 / (1 - p) if self._inverted and p < 1 else 1.0))
        else:
            self._probability_and_scale._set((0.0, 1.0 if self._inverted else 1 - p))
        self._pass(self.x, self.output._matrix, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._pass(self.output._dense_gradient, self.dL_dx, beta=1.0)

    def _pass(self, source: Matrix, target: Matrix, beta: float) -> None:
        """Both directions apply the same mask, which is cheaper to draw again than to keep."""
        p, scale = self._probability_and_scale._get()
        if p:
            target._drop(self.context, source, self.generator, p, scale, beta)
        else:
            target._apply(self.context, "copy", source, alpha=scale, beta=beta)


class VariationalDropoutBlock(DropoutBlock):
    """Inverted dropout of a (T, B, D) sequence, with one (B, D) mask for all steps."""

    capturable = True
    _forgets_output = True

    def __init__(self, dropout_prob: float, x: Input, seed: SupportsIndex, device_id: SupportsIndex) -> None:
        super().__init__(dropout_prob, x, seed, device_id, inverted=True)
        self._factors = self._new_matrix(self.x._sizes[1:], self.x.dtype)

    def _pass(self, source: Matrix, target: Matrix, beta: float) -> None:
        if source is self.x:
            self._factors._apply(self.context, "copy")
            super()._pass(self._factors, self._factors, beta=0.0)
        target._apply(self.context, "weigh", self._factors, source, beta=beta)
