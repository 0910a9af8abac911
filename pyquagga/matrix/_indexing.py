"""Matrix methods that pick rows by index, and that repeat a matrix."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga import _dtypes
from pyquagga._layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._access import Access, Scalar, number
from pyquagga.matrix._view import Operand, matrix_of


class Indexing(Access):
    def slice_rows(self, context: Context, row_indxs: Operand, out: Operand) -> None:
        """``out = self[row_indxs]``. The indexes may have a last axis of length 1, as a column has."""
        rows = matrix_of(out)
        indexes = self._indexes_of(rows, matrix_of(row_indxs))
        context = rows._context_for(context, self, indexes)
        inputs = self._input_for(context, rows, 0), indexes._input_for(context, rows, 1)
        context._launch(self._backend.gather_rows, rows._write(context), *inputs)

    def add_scaled_rows_slice(self, context: Context, row_indxs: Operand, alpha: Scalar, a: Operand) -> None:
        """``self[row_indxs] += alpha * a``, where repeated indexes add up, in a fixed order."""
        rows = matrix_of(a)
        self._require("a matrix that rows are added to", *_dtypes.FLOATS)
        indexes = self._indexes_of(rows, matrix_of(row_indxs))
        context = self._context_for(context, rows, indexes)
        inputs = indexes._read(context), rows._input_for(context, self, 0)
        context._launch(self._backend.scatter_add_rows, self._modify(context), *inputs, number(alpha))

    def add_rows_slice(self, context: Context, row_indxs: Operand, a: Operand) -> None:
        self.add_scaled_rows_slice(context, row_indxs, 1.0, a)

    def assign_repeat(self, context: Context, a: Operand, repeats: SupportsIndex, axis: int) -> None:
        """``self = np.tile(a)`` along `axis`."""
        tile = matrix_of(a)
        tile._require("the matrix to repeat", self.dtype)
        tiles = self._as_tiles(tile, repeats, axis)
        context = self._context_for(context, tile)
        source = tile._input_for(context, self, 0, tile._layout().broadcast_to(tiles.shape))
        context._launch(self._backend.elementwise, "copy", self._write(context, tiles), (source,), 1.0, 0.0)

    def add_repeat_derivative(self, context: Context, a: Operand, repeats: SupportsIndex, axis: int) -> None:
        """``self += `` the sum of the tiles of `a`."""
        tiled = matrix_of(a)
        self._require("a gradient", *_dtypes.FLOATS)
        tiled._require("the matrix of tiles", self.dtype)
        tiles = tiled._as_tiles(self, repeats, axis)
        self._sum_of(context, tiled._with_layout(tiles), beta=1.0)

    def _indexes_of(self, rows: Access, indexes: Access) -> Access:
        """`indexes` with one element for each row of `rows`, which are rows of this table."""
        indexes._require("row indexes", *_dtypes.INTEGERS)
        rows._require("the rows", self.dtype)
        if indexes.ndim == rows.ndim and indexes.shape[-1:] == (1,):
            indexes = indexes._selected(indexes.ndim - 1, 0)
        if self.ndim != 2 or rows.shape != (*indexes.shape, self.shape[1]):
            raise ValueError(
                f"indexes of shape {indexes.shape} into a table of shape {self.shape} "
                f"do not give rows of shape {rows.shape}"
            )
        return indexes

    def _as_tiles(self, tile: Access, repeats: SupportsIndex, axis: int) -> Layout:
        """This matrix as (repeats, *tile.shape)."""
        count, ours = operator.index(repeats), self._layout()
        if not 0 <= axis < tile.ndim:
            raise ValueError(f"a matrix of shape {tile.shape} has no axis {axis} to repeat along")
        if ours.shape != tuple(n * count if i == axis else n for i, n in enumerate(tile.shape)):
            raise ValueError(
                f"shape {ours.shape} is not {count} tiles of shape {tile.shape} along axis {axis}"
            )
        return Layout(
            ours.offset, (count, *tile.shape), (tile.shape[axis] * ours.strides[axis], *ours.strides)
        )
