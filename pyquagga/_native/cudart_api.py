"""The C interface of the CUDA runtime: types, constants and prototypes.

Only calls whose signature is the same in CUDA 12 and 13 are bound.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_float, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any

from pyquagga._native.ffi import Names


class ct_cuda_stream(c_void_p):
    """A ``cudaStream_t``. Until it is created, it is the default stream."""


class ct_cuda_event(c_void_p):
    """A ``cudaEvent_t``."""


class ct_cuda_graph(c_void_p):
    """A ``cudaGraph_t``: captured work."""


class ct_cuda_graph_exec(c_void_p):
    """A ``cudaGraphExec_t``: a graph that is ready to launch."""


class ct_cuda_ipc_mem_handle(ctypes.Structure):
    """A ``cudaIpcMemHandle_t``. Send ``bytes(handle)`` and rebuild it with ``from_buffer_copy``."""

    _fields_ = (("reserved", ctypes.c_char * 64),)


class RawPointerAttributes(ctypes.Structure):
    """CUDA 13's ``cudaPointerAttributes``. CUDA 12's is the same without ``reserved``."""

    _fields_ = (
        ("type", c_int),
        ("device", c_int),
        ("devicePointer", c_void_p),
        ("hostPointer", c_void_p),
        ("reserved", ctypes.c_long * 8),
    )


StreamCallback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)

INITIALIZATION_ERROR = 3
INSUFFICIENT_DRIVER = 35
NO_DEVICE = 100
NOT_READY = 600

COPY_KINDS = Names(
    "kind of copy",
    {"host_to_host": 0, "host_to_device": 1, "device_to_host": 2, "device_to_device": 3, "default": 4},
)
MEMORY_TYPES = Names("memory type", {"unregistered": 0, "host": 1, "device": 2, "managed": 3})
CAPTURE_MODES = Names("capture mode", {"global": 0, "thread_local": 1, "relaxed": 2})
STREAM_FLAGS = Names("stream flag", {"default": 0, "non_blocking": 1})
EVENT_FLAGS = Names("event flag", {"default": 0, "blocking_sync": 1, "disable_timing": 2, "interprocess": 4})
IPC_FLAGS = Names("IPC flag", {"lazy_enable_peer_access": 1})
DEVICE_FLAGS = Names(
    "device flag",
    {
        "default": 0,
        "schedule_auto": 0,
        "schedule_spin": 1,
        "schedule_yield": 2,
        "schedule_blocking_sync": 4,
        "map_host": 8,
        "lmem_resize_to_max": 16,
    },
)
DEVICE_ATTRIBUTES = Names(
    "device attribute",
    {
        "max_threads_per_block": 1,
        "max_shared_memory_per_block": 8,
        "warp_size": 10,
        "multiprocessor_count": 16,
        "pci_bus_id": 33,
        "pci_device_id": 34,
        "l2_cache_size": 38,
        "max_threads_per_multiprocessor": 39,
        "pci_domain_id": 50,
        "compute_capability_major": 75,
        "compute_capability_minor": 76,
        "max_shared_memory_per_multiprocessor": 81,
        "cooperative_launch": 95,
        "max_shared_memory_per_block_optin": 97,
        "cluster_launch": 120,
    },
)

_int_p = POINTER(c_int)
_void_pp = POINTER(c_void_p)
_copy = [c_void_p, c_void_p, c_size_t, c_int]
_copy_2d = [c_void_p, c_size_t, c_void_p, c_size_t, c_size_t, c_size_t, c_int]
_copy_peer = [c_void_p, c_int, c_void_p, c_int, c_size_t]

RETURNING_TEXT = ("cudaGetErrorName", "cudaGetErrorString")
INERT = (*RETURNING_TEXT, "cudaDriverGetVersion", "cudaRuntimeGetVersion")
PROTOTYPES: dict[str, list[Any]] = {
    "cudaGetErrorName": [c_int],
    "cudaGetErrorString": [c_int],
    "cudaGetLastError": [],
    "cudaDriverGetVersion": [_int_p],
    "cudaRuntimeGetVersion": [_int_p],
    "cudaGetDeviceCount": [_int_p],
    "cudaGetDevice": [_int_p],
    "cudaSetDevice": [c_int],
    "cudaSetDeviceFlags": [c_uint],
    "cudaDeviceGetAttribute": [_int_p, c_int, c_int],
    "cudaDeviceSynchronize": [],
    "cudaDeviceReset": [],
    "cudaDeviceCanAccessPeer": [_int_p, c_int, c_int],
    "cudaDeviceEnablePeerAccess": [c_int, c_uint],
    "cudaMemGetInfo": [POINTER(c_size_t), POINTER(c_size_t)],
    "cudaMalloc": [_void_pp, c_size_t],
    "cudaMallocHost": [_void_pp, c_size_t],
    "cudaFree": [c_void_p],
    "cudaFreeHost": [c_void_p],
    "cudaMemcpy": _copy,
    "cudaMemcpyAsync": [*_copy, c_void_p],
    "cudaMemcpy2D": _copy_2d,
    "cudaMemcpy2DAsync": [*_copy_2d, c_void_p],
    "cudaMemcpyPeer": _copy_peer,
    "cudaMemcpyPeerAsync": [*_copy_peer, c_void_p],
    "cudaMemsetAsync": [c_void_p, c_int, c_size_t, c_void_p],
    "cudaPointerGetAttributes": [POINTER(RawPointerAttributes), c_void_p],
    "cudaIpcGetMemHandle": [POINTER(ct_cuda_ipc_mem_handle), c_void_p],
    "cudaIpcOpenMemHandle": [_void_pp, ct_cuda_ipc_mem_handle, c_uint],
    "cudaIpcCloseMemHandle": [c_void_p],
    "cudaStreamCreate": [_void_pp],
    "cudaStreamCreateWithFlags": [_void_pp, c_uint],
    "cudaStreamDestroy": [c_void_p],
    "cudaStreamSynchronize": [c_void_p],
    "cudaStreamQuery": [c_void_p],
    "cudaStreamWaitEvent": [c_void_p, c_void_p, c_uint],
    "cudaStreamAddCallback": [c_void_p, StreamCallback, c_void_p, c_uint],
    "cudaEventCreate": [_void_pp],
    "cudaEventCreateWithFlags": [_void_pp, c_uint],
    "cudaEventDestroy": [c_void_p],
    "cudaEventRecord": [c_void_p, c_void_p],
    "cudaEventQuery": [c_void_p],
    "cudaEventSynchronize": [c_void_p],
    "cudaEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "cudaStreamBeginCapture": [c_void_p, c_int],
    "cudaStreamEndCapture": [c_void_p, _void_pp],
    "cudaStreamIsCapturing": [c_void_p, _int_p],
    "cudaGraphInstantiateWithFlags": [_void_pp, c_void_p, c_ulonglong],
    "cudaGraphLaunch": [c_void_p, c_void_p],
    "cudaGraphDestroy": [c_void_p],
    "cudaGraphExecDestroy": [c_void_p],
}
