"""Matrix methods that repeat a matrix."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._methods.reductions import Reductions


class Tiling(Reductions):
    def tile(self, context: Context, axis: SupportsIndex, a: Operand) -> None:
        """Copy a row to every row of this matrix (B, D), or a column to every column.

        Args:
            context: The Context that queues the work.
            axis: 0 for a row, and 1 for a column.
            a: The row (1, D), or the column (B, 1).
        """
        line = matrix_of(a)
        line._require_shape(f"the matrix to tile along axis {axis}", self._shape_across(axis))
        self._apply(context, "copy", line)

    def assign_repeat(self, context: Context, a: Operand, repeats: SupportsIndex, axis: int) -> None:
        """Fill this matrix with copies of `a`, as ``numpy.tile`` does.

        Args:
            context: The Context that queues the work.
            a: The tile, (B, D).
            repeats: The number of copies.
            axis: 0 if this matrix is (repeats * B, D), and 1 if it is (B, repeats * D).
        """
        tile = matrix_of(a)
        tile._require("the matrix to repeat", self.dtype)
        tiles = self._as_tiles(tile, repeats, axis)
        context = self._context_for(context, tile)
        source = tile._input_for(context, self, 0, tile._layout().broadcast_to(tiles.shape))
        context._launch(self._backend.elementwise, "copy", self._write(context, tiles), (source,), 1.0, 0.0)

    def add_repeat_derivative(self, context: Context, a: Operand, repeats: SupportsIndex, axis: int) -> None:
        """Add the sum of the tiles of `a` to this matrix (B, D): the gradient of `assign_repeat`.

        Args:
            context: The Context that queues the work.
            a: The tiled matrix.
            repeats: The number of tiles.
            axis: 0 if `a` is (repeats * B, D), and 1 if it is (B, repeats * D).
        """
        tiled = matrix_of(a)
        self._require("a gradient", *dtypes.FLOATS)
        tiled._require("the matrix of tiles", self.dtype)
        tiles = tiled._as_tiles(self, repeats, axis)
        self._sum_of(context, tiled._with_layout(tiles), beta=1.0)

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
