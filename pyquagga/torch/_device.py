"""Running the backends' primitives on PyTorch's memory and its current stream."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pyquagga import cublas, cudart
from pyquagga._base.layout import Layout
from pyquagga.backends import cpu, gpu
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.persistent import planner
from pyquagga.context._cpu import HostStream
from pyquagga.cuda import _devices

DTYPES = {torch.float32: "float", torch.float64: "float64", torch.bfloat16: "bfloat16"}
_CUBLAS_WORKSPACE_BYTES = 8 << 20
_thread = threading.local()


class _Scratch(NamedTuple):
    address: int
    nbytes: int
    tensor: Any


class TorchStream:
    """What the GPU's primitives need of a stream, for the length of one operator."""

    def __init__(self, device: torch.device) -> None:
        self.gpu, self._device = device.index, device
        self.target = self.handle = cudart.ct_cuda_stream(torch.cuda.current_stream(device).cuda_stream)
        self._scratch: dict[str, _Scratch] = {}

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with _devices.made_current(self.gpu):
            return primitive(self, *arguments)

    def scratch(self, slot: str, nbytes: int) -> _Scratch:
        if slot not in self._scratch or self._scratch[slot].nbytes < nbytes:
            tensor = torch.empty(nbytes, dtype=torch.uint8, device=self._device)
            self._scratch[slot] = _Scratch(tensor.data_ptr(), nbytes, tensor)
        return self._scratch[slot]

    @functools.cached_property
    def blas(self) -> cublas.ct_cublas_handle:
        """PyTorch's own handle may belong to another copy of cuBLAS."""
        handles: dict[int, cublas.ct_cublas_handle] = vars(_thread).setdefault("handles", {})
        if self.gpu not in handles:
            cublas.create(handle := cublas.ct_cublas_handle())
            handles[self.gpu] = handle
        workspace = self.scratch("cublas", _CUBLAS_WORKSPACE_BYTES)
        cublas.set_stream(handles[self.gpu], self.target)
        cublas.set_workspace(handles[self.gpu], workspace.address, workspace.nbytes)
        return handles[self.gpu]


class Device:
    """Where an operator runs, and in what `precision`. Its states have the dtype `real`."""

    def __init__(self, device: torch.device, real: torch.dtype, precision: str) -> None:
        self.device, self.real, self.precision, self.on_gpu = device, real, precision, device.type == "cuda"
        self.backend: Any = gpu if self.on_gpu else cpu
        self.operand, self.alignment = real, 8 if self.on_gpu else 1
        if self.on_gpu and (real, precision) == (torch.float32, "mixed"):
            self.operand = torch.bfloat16 if planner.describe(device.index).architecture >= 80 else real

    @functools.cached_property
    def _stream(self) -> Any:
        return TorchStream(self.device) if self.on_gpu else HostStream()

    def run(self, primitive: str, *arguments: Any) -> Any:
        return self._stream.run(getattr(self.backend, primitive), arguments)

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Any:
        return torch.empty(shape, dtype=dtype or self.real, device=self.device)

    def array(self, tensor: Any, layout: Layout | None = None) -> Any:
        """The tensor, or None, as the backend takes it. A `layout` counts from its first element."""
        if tensor is None:
            return None
        offset, shape, strides = layout or layout_of(tensor)
        if self.on_gpu:
            address = tensor.data_ptr() + (offset and offset * tensor.element_size())
            return DeviceArray(address, DTYPES[tensor.dtype], shape, strides, tensor)
        size = tensor.element_size()
        first = (ctypes.c_char * size).from_address(tensor.data_ptr() + size * offset)
        first.owner = tensor
        array = np.frombuffer(first, f"f{size}")
        return np.lib.stride_tricks.as_strided(array, shape, [size * stride for stride in strides])

    def item(self, tensor: Any, index: int, width: int) -> Any:
        """``tensor[index, ..., :width]`` as an array."""
        return self.array(tensor, _item_layout(tensor.shape, tensor.stride(), index, width))

    def rows(self, tensor: Any) -> Any:
        """The tensor as an array of two axes. All but its last must be one run of rows."""
        return self.array(tensor, _rows_layout(tensor.shape, tensor.stride()))

    def operand_rows(self, tensor: Any) -> Any:
        """Any tensor as the factor of a product."""
        return self.rows(cast(tensor, self.operand).contiguous())

    def pair(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        """Up to two tensors as arrays, with None for what is missing."""
        first, second, *_ = *map(self.array, tensors), None, None
        return first, second

    def gemm(self, out: Any, a: Any, b: Any, operations: str, beta: float = 0.0) -> None:
        """``out = op(a) @ op(b) + beta * out``, on arrays."""
        self.run("gemm", out, a, b, operations, 1.0, beta, self.precision)

    def multiply(self, out: Any, a: Any, b: Any, operations: str, beta: float = 0.0) -> Any:
        """The same on tensors, which must suit `rows`."""
        a, b = cast(a, self.operand), cast(b, self.operand)
        self.gemm(self.rows(out), self.rows(a), self.rows(b), operations, beta)
        return out


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def layout_of(tensor: Any) -> Layout:
    return _layout(tensor.shape, tensor.stride())


@functools.lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], given_strides: tuple[int, ...]) -> Layout:
    """PyTorch leaves any stride on an axis of length 1, where the primitives expect that of packed memory."""
    strides = list(given_strides)
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = (
                1 if axis == len(shape) - 1 else max(strides[axis], shape[axis + 1] * strides[axis + 1])
            )
    return Layout(0, tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=4096)
def _item_layout(whole: tuple[int, ...], given_strides: tuple[int, ...], index: int, width: int) -> Layout:
    _, shape, strides = _layout(whole, given_strides)
    return Layout(index * strides[0], (*shape[1:-1], width), strides[1:])


@functools.lru_cache(maxsize=4096)
def _rows_layout(shape: tuple[int, ...], given_strides: tuple[int, ...]) -> Layout:
    _, (*leading, width), strides = _layout(shape, given_strides)
    # The stride of an axis of length 1 says nothing of where the next row is.
    pitches = [stride for length, stride in zip(leading, strides, strict=False) if length > 1]
    pitch = pitches[-1] if pitches else strides[-2] if leading else width
    return Layout(0, (math.prod(leading), width), (pitch, 1))


@torch.compiler.assume_constant_result
def precision_for(device_type: str, dtype: torch.dtype) -> str:
    """What PyTorch's settings mean for weights of that dtype."""
    if torch.is_autocast_enabled(device_type) or dtype in (torch.float16, torch.bfloat16):
        return "mixed"
    return "tf32" if torch.backends.cudnn.rnn.fp32_precision == "tf32" else "fp32"
