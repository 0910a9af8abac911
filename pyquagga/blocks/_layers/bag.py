"""An embedding of several ids at once."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix import Matrix


class BagBlock(Block):
    """``output = Σ W[ids[..., k]]`` over the last axis of `ids`, on the device of W."""

    capturable = True

    def __init__(self, W: Input, ids: Input) -> None:
        super().__init__(W, W.device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.ids = self._constant(ids)
        self.output = self._new_output((*self.ids._sizes[:-1], self.W.ncols), self.W.dtype)

    def fprop(self) -> None:
        if self.ids.shape[-1] == 1:
            self.W.slice_rows(self.context, self.ids, self.output)
        else:
            rows = self.W._temporary("bag", (*self.ids.shape, self.W.shape[1]))
            self.W.slice_rows(self.context, self.ids, rows)
            self.output._matrix._with_unit_axis(self.ids.ndim - 1)._sum_of(self.context, rows)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dW is not None:
            self.dL_dW.add_rows_slice(self.context, self.ids, self._gradient_of_each_id())

    def _gradient_of_each_id(self) -> Matrix:
        """Every id of a bag gets the same row of the gradient, which a stride of 0 repeats."""
        axes = self.output._dense_gradient._axes()
        axes.insert(-1, (self.ids._sizes[-1], 0))
        return self.output._dense_gradient._with_axes(axes)


class WordDropoutBagBlock(BagBlock, Modes):
    """In training mode, each row of W counts as zeros with probability p, and else is divided by 1 - p.

    Only the rows that are looked up are multiplied, so that the table is not copied.
    """

    capturable = True

    def __init__(self, W: Input, ids: Input, p: float, seed: int) -> None:
        super().__init__(W, ids)
        self._p, self._generator = p, self._new_generator(seed)
        self._row_factors = self._new_matrix((self.W.nrows, 1), self.W.dtype)
        self._id_factors = self._new_matrix((*self.ids._sizes, 1), self.W.dtype)
        self.set_training_mode()

    def fprop(self) -> None:
        context, factors = self.context, self._row_factors
        factors._apply(context, "copy")
        if self.training_mode:
            self._generator._advance(context)
            factors._drop(context, factors, self._generator, self._p, 1 / (1 - self._p))
        factors.slice_rows(context, self.ids, self._id_factors)
        rows = self.W._temporary("bag", (*self.ids.shape, self.W.shape[1]))
        self.W.slice_rows(context, self.ids, rows)
        output = self.output._matrix._with_unit_axis(self.ids.ndim - 1)
        if self.ids.shape[-1] == 1:
            output._apply(context, "weigh", self._id_factors, rows)
        else:
            output._sum_of(context, rows, weights=self._id_factors)
        self.output.fprop()

    def _gradient_of_each_id(self) -> Matrix:
        rows = self.W._temporary("bag", (*self.ids.shape, self.W.shape[1]))
        rows._apply(self.context, "weigh", self._id_factors, super()._gradient_of_each_id())
        return rows
