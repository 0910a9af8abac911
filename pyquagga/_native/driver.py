"""The few calls of CUDA's driver that load compiled code and launch it, in the thread's current context."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import Any

from pyquagga._native import libraries
from pyquagga._native.ffi import Pointer, StatusError

_MAX_DYNAMIC_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_LARGE_CLUSTERS_ALLOWED = 14  # CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
# The function, three sizes each of the grid and the block, shared bytes, the stream and the parameters.
_LAUNCH: list[Any] = [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p)]
_PROTOTYPES: dict[str, list[Any]] = {
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [*_LAUNCH, c_void_p],
    "cuLaunchCooperativeKernel": _LAUNCH,
}
_api = libraries.Binding("cuda", _PROTOTYPES, libraries.LibraryError)


class DriverError(StatusError):
    """A failed call of CUDA's driver."""


def load_module(image: bytes) -> c_void_p:
    """From a cubin or PTX. It stays loaded, since any recorded graph may hold its kernels."""
    module = c_void_p()
    _check(_api.cuModuleLoadData(module, image))
    return module


def get_function(module: c_void_p, name: str) -> c_void_p:
    function = c_void_p()
    _check(_api.cuModuleGetFunction(function, module, name.encode()))
    return function


def launch(
    function: c_void_p,
    grid: tuple[int, int],
    threads: int,
    stream: Pointer,
    *parameters: Any,
    shared_bytes: int = 0,
    cooperative: bool = False,
    in_clusters: bool = False,
) -> None:
    """Each of `parameters` is a ctypes object with the bytes of one of the kernel's.

    One that runs `in_clusters` was compiled with their size.
    """
    addresses = (c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    if shared_bytes:
        _check(_api.cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes))
    if in_clusters:
        _check(_api.cuFuncSetAttribute(function, _LARGE_CLUSTERS_ALLOWED, 1))
    arguments = (function, *grid, 1, threads, 1, 1, shared_bytes, stream, addresses)
    _check(
        _api.cuLaunchCooperativeKernel(*arguments) if cooperative else _api.cuLaunchKernel(*arguments, None)
    )


def _check(status: int) -> None:
    if status:
        text = c_char_p()
        _api.cuGetErrorString(status, text)
        raise DriverError(
            status, f"CUDA's driver failed with status {status}: {(text.value or b'').decode()}"
        )
