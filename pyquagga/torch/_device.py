"""Running the backends' primitives on PyTorch's memory and its current stream."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from pyquagga._base.layout import Layout
from pyquagga.backends import cpu, gpu
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.persistent import planner
from pyquagga.context._cpu import HostStream
from pyquagga.torch._layouts import item_layout, layout_of, rows_layout
from pyquagga.torch._stream import TorchStream

DTYPES = {torch.float32: "float", torch.float64: "float64", torch.bfloat16: "bfloat16"}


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

    def replay(self, launch: Callable[[], None], settings: Hashable, tensors: Sequence[Any]) -> None:
        """See `TorchStream.replay`."""
        if self.on_gpu:
            self._stream.replay(launch, settings, tensors)
        else:
            launch()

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
        """``tensor[index, ..., :width]`` as an array, or None."""
        if tensor is None:
            return None
        return self.array(tensor, item_layout(tensor.shape, tensor.stride(), index, width))

    def rows(self, tensor: Any) -> Any:
        """The tensor as an array of two axes. All but its last must be one run of rows."""
        return self.array(tensor, rows_layout(tensor.shape, tensor.stride()))

    def as_operand(self, tensor: Any) -> Any:
        """Any tensor as the factor of a product."""
        return cast(tensor, self.operand).contiguous()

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


@torch.compiler.assume_constant_result
def precision_for(device_type: str, dtype: torch.dtype) -> str:
    """What PyTorch's settings mean for weights of that dtype."""
    if torch.is_autocast_enabled(device_type) or dtype in (torch.float16, torch.bfloat16):
        return "mixed"
    return "tf32" if torch.backends.cudnn.rnn.fp32_precision == "tf32" else "fp32"
