"""Convolution and its two adjoints, as matrix products.

Windows slide over an *image*, and there is one for each position of a *grid*. With each window as a row::

    grid = windows @ filtersᵀ        windows = grid @ filters        filters = gridᵀ @ windows

Every matrix comes here as a view with its channels last, however it lies in memory: an image
(N, *lengths, C), a grid (N, *positions, O) and filters (O, *taps, C), or (*positions, O, *taps, C) where each
position has its own. Three primitives stand between those and the products:

- `repack` moves the channels last, in the dtype and alignment of an operand, and a result back with its bias.
- `unfold` is im2col: each window becomes a row. With the channels last, that copies 16 bytes at a time.
- `fold` is its adjoint, col2im. Each element gathers the taps that lie on it, so there are no atomics.

A kernel of one tap without stride or padding needs neither of the last two. On tensor cores, most others do
without them too: see `implicit_convolution.py`.

Windows repeat the image once for each tap, so the work is cut into tiles, by samples and then by positions.
That bounds the scratch memory, and keeps a tile's indexes within 32 bits. There are three shortcuts:

- Without a bias, the product writes large, aligned planes of the output in place (`_as_planes`).
- Once there has been a bprop, windows that are one tile at capacity last from fprop for dW (`new_keep`).
- The long sum that is dW is cut into a batch of equal products, which are then added (`_shares`).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from pyquagga._base import tracing
from pyquagga._base.layout import Layout, round_up
from pyquagga.backends._arguments import Sliding
from pyquagga.context import Context
from pyquagga.matrix._core.access import read_each
from pyquagga.matrix._matrix import Matrix

_TILE_ELEMENTS = 1 << 25  # in a tile's windows, image, grid and own filters together
_MIN_POSITIONS = 128  # for which a product for each sample is as efficient as one for all
_MIN_TERMS = 1024  # in one share of the sum that is the filters' gradient


class Tile(NamedTuple):
    """A box of the grid, and the box of the image that its windows reach. Both start with the samples."""

    grid: tuple[range, ...]
    image: tuple[range, ...]
    sliding: Sliding  # within those boxes


class Convolution:
    """The steps of one pass. What `windows` and `rows` return lasts until the next step of that name."""

    def __init__(
        self, context: Context, precision: str, sliding: Sliding, filters: Matrix, image: Matrix, grid: Matrix
    ) -> None:
        self._context, self._backend = filters._context_for(context), filters._backend
        self._precision, self._sliding, self._filters = precision, sliding, filters
        self._dtype, self._alignment = filters._operand_format(precision)
        rank = len(sliding.stride)
        self._is_local = filters.ndim > rank + 2
        outputs, *self._taps, channels = filters.shape[-rank - 2 :]
        self._outputs, self._channels = (round_up(n, self._alignment) for n in (outputs, channels))
        self._width = math.prod(self._taps) * self._channels
        # The image then is its own windows.
        self._is_pointwise = (
            {*self._taps, *sliding.stride} == {1}
            and image.shape[:-1] == grid.shape[:-1]
            and not any(sliding.padding)
        )
        self._capacity = grid._capacities[:-1]
        self._last_filters: Matrix | None = None
        self.tiles = self._cut(image.shape[:-1], grid.shape[:-1])

    def new_keep(self) -> Matrix | None:
        """Memory in which windows can last from pass to pass, if even at capacity they are one tile."""
        if self._is_pointwise or self._elements(self._capacity) > _TILE_ELEMENTS:
            return None
        count = math.prod(self._capacity) * self._width
        return self._filters._allocate([count], self._dtype, self._filters.device_id)

    def windows(self, tile: Tile, image: Matrix, keep: Matrix | None = None) -> Matrix:
        """The tile's windows as an operand, which are laid out in `keep` if there is one."""
        packed = self._packed("image", part_of(image, tile.image))
        if self._is_pointwise:
            return self._as_rows(packed, tile)
        keep = keep if keep and self._fits(keep) else None
        windows = self._new_windows(tile, keep)
        source = packed._read(self._context)
        self._context._launch(self._backend.unfold, windows._write(self._context), source, tile.sliding)
        if keep is not None:
            image._mark_cast_valid(keep)
        return self._as_rows(windows, tile)

    def windows_again(self, tile: Tile, image: Matrix, keep: Matrix | None) -> Matrix:
        """Like `windows`, but free if they are in `keep` and the image has not been written since."""
        if keep and self._fits(keep) and image._equals(keep):
            return self._as_rows(self._new_windows(tile, keep), tile)
        return self.windows(tile, image)

    def rows(self, tile: Tile, grid: Matrix) -> Matrix:
        """The tile's part of the grid as an operand."""
        return self._as_rows(self._packed("grid", part_of(grid, tile.grid)), tile)

    def to_grid(self, tile: Tile, windows: Matrix, grid: Matrix, bias: Matrix | None, beta: float) -> None:
        """``grid = windows @ filtersᵀ + bias + beta * grid``, within the tile."""
        filters = self._packed_filters(tile)
        if bias is None and (planes := self._as_planes(part_of(grid, tile.grid))):
            # planes = filters @ windowsᵀ for each sample, which needs no repacking afterwards
            samples, outputs, positions = planes.shape
            repeated = Layout(filters._layout().offset, (samples, outputs, self._width), (0, self._width, 1))
            filters = filters._with_layout(repeated)
            self._multiply(planes, filters, reshaped(windows, (samples, positions, self._width)), "NT", beta)
            return
        result = grid._temporary("product", (*map(len, tile.grid), self._outputs))
        self._multiply(self._as_rows(result, tile), windows, filters, "NT")
        self._deliver(grid, tile.grid, result, bias, beta)

    def to_image(self, tile: Tile, rows: Matrix, image: Matrix, bias: Matrix | None, beta: float) -> None:
        """``image = fold(rows @ filters) + bias + beta * image``, within the tile. Tiles overlap there."""
        result = image._temporary("product", (*map(len, tile.image), self._channels))
        windows = result if self._is_pointwise else self._new_windows(tile)
        self._multiply(self._as_rows(windows, tile), rows, self._packed_filters(tile), "NN")
        if not self._is_pointwise:
            source = windows._read(self._context)
            self._context._launch(self._backend.fold, result._write(self._context), source, tile.sliding)
        self._deliver(image, tile.image, result, bias, beta)

    def add_to_filters(self, tile: Tile, rows: Matrix, windows: Matrix, filters: Matrix) -> None:
        """``filters += rowsᵀ @ windows``"""
        if (shares := self._shares(rows)) > 1:
            parts = filters._temporary("product", (shares, self._outputs, *self._taps, self._channels))
            a, b = (reshaped(x, (shares, x.shape[0] // shares, x.shape[1])) for x in (rows, windows))
            self._multiply(reshaped(parts, (shares, self._outputs, self._width)), a, b, "TN")
            self._add_up(parts, filters)
            return
        result = self._new_filters("product", tile, filters.dtype)
        self._multiply(self._as_filter_rows(result), rows, windows, "TN")
        self._deliver(filters, self._positions(tile), result, None, 1.0)

    def _add_up(self, parts: Matrix, filters: Matrix) -> None:
        """``filters += Σ parts``. The sum comes before the repacking, to go in the order of memory."""
        total = parts._temporary("total", parts.shape[1:])
        total._sum_of(self._context, parts)
        self._deliver(filters, (), total, None, 1.0)

    def _fits(self, keep: Matrix) -> bool:
        """It does, unless the filters have grown since it was made."""
        return len(self.tiles) == 1 and math.prod(map(len, self.tiles[0].grid)) * self._width <= keep.nelems

    def _shares(self, rows: Matrix) -> int:
        """Into how many equal parts to cut a sum over rows. One long sum with few results idles a GPU."""
        if self._is_local:
            return 1
        count = rows.shape[0]
        max_shares = min(count // _MIN_TERMS, _TILE_ELEMENTS // 8 // (self._outputs * self._width))
        return next((shares for shares in range(max_shares, 1, -1) if count % shares == 0), 1)

    def _cut(self, image: tuple[int, ...], grid: tuple[int, ...]) -> list[Tile]:
        """Halve the outermost axis until a tile fits. Filters of their own make positions the dearer."""
        if not math.prod(grid):
            return []
        extent, axes = list(grid), list(range(len(grid)))
        for axis in [*axes[1:], 0] if self._is_local else axes:
            while extent[axis] > 1 and self._elements(extent) > _TILE_ELEMENTS:
                extent[axis] -= extent[axis] // 2
        cuts = (
            [range(n)[at : at + step] for at in range(0, n, step)]
            for n, step in zip(grid, extent, strict=True)
        )
        return [self._tile(box, image) for box in itertools.product(*cuts)]

    def _elements(self, extent: Sequence[int]) -> int:
        samples, *positions = extent
        image = math.prod(self._reach(axis, count) for axis, count in enumerate(positions)) * self._channels
        filters = math.prod(positions) * self._outputs * self._width if self._is_local else 0
        return (
            samples * (math.prod(positions) * self._outputs + image) + filters + self._window_elements(extent)
        )

    def _window_elements(self, extent: Sequence[int]) -> int:
        return math.prod(extent) * self._width

    def _reach(self, axis: int, windows: int) -> int:
        """How much of the padded image that many windows span."""
        stride, _, dilation = self._sliding
        return (windows - 1) * stride[axis] + (self._taps[axis] - 1) * dilation[axis] + 1

    def _tile(self, box: tuple[range, ...], image: tuple[int, ...]) -> Tile:
        reached, padding = [], []
        for axis, windows in enumerate(box[1:]):
            start = windows.start * self._sliding.stride[axis] - self._sliding.padding[axis]
            stop = start + self._reach(axis, len(windows))
            reached.append(range(image[1 + axis])[max(start, 0) : max(stop, 0)])
            padding.append(reached[-1].start - start if reached[-1] else 0)
        return Tile(box, (box[0], *reached), self._sliding._replace(padding=tuple(padding)))

    def _positions(self, tile: Tile) -> tuple[range, ...]:
        """The tile's box of the filters."""
        return tile.grid[1:] if self._is_local else ()

    def _new_windows(self, tile: Tile, keep: Matrix | None = None) -> Matrix:
        shape = (*map(len, tile.grid), *self._taps, self._channels)
        return reshaped(keep, shape) if keep else self._filters._temporary("windows", shape, self._dtype)

    def _new_filters(self, slot: str, tile: Tile, dtype: str) -> Matrix:
        shape = (*map(len, self._positions(tile)), self._outputs, *self._taps, self._channels)
        return self._filters._temporary(slot, shape, dtype)

    def _packed(self, slot: str, x: Matrix) -> Matrix:
        """x, if it lies as an operand must, or else a copy that does."""
        layout, channels = x._layout(), round_up(x.shape[-1], self._alignment)
        flat = layout.flattened()
        is_contiguous = flat is not None and flat.strides == (1,) and not flat.offset % self._alignment
        if is_contiguous and (x.dtype, x.shape[-1]) == (self._dtype, channels):
            return x
        packed = x._temporary(slot, (*x.shape[:-1], channels), self._dtype)
        self._repack(packed, x, None, 0.0)
        return packed

    def _packed_filters(self, tile: Tile) -> Matrix:
        if self._is_local or self._last_filters is None:
            with tracing.side_stream():  # They can be ready long before the other factor is.
                self._last_filters = self._pack_filters(tile)
        return self._last_filters

    def _pack_filters(self, tile: Tile) -> Matrix:
        filters = part_of(self._filters, self._positions(tile))
        outputs = filters.shape[: -len(self._taps) - 1]
        if outputs[-1] == self._outputs:
            return self._as_filter_rows(self._packed("filters", filters))
        packed = self._new_filters("filters", tile, self._dtype)
        packed._apply(self._context, "copy", alpha=0.0)
        self._repack(_trimmed(packed, outputs), filters, None, 0.0)
        return self._as_filter_rows(packed)

    def _as_rows(self, packed: Matrix, tile: Tile) -> Matrix:
        """A row for each sample and position. For filters of their own, a matrix for each position."""
        samples, positions = len(tile.grid[0]), math.prod(map(len, tile.grid[1:]))
        offset, width = packed._layout().offset, packed.nelems // (samples * positions)
        if self._is_local:
            return packed._with_layout(
                Layout(offset, (positions, samples, width), (width, positions * width, 1))
            )
        return packed._with_layout(Layout(offset, (samples * positions, width), (width, 1)))

    def _as_filter_rows(self, packed: Matrix) -> Matrix:
        positions = [packed.nelems // (self._outputs * self._width)] if self._is_local else []
        return reshaped(packed, (*positions, self._outputs, self._width))

    def _as_planes(self, grid: Matrix) -> Matrix | None:
        """The grid as (N, O, positions), if it lies so that a product can write it, and that pays."""
        offset, (samples, *lengths, outputs), (sample, *steps, plane) = grid._layout()
        flat = Layout(offset, tuple(lengths), tuple(steps)).flattened()
        if self._is_local or flat is None or flat.strides != (1,):
            return None
        sample = sample if samples > 1 else outputs * plane
        if any(n % self._alignment for n in (offset, flat.size, plane, sample)):
            return None
        if not _MIN_POSITIONS <= flat.size <= plane < 1 << 31 or sample < outputs * plane:
            return None
        return grid._with_layout(Layout(offset, (samples, outputs, flat.size), (sample, plane, 1)))

    def _multiply(self, out: Matrix, a: Matrix, b: Matrix, operations: str, beta: float = 0.0) -> None:
        factors = a._read(self._context), b._read(self._context)
        array, beta = out._blend(self._context, beta)
        self._context._launch(self._backend.gemm, array, *factors, operations, 1.0, beta, self._precision)

    def _deliver(
        self, out: Matrix, box: Sequence[range], result: Matrix, bias: Matrix | None, beta: float
    ) -> None:
        """``out[box] = result + bias[box] + beta * out[box]``, leaving the result's margins behind."""
        part = part_of(out, box)
        bias = bias and part_of(bias._with_layout(out._spread(bias)), box)
        self._repack(part, _trimmed(result, part.shape), bias, beta)

    def _repack(self, out: Matrix, x: Matrix, bias: Matrix | None, beta: float) -> None:
        inputs = read_each(self._context, x, bias)
        array, beta = out._blend(self._context, beta)
        self._context._launch(self._backend.repack, array, *inputs, beta)


def part_of(matrix: Matrix, box: Sequence[range]) -> Matrix:
    """A view of `box` along the first axes, and of all of the rest."""
    offset, shape, strides = matrix._layout()
    offset += sum(each.start * stride for each, stride in zip(box, strides, strict=False))
    part = matrix._with_layout(Layout(offset, (*map(len, box), *shape[len(box) :]), strides))
    part._whole &= part.shape == shape
    return part


def _trimmed(matrix: Matrix, shape: Sequence[int]) -> Matrix:
    return part_of(matrix, [range(n) for n in shape])


def reshaped(packed: Matrix, shape: tuple[int, ...]) -> Matrix:
    """The first elements of a contiguous matrix, in `shape`."""
    return packed._with_layout(Layout.packed(shape)._replace(offset=packed._layout().offset))
