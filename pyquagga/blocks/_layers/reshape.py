"""The same elements in another shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import SupportsIndex

from pyquagga._base.layout import Layout
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.shape_element import derive
from pyquagga.matrix._core.view import MAX_AXES


class ReshapeBlock(Block):
    """`output` is the elements of x, in row-major order, in another shape.

    Args:
        x: The input, of any shape and dtype.
        shape: The new sizes. One may be -1, and is then whatever is left. It follows the sizes of x as they
            change, and so does a ShapeElement, so ``(-1, 12)`` suits a batch that shrinks.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        shape: SupportsIndex | Sequence[SupportsIndex],
        *,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        self._arguments = (x,)
        self.x, self.dL_dx = self._variable_or_constant("x", x)
        sizes = list(shape) if isinstance(shape, Sequence) else [shape]
        if len(sizes) > MAX_AXES or not all(isinstance(n, SupportsIndex) and int(n) >= -1 for n in sizes):
            raise self._error(
                f"shape must be at most {MAX_AXES} sizes, of which one may be -1, not {shape!r}"
            )
        self._wanted = tuple(map(operator.index, sizes))
        if self._wanted.count(-1) > 1:
            raise self._error(f"only one size can be inferred, but shape is {self._wanted}")
        if -1 in self._wanted:
            unknown = self._wanted.index(-1)
            sizes[unknown] = self._inferred(sizes[:unknown] + sizes[unknown + 1 :])
        self._check_count(sizes)
        self.output = self._new_output(sizes, self.x.dtype)

    def fprop(self) -> None:
        self._check_count(self.output.shape)
        self._pour(self.output._matrix, self.x, 0.0)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._pour(self.dL_dx, self.output._dense_gradient, 1.0)

    def _inferred(self, known: Sequence[SupportsIndex]) -> ShapeElement:
        """Sizes that both shapes share cancel first, so that the result holds even while they are 0."""
        above, below = list(self.x._sizes), []
        for size in known:
            shared = next((i for i, each in enumerate(above) if each is size), None)
            if shared is None:
                below.append(size)
            else:
                del above[shared]
        count = len(above)
        return derive(lambda *now: math.prod(now[:count]) // max(math.prod(now[count:]), 1), *above, *below)

    def _check_count(self, sizes: Sequence[SupportsIndex]) -> None:
        if math.prod(map(operator.index, sizes)) != self.x.nelems:
            raise self._error(f"x of shape {self.x.shape} cannot take the shape {self._wanted}")

    def _pour(self, target: Matrix, source: Matrix, beta: float) -> None:
        """``target = source + beta * target``, in row-major order."""
        flat = source._layout().flattened()
        if flat is None:
            packed = source._temporary("reshape")
            packed._apply(self.context, "copy", source)
            source, flat = packed, Layout.packed((packed.nelems,))
        strides = tuple(flat.strides[0] * stride for stride in Layout.packed(target.shape).strides)
        target._apply(
            self.context, "copy", source._with_layout(Layout(flat.offset, target.shape, strides)), beta=beta
        )
