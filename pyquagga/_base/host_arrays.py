"""Users' values as numpy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_array(values: Any, name: str = "the array") -> NDArray[Any]:
    """``np.asarray(values)``, unless that would drop a mask."""
    refuse_masked(values, name)
    return np.asarray(values)


def copy_value(value: Any) -> Any:
    """A generator may reuse an array, a tensor or a list, and a view would keep all that it is a view of."""
    if isinstance(value, np.ndarray):
        return np.array(value, subok=isinstance(value, np.ma.MaskedArray))
    if isinstance(value, (list, tuple)):
        return list(value) if not value or np.isscalar(value[0]) else list(map(copy_value, value))
    return value.clone() if hasattr(value, "clone") else value


def copy_example(example: Any, copy: Callable[[Any], Any] = copy_value) -> Any:
    """A dict or a tuple, with a `copy` of each value."""
    if isinstance(example, Mapping):
        return {key: copy(value) for key, value in example.items()}
    return tuple(map(copy, example)) if isinstance(example, (tuple, list)) else example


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
