"""Which examples each step trains on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.data import Batch, Indexes, Inputs, padded_length

_BYTES_AHEAD, _MAX_STEPS_AHEAD = 4 << 20, 128  # Bounds on the batches that are made at once.


class Batches(Protocol):
    """Training data, in which the step's number is all there is to know about the position."""

    rows: int
    length: int
    steps_per_epoch: int
    is_stream: bool  # Whether its rows go on from batch to batch.
    is_padded: bool

    def __getitem__(self, step: int) -> Batch: ...

    def starts_anew(self, step: int) -> bool:
        """Whether that step starts from the initial states."""


class ShuffledBatches:
    """Examples of like length together, in an order that follows from the seed and the epoch.

    Examples that are left over join another batch if they are fewer than `min_rows`.
    """

    is_stream, is_padded = False, True

    def __init__(
        self, inputs: Inputs, examples: Examples, rows: int, seed: int | None, *, min_rows: int = 1
    ) -> None:
        self._inputs, self._examples, self._seed = inputs, examples, seed
        self._size = min(rows, examples.count)
        self.steps_per_epoch = count_batches(examples.count, rows, min_rows)
        self._folded = max(examples.count - self.steps_per_epoch * self._size, 0)
        self.rows, self.length = self._size + self._folded, padded_length(int(examples.lengths.max()))
        self._epoch = -1
        self._batches: list[Indexes] = []
        columns = examples.columns.values()
        self._lengths = [column.lengths for column in columns if column.lengths is not None]
        # A column's rows may be no array, but something that takes an array of indexes.
        row_bytes = sum(column.rows[np.arange(min(len(column.rows), 1))].nbytes for column in columns)
        room = _BYTES_AHEAD // max(self.rows * self.length * row_bytes, 1)
        self._steps_ahead = min(room, _MAX_STEPS_AHEAD) if self._lengths else 0
        self._ready: dict[int, Batch] = {}  # by step

    def __getitem__(self, step: int) -> Batch:
        if self._steps_ahead < 2:
            return self._inputs.batch(self._examples, self.chosen(step))
        if step not in self._ready:
            self._ready = dict(self._padded_from(step))
        return self._ready.pop(step)

    def starts_anew(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0  # Only a hand-written block would notice.

    def chosen(self, step: int) -> Indexes:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._batches_of(epoch)
        return self._batches[position]

    def _padded_from(self, first: int) -> Iterator[tuple[int, Batch]]:
        """The next steps of the epoch, with their batches.

        For a small batch, numpy's calls cost more than its work, so those of one length are padded as one.
        """
        count = min(self._steps_ahead, self.steps_per_epoch - first % self.steps_per_epoch)
        chosen = {step: self.chosen(step) for step in range(first, first + count)}
        everyone = np.concatenate(list(chosen.values()))
        starts = np.cumsum([0, *map(len, chosen.values())])[:-1]
        longest = [np.maximum.reduceat(lengths[everyone], starts).tolist() for lengths in self._lengths]
        alike = defaultdict(list)
        for step, *lengths in zip(chosen, *longest, strict=True):
            alike[tuple(map(padded_length, lengths))].append(step)
        for steps in alike.values():
            whole = self._inputs.batch(self._examples, np.concatenate([chosen[step] for step in steps]))
            stop = 0
            for step in steps:
                start, stop = stop, stop + len(chosen[step])
                yield step, take_rows(self._inputs, whole, slice(start, stop))

    def _batches_of(self, epoch: int) -> list[Indexes]:
        rng = None if self._seed is None else np.random.default_rng([self._seed, epoch])
        batches = self._examples.batches(self._size, rng, by_length=rng is not None)
        if self._folded:
            left_over = batches.pop([len(batch) for batch in batches].index(self._folded))
            batches[-1] = np.concatenate([batches[-1], left_over])
        return batches


def count_batches(examples: int, rows: int, min_rows: int) -> int:
    """Those of an epoch of ShuffledBatches."""
    full, left_over = divmod(examples, min(rows, examples))
    return full + 1 if left_over >= min_rows else full


def take_rows(inputs: Inputs, batch: Batch, rows: slice) -> Batch:
    return Batch(
        {name: x[:, rows] if inputs.forms[name].is_sequence else x[rows] for name, x in batch.arrays.items()},
        {name: mask[:, rows] for name, mask in batch.masks.items()},
    )
