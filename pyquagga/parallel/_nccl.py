"""The few calls of NCCL that adding up gradients takes."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from pyquagga import cudart
from pyquagga._native.ffi import StatusError
from pyquagga._native.libraries import LibraryError
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.cuda._stream import Stream

_SONAME = "libnccl.so.2"


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


# The result and the arguments. A communicator and a stream are opaque pointers.
PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "ncclGetUniqueId": (c_int, [POINTER(UniqueId)]),
    "ncclCommInitRank": (c_int, [POINTER(c_void_p), c_int, UniqueId, c_int]),
    "ncclAllReduce": (c_int, [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p]),
    "ncclCommGetAsyncError": (c_int, [c_void_p, POINTER(c_int)]),
    "ncclGetErrorString": (c_char_p, [c_int]),
}
DATA_TYPES = {"float": 7, "float64": 8, "bfloat16": 9}
SUM = 0
IN_PROGRESS = 7


@functools.cache
def load() -> ctypes.CDLL:
    """A copy that is loaded already, as PyTorch's may be, or a wheel's, or else the system's."""
    wheels = (Path(entry, "nvidia", "nccl", "lib", _SONAME).absolute() for entry in sys.path)
    paths = [*(str(path) for path in wheels if path.is_file()), _SONAME]
    refusals = ""
    for path, mode in [(_SONAME, os.RTLD_NOLOAD), *((path, ctypes.DEFAULT_MODE) for path in paths)]:
        try:
            library = ctypes.CDLL(path, mode)
        except OSError as error:
            refusals += f" ({error})" if os.path.isabs(path) else ""
            continue
        for name, (result, arguments) in PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
        return library
    raise LibraryError(f"{_SONAME} was not found{refusals}; run `pip install nvidia-nccl-cu12`")


def unique_id() -> bytes:
    """What one rank makes and all pass to `Communicator`, to find each other."""
    made = UniqueId()
    _call("ncclGetUniqueId", made)
    return bytes(made)  # Its field would be read as text, up to the first zero.


class Communicator:
    """Making it waits for every rank. It lasts as long as the process."""

    def __init__(self, gpu: int, name: bytes, rank: int, size: int) -> None:
        self._handle = c_void_p()
        with cudart.device(gpu):
            _call("ncclCommInitRank", self._handle, size, UniqueId.from_buffer_copy(name), rank)

    def add_up(self, stream: Stream, array: DeviceArray) -> None:
        """A primitive that replaces a contiguous array by its sum over the ranks."""
        kind = DATA_TYPES[array.dtype]
        _call(
            "ncclAllReduce", array.address, array.address, array.size, kind, SUM, self._handle, stream.handle
        )

    def check(self) -> None:
        """Raise if an operation has failed since it was queued, as when a link goes down."""
        status = c_int()
        _call("ncclCommGetAsyncError", self._handle, status)
        if status.value != IN_PROGRESS:
            _check("adding up gradients through NCCL", status.value)


def _call(name: str, *arguments: Any) -> None:
    _check(name, getattr(load(), name)(*arguments))


def _check(operation: str, status: int) -> None:
    if status:
        cause = load().ncclGetErrorString(status).decode(errors="replace")
        raise StatusError(status, f"{operation} failed: {cause}; NCCL_DEBUG=WARN makes it say more")
