"""How far predicted sequences are from the true ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def edit_distance(first: ArrayLike, second: ArrayLike) -> int:
    """The fewest insertions, deletions and substitutions that turn one sequence into the other."""
    shorter, longer = sorted((np.asarray(first), np.asarray(second)), key=len)
    if np.array_equal(shorter, longer):
        return 0
    row = places = np.arange(len(longer) + 1)
    for i, token in enumerate(shorter, 1):
        row = np.concatenate([[i], np.minimum(row[1:] + 1, row[:-1] + (longer != token))])
        row = np.minimum.accumulate(row - places) + places  # Insertions: min over k ≤ j of row[k] + j - k.
    return int(row[-1])


def count_errors(predictions: Iterable[Any], targets: Iterable[Any]) -> dict[str, tuple[int, int]]:
    """For each rate, its errors and what they are to be divided by."""
    pairs = list(zip(predictions, targets, strict=True))
    distances = [edit_distance(*pair) for pair in pairs]
    return {
        "error_rate": (sum(each > 0 for each in distances), len(pairs)),
        "token_error_rate": (sum(distances), sum(len(target) for _, target in pairs)),
    }
