"""Holding Python's arguments to what the command line's parser accepts, and making them plain values."""

from __future__ import annotations

import math
import numbers
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pyquagga._base import settings
from pyquagga.network._core.schema import suggestion
from pyquagga.text._settings import KINDS


def whole(name: str, value: Any, lowest: int = 1) -> int:
    wanted = f"a whole number from {lowest} to 2^63 - 1"
    _require(name, value, numbers.Integral, wanted, lambda: lowest <= value < 2**63)
    return int(value)


def not_negative(name: str, value: Any, below: float = math.inf) -> float:
    wanted = "a number of 0 or more" if below == math.inf else f"a number from 0 to below {below}"
    _require(name, value, numbers.Real, wanted, lambda: 0 <= value < below)
    return float(value)


def string(name: str, value: Any) -> str:
    _require(name, value, str, "a string")
    return str(value)


def listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, not {reprlib.repr(values)}; put a single one in brackets")
    return list(values)


def strings(name: str, values: Any) -> list[str]:
    return [
        value if isinstance(value, str) else string(f"{name}[{i}]", value)
        for i, value in enumerate(listed(name, values))
    ]


def checked_flags(flags: Mapping[str, Any], known: Collection[str], action: str) -> dict[str, Any]:
    """None stands for a flag that is not given."""
    for name in flags.keys() - known:
        raise TypeError(f"{action} has no flag {name!r}{suggestion(name, known)}")
    given = {name: _CHECKS[name](name, value) for name, value in flags.items() if value is not None}
    for first, second in (("resume", "overwrite"), ("steps", "epochs")):
        if given.get(first) and given.get(second):
            raise ValueError(f"give {first} or {second}, not both")
    return given


def _positive(name: str, value: Any) -> float:
    _require(name, value, numbers.Real, "a number above 0 and below 1e38", lambda: 0 < float(value) < 1e38)
    return float(value)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def _path(name: str, value: Any) -> str:
    _require(name, value, (str, os.PathLike), "a path")
    return os.fsdecode(value)


def _column(name: str, value: Any) -> str:
    _require(name, value, (str, numbers.Integral), "a name, or a number from 1")
    return str(value)


def _require(name: str, value: Any, kind: Any, wanted: str, fits: Callable[[], bool] = lambda: True) -> None:
    is_of_kind = isinstance(value, kind) and not isinstance(value, bool)
    if not (is_of_kind and fits()):
        raise (ValueError if is_of_kind else TypeError)(f"{name} must be {wanted}, not {reprlib.repr(value)}")


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("hidden", "layers", "embed", "batch", "length", "steps", "patience"), whole),
    **dict.fromkeys(("lr", "epochs"), _positive),
    **dict.fromkeys(("resume", "overwrite", "crf"), _switch),
    **dict.fromkeys(("init", "valid", "vectors"), _path),
    **dict.fromkeys(("encoding", "format"), string),
    **dict.fromkeys(("text_column", "label_column"), _column),
    "seed": partial(whole, lowest=0),
    "vocabulary": partial(whole, lowest=3),
    "dropout": partial(not_negative, below=1),
    "tokens": partial(settings.one_of, allowed=KINDS),
    "device": partial(settings.one_of, allowed=settings.PROCESSOR_TYPES),
    "precision": partial(settings.one_of, allowed=settings.PRECISIONS),
}
