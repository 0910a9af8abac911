"""Laying one long text out as batches whose rows go on from one batch to the next."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pyquagga.text._tokens import Ids

Batch = NDArray[np.int32]


def steps_per_epoch(token_count: int, rows: int, length: int) -> int:
    return -(-token_count // (rows * length))


class TrainingBatches:
    """Rows that start equally far apart and travel round the text as on a ring.

    So every batch is full, which keeps training on one recorded graph; no token is left over; windows fall
    differently in each epoch; and the step's number is all there is to know about the position.
    """

    def __init__(self, ids: Ids, rows: int, length: int) -> None:
        self.steps_per_epoch = steps_per_epoch(len(ids), rows, length)
        self._length = length
        self._starts = np.arange(rows) * len(ids) // rows
        self._windows = sliding_window_view(np.concatenate([ids, ids[:length]]), length + 1)

    def __getitem__(self, step: int) -> tuple[Batch, Batch]:
        """The inputs, and the tokens that follow them, both (rows, length)."""
        windows = self._windows[(self._starts + step * self._length) % len(self._windows)]
        return windows[:, :-1].astype(np.int32), windows[:, 1:].astype(np.int32)


def scoring_batches(ids: Ids, rows: int, length: int) -> Iterator[tuple[Batch, Batch, NDArray[np.float32]]]:
    """Inputs, labels and masks in which every token but the first is an unmasked label exactly once."""
    bounds = np.arange(rows + 1)[:, None] * (len(ids) - 1) // rows
    starts, stops = bounds[:-1], bounds[1:]
    longest = int((stops - starts).max())
    for offset in range(0, longest, length):
        places = starts + np.arange(offset, min(offset + length, longest))
        mask = places < stops
        places = np.minimum(places, stops - 1)
        yield ids[places].astype(np.int32), ids[places + 1].astype(np.int32), mask.astype(np.float32)
