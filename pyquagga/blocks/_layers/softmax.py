"""From scores to probabilities, and to classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import ShapeElement


class SoftmaxBlock(Block):
    """`output` is the softmax of x, or its logarithm.

    Args:
        x: The input, of any shape. `output` has the same.
        device_id: The block's device; None means the current one.
        axis: The axis along which the probabilities add up to 1.
        log: Whether to give their logarithms, which are exact however small the probability.
    """

    capturable = True
    _per_step_arguments = ("x",)
    _axis_of_a_step = -1

    def __init__(
        self, x: Input, device_id: SupportsIndex | None = None, *, axis: SupportsIndex = -1, log: bool = False
    ) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        self._axis, self._log = self._axis_of(self.x, axis), bool(log)
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        y, x = (each._with_axis_last(self._axis) for each in (self.output._matrix, self.x))
        y._assign_softmax(self.context, x, self._log)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            operands = self.dL_dx, self.output._matrix, self.output._dense_gradient
            dL_dx, y, dL_dy = (each._with_axis_last(self._axis) for each in operands)
            dL_dx._add_softmax_gradient(self.context, y, dL_dy, self._log)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return [self.x._sizes[self._axis]]


class ArgmaxBlock(Block):
    """`output` is the index of the highest in each row: integers (B, 1), without a gradient.

    Args:
        x: The input, (B, K).
        axis: It must be 1.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(self, x: Input, axis: SupportsIndex = 1, device_id: SupportsIndex | None = None) -> None:
        if axis != 1:
            raise NotImplementedError(f"ArgmaxBlock works along axis 1, not {axis!r}")
        super().__init__(x, device_id)
        self.x = self._constant(x)
        self.output = self._new_constant((*self.x._sizes[:-1], 1), "int")

    def fprop(self) -> None:
        self.x.argmax(self.context, self.output, -1)
        self.output.fprop()

    def bprop(self) -> None:
        """There is no gradient."""
