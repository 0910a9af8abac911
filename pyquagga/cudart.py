"""The CUDA runtime through ctypes, for CUDA 12 and 13. Usable without the rest of the package.

Arguments come in C's order. Handles are created in place, queries return their answer, kinds and flags
are strings, and a failure raises `CudaError`. A pointer is an int, None or any ctypes pointer::

    stream = cudart.ct_cuda_stream()
    cudart.cuda_stream_create(stream)
    memory = cudart.cuda_malloc(array.nbytes)
    cudart.cuda_memcpy_async(memory, array.ctypes.data, array.nbytes, "host_to_device", stream)
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any, NamedTuple, TypeAlias

from pyquagga._native import cudart_api as _c
from pyquagga._native import libraries as _libraries
from pyquagga._native.cudart_api import (
    ct_cuda_event,
    ct_cuda_graph,
    ct_cuda_graph_exec,
    ct_cuda_ipc_mem_handle,
    ct_cuda_stream,
)
from pyquagga._native.ffi import Names, Pointer, StatusError, check_ints, check_size

__all__ = [
    "CudaError",
    "PointerAttributes",
    "check_cuda_status",
    "ct_cuda_event",
    "ct_cuda_graph",
    "ct_cuda_graph_exec",
    "ct_cuda_ipc_mem_handle",
    "ct_cuda_stream",
    "cuda_device_can_access_peer",
    "cuda_device_enable_peer_access",
    "cuda_device_get_attribute",
    "cuda_device_reset",
    "cuda_device_synchronize",
    "cuda_driver_get_version",
    "cuda_event_create",
    "cuda_event_create_with_flags",
    "cuda_event_destroy",
    "cuda_event_elapsed_time",
    "cuda_event_query",
    "cuda_event_record",
    "cuda_event_synchronize",
    "cuda_free",
    "cuda_free_host",
    "cuda_get_device",
    "cuda_get_device_count",
    "cuda_get_error_string",
    "cuda_get_last_error",
    "cuda_graph_destroy",
    "cuda_graph_exec_destroy",
    "cuda_graph_instantiate",
    "cuda_graph_launch",
    "cuda_ipc_close_mem_handle",
    "cuda_ipc_get_mem_handle",
    "cuda_ipc_open_mem_handle",
    "cuda_malloc",
    "cuda_malloc_host",
    "cuda_mem_get_info",
    "cuda_memcpy",
    "cuda_memcpy2d",
    "cuda_memcpy2d_async",
    "cuda_memcpy_async",
    "cuda_memcpy_peer",
    "cuda_memcpy_peer_async",
    "cuda_memset_async",
    "cuda_pointer_get_attributes",
    "cuda_runtime_get_version",
    "cuda_set_device",
    "cuda_set_device_flags",
    "cuda_stream_add_callback",
    "cuda_stream_begin_capture",
    "cuda_stream_create",
    "cuda_stream_create_with_flags",
    "cuda_stream_destroy",
    "cuda_stream_end_capture",
    "cuda_stream_is_capturing",
    "cuda_stream_query",
    "cuda_stream_synchronize",
    "cuda_stream_wait_event",
    "device",
]

_Stream: TypeAlias = c_void_p | int | None
_Flags: TypeAlias = str | Iterable[str]


class CudaError(StatusError):
    """A call to the CUDA runtime failed, or could not be made.

    `status` is the ``cudaError_t``, and the `message` gives its name and any remedy.
    """


class PointerAttributes(NamedTuple):
    """Where an address lies.

    Args:
        type: 'unregistered', 'host', 'device' or 'managed'.
        device: The GPU that it belongs to.
        device_pointer, host_pointer: Its address from each side, or None if that side cannot reach it.
    """

    type: str
    device: int
    device_pointer: int | None
    host_pointer: int | None


_api = _libraries.Binding(
    "cudart",
    _c.PROTOTYPES,
    functools.partial(CudaError, _c.INITIALIZATION_ERROR),
    _c.RETURNING_TEXT,
    _c.INERT,
)


# Errors and versions


def check_cuda_status(status: int) -> None:
    """Raise `CudaError` unless the status is 0."""
    if status:
        # The runtime keeps the error, and the next library to look (PyTorch, say) would take it for its own.
        _api.cudaGetLastError()
        name = _api.cudaGetErrorName(status).decode()
        raise CudaError(status, f"{cuda_get_error_string(status)} ({name}, status {status}){_advice(status)}")


def _advice(status: int) -> str:
    if status == _c.INSUFFICIENT_DRIVER:
        missing = _libraries.driver_version() is None
        return "; no NVIDIA driver is installed" if missing else "; update the NVIDIA driver"
    if status == _c.INITIALIZATION_ERROR:  # All that CUDA says when another library started it before a fork.
        return "; if this process was started by fork, use spawn instead"
    return ""


def cuda_get_last_error() -> int:
    """Return the runtime's last status, and clear it."""
    return int(_api.cudaGetLastError())


