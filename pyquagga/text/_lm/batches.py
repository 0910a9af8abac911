"""Laying one long text out as batches whose rows go on from one batch to the next."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pyquagga.blocks._data.examples import Examples, SpanColumn
from pyquagga.network._core.data import Batch
from pyquagga.text._lm.tokens import Ids


def steps_per_epoch(token_count: int, rows: int, length: int) -> int:
    return -(-token_count // (rows * length))


class TrainingBatches:
    """Rows that start equally far apart and travel round the text as on a ring.

    So every batch is full, which keeps training on one recorded graph; no token is left over; windows fall
    differently in each epoch; and the step's number is all there is to know about the position.
    """

    is_stream, is_padded = True, False

    def __init__(self, ids: Ids, rows: int, length: int) -> None:
        self.steps_per_epoch = steps_per_epoch(len(ids), rows, length)
        self.rows, self.length = rows, length
        self._starts = np.arange(rows) * len(ids) // rows
        self._windows = sliding_window_view(np.concatenate([ids, ids[:length]]), length + 1)

    def __getitem__(self, step: int) -> Batch:
        windows = self._windows[(self._starts + step * self.length) % len(self._windows)]
        return Batch({"tokens": windows.T[:-1, :, None], "following": windows.T[1:, :, None]})

    def starts_anew(self, step: int) -> bool:
        """Sampling and scoring start from a zero state, so training has to meet one now and then."""
        return step % self.steps_per_epoch == 0


def spans(ids: Ids, starts: NDArray[Any], lengths: NDArray[Any]) -> Examples:
    """Examples in which each of those tokens predicts the next."""
    offsets = {"tokens": 0, "following": 1}
    return Examples(
        {name: SpanColumn(ids[:, None], starts + n, lengths) for name, n in offsets.items()}, offsets
    )
