"""The flags that divide a sequence into segments, each of which starts from the initial states."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix


class ResetFlags(Block):
    """From (T, B, 1) `flags`, which are not 0 on each segment's first step, and the `mask` of the real steps.

    `starts` is 1 on those steps and `ends` on the steps before them. Both are 0 elsewhere.
    """

    capturable = True

    def __init__(self, flags: Input, mask: Input, device_id: int) -> None:
        super().__init__(mask, device_id)
        self._flags, self.mask = self._constant(flags), self._constant(mask)
        steps, rows, _ = self.mask._sizes
        self._one_more = self._new_matrix((steps + 1, rows, 1), self.mask.dtype)
        self.starts, self.ends = self._one_more[:steps], self._one_more[1:]

    def before_and_after(self, reverse: bool) -> tuple[Matrix, Matrix]:
        """Where a pass in that direction resets before a step, and where after one."""
        return (self.ends, self.starts) if reverse else (self.starts, self.ends)

    def fprop(self) -> None:
        self._one_more.fill(self.context, 0.0)
        self.starts._apply(self.context, "select", self._flags, self.mask, options=(0, 0))
