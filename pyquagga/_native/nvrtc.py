"""NVRTC, which compiles CUDA C++ without a GPU or a toolkit. These calls are the same in CUDA 12 and 13."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from pyquagga._native import libraries
from pyquagga._native.ffi import StatusError

_PROTOTYPES: dict[str, list[Any]] = {
    "nvrtcGetErrorString": [c_int],
    "nvrtcVersion": [POINTER(c_int), POINTER(c_int)],
    "nvrtcGetNumSupportedArchs": [POINTER(c_int)],
    "nvrtcGetSupportedArchs": [POINTER(c_int)],
    "nvrtcCreateProgram": [POINTER(c_void_p), c_char_p, c_char_p, c_int, c_void_p, c_void_p],
    "nvrtcDestroyProgram": [POINTER(c_void_p)],
    "nvrtcCompileProgram": [c_void_p, c_int, POINTER(c_char_p)],
    "nvrtcGetProgramLogSize": [c_void_p, POINTER(c_size_t)],
    "nvrtcGetProgramLog": [c_void_p, c_char_p],
    "nvrtcGetCUBINSize": [c_void_p, POINTER(c_size_t)],
    "nvrtcGetCUBIN": [c_void_p, c_char_p],
    "nvrtcGetPTXSize": [c_void_p, POINTER(c_size_t)],
    "nvrtcGetPTX": [c_void_p, c_char_p],
}
_api = libraries.Binding(
    "nvrtc", _PROTOTYPES, libraries.LibraryError, ["nvrtcGetErrorString"], inert=_PROTOTYPES
)


class NvrtcError(StatusError):
    """A failed call of NVRTC. After a failed compilation, the message has the compiler's log."""


@functools.cache
def version() -> tuple[int, int]:
    """Such as (12, 9). Without the library it raises LibraryError."""
    major, minor = c_int(), c_int()
    _check(_api.nvrtcVersion(major, minor))
    return major.value, minor.value


@functools.cache
def architectures() -> list[int]:
    """Those that it can compile for, such as 90."""
    count = c_int()
    _check(_api.nvrtcGetNumSupportedArchs(count))
    known = (c_int * count.value)()
    _check(_api.nvrtcGetSupportedArchs(known))
    return list(known)


def compile_source(source: str, architecture: int, options: Sequence[bytes]) -> bytes:
    """A cubin or, for a GPU newer than the compiler, PTX for the driver to finish."""
    is_known = architecture in architectures()
    oldest_enough = max(each for each in architectures() if each <= architecture)
    flags = [f"--gpu-architecture={'sm' if is_known else 'compute'}_{oldest_enough}".encode(), *options]
    program = c_void_p()
    _check(_api.nvrtcCreateProgram(program, source.encode(), b"generated.cu", 0, None, None))
    try:
        status = _api.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags))
        if status:
            log = _result(program, _api.nvrtcGetProgramLogSize, _api.nvrtcGetProgramLog)
            _check(status, "\n" + log.rstrip(b"\0").decode(errors="replace"))
        if is_known:
            return _result(program, _api.nvrtcGetCUBINSize, _api.nvrtcGetCUBIN)
        return _result(program, _api.nvrtcGetPTXSize, _api.nvrtcGetPTX)
    finally:
        _check(_api.nvrtcDestroyProgram(program))


def _result(program: c_void_p, get_size: Any, get: Any) -> bytes:
    size = c_size_t()
    _check(get_size(program, size))
    buffer = ctypes.create_string_buffer(size.value)
    _check(get(program, buffer))
    return buffer.raw


def _check(status: int, details: str = "") -> None:
    if status:
        raise NvrtcError(status, _api.nvrtcGetErrorString(status).decode() + details)
