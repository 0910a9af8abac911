"""Recording calls into the C libraries, to make them again on other memory.

Working out a call's arguments takes Python several times as long as making it. A CUDA graph would spare that
too, but it is bound to its addresses.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyquagga._native.ffi import StatusError

__all__ = ["Recording", "note_call", "recorded_calls"]

_Call = tuple[Any, Sequence[Any]]  # a ctypes function, and its arguments


class _Thread(threading.local):
    calls: list[_Call] | None = None


_thread = _Thread()


def note_call(status: Any, function: Any, arguments: Sequence[Any]) -> Any:
    """The ``errcheck`` of a ctypes function that can be recorded."""
    if _thread.calls is not None and not status:
        _thread.calls.append((function, arguments))
    return status


@contextmanager
def recorded_calls() -> Iterator[list[_Call]]:
    """Gathers the calls that succeed on this thread."""
    _thread.calls = []
    try:
        yield _thread.calls
    finally:
        _thread.calls = None


class Recording:
    """Calls whose addresses are relocated: each follows the first of the `regions` in which it lay.

    An address is an int that is passed as ``void*``, or such a member of a structure. A handle is a ctypes
    object, and stays as it is.
    """

    def __init__(self, calls: Sequence[_Call], regions: Sequence[range]) -> None:
        pointers: list[ctypes.c_void_p] = []
        self._calls = [
            (function, [_own(*each, pointers) for each in zip(arguments, function.argtypes, strict=True)])
            for function, arguments in calls
        ]
        self._relocations = [(each, *_place(each.value, regions)) for each in pointers if each.value]

    def __call__(self, addresses: Sequence[int]) -> None:
        """`addresses` are where the regions now start."""
        for pointer, region, offset in self._relocations:
            pointer.value = addresses[region] + offset
        for function, arguments in self._calls:
            if status := function(*arguments):
                raise StatusError(status, f"{function.__name__} failed with the status {status}")


def _own(argument: Any, declared: type, pointers: list[ctypes.c_void_p]) -> Any:
    """The argument, in a copy if it holds addresses. Those are added to `pointers`."""
    if isinstance(argument, int) and declared is ctypes.c_void_p:
        pointers.append(ctypes.c_void_p(argument))
        return pointers[-1]
    if isinstance(argument, (ctypes.Structure, ctypes.Array)):
        kind: Any = type(argument)
        argument = kind.from_buffer_copy(argument)
        pointers += [ctypes.c_void_p.from_buffer(argument, at) for at in _pointer_offsets(kind)]
    return argument


@functools.cache
def _pointer_offsets(kind: Any) -> list[int]:
    if issubclass(kind, ctypes.Structure):
        members = [(getattr(kind, name).offset, member) for name, member, *_ in kind._fields_]
    elif issubclass(kind, ctypes.Array):
        members = [(i * ctypes.sizeof(kind._type_), kind._type_) for i in range(kind._length_)]
    else:
        return [0] if kind is ctypes.c_void_p else []
    return [start + offset for start, member in members for offset in _pointer_offsets(member)]


def _place(address: int, regions: Sequence[range]) -> tuple[int, int]:
    for number, region in enumerate(regions):
        if address in region:
            return number, address - region.start
    raise ValueError(f"a recorded call has the address {address:#x}, which lies in none of its regions")
