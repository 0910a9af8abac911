"""Sequences that are made by copying: a vector at every step, an image's columns, and shifted ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from pyquagga._base.layout import Layout
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix, ShapeElement


class _Rearrangement(Block):
    """Copies a view of x to a view of the output."""

    def __init__(self, x: Input, sizes: Sequence[SupportsIndex]) -> None:
        super().__init__(x, x.device_id)
        self._x, self._dL_dx = self._variable("x", x)
        self.output = self._new_output(sizes, self._x.dtype)

    def fprop(self) -> None:
        source, target = self._views(self._x, self.output._matrix)
        target._apply(self.context, "copy", source)
        self.output.fprop()

    def bprop(self) -> None:
        if self._dL_dx is None:
            return
        dL_dx, dL_dy = self._views(self._dL_dx, self.output._dense_gradient)
        if dL_dx.shape == dL_dy.shape:
            dL_dx.add(self.context, dL_dy)
        else:
            dL_dx._sum_of(self.context, dL_dy, beta=1.0)

    def _views(self, x: Matrix, output: Matrix) -> tuple[Matrix, Matrix]:
        return x, output


class AtEveryStep(_Rearrangement):
    """(B, D) as (T, B, D)."""

    capturable = True

    def __init__(self, x: Input, steps: ShapeElement) -> None:
        super().__init__(x, (steps, *x._matrix._sizes))


class ImageColumns(_Rearrangement):
    """(B, ..., W) as (W, B, D), where D is the product of the sizes between."""

    capturable = True

    def __init__(self, x: Input, steps: ShapeElement, width: int) -> None:
        super().__init__(x, (steps, x._matrix._sizes[0], width))

    def _views(self, x: Matrix, output: Matrix) -> tuple[Matrix, Matrix]:
        offset, (W, B, _), (step, row, _) = output._layout()
        column = Layout.packed(x.shape[1:-1])
        return x, output._with_layout(Layout(offset, (B, *column.shape, W), (row, *column.strides, step)))


class RowsAsSteps(_Rearrangement):
    """(T * B, D) as (T, B, D)."""

    capturable = True

    def __init__(self, x: Input, steps: ShapeElement, rows: ShapeElement) -> None:
        super().__init__(x, (steps, rows, x._matrix._sizes[1]))

    def _views(self, x: Matrix, output: Matrix) -> tuple[Matrix, Matrix]:
        offset, _, (row, column) = x._layout()
        return x._with_layout(Layout(offset, output.shape, (output.shape[1] * row, row, column))), output


class ShiftedIds(Block):
    """From (T, B, 1) ids, `previous` has the id `boundary` before each row's, and `next` after them."""

    capturable = True

    def __init__(self, ids: Input, mask: Input, steps: ShapeElement, boundary: int) -> None:
        super().__init__(ids, ids.device_id)
        self._ids, self.mask, self._boundary = self._constant(ids), self._constant(mask), boundary
        self.previous, self.next = (
            self._new_constant((steps, *self._ids._sizes[1:]), "int") for _ in range(2)
        )

    def fprop(self) -> None:
        context, previous, following = self.context, self.previous._matrix, self.next._matrix
        previous[:1].fill(context, self._boundary)
        previous[1:]._apply(context, "copy", self._ids)
        following[self._ids.shape[0] :].fill(context, self._boundary)
        following[:-1]._apply(context, "select", self.mask, self._ids, options=(0, self._boundary))
        self.previous.fprop()
        self.next.fprop()

    def bprop(self) -> None:
        """There is no gradient."""
