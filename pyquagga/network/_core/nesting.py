"""Sequences of sequences of ids, on the host.

Each inner sequence is one step of the outer, and so one row of a Column. That holds its ids plus 1, which
leaves 0 for the padding of both.
"""

from __future__ import annotations

import reprlib
from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.blocks._data.examples import Column, SpanColumn


def nested_column(name: str, values: Any, classes: int, max_length: int) -> Column:
    try:
        inner = Column(name, [each for example in values for each in example], True)
        counts = np.array([len(example) for example in values], np.intp)
    except (TypeError, ValueError):
        inner = None
    if inner is None or inner.rows.shape[1] != 1:
        i, example = next((i, each) for i, each in enumerate(values) if not _is_nested(each))
        raise ValueError(f"{name} takes sequences of ids, but example {i} is {reprlib.repr(example)}")
    ids, lengths, ends = inner.rows[:, 0], np.asarray(inner.lengths), np.cumsum(counts)
    if (wrong := ~((ids >= 0) & (ids < classes) & (ids == np.floor(ids)))).any():
        step = np.searchsorted(np.cumsum(lengths), wrong.argmax(), "right")
        raise ValueError(
            f"{name} takes ids in 0..{classes - 1}, but example {np.searchsorted(ends, step, 'right')} "
            f"has {ids[wrong][0]}"
        )
    if (wrong := lengths > max_length).any():
        raise ValueError(
            f"{name} takes up to {max_length} ids at each step, but example "
            f"{np.searchsorted(ends, wrong.argmax(), 'right')} has {lengths[wrong][0]}; raise its max_length"
        )
    rows = np.zeros((len(lengths), max_length), np.int32)
    rows[np.arange(max_length) < lengths[:, None]] = ids.astype(np.int32) + 1
    return SpanColumn(rows, ends - counts, counts)


def inner_steps(batch: NDArray[Any]) -> NDArray[Any]:
    """(T, B, L) as (L', T * B, 1), where L' is a multiple of 4 that the longest needs, or L."""
    rows = batch.reshape(-1, batch.shape[-1])
    longest = max(int(rows.any(0).sum()), 1)
    steps: NDArray[Any] = rows[:, : longest + -longest % 4].T[..., None]
    return steps


def _is_nested(example: Any) -> bool:
    try:
        return isinstance(example, Sized) and Column("", example, True).rows.shape[1] == 1
    except (TypeError, ValueError):
        return False
