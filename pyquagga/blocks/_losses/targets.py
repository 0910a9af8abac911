"""Targets that are missing or ignored. On the device a missing number is NaN, and a missing id MISSING_ID."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga.blocks._core.block import Block, Input

MISSING_ID = -1
# Logarithms, roots and reciprocals of it, and of 1 minus it, are finite, as are their derivatives.
_STAND_IN = 0.5


class TargetMask(Block):
    """`output`, of `sizes`, is 1 for the terms of a loss that count and 0 for the others.

    Args:
        like: It has the dtype.
        sizes: Those of the terms, or with a last size of 1 to decide for whole rows.
        mask: 0 on the padding.
        by_element: Targets whose every element decides for the term in its place.
        by_row: Numbers of which one that is missing leaves out its whole row.
        ignored_ids: The ids that do not count.
    """

    capturable = True

    def __init__(
        self,
        like: Input,
        sizes: Sequence[SupportsIndex],
        mask: Input | None,
        by_element: Sequence[Input],
        by_row: Sequence[Input],
        ignored_ids: Sequence[int] = (),
    ) -> None:
        super().__init__(like, like.device_id)
        self.mask = None if mask is None else self._constant(mask)
        self._by_element = [self._constant(each) for each in by_element]
        self._by_row = [self._constant(each) for each in by_row]
        self._row_sums = [self._new_matrix((*each._sizes[:-1], 1), each.dtype) for each in self._by_row]
        self._ignored_ids = ignored_ids
        self.output = self._new_constant(sizes, like.dtype)

    def fprop(self) -> None:
        context, kept = self.context, self.output._matrix
        for rows, sums in zip(self._by_row, self._row_sums, strict=True):
            sums._sum_of(context, rows)
        kept._apply(context, "copy", *([] if self.mask is None else [self.mask]))
        for targets in (*self._by_element, *self._row_sums):
            if targets.dtype in dtypes.FLOATS:
                kept._apply(context, "match", targets, targets, kept)  # Only NaN differs from itself.
            else:
                for ignored in self._ignored_ids:
                    kept._apply(context, "select", targets, kept, options=(ignored, 0))
        self.output.fprop()


class FillMissing(Block):
    """`output` is x with a number for each NaN, which would spoil a gradient even where its weight is 0."""

    capturable = True

    def __init__(self, x: Input) -> None:
        super().__init__(x, x.device_id)
        self.x = self._constant(x)
        self._is_there = self._new_matrix(self.x._sizes, self.x.dtype)
        self.output = self._new_constant(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self._is_there._apply(self.context, "match", self.x, self.x)
        self.output._matrix._apply(self.context, "select", self._is_there, self.x, options=(0, _STAND_IN))
        self.output.fprop()
