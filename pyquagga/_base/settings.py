"""Checked access to the settings that users assign on the package."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

PROCESSOR_TYPES = ("gpu", "cpu")
PRECISIONS = ("fp32", "tf32", "mixed")

_overrides: ContextVar[Mapping[str, Any]] = ContextVar("overrides", default=MappingProxyType({}))


def _read(name: str) -> Any:
    overrides = _overrides.get()
    return overrides[name] if name in overrides else getattr(sys.modules["pyquagga"], name)


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Other settings for the calling thread, meanwhile."""
    token = _overrides.set({**_overrides.get(), **settings})
    try:
        yield
    finally:
        _overrides.reset(token)


def one_of(name: str, value: object, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def processor_type() -> str:
    return one_of("pyquagga.processor_type", _read("processor_type"), PROCESSOR_TYPES)


def precision() -> str:
    return one_of("pyquagga.precision", _read("precision"), PRECISIONS)


def dtype() -> Any:
    return _read("dtype")


def replay() -> bool:
    return bool(_read("replay"))
