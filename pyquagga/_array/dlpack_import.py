"""Matrices on the memory of other libraries' arrays."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from pyquagga import cudart
from pyquagga._base import dtypes, tracing
from pyquagga._base.host_arrays import refuse_masked
from pyquagga._base.layout import Layout
from pyquagga._native import dlpack, libraries
from pyquagga._native.dlpack import SharedArray
from pyquagga.context import Context, GpuContext
from pyquagga.cuda import _devices
from pyquagga.cuda._events import follow
from pyquagga.matrix._core.shape_element import ShapeElement
from pyquagga.matrix._core.storage import ImportedStorage
from pyquagga.matrix._core.view import MAX_AXES
from pyquagga.matrix._matrix import CpuMatrix, GpuMatrix, Matrix

_ALIGNMENT = 256  # Primitives judge an array's alignment by its offset, so a memory must start as ours do.


def from_dlpack(array: Any, /, *, copy: bool | None = None) -> Matrix:
    """A Matrix on the memory of any array that has ``__dlpack__``, on the array's own device.

    Work on it follows what the array's library has queued so far.

    If `copy` is true, the result has memory of its own.
    """
    if hasattr(array, "_matrix"):
        matrix: Matrix = array._matrix[...]
    elif not hasattr(array, "__dlpack__"):
        raise TypeError(
            f"{type(array).__name__} has no __dlpack__; Matrix.from_npa copies anything numpy takes"
        )
    else:
        refuse_masked(array)
        device_type, number = array.__dlpack_device__()
        if device_type in (dlpack.CPU, dlpack.CUDA_HOST):
            matrix = _zero_copy(CpuMatrix, 0, _take(array, None))
        elif device_type in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            context = _context_on(number)
            matrix = _zero_copy(GpuMatrix, context.device_id, _take(array, context.cuda_stream.value))
        else:
            raise BufferError(
                f"the array is on DLPack device type {device_type}, neither a CPU nor a CUDA GPU"
            )
    return matrix.copy() if copy else matrix


def from_cuda_array_interface(array: Any, /) -> Matrix:
    """A GpuMatrix on the memory of any array that has ``__cuda_array_interface__``, which it keeps alive."""
    if hasattr(array, "_matrix") and isinstance(array._matrix, GpuMatrix):
        return array._matrix[...]
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"{type(array).__name__} has no __cuda_array_interface__; is it on a GPU?")
    shared, stream = _described(interface, array), interface.get("stream")
    gpu = cudart.cuda_get_device()
    if 0 not in shared.shape:
        place = cudart.cuda_pointer_get_attributes(shared.address)
        if place.device_pointer != shared.address:
            raise BufferError(f"the array's address, {shared.address:#x}, is not one that a GPU can reach")
        gpu = place.device
    context = _context_on(gpu)
    with cudart.device(gpu):
        if stream is not None:
            follow(context.cuda_stream, cudart.ct_cuda_stream(stream), gpu)
        elif "stream" not in interface:  # as before version 3, so any stream may still be at work
            cudart.cuda_device_synchronize()
    return _zero_copy(GpuMatrix, context.device_id, shared)


def _take(array: Any, stream: int | None) -> SharedArray:
    try:
        capsule = array.__dlpack__(stream=stream, max_version=dlpack.VERSION)
    except TypeError:  # It predates versions.
        capsule = array.__dlpack__(stream=stream)
    return dlpack.unwrap(capsule)


def _described(interface: dict[str, Any], owner: object) -> SharedArray:
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype not in dtypes.NUMPY.values():
        raise BufferError(f"a Matrix cannot have dtype {dtype}; convert the array to float32, say, first")
    if interface.get("mask") is not None:
        raise BufferError("a Matrix cannot have a mask")
    strides = Layout.packed(shape).strides
    if interface.get("strides") is not None:
        if any(stride % dtype.itemsize for stride in interface["strides"]):
            raise BufferError(f"strides of {interface['strides']} bytes are not whole elements of {dtype}")
        strides = tuple(int(stride) // dtype.itemsize for stride in interface["strides"])
    address, read_only = interface["data"]
    return SharedArray(address or 0, dtypes.name_of(dtype), shape, strides, bool(read_only), owner)


def _context_on(gpu: int) -> GpuContext:
    GpuContext._resolve_device(None)  # Says why, if the GPU cannot be used.
    for device_id in range(_devices.count()):
        if _devices.gpu_of(device_id) == gpu:
            context = GpuContext.default(device_id)
            assert isinstance(context, GpuContext)
            return context
    raise BufferError(f"the array is on GPU {gpu}, which PYQUAGGA_DEVICES leaves out")


def _zero_copy(kind: type[Matrix], device_id: int, shared: SharedArray) -> Matrix:
    tracing.forbid_replay()
    layout, itemsize = Layout(0, shared.shape, shared.strides).tidied(), dtypes.ITEMSIZE[shared.dtype]
    if len(shared.shape) > MAX_AXES:
        raise BufferError(f"a matrix has at most {MAX_AXES} axes, and the array has {len(shared.shape)}")
    if not layout.size:
        return kind._allocate(shared.shape, shared.dtype, device_id)
    if shared.address % itemsize:
        raise BufferError(
            f"the array's address, {shared.address:#x}, is not a multiple of {itemsize}; copy it first"
        )
    start = (shared.address + layout.span().start * itemsize) // _ALIGNMENT * _ALIGNMENT
    offset = (shared.address - start) // itemsize
    size, context = offset + layout.span().stop, kind._context_kind._default(device_id)
    memory = (_DeviceMemory if kind is GpuMatrix else _HostMemory)(
        context, start, size * itemsize, shared.owner
    )

    matrix = object.__new__(kind)
    matrix.dtype, matrix.device_id = shared.dtype, device_id
    # Where a stride is 0, many threads would write one element.
    matrix._storage = ImportedStorage(memory, size, context, shared.read_only or 0 in layout.strides)
    matrix._offset, matrix._sizes, matrix._strides = (
        offset,
        tuple(map(ShapeElement, shared.shape)),
        layout.strides,
    )
    matrix._whole, matrix._live_indexes, matrix._copies = False, (), {}
    for each in matrix._sizes:
        each._reserve()
    return matrix


class _HostMemory:
    def __init__(self, context: Context, address: int, nbytes: int, owner: object) -> None:
        buffer: Any = (ctypes.c_uint8 * nbytes).from_address(address)
        buffer.owner = owner  # Every numpy view keeps the buffer, and may outlast the matrix.
        self.address, self.nbytes, self.bytes = address, nbytes, np.frombuffer(buffer, np.uint8)
        self.users = {context._stream}


class _DeviceMemory:
    is_shared = True

    def __init__(self, context: Context, address: int, nbytes: int, owner: object) -> None:
        self.address, self.nbytes = address, nbytes
        self.users = {context._stream}
        weakref.finalize(self, _finish_before_release, self.users, owner).atexit = False


def _finish_before_release(users: set[Any], owner: object) -> None:
    """The owner's library knows nothing of our streams, and may reuse the memory as soon as this returns."""
    if not libraries.forked():
        for stream in users:
            stream.synchronize()
