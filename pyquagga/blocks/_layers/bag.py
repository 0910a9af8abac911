"""An embedding of several ids at once."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input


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
            # Every id of a bag gets the same row of the gradient, which a stride of 0 repeats.
            axes = self.output._dense_gradient._axes()
            axes.insert(-1, (self.ids._sizes[-1], 0))
            self.dL_dW.add_rows_slice(self.context, self.ids, self.output._dense_gradient._with_axes(axes))
