"""What the ctypes bindings share: their error type, named constants and checked integers."""

from __future__ import annotations

from typing import Any, TypeAlias

__all__ = ["Names", "Pointer", "StatusError", "check_ints", "check_size"]

Pointer: TypeAlias = Any
"""An address: an int, None, or any ctypes pointer, array or ``byref``. ctypes checks it."""


class StatusError(RuntimeError):
    """A failed call into a C library. ``status`` is the library's own code."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)  # Both, so that the error can be sent between processes.
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


class Names(dict[str, int]):
    """The values of a C enum by name. Looking up an unknown name raises ValueError."""

    def __init__(self, what: str, values: dict[str, int]) -> None:
        super().__init__(values)
        self._what = what

    def __missing__(self, name: object) -> int:
        raise ValueError(f"unknown {self._what} {name!r}; choose from {', '.join(map(repr, self))}")

    def name_of(self, value: int) -> str:
        return next(name for name, known in self.items() if known == value)


def check_ints(*values: int) -> None:
    """Refuse what does not fit a C int, which ctypes would wrap in silence."""
    if max(values) >= 2**31 or min(values) < -(2**31):
        raise OverflowError(f"{max(values, key=abs)} does not fit the 32-bit int that this call takes")


def check_size(nbytes: int) -> int:
    """Return a count of bytes, refusing what does not fit a size_t."""
    if not 0 <= nbytes < 2**64:
        raise OverflowError(f"a size in bytes must be between 0 and 2**64 - 1, got {nbytes}")
    return nbytes
