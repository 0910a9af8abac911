"""Adding axes, and checking them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import SupportsIndex, TypeVar

from pyquagga.matrix import Matrix
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._numpy.axes import Integers, distinct_axes, integers

_Checked = TypeVar("_Checked", bound=Operand)


def expand_dims(m: Operand, axis: Integers) -> Matrix:
    """A view of the matrix `m` with new axes of length 1. `axis` is their position or positions in it."""
    matrix, added = matrix_of(m), integers(axis)
    rank = matrix.ndim + len(added)
    added = distinct_axes(added, rank)
    view: Matrix = m[tuple(None if position in added else slice(None) for position in range(rank))]  # type: ignore[index]
    return view


def specify_shape(m: _Checked, shape: Iterable[SupportsIndex | None]) -> _Checked:
    """m itself, if it has that shape now. None matches any length."""
    actual, wanted = matrix_of(m).shape, tuple(None if n is None else operator.index(n) for n in shape)
    if len(wanted) != len(actual) or any(n not in (None, own) for n, own in zip(wanted, actual, strict=True)):
        raise ValueError(f"a matrix of shape {wanted} was specified, but this one has shape {actual}")
    return m