def cuda_get_error_string(status: int) -> str:
    """Return the runtime's description of a `status`."""
    return str(_api.cudaGetErrorString(status).decode())


def cuda_driver_get_version() -> int:
    """Return the newest CUDA that the driver supports (12040 is 12.4), or 0 without a driver."""
    return _ask(_api.cudaDriverGetVersion)


def cuda_runtime_get_version() -> int:
    """Return the version of the loaded runtime (12040 is 12.4)."""
    return _ask(_api.cudaRuntimeGetVersion)


# Devices


def cuda_get_device_count() -> int:
    """Return the number of visible GPUs."""
    return _ask(_api.cudaGetDeviceCount)


def cuda_get_device() -> int:
    """Return the number of the calling thread's current GPU."""
    current = c_int()
    check_cuda_status(_api.cudaGetDevice(current))
    return current.value


def cuda_set_device(device: int) -> None:
    """Make GPU number `device` the calling thread's current one."""
    check_ints(device)
    check_cuda_status(_api.cudaSetDevice(device))


class device:
    """``with device(device_id):`` makes that GPU current for the block. None leaves the current one alone."""

    __slots__ = ("_previous", "_wanted")

    def __init__(self, device_id: int | None) -> None:
        self._wanted = device_id
        self._previous: int | None = None

    def __enter__(self) -> None:
        if self._wanted is not None and (current := cuda_get_device()) != self._wanted:
            cuda_set_device(self._wanted)
            self._previous = current

    def __exit__(self, *exception: object) -> None:
        if self._previous is not None:
            previous, self._previous = self._previous, None
            cuda_set_device(previous)


def cuda_set_device_flags(flags: _Flags) -> None:
    """Set the current GPU's `flags`: one name, such as 'schedule_blocking_sync', or several."""
    check_cuda_status(_api.cudaSetDeviceFlags(_bits(_c.DEVICE_FLAGS, flags)))


def cuda_device_get_attribute(attribute: str, device: int) -> int:
    """Return an `attribute` of GPU `device`, such as 'multiprocessor_count' or 'warp_size'."""
    code = _c.DEVICE_ATTRIBUTES[attribute]
    return _ask(_api.cudaDeviceGetAttribute, code, device)


def cuda_device_synchronize() -> None:
    """Wait until all the work queued on the current GPU is done."""
    check_cuda_status(_api.cudaDeviceSynchronize())


def cuda_device_reset() -> None:
    """Destroy all that this process holds on the current GPU, other libraries' memory included."""
    check_cuda_status(_api.cudaDeviceReset())


def cuda_device_can_access_peer(device: int, peer_device: int) -> bool:
    """Tell whether GPU `device` can reach the memory of GPU `peer_device` directly."""
    return bool(_ask(_api.cudaDeviceCanAccessPeer, device, peer_device))


def cuda_device_enable_peer_access(peer_device: int, flags: int = 0) -> None:
    """Let the current GPU reach the memory of GPU `peer_device`. `flags` must be 0."""
    check_cuda_status(_api.cudaDeviceEnablePeerAccess(peer_device, flags))


# Memory


def cuda_mem_get_info() -> tuple[int, int]:
    """Return the free and the total bytes of the current GPU."""
    free, total = c_size_t(), c_size_t()
    check_cuda_status(_api.cudaMemGetInfo(free, total))
    return free.value, total.value


