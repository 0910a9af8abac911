"""Moving rows by index, and moving the steps of a sequence in and out of one buffer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyquagga._base import errors
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def check_indexes(indexes: HostArray, bound: int) -> None:
    outside = (indexes < 0) | (indexes >= bound)
    if outside.any():
        raise errors.bad_index(int(indexes[outside][0]), bound)


def count_up(stream: HostStream, out: HostArray) -> None:
    """``out[i] = i``, for a contiguous vector."""
    out[...] = np.arange(len(out))


def gather_rows(stream: HostStream, out: HostArray, table: HostArray, indexes: HostArray) -> None:
    """``out[i] = table[indexes[i]]``, for every position i in `indexes`."""
    check_indexes(indexes, len(table))
    if not table.flags.c_contiguous:  # np.take would copy all of it first.
        out[...] = table[indexes]
    elif out.size:
        np.take(table, indexes, axis=0, out=out, mode="clip")  # The default mode buffers its output.


def scatter_add_rows(
    stream: HostStream, table: HostArray, indexes: HostArray, rows: HostArray, alpha: float
) -> None:
    """``table[indexes[i]] += alpha * rows[i]``, the same bits every time."""
    check_indexes(indexes, len(table))
    if not rows.size:
        return
    order = np.argsort(indexes, axis=None, kind="stable")
    targets, starts = np.unique(indexes.ravel()[order], return_index=True)
    table[targets] += alpha * np.add.reduceat(rows.reshape(len(order), -1)[order], starts)


def clear_rows(stream: HostStream, table: HostArray, indexes: HostArray) -> None:
    check_indexes(indexes, len(table))
    table[indexes] = 0


def stack_steps(stream: HostStream, out: HostArray, steps: Sequence[HostArray]) -> None:
    """``out[t] = steps[t]``, for 2-D steps."""
    for row, step in zip(out, steps, strict=True):
        row[...] = step


def add_to_steps(stream: HostStream, steps: Sequence[HostArray | None], x: HostArray) -> None:
    """``steps[t] += x[t]``. Steps may be None, or the same array."""
    for step, row in zip(steps, x, strict=True):
        if step is not None:
            np.add(step, row, out=step)
