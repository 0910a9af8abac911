"""What a graph has computed for a padded batch, as what the user gets for each example."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga.network._core.builder import Alignment, Frames, Value
from pyquagga.network._core.data import Batch, Inputs


def by_example(inputs: Inputs, batch: Batch, value: Value, array: NDArray[Any]) -> list[NDArray[Any]]:
    """`array` is a copy of the value's output."""
    array = array[..., 0] if value._is_one_id else array
    if value.timeline is None:
        rows = list(array)
    else:
        lengths = inputs.mask(batch, value.timeline).sum((0, 2))
        rows = [array[:length, row].copy() for row, length in enumerate(lengths)]
    if isinstance(value, Alignment):
        widths = inputs.mask(batch, value.over).sum((0, 2))
        return [row[..., :width].copy() for row, width in zip(rows, widths, strict=True)]
    return [value.decode(row) for row in rows] if isinstance(value, Frames) else rows


def joined(rows: list[Any], value: Value) -> Any:
    """One array if their shapes cannot differ. It has its shape and dtype even without rows."""
    if value.is_sequence or isinstance(value, Alignment):
        return rows
    array = np.array(rows, dtypes.NUMPY[value.output.dtype])
    return array if value._is_one_id else array.reshape(len(rows), *value.shape)
