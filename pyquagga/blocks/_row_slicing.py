"""The embedding lookup."""

from __future__ import annotations

from typing import Any

from pyquagga import _dtypes
from pyquagga.blocks._block import Block, Input
from pyquagga.utils import List


class RowSlicingBlock(Block):
    """``output = W[row_indexes]``, on the device of W.

    Indexes with room for one column give a Connector. With more, they give a List that has a step
    for each column, and whose length is ``row_indexes.ncols``.
    """

    capturable = True
    _per_step_arguments = ("row_indexes",)

    def __init__(self, W: Input, row_indexes: Input, dense: bool = True) -> None:
        super().__init__(W, self._connector(W).device_id)
        if not dense:
            raise NotImplementedError("RowSlicingBlock: sparse gradients are not supported; leave dense=True")
        self.W, self.dL_dW = self._variable("W", W)
        self.row_indexes = indexes = self._constant(row_indexes)
        indexes._require("RowSlicingBlock: row_indexes", *_dtypes.INTEGERS)
        if self.W.ndim != 2:
            raise self._error(f"W must have two axes, not shape {self.W.shape}")
        one_column = indexes.ndim > 1 and indexes._capacities[-1] == 1
        has_steps = indexes.ndim == 2 and not one_column
        if one_column:
            indexes = indexes._selected(indexes.ndim - 1, 0)
        self._indexes = indexes._transposed() if has_steps else indexes
        self._rows = self._new_output((*self._indexes._sizes, self.W.ncols), self.W.dtype)
        self.output: Any = List._of_steps(self._rows) if has_steps else self._rows

    def fprop(self) -> None:
        self.W.slice_rows(self.context, self._indexes, self._rows)
        self._rows.fprop()

    def bprop(self) -> None:
        if self.dL_dW is not None:
            self.dL_dW.add_rows_slice(self.context, self._indexes, self._rows.backward_matrix)