def cuda_malloc(size: int, ctype: type[Any] | None = None) -> Pointer:
    """Allocate ``size`` bytes on the current GPU. Return a ``c_void_p``, or a ``POINTER(ctype)``."""
    return _new_pointer(_api.cudaMalloc, ctype, check_size(size))


def cuda_malloc_host(size: int, ctype: type[Any] | None = None) -> Pointer:
    """Allocate ``size`` bytes of pinned host memory. Return a ``c_void_p``, or a ``POINTER(ctype)``."""
    return _new_pointer(_api.cudaMallocHost, ctype, check_size(size))


def cuda_free(pointer: Pointer) -> None:
    """Free the `pointer` that `cuda_malloc` returned."""
    check_cuda_status(_api.cudaFree(pointer))


def cuda_free_host(pointer: Pointer) -> None:
    """Free the `pointer` that `cuda_malloc_host` returned."""
    check_cuda_status(_api.cudaFreeHost(pointer))


def cuda_memcpy(dst: Pointer, src: Pointer, count: int, kind: str = "default") -> None:
    """Copy `count` bytes from `src` to `dst`. `kind` is 'host_to_device' or the like; 'default' infers it."""
    check_cuda_status(_api.cudaMemcpy(dst, src, check_size(count), _c.COPY_KINDS[kind]))


def cuda_memcpy_async(
    dst: Pointer, src: Pointer, count: int, kind: str = "default", stream: _Stream = None
) -> None:
    """Queue on `stream` a copy of `count` bytes from `src` to `dst`. `kind` is as in `cuda_memcpy`."""
    check_cuda_status(_api.cudaMemcpyAsync(dst, src, check_size(count), _c.COPY_KINDS[kind], stream))


def cuda_memcpy2d(
    dst: Pointer, dpitch: int, src: Pointer, spitch: int, width: int, height: int, kind: str = "default"
) -> None:
    """Copy rows of bytes between two pitched arrays.

    Args:
        dst, dpitch: The destination, and the bytes from one of its rows to the next.
        src, spitch: The same for the source.
        width, height: The bytes in a row, and the number of rows.
        kind: 'host_to_device' or the like; 'default' infers it.
    """
    check_cuda_status(_api.cudaMemcpy2D(dst, dpitch, src, spitch, width, height, _c.COPY_KINDS[kind]))


def cuda_memcpy2d_async(
    dst: Pointer,
    dpitch: int,
    src: Pointer,
    spitch: int,
    width: int,
    height: int,
    kind: str = "default",
    stream: _Stream = None,
) -> None:
    """Queue a copy of rows of bytes between two pitched arrays.

    Args:
        dst, dpitch: The destination, and the bytes from one of its rows to the next.
        src, spitch: The same for the source.
        width, height: The bytes in a row, and the number of rows.
        kind: 'host_to_device' or the like; 'default' infers it.
        stream: The stream; None is the default one.
    """
    code = _c.COPY_KINDS[kind]
    check_cuda_status(_api.cudaMemcpy2DAsync(dst, dpitch, src, spitch, width, height, code, stream))


def cuda_memcpy_peer(dst: Pointer, dst_device: int, src: Pointer, src_device: int, count: int) -> None:
    """Copy `count` bytes from `src` on GPU `src_device` to `dst` on GPU `dst_device`."""
    check_cuda_status(_api.cudaMemcpyPeer(dst, dst_device, src, src_device, check_size(count)))


def cuda_memcpy_peer_async(
    dst: Pointer, dst_device: int, src: Pointer, src_device: int, count: int, stream: _Stream = None
) -> None:
    """Queue on `stream` a copy of `count` bytes from `src` on `src_device` to `dst` on `dst_device`."""
    check_cuda_status(_api.cudaMemcpyPeerAsync(dst, dst_device, src, src_device, check_size(count), stream))


def cuda_memset_async(pointer: Pointer, value: int, count: int, stream: _Stream = None) -> None:
    """Queue on `stream` the setting of `count` bytes from `pointer` to `value`."""
    check_cuda_status(_api.cudaMemsetAsync(pointer, value, check_size(count), stream))


