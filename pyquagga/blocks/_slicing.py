"""Looking up rows or columns of a table, as an embedding does."""

from __future__ import annotations

from typing import Any

from pyquagga import _dtypes
from pyquagga.blocks._block import Block, Input
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.utils import List


class _Lookup(Block):
    _indexes: Matrix
    _slices: Connector

    def __init__(self, W: Input, dense: bool) -> None:
        table = self._connector(W)
        super().__init__(table, table.device_id)
        self.dL_dW: Any
        # A sparse gradient cannot leave its device.
        if (
            dense
            or not table.bpropagable
            or getattr(table, "_gradient_device", self.device_id) != self.device_id
        ):
            self.W, self.dL_dW = self._variable("W", table)
        else:
            self.W, self._has_gradients = self._constant(table), True
            self.dL_dW = table.register_usage_with_sparse_backward_matrix()[1]
        if self.W.ndim != 2:
            raise self._error(f"W must have two axes, not shape {self.W.shape}")

    def _look_up(self, indexes: Matrix, output: Connector) -> None:
        indexes._require(f"{type(self).__name__}: the indexes", *_dtypes.INTEGERS)
        self._indexes, self._slices = indexes, output
        if isinstance(self.dL_dW, SparseMatrix):
            self._kept_indexes = Matrix.empty_like(indexes)

    def _release_buffers(self) -> None:
        """Where gradients accumulate over batches, the sparse one still refers to the last batch's."""
        if isinstance(self.dL_dW, SparseMatrix):
            self.dL_dW._let_go_of(self.context, self._kept_indexes)

    def _for_sparse_gradient(self) -> list[Matrix]:
        """The indexes and the gradient, in a form that outlasts the arrival of the next batch."""
        self._kept_indexes._apply(self.context, "copy", self._indexes)
        return [x._with_layout(x._layout()) for x in (self._kept_indexes, self._slices._dense_gradient)]


class RowSlicingBlock(_Lookup):
    """``output = W[row_indexes]``, on the device of W. Unless `dense`, the gradient of W is sparse.

    Indexes with room for one column give a Connector. With more, they give a List that has a step
    for each column, and whose length is ``row_indexes.ncols``.
    """

    capturable = True
    _per_step_arguments = ("row_indexes",)

    def __init__(self, W: Input, row_indexes: Input, dense: bool = True) -> None:
        super().__init__(W, dense)
        self.row_indexes = indexes = self._constant(row_indexes)
        one_column = indexes.ndim > 1 and indexes._capacities[-1] == 1
        has_steps = indexes.ndim == 2 and not one_column
        if one_column:
            indexes = indexes._selected(indexes.ndim - 1, 0)
        elif has_steps:
            indexes = indexes._transposed()
        self._look_up(indexes, self._new_output((*indexes._sizes, self.W.ncols), self.W.dtype))
        self.output: Any = List._of_steps(self._slices) if has_steps else self._slices

    def fprop(self) -> None:
        self._release_buffers()
        self.W.slice_rows(self.context, self._indexes, self._slices)
        self._slices.fprop()

    def bprop(self) -> None:
        if isinstance(self.dL_dW, SparseMatrix):
            self.dL_dW.add_rows_slice(*self._for_sparse_gradient())
        elif self.dL_dW is not None:
            self.dL_dW.add_rows_slice(self.context, self._indexes, self._slices._dense_gradient)


class ColSlicingBlock(_Lookup):
    """``output = W[:, col_indexes]`` for one row of indexes, on the device of W. Its gradient is sparse."""

    capturable = True

    def __init__(self, W: Input, col_indexes: Input) -> None:
        super().__init__(W, dense=False)
        self.col_indexes = indexes = self._constant(col_indexes)
        if indexes.ndim != 2 or indexes.shape[0] != 1:
            raise self._error(f"col_indexes must be one row, not of shape {indexes.shape}")
        self.output = self._new_output((self.W.nrows, indexes.ncols), self.W.dtype)
        self._look_up(indexes, self.output)

    def fprop(self) -> None:
        self._release_buffers()
        self.W.slice_columns(self.context, self._indexes, self.output)
        self.output.fprop()

    def bprop(self) -> None:
        if isinstance(self.dL_dW, SparseMatrix):
            self.dL_dW.add_columns_slice(*self._for_sparse_gradient())
        elif self.dL_dW is not None:
            self.dL_dW.add_columns_slice(self.context, self._indexes, self.output._dense_gradient)
