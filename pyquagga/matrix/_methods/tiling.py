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
        """Copy a row to every row, if `axis` is 0, or a column to every column, if it is 1."""
        line = matrix_of(a)
        line._require_shape(f"the matrix to tile along axis {axis}", self._shape_across(axis))
        self._apply(context, "copy", line)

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
