"""A data set on the host, and the order in which its examples are batched."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.host_arrays import refuse_masked

_BATCHES_TO_A_POOL = 50  # Sorting this many together leaves little padding, and enough randomness.


class Column:
    """One field of every example: a number or a vector each or, if `ragged`, a sequence of those."""

    def __init__(self, name: str, values: Any, ragged: bool) -> None:
        self.lengths: NDArray[np.intp] | None = None
        values = list(values) if isinstance(values, Iterator) else values
        refuse_masked(values, repr(name))
        try:
            if ragged:
                self.lengths = np.array(list(map(len, values)), np.intp)
                self._starts = np.cumsum(self.lengths) - self.lengths
                values = _joined(values) if self.lengths.any() else np.zeros(0, np.int32)
            rows = np.asarray(values)
        except (TypeError, ValueError):
            rows = np.array(None)
        if rows.ndim not in (1, 2) or rows.dtype.kind not in "biuf":
            each = "a sequence of numbers, or of" if ragged else "a number, or one of"
            raise ValueError(f"each example of {name!r} must be {each} equally long vectors of numbers")
        self.rows = rows[:, None] if rows.ndim == 1 else rows

    def __len__(self) -> int:
        return len(self.rows if self.lengths is None else self.lengths)

    def padded(
        self, examples: NDArray[np.intp], steps: int, start: int = 0
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Their steps from `start` on as (T, B, D), with zeros after their ends, and the (T, B, 1) mask."""
        assert self.lengths is not None
        times = np.arange(start, start + steps)[:, None]
        mask = times < self.lengths[examples]
        if not mask.any():
            return np.zeros((*mask.shape, self.rows.shape[1]), self.rows.dtype), mask[..., None]
        # Reading one of their own steps for the padding, and clearing that, is faster than to leave it out.
        places = self._starts[examples] + times
        batch = self._rows_at(np.where(mask, places, places.flat[mask.argmax()]))
        batch[~mask] = 0
        return batch, mask[..., None]

    def _rows_at(self, places: NDArray[Any]) -> NDArray[Any]:
        if self.rows.flags.c_contiguous and self.rows.flags.aligned:  # Otherwise `take` copies them all.
            return np.asarray(self.rows.take(places, 0))
        return np.asarray(self.rows[places])


def _joined(sequences: Any) -> NDArray[Any]:
    """All their steps. An empty one has no say in the dtype, or in the shape of a step."""
    kinds = set(map(type, sequences))
    if kinds <= {list, tuple}:  # One array for each would take several times as long.
        return np.asarray(list(chain.from_iterable(sequences)))
    with_steps = filter(len, sequences)
    return np.concatenate(list(with_steps if kinds == {np.ndarray} else map(np.asarray, with_steps)))


class SpanColumn(Column):
    """Sequences that are spans of one array of `rows`, which is not copied."""

    def __init__(self, rows: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any]) -> None:
        self.rows, self._starts, self.lengths = rows, starts, lengths


class CodedColumn(SpanColumn):
    """Sequences whose steps recur. Each is a span of `codes`, and a code is a place in `rows`."""

    def __init__(
        self, rows: NDArray[Any], codes: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any]
    ) -> None:
        super().__init__(rows, starts, lengths)
        self._codes = codes

    def _rows_at(self, places: NDArray[Any]) -> NDArray[Any]:
        return super()._rows_at(self._codes[places])


class Examples:
    """Columns by name, all with as many examples."""

    def __init__(self, fields: Mapping[str, Any], sequences: Collection[str]) -> None:
        if not isinstance(fields, Mapping) or not fields:
            raise TypeError("data is a dict with the values of every example under each field's name")
        self.columns = {
            name: values if isinstance(values, Column) else Column(name, values, name in sequences)
            for name, values in fields.items()
        }
        counts = {name: len(column) for name, column in self.columns.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"every field must have equally many examples, not {counts}")
        self.count = max(counts.values())
        ragged = [column.lengths for column in self.columns.values() if column.lengths is not None]
        self.lengths = np.max(ragged, 0) if ragged else np.zeros(self.count, np.intp)

    def batches(self, size: int, rng: np.random.Generator | None, by_length: bool) -> list[NDArray[np.intp]]:
        """The examples of each batch of one pass, shuffled if there is an `rng`. One may be short."""
        order = np.arange(self.count) if rng is None else rng.permutation(self.count)
        if by_length:
            pools = np.arange(self.count) // (self.count if rng is None else size * _BATCHES_TO_A_POOL)
            order = order[np.lexsort((self.lengths[order], pools))]
        batches = [order[start : start + size] for start in range(0, self.count, size)]
        return [batches[i] for i in rng.permutation(len(batches))] if by_length and rng else batches
