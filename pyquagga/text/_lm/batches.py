"""Laying one long text out as batches whose rows go on from one batch to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pyquagga.network._core.data import Batch
from pyquagga.text._lm.tokens import Ids


def steps_per_epoch(token_count: int, rows: int, length: int) -> int:
    return -(-token_count // (rows * length))


class TrainingBatches:
    """Rows that start equally far apart and travel round the text as on a ring.

    So every batch is full, which keeps training on one recorded graph; no token is left over; windows fall
    differently in each epoch; and the step's number is all there is to know about the position.
    """

    is_stream = True

    def __init__(self, ids: Ids, rows: int, length: int) -> None:
        self.steps_per_epoch = steps_per_epoch(len(ids), rows, length)
        self.rows, self.length = rows, length
        self._starts = np.arange(rows) * len(ids) // rows
        self._windows = sliding_window_view(np.concatenate([ids, ids[:length]]), length + 1)

    def __getitem__(self, step: int) -> Batch:
        windows = self._windows[(self._starts + step * self.length) % len(self._windows)]
        return _batch(windows[:, :-1], windows[:, 1:])


def scoring_batches(ids: Ids, rows: int, length: int) -> Iterator[Batch]:
    """Every token but the first is predicted, unmasked, exactly once."""
    bounds = np.arange(rows + 1)[:, None] * (len(ids) - 1) // rows
    starts, stops = bounds[:-1], bounds[1:]
    longest = int((stops - starts).max())
    for offset in range(0, longest, length):
        places = starts + np.arange(offset, min(offset + length, longest))
        mask = places < stops
        places = np.minimum(places, stops - 1)
        yield _batch(ids[places], ids[places + 1], mask)


def line_batches(lines: Sequence[Ids], start: int, length: int) -> Iterator[Batch]:
    """A row for each line, which is predicted from `start` on."""
    lengths = np.array([len(line) for line in lines])
    ids = np.full((len(lines), lengths.max() + 1), start, np.int32)
    for row, line in zip(ids, lines, strict=True):
        row[1 : len(line) + 1] = line
    for offset in range(0, lengths.max(), length):
        window = ids[:, offset : offset + length + 1]
        yield _batch(
            window[:, :-1], window[:, 1:], offset + np.arange(window.shape[1] - 1) < lengths[:, None]
        )


def _batch(tokens: Ids, following: Ids, mask: NDArray[Any] | None = None) -> Batch:
    """From arrays of (rows, length)."""
    arrays = {"tokens": tokens.T[..., None], "following": following.T[..., None]}
    return Batch(arrays, {} if mask is None else {"tokens": mask.T[..., None]})
