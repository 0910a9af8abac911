"""The flags that divide a sequence into segments, each of which starts from the initial states."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix


class ResetFlags(Block):
    """From (T, B, 1) `flags`, which are not 0 on each segment's first step, and the `mask` of real steps."""

    capturable = True

    def __init__(self, flags: Input, mask: Input, device_id: int) -> None:
        super().__init__(mask, device_id)
        self._flags, self.mask = self._constant(flags), self._constant(mask)
        steps, rows, _ = self.mask._sizes
        self._starts = self._new_matrix((steps, rows, 1), self.mask.dtype)
        # Entry t is 1 if a segment ends between the steps t - 1 and t. So the first and the last are 0.
        self._gaps = self._new_matrix((steps + 1, rows, 1), self.mask.dtype)
        self._earlier, self._later = self._gaps[:steps], self._gaps[1:]

    def before_and_after(self, reverse: bool) -> tuple[Matrix, Matrix]:
        """Where a pass in that direction resets before a step, and where after one."""
        return (self._later, self._earlier) if reverse else (self._starts, self._later)

    def fprop(self) -> None:
        self._starts._apply(self.context, "select", self._flags, self.mask, options=(0, 0))
        self._gaps.fill(self.context, 0.0)
        self._earlier[1:]._apply(self.context, "copy", self._starts[1:])
