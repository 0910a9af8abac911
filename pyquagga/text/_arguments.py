"""Checking the lists that a model's methods are given."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from pyquagga.text._flags import STRING


def listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, not {reprlib.repr(values)}; put a single one in brackets")
    return list(values)


def strings(name: str, values: Any) -> list[str]:
    return [
        value if isinstance(value, str) else STRING.check(f"{name}[{i}]", value)
        for i, value in enumerate(listed(name, values))
    ]
