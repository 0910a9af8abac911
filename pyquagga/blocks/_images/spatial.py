"""What the blocks that work on windows of x have in common: their options and their outputs' sizes.

x is (N, C, *lengths), with one to three lengths. An option is one number, or one for each length. Such a
tuple says how many lengths there are, and x may then lack N.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, SupportsIndex

from pyquagga._ops.pooling import Windows
from pyquagga.blocks._core.block import Block
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.shape_element import derive

PerAxis = SupportsIndex | Sequence[SupportsIndex]

_LARGEST_OPTION = (1 << 31) - 1


class SpatialBlock(Block):
    def _per_axis(self, name: str, given: Any, rank: int, minimum: int = 1) -> tuple[int, ...]:
        try:
            values = tuple(map(operator.index, given if isinstance(given, (tuple, list)) else [given] * rank))
        except TypeError:
            values = ()
        if len(values) != rank or not all(minimum <= value <= _LARGEST_OPTION for value in values):
            raise self._error(
                f"{name} must be a whole number from {minimum} to below 2³¹, "
                f"or one for each of the {rank} dimensions, not {given!r}"
            )
        return values


class WindowedBlock(SpatialBlock):
    _windows: Windows

    def _rank_of(self, x: Matrix, *options: object) -> int:
        rank = next((len(each) for each in options if isinstance(each, (tuple, list))), x.ndim - 2)
        if not 1 <= rank <= 3 or x.ndim - rank not in (1, 2):
            raise self._error(
                f"windows in {max(rank, 0)} dimensions do not fit an input of shape {x.shape}: it needs a "
                "batch, channels and 1 to 3 lengths, or no batch if an option has a number for each length"
            )
        return rank

    def _slide(
        self,
        x: Matrix,
        rule: str,
        kernel_size: PerAxis,
        stride: PerAxis | None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        **more: Any,
    ) -> list[ShapeElement]:
        """Set sliding windows, and return the sizes of their result."""
        rank = self._rank_of(x, kernel_size, stride, padding)
        size = self._per_axis("kernel_size", kernel_size, rank)
        steps = size if stride is None else self._per_axis("stride", stride, rank)
        margins = self._per_axis("padding", padding, rank, minimum=0)
        if any(2 * p > k for p, k in zip(margins, size, strict=True)):
            raise self._error(f"padding {margins} must be at most half of kernel_size {size}")
        self._windows = Windows(rule, "sliding", size, steps, margins, **more)

        def count(axis: int, n: int) -> int:
            k, s, p = size[axis], steps[axis], margins[axis]
            fitting = (n + 2 * p - k + (s - 1 if ceil_mode else 0)) // s + 1
            return max(min(fitting, (n + p - 1) // s + 1), 0) if n else 0  # None starts past the end of x.

        return self._sizes_from(x, count, f"kernel_size {size} with padding {margins}")

    def _sizes_from(self, x: Matrix, length: Callable[[int, int], int], demand: str) -> list[ShapeElement]:
        """Those of x, but each length n becomes ``length(axis, n)``, which is 0 while n is too short."""
        sizes, rank = list(x._sizes), len(self._windows.size)
        end = -1 if self._windows.channels_last else 0
        for axis, place in enumerate(range(end - rank, end)):
            sizes[place] = derive(partial(length, axis), sizes[place])
            if not sizes[place].capacity:
                raise self._error(f"an input of shape {x.shape} is too small for {demand}")
        return sizes
