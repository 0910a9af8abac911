"""Tiling."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix._core.shape_element import as_element


class RepeatBlock(Block):
    """`output` is x tiled, as by ``numpy.tile``.

    Args:
        x: The input, (B, D).
        repeats: The number of copies. With a batch's ShapeElement, one row fills the batch as that changes.
        axis: 0 gives (repeats * B, D), and 1 gives (B, repeats * D).
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        repeats: SupportsIndex,
        axis: int | None = None,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        if axis is None or axis not in (0, 1):
            raise self._error(f"axis must be 0 or 1, not {axis!r}")
        self.x, self.dL_dx = self._variable("x", x)
        self._axis, self._repeats = operator.index(axis), as_element(repeats)
        if self._repeats < 0:
            raise self._error(f"repeats cannot be negative, but {repeats} was given")
        sizes = [self.x.nrows, self.x.ncols]
        sizes[self._axis] *= self._repeats
        self.output = self._new_output(sizes, self.x.dtype)

    def fprop(self) -> None:
        self.output.assign_repeat(self.context, self.x, self._repeats, self._axis)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add_repeat_derivative(
                self.context, self.output._dense_gradient, self._repeats, self._axis
            )