def cuda_pointer_get_attributes(pointer: Pointer) -> PointerAttributes:
    """Return where `pointer` lies: on which GPU, or on the host."""
    raw = _c.RawPointerAttributes()
    check_cuda_status(_api.cudaPointerGetAttributes(raw, pointer))
    return PointerAttributes(
        _c.MEMORY_TYPES.name_of(raw.type), raw.device, raw.devicePointer, raw.hostPointer
    )


def cuda_ipc_get_mem_handle(handle: ct_cuda_ipc_mem_handle, pointer: Pointer) -> None:
    """Fill ``handle`` so that another process can open the allocation that starts at ``pointer``."""
    check_cuda_status(_api.cudaIpcGetMemHandle(handle, pointer))


def cuda_ipc_open_mem_handle(
    handle: ct_cuda_ipc_mem_handle, flags: _Flags = "lazy_enable_peer_access", ctype: type[Any] | None = None
) -> Pointer:
    """Map another process's allocation, and return its address.

    Args:
        handle: What `cuda_ipc_get_mem_handle` filled in that process.
        flags: 'lazy_enable_peer_access' is the only one.
        ctype: The result is a ``POINTER(ctype)``, or without one a ``c_void_p``.
    """
    return _new_pointer(_api.cudaIpcOpenMemHandle, ctype, handle, _bits(_c.IPC_FLAGS, flags))


def cuda_ipc_close_mem_handle(pointer: Pointer) -> None:
    """Unmap the `pointer` that `cuda_ipc_open_mem_handle` returned."""
    check_cuda_status(_api.cudaIpcCloseMemHandle(pointer))


# Streams


def cuda_stream_create(stream: ct_cuda_stream) -> None:
    """Create a stream on the current GPU, in the handle `stream`."""
    check_cuda_status(_api.cudaStreamCreate(stream))


def cuda_stream_create_with_flags(stream: ct_cuda_stream, flags: _Flags) -> None:
    """Create `stream`. Its `flags` are 'default', or 'non_blocking': not ordered with the default stream."""
    check_cuda_status(_api.cudaStreamCreateWithFlags(stream, _bits(_c.STREAM_FLAGS, flags)))


def cuda_stream_destroy(stream: _Stream) -> None:
    """Destroy `stream`, once its queued work is done. This does not wait."""
    check_cuda_status(_api.cudaStreamDestroy(stream))


def cuda_stream_synchronize(stream: _Stream) -> None:
    """Wait until the work queued on `stream` is done."""
    check_cuda_status(_api.cudaStreamSynchronize(stream))


def cuda_stream_query(stream: _Stream) -> bool:
    """Tell whether all the work given to the stream is done."""
    return _is_ready(_api.cudaStreamQuery(stream))


def cuda_stream_wait_event(stream: _Stream, event: ct_cuda_event, flags: int = 0) -> None:
    """Make later work on `stream` follow the latest recording of `event`. `flags` is normally 0."""
    check_cuda_status(_api.cudaStreamWaitEvent(stream, event, flags))


def cuda_stream_add_callback(
    stream: _Stream, callback: Callable[[Any, int, Any], object], user_data: object = None, flags: int = 0
) -> None:
    """Call ``callback(stream, status, user_data)`` on a driver thread after the stream's earlier work.

    The callback must not call CUDA. It needs the GIL, so it deadlocks with an extension that waits for
    the device while holding that; polling an event has no such danger.

    `flags` must be 0.
    """
    ticket = next(_tickets)
    _callbacks[ticket] = (callback, user_data)
    try:
        check_cuda_status(_api.cudaStreamAddCallback(stream, _dispatcher, ticket, flags))
    except Exception:
        del _callbacks[ticket]
        raise


def _run_callback(stream: int | None, status: int, ticket: int) -> None:
    callback, user_data = _callbacks.pop(ticket)
    callback(ct_cuda_stream(stream), status, user_data)


# One C function serves every callback, because a ctypes thunk cannot safely free itself while it runs.
_dispatcher = _c.StreamCallback(_run_callback)
_callbacks: dict[int, tuple[Callable[[Any, int, Any], object], object]] = {}
_tickets = itertools.count(1)


# Events


def cuda_event_create(event: ct_cuda_event) -> None:
    """Create an event on the current GPU, in the handle `event`."""
    check_cuda_status(_api.cudaEventCreate(event))


