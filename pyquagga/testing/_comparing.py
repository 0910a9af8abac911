"""Saying where two arrays differ."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def worst_place(excess: NDArray[Any]) -> tuple[int, ...] | None:
    """The index at which an error most exceeds its allowance, if any does. NaN counts as the worst."""
    if np.all(excess <= 0):
        return None
    return tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
