"""Whether two matrices are the same. These wait for the answer."""

from __future__ import annotations

import math

from pyquagga._base import dtypes
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.view import Operand, matrix_of


def array_equal(a: Operand, b: Operand) -> bool:
    """Whether the matrices `a` and `b` have the same shape, dtype and values. NaN equals NaN."""
    a, b = matrix_of(a), matrix_of(b)
    if not _are_alike(a, b):
        return False
    same = a == b
    if a.dtype in dtypes.FLOATS:
        same |= (a != a) & (b != b)
    return bool(same.all())


def allclose(a: Operand, b: Operand, rtol: float | None = None, atol: float | None = None) -> bool:
    """Whether shape and dtype are the same, and ``abs(a - b) <= atol + rtol * abs(b)`` everywhere.

    Both default to 1e-5, but `atol` to 1e-8 in float64. Integers must be equal. An infinity is close only
    to itself, and NaN to nothing.
    """
    a, b = matrix_of(a), matrix_of(b)
    rtol, atol = tolerances(a.dtype, rtol, atol)
    if a.dtype not in dtypes.FLOATS or not _are_alike(a, b):
        return array_equal(a, b)
    size = abs(b)
    close = (abs(a - b) <= atol + rtol * size) & (size < math.inf)
    return bool((close | (a == b)).all())


def tolerances(dtype: str, rtol: float | None = None, atol: float | None = None) -> tuple[float, float]:
    """Those given, or else the defaults for that dtype."""
    rtol = 1e-5 if rtol is None else float(rtol)
    atol = (1e-8 if dtype == "float64" else 1e-5) if atol is None else float(atol)
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"rtol and atol must be 0 or more, not {rtol} and {atol}")
    return rtol, atol


def _are_alike(a: Matrix, b: Matrix) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)
