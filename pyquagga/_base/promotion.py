"""The dtype that an elementwise function computes in: numpy 2's rules, whichever numpy is installed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyquagga._base import dtypes

# What is known of an operand: its dtype or, for one of Python's own numbers, which have none, its value.
Known = np.dtype[Any] | bool | int | float

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan")
_FRACTIONAL = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
# numpy either refuses booleans here, or answers in a dtype that a Matrix cannot have.
_NOT_FOR_BOOLEANS = (
    *_FRACTIONAL,
    "subtract",
    "negative",
    "sign",
    "square",
    "power",
    "floor_divide",
    "remainder",
)
_RANK_OF_KIND = {"b": 0, "i": 1, "u": 1, "f": 2}


def computed_in(function: str, operands: Sequence[Known]) -> str:
    dtype = common(operands)
    if dtype in dtypes.INTEGERS and function in COMPARISONS:
        # A number that the dtype cannot hold can still be compared.
        numbers = [each for each in operands if isinstance(each, int)]
        return next((name for name in (dtype, "int64") if _holds(name, numbers)), "float64")
    if (dtype == "bool" and function in _NOT_FOR_BOOLEANS) or (
        dtype in dtypes.FLOATS and function in _BITWISE
    ):
        raise TypeError(f"{function} is not defined for dtype {dtype!r}; convert with astype() first")
    if dtype not in dtypes.FLOATS and function in (*_FRACTIONAL, "divide"):
        return "float64"
    return dtype


def common(operands: Sequence[Known]) -> str:
    """A Python number takes the arrays' dtype, unless it is of a higher kind, as a float is than an int."""
    dtype = np.result_type(*(each for each in operands if isinstance(each, np.dtype)))
    for each in operands:
        if not isinstance(each, (np.dtype, bool)):
            own = np.dtype(np.int64 if isinstance(each, int) else np.float64)
            dtype = own if _RANK_OF_KIND[own.kind] > _RANK_OF_KIND[dtype.kind] else dtype
    return dtypes.name_of(dtype)


def require_storable(function: str, result: str, out: str) -> None:
    if not np.can_cast(dtypes.NUMPY[result], dtypes.NUMPY[out], "same_kind"):
        raise TypeError(f"{function} gives dtype {result!r}, which a matrix of dtype {out!r} cannot hold")


def constant(number: Any, dtype: str) -> np.generic:
    """`number` in that dtype. A Python number must fit an integer dtype, once any fraction is dropped."""
    if dtype in dtypes.INTEGERS and not isinstance(number, np.generic) and not _holds(dtype, [int(number)]):
        raise OverflowError(f"{number} does not fit dtype {dtype!r}")
    with np.errstate(all="ignore"):
        converted: np.generic = dtypes.NUMPY[dtype].type(number)
    return converted


def _holds(dtype: str, numbers: Sequence[int]) -> bool:
    bound = 1 << (8 * dtypes.ITEMSIZE[dtype] - 1)
    return all(-bound <= number < bound for number in numbers)
