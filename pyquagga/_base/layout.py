"""The geometry of a view at one moment: plain integers, counted in elements."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple


class Layout(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def packed(cls, shape: tuple[int, ...], alignment: int = 1) -> Layout:
        """Row-major, with each row starting at a multiple of `alignment`."""
        padded = (*shape[:-1], round_up(shape[-1], alignment)) if shape else ()
        return cls(0, shape, tuple(math.prod(padded[axis + 1 :]) for axis in range(len(shape))))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def span(self) -> range:
        """The offsets from the lowest to the highest that the view touches."""
        if not self.size:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        lowest = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(lowest, lowest + sum(map(abs, reaches)) + 1)

    def may_overlap(self, other: Layout) -> bool:
        ours, theirs = self.span(), other.span()
        return ours.start < theirs.stop and theirs.start < ours.stop

    def broadcast_to(self, shape: tuple[int, ...]) -> Layout | None:
        """The view repeated to fill `shape` by numpy's rules, if they allow it."""
        added = len(shape) - len(self.shape)
        if added < 0 or any(
            n not in (1, wanted) for n, wanted in zip(self.shape, shape[added:], strict=True)
        ):
            return None
        kept = (
            s if n == wanted else 0
            for n, wanted, s in zip(self.shape, shape[added:], self.strides, strict=True)
        )
        return Layout(self.offset, shape, (0,) * added + tuple(kept))

    def with_axis_last(self, axis: int) -> Layout:
        shape, strides = ((*x[:axis], *x[axis + 1 :], x[axis]) for x in (self.shape, self.strides))
        return Layout(self.offset, shape, strides)

    def flattened(self, keep: int = 0) -> Layout | None:
        """The view with all but its last `keep` axes merged into one, if one stride can walk them."""
        split = len(self.shape) - keep
        axes = [(n, s) for n, s in zip(self.shape[:split], self.strides[:split], strict=True) if n != 1]
        if self.size and any(outer != n * inner for (_, outer), (n, inner) in pairwise(axes)):
            return None
        stride = axes[-1][1] if axes else self.strides[split - 1] if keep and split else 1
        return Layout(
            self.offset, (math.prod(self.shape[:split]), *self.shape[split:]), (stride, *self.strides[split:])
        )

    def reshaped(self, shape: tuple[int, ...]) -> Layout | None:
        """The same elements in row-major order in `shape`, if strides can walk them."""
        if not self.size:
            return Layout.packed(shape)
        axes = [(n, s) for n, s in zip(self.shape, self.strides, strict=True) if n != 1]
        strides: list[int] = []
        left, stride = 1, 1  # Of a run of evenly spaced elements, what the new axes have yet to take.
        for n in reversed(shape):
            while left % n:
                length, step = axes.pop()
                if left == 1:
                    stride = step
                elif step != left * stride:
                    return None
                left *= length
            strides.insert(0, stride)
            left, stride = left // n, stride * n
        return Layout(self.offset, shape, tuple(strides))

    def tidied(self) -> Layout:
        """The same view, with a packed array's strides wherever a stride has no effect."""
        packed = Layout.packed(self.shape)
        if not self.size:
            return packed
        axes = zip(self.shape, self.strides, packed.strides, strict=True)
        return self._replace(strides=tuple(usual if n == 1 else own for n, own, usual in axes))


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple
