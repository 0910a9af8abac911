"""Checked access to the settings that users assign on the package."""

import sys
from typing import Any

PROCESSOR_TYPES = ("gpu", "cpu")
PRECISIONS = ("fp32", "tf32", "mixed")


def _read(name: str) -> Any:
    return getattr(sys.modules["pyquagga"], name)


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
