"""Looking up rows or columns of a table, as an embedding does."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, SupportsIndex

from pyquagga._base import dtypes
from pyquagga.blocks._core.block import Block, Input
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, ShapeElement, SparseMatrix
from pyquagga.utils import List


class _Lookup(Block):
    _axis: ClassVar[int] = 0  # of W, along which it picks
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

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return [self.W._sizes[self._axis]]

    def _look_up(self, indexes: Matrix, output: Connector) -> None:
        indexes._require(f"{type(self).__name__}: the indexes", *dtypes.INTEGERS)
        self._indexes, self._slices = indexes, output
        if isinstance(self.dL_dW, SparseMatrix):
            self._kept_indexes = Matrix.empty_like(indexes)

    def _release_buffers(self) -> None:
        """Where gradients accumulate over batches, the sparse one still refers to the last batch's."""
        if isinstance(self.dL_dW, SparseMatrix):
            self.dL_dW._let_go_of(self.context, self._kept_indexes)

    def _for_sparse_gradient(self, gradient: Matrix) -> list[Matrix]:
        """The indexes and the gradient, in a form that outlasts the arrival of the next batch."""
        self._kept_indexes._apply(self.context, "copy", self._indexes)
        return [x._with_layout(x._layout()) for x in (self._kept_indexes, gradient)]


class RowSlicingBlock(_Lookup):
    """An embedding lookup: ``output = W[row_indexes]``, on the device of W.

    Args:
        W: The table, (V, D).
        row_indexes: Integers. With room for one column, (B, 1), they give a Connector (B, D). With more,
            (B, T), they give a List of such steps, whose length is ``row_indexes.ncols``.
        dense: If False, the gradient of W is a SparseMatrix.
        padding_idx: A row that is read, but gets no gradient.
        scale_grad_by_freq: Whether a row's gradient is divided by the number of times that it is in the
            batch, over all the steps that this block runs.
        stack: Whether indexes of any shape give one Connector that has their axes and one more.
    """

    capturable = True
    _per_step_arguments = ("row_indexes",)

    def __init__(
        self,
        W: Input,
        row_indexes: Input,
        dense: bool = True,
        *,
        padding_idx: SupportsIndex | None = None,
        scale_grad_by_freq: bool = False,
        stack: bool = False,
    ) -> None:
        super().__init__(W, dense)
        self._padding = None if padding_idx is None else self._row(operator.index(padding_idx))
        self._scales = scale_grad_by_freq
        self.row_indexes = indexes = self._constant(row_indexes)
        one_column = indexes.ndim > 1 and indexes._capacities[-1] == 1 and not stack
        has_steps = indexes.ndim == 2 and not one_column and not stack
        if one_column:
            indexes = indexes._selected(indexes.ndim - 1, 0)
        elif has_steps:
            indexes = indexes._transposed()
        self._look_up(indexes, self._new_output((*indexes._sizes, self.W.ncols), self.W.dtype))
        self.output: Any = List._of_steps(self._slices) if has_steps else self._slices
        if self._has_gradients and (self._scales or self._padding is not None):
            self._weighted = Matrix.empty_like(self._slices)  # A sparse gradient refers to it after bprop.
        if self._has_gradients and self._scales:
            self._counts = self._new_matrix((self.W.nrows, 1), "float64")  # zeros between passes

    def fprop(self) -> None:
        self._release_buffers()
        self.W.slice_rows(self.context, self._indexes, self._slices)
        self._slices.fprop()

    def bprop(self) -> None:
        if isinstance(self.dL_dW, SparseMatrix):
            self.dL_dW.add_rows_slice(*self._for_sparse_gradient(self._gradient_of_rows()))
        elif self.dL_dW is not None:
            self.dL_dW.add_rows_slice(self.context, self._indexes, self._gradient_of_rows())

    def _gradient_of_rows(self) -> Matrix:
        if not self._scales and self._padding is None:
            return self._slices._dense_gradient
        context, indexes = self.context, self._indexes
        # In float64, which tells any two indexes apart.
        weights = indexes._temporary("lookup", (*indexes.shape, 1), "float64")
        weights._apply(context, "copy")
        if self._scales:
            counts = weights._temporary("lookup counts")
            self._counts.add_rows_slice(context, indexes, weights)
            self._counts.slice_rows(context, indexes, counts)
            self._counts._clear_rows(context, indexes)
            weights._apply(context, "ratio", weights, counts)
        if self._padding is not None:
            column = indexes._with_unit_axis(indexes.ndim)
            weights._apply(context, "select", column, weights, options=(self._padding, 0))
        self._weighted._apply(context, "weigh", weights, self._slices._dense_gradient)
        return self._weighted

    def _row(self, index: int) -> int:
        height = self.W.shape[0]
        if not -height <= index < height:
            raise self._error(f"padding_idx {index} is not a row of W, whose shape is {self.W.shape}")
        return index % height


class ColSlicingBlock(_Lookup):
    """``output = W[:, col_indexes]``, of shape (D, n), on the device of W.

    Args:
        W: The table, (D, V). Its gradient is a SparseMatrix.
        col_indexes: Integers, (1, n).
    """

    capturable = True
    _axis = 1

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
            self.dL_dW.add_columns_slice(*self._for_sparse_gradient(self.output._dense_gradient))
        elif self.dL_dW is not None:
            self.dL_dW.add_columns_slice(self.context, self._indexes, self.output._dense_gradient)
