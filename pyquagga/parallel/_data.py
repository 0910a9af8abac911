"""A data set of which each rank takes a share."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._system import ranks
from pyquagga.blocks import DataBlock
from pyquagga.blocks._data.examples import Examples

_Batch = tuple[Examples, NDArray[np.intp]]


class ShardedDataBlock(DataBlock):
    """A DataBlock that gives each rank its share of the batches of `batch_size`, in both modes.

    A rank whose share is empty gets a row that stands in for it, which `count` and the trackers leave out.

    Args:
        train, valid: The whole data sets, as DataBlock takes them. Every rank gives the same.
        batch_size: The rows of a batch, over all ranks together.
        options: DataBlock's other keywords.
    """

    def __init__(
        self,
        train: Mapping[str, Any],
        valid: Mapping[str, Any] | None = None,
        *,
        batch_size: SupportsIndex,
        **options: Any,
    ) -> None:
        self._ranks, joined = ranks.join(), operator.index(batch_size)
        # The buffers are made for a share, and the batches are then cut at their whole size.
        room = self._ranks.share(joined, 0).stop if joined > 0 else joined
        super().__init__(train, valid, batch_size=room, **options)
        self._size, self.batches_per_epoch = joined, -(-self._train.count // joined)
        self._counted: _Batch = self._train, np.arange(0)

    def count(self, sequence: str | None = None) -> int:
        """The rows of this rank's latest share or, given the name of a sequence, its unpadded steps."""
        data, examples = self._counted
        if sequence is None:
            return len(examples)
        if sequence not in self.masks or (lengths := data.columns[sequence].lengths) is None:
            raise self._error(f"{sequence!r} is not among its sequences, {sorted(self.masks)}")
        return int(lengths[examples].sum())

    def _next_training_batch(self) -> _Batch:
        return self._share_of(*super()._next_training_batch())

    def _next_valid_batch(self) -> _Batch:
        return self._share_of(*super()._next_valid_batch())

    def _share_of(self, data: Examples, examples: NDArray[np.intp]) -> _Batch:
        rows, self._ranks.has_rows = self._ranks.rows_to_run(len(examples))
        self._counted = data, examples[self._ranks.share(len(examples))]
        return data, examples[rows]
