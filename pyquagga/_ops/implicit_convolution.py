"""Convolution as an implicit GEMM: the kernels gather the windows as they multiply, with no im2col."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pyquagga._base import tracing
from pyquagga._ops.convolution import Convolution, Tile, part_of, reshaped
from pyquagga.backends._arguments import Sliding
from pyquagga.matrix._core.access import read_each
from pyquagga.matrix._matrix import Matrix

# cuBLAS multiplies faster. With more outputs than this, it gains more than writing the windows costs.
_MAX_OUTPUTS = 128
_MIN_TERMS = 512  # in one share of the sum that is the filters' gradient
_PARTIAL_SUMS = 1 << 22  # from all shares together. So many keep a GPU busy.


class ImplicitConvolution(Convolution):
    """The image itself stands for its windows."""

    _turned_filters: Matrix | None = None

    @staticmethod
    def suits(precision: str, sliding: Sliding, filters: Matrix) -> bool:
        """It needs tensor cores, whose operands are the aligned ones, and the same filters everywhere."""
        outputs, *taps, _ = filters._capacities
        has_tensor_cores = filters._operand_format(precision)[1] > 1
        repeats_image = len(taps) == len(sliding.stride) and math.prod(taps) > 1
        return has_tensor_cores and repeats_image and outputs <= _MAX_OUTPUTS

    def new_keep(self) -> None:
        return None

    def windows(self, tile: Tile, image: Matrix, keep: Matrix | None = None) -> Matrix:
        return self._packed("image", part_of(image, tile.image))

    def to_grid(self, tile: Tile, windows: Matrix, grid: Matrix, bias: Matrix | None, beta: float) -> None:
        filters = reshaped(self._packed_filters(tile), (grid.shape[-1], *self._taps, self._channels))
        self._convolve(part_of(grid, tile.grid), windows, filters, bias, tile.sliding, beta)

    def to_image(self, tile: Tile, rows: Matrix, image: Matrix, bias: Matrix | None, beta: float) -> None:
        """Without a stride, this too is a convolution: of the grid, with the filters turned round."""
        if self._is_strided:
            super().to_image(tile, rows, image, bias, beta)
            return
        if self._turned_filters is None:
            backwards = self._filters[(slice(None), *[slice(None, None, -1)] * len(self._taps))]
            last = backwards.ndim - 1
            with tracing.side_stream():
                self._turned_filters = self._packed("turned", backwards.transpose(last, *range(1, last), 0))
        padding = tuple(self._reach(axis, 1) - 1 - each for axis, each in enumerate(tile.sliding.padding))
        sliding, grid = tile.sliding._replace(padding=padding), self._as_grid(rows, tile)
        self._convolve(part_of(image, tile.image), grid, self._turned_filters, bias, sliding, beta)

    def add_to_filters(self, tile: Tile, rows: Matrix, windows: Matrix, filters: Matrix) -> None:
        max_shares = min(rows.shape[0] // _MIN_TERMS, _PARTIAL_SUMS // (self._outputs * self._width))
        parts = filters._temporary(
            "product", (max(max_shares, 1), self._outputs, *self._taps, self._channels)
        )
        inputs = self._as_grid(rows, tile)._read(self._context), windows._read(self._context)
        out = parts._write(self._context)
        self._context._launch(self._backend.filter_gradient, out, *inputs, tile.sliding)
        self._add_up(parts, filters)

    @property
    def _is_strided(self) -> bool:
        return max(self._sliding.stride) > 1

    def _window_elements(self, extent: Sequence[int]) -> int:
        return super()._window_elements(extent) if self._is_strided else 0

    def _as_grid(self, rows: Matrix, tile: Tile) -> Matrix:
        return reshaped(rows, (*map(len, tile.grid), self._outputs))

    def _convolve(
        self, out: Matrix, x: Matrix, filters: Matrix, bias: Matrix | None, sliding: Sliding, beta: float
    ) -> None:
        inputs = read_each(self._context, x, filters, bias)
        array, beta = out._blend(self._context, beta)
        self._context._launch(self._backend.convolve, array, *inputs, sliding, beta)
