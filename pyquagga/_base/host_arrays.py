"""Users' values as numpy arrays."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_array(values: Any, name: str = "the array") -> NDArray[Any]:
    """``np.asarray(values)``, unless that would drop a mask."""
    refuse_masked(values, name)
    return np.asarray(values)


def refuse_masked(values: Any, name: str = "the array") -> None:
    """The numbers under a mask are arbitrary, and numpy would hand them over like any others."""
    if has_masked(values):
        raise ValueError(
            f"{name} has masked elements, which would be read as numbers; "
            "replace them with .filled(value), or leave them out"
        )


def has_masked(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        if values.dtype == object and has_masked(values.tolist()):
            return True
        return type(values) is not np.ndarray and bool(np.ma.is_masked(values))
    if not isinstance(values, (list, tuple)):
        return False
    # Going by the types first spares a call for every number of a long list.
    kinds = set(map(type, values))
    if kinds == {np.ndarray} and not any(each.dtype.hasobject for each in values):
        return False
    if kinds <= {list, tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    is_nested = any(issubclass(kind, (list, tuple, np.ndarray)) for kind in kinds)
    return is_nested and any(map(has_masked, values))
