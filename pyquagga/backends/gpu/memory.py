"""Device memory, arrays on it, and transfers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga import cudart
from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import DType, Operation, View
from pyquagga.cuda._memory import DeviceMemory
from pyquagga.cuda._staging import LARGEST_SLOT, Slot
from pyquagga.cuda._stream import Stream

DTYPES = {
    "float": DType.FLOAT32,
    "float64": DType.FLOAT64,
    "bfloat16": DType.BFLOAT16,
    "int": DType.INT32,
    "int64": DType.INT64,
    "bool": DType.BOOL,
}


class DeviceArray(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    memory: DeviceMemory | None  # Held so that a recorded call keeps its operands alive.
    read_only: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.ITEMSIZE[self.dtype]

    def step(self, t: int) -> DeviceArray:
        """``array[t]``"""
        address = self.address + t * self.strides[0] * dtypes.ITEMSIZE[self.dtype]
        return self._replace(address=address, shape=self.shape[1:], strides=self.strides[1:])


def as_c(array: DeviceArray | None) -> View:
    if array is None:
        return View()
    view = View.from_buffer_copy(_without_address(*array[1:4]))
    view.data = array.address
    return view


@functools.lru_cache(maxsize=4096)
def _without_address(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
    """Copying a View is several times as fast as filling one."""
    return bytes(View(None, DTYPES[dtype], len(shape), shape, strides))


def as_c_list(arrays: Sequence[DeviceArray | None]) -> Any:
    return (View * len(arrays))(*map(as_c, arrays))


def allocate(stream: Stream, nbytes: int) -> DeviceMemory:
    return DeviceMemory(stream, nbytes)


def view(memory: DeviceMemory, dtype: str, layout: Layout, read_only: bool = False) -> DeviceArray:
    address = memory.address + layout.offset * dtypes.ITEMSIZE[dtype]
    return DeviceArray(address, dtype, layout.shape, layout.strides, memory, read_only)


def temporary(stream: Stream, slot: str, shape: tuple[int, ...], dtype: str) -> DeviceArray:
    layout = Layout.packed(shape)
    return view(stream.scratch(slot, layout.span().stop * dtypes.ITEMSIZE[dtype]), dtype, layout)


def call_with_scratch(name: str, stream: Stream, *arguments: Any) -> None:
    """Call a kernel launcher that says for itself how much scratch memory it needs."""
    wanted = _kernels.Scratch(None, 1 << 20)
    while True:
        memory = stream.scratch("kernel", wanted.nbytes)
        wanted = _kernels.Scratch(memory.address, memory.nbytes)
        if _kernels.call(name, stream.target, wanted, *arguments):
            return


def copy(stream: Stream, out: DeviceArray, x: DeviceArray) -> None:
    call = _kernels.Elementwise(Operation.COPY, alpha=1.0, out=as_c(out), inputs=(as_c(x),))
    _kernels.call("elementwise", stream.target, call, 1)


# A small transfer is a kernel that reads or writes pinned memory. That takes any strides, and spares the
# stream a switch to the copy engine and back. A large one is a plain copy, which CUDA stages.


def upload(stream: Stream, out: DeviceArray, host: NDArray[Any]) -> None:
    if out.nbytes <= LARGEST_SLOT:
        slot = stream.staging.take(out.shape, dtypes.NUMPY[out.dtype])
        np.copyto(slot.array, host)
        copy(stream, out, _pinned(slot, out))
        slot.used_until = stream.mark()
        return
    source = np.ascontiguousarray(host, dtypes.NUMPY[out.dtype])
    target = _contiguous(stream, out)
    cudart.cuda_memcpy_async(target.address, source.ctypes.data, out.nbytes, "host_to_device", stream.handle)
    if target is not out:
        copy(stream, out, target)
    stream.synchronize()  # Were the caller's array pinned, the copy would still be reading it.


def download(stream: Stream, host: NDArray[Any], x: DeviceArray) -> Callable[[], None]:
    if x.nbytes <= LARGEST_SLOT:
        slot = stream.staging.take(x.shape, host.dtype)
        copy(stream, _pinned(slot, x), x)
        slot.used_until, slot.destination = stream.mark(), host
        return slot.settle
    source = _contiguous(stream, x)
    if source is not x:
        copy(stream, source, x)
    cudart.cuda_memcpy_async(host.ctypes.data, source.address, x.nbytes, "device_to_host", stream.handle)
    return stream.mark().wait


def copy_across(stream: Stream, out: DeviceArray, x: DeviceArray) -> None:
    cudart.cuda_memcpy_async(out.address, x.address, x.nbytes, "default", stream.target)


def _pinned(slot: Slot, like: DeviceArray) -> DeviceArray:
    return DeviceArray(slot.address, like.dtype, like.shape, Layout.packed(like.shape).strides, None)


def _contiguous(stream: Stream, array: DeviceArray) -> DeviceArray:
    """The array itself if it is contiguous, or else memory of its shape that is."""
    flat = Layout(0, array.shape, array.strides).flattened()
    if flat is not None and flat.strides == (1,):
        return array
    return view(allocate(stream, array.nbytes), array.dtype, Layout.packed(array.shape))