def cuda_event_create_with_flags(event: ct_cuda_event, flags: _Flags) -> None:
    """Create `event`, with `flags` from 'default', 'blocking_sync', 'disable_timing' and 'interprocess'."""
    check_cuda_status(_api.cudaEventCreateWithFlags(event, _bits(_c.EVENT_FLAGS, flags)))


def cuda_event_destroy(event: ct_cuda_event) -> None:
    """Destroy `event`."""
    check_cuda_status(_api.cudaEventDestroy(event))


def cuda_event_record(event: ct_cuda_event, stream: _Stream = None) -> None:
    """Make `event` stand for the work now queued on `stream`."""
    check_cuda_status(_api.cudaEventRecord(event, stream))


def cuda_event_query(event: ct_cuda_event) -> bool:
    """Tell whether the work before the event's latest recording is done."""
    return _is_ready(_api.cudaEventQuery(event))


def cuda_event_synchronize(event: ct_cuda_event) -> None:
    """Wait until the work before the latest recording of `event` is done."""
    check_cuda_status(_api.cudaEventSynchronize(event))


def cuda_event_elapsed_time(start: ct_cuda_event, end: ct_cuda_event) -> float:
    """Return the milliseconds from the event `start` to the event `end`. Both must have happened."""
    milliseconds = ctypes.c_float()
    check_cuda_status(_api.cudaEventElapsedTime(milliseconds, start, end))
    return milliseconds.value


# Graphs


def cuda_stream_begin_capture(stream: _Stream, mode: str = "thread_local") -> None:
    """Record the stream's work instead of running it. The mode is 'thread_local', 'global' or 'relaxed'."""
    check_cuda_status(_api.cudaStreamBeginCapture(stream, _c.CAPTURE_MODES[mode]))


def cuda_stream_end_capture(stream: _Stream, graph: ct_cuda_graph) -> None:
    """End the capture on `stream`, and put what it recorded in the handle `graph`."""
    check_cuda_status(_api.cudaStreamEndCapture(stream, graph))


def cuda_stream_is_capturing(stream: _Stream) -> bool:
    """Tell whether `stream` has a capture open, even one that an error has spoiled, which must be ended."""
    state = c_int()
    check_cuda_status(_api.cudaStreamIsCapturing(stream, state))
    return state.value != 0


def cuda_graph_instantiate(graph_exec: ct_cuda_graph_exec, graph: ct_cuda_graph) -> None:
    """Make `graph` ready to launch, in the handle `graph_exec`."""
    check_cuda_status(_api.cudaGraphInstantiateWithFlags(graph_exec, graph, 0))


def cuda_graph_launch(graph_exec: ct_cuda_graph_exec, stream: _Stream = None) -> None:
    """Queue the work of `graph_exec` on `stream`."""
    check_cuda_status(_api.cudaGraphLaunch(graph_exec, stream))


def cuda_graph_destroy(graph: ct_cuda_graph) -> None:
    """Destroy `graph`. What was instantiated from it stays usable."""
    check_cuda_status(_api.cudaGraphDestroy(graph))


def cuda_graph_exec_destroy(graph_exec: ct_cuda_graph_exec) -> None:
    """Destroy the instantiated graph `graph_exec`."""
    check_cuda_status(_api.cudaGraphExecDestroy(graph_exec))


def _ask(function: Callable[..., int], *arguments: object) -> int:
    """Call a function that answers through its first argument."""
    answer = c_int()
    check_cuda_status(function(answer, *arguments))
    return answer.value


def _new_pointer(function: Callable[..., int], ctype: type[Any] | None, *arguments: object) -> Pointer:
    pointer = c_void_p()
    check_cuda_status(function(pointer, *arguments))
    return pointer if ctype is None else ctypes.cast(pointer, ctypes.POINTER(ctype))


def _is_ready(status: int) -> bool:
    if status == _c.NOT_READY:
        _api.cudaGetLastError()
        return False
    check_cuda_status(status)
    return True


def _bits(names: Names, flags: _Flags) -> int:
    if isinstance(flags, str):
        return names[flags]
    return functools.reduce(operator.or_, (names[flag] for flag in flags), 0)
