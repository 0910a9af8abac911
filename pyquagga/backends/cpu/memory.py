"""Memory, arrays on it, and transfers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga.context._cpu import HostMemory, HostStream

HostArray = NDArray[Any]


def allocate(stream: HostStream, nbytes: int) -> HostMemory:
    return HostMemory(nbytes)


def view(memory: HostMemory, dtype: str, layout: Layout, read_only: bool = False) -> HostArray:
    kind = dtypes.NUMPY[dtype]
    if not layout.size:
        return np.empty(layout.shape, kind)
    strides = [stride * kind.itemsize for stride in layout.strides]
    array: HostArray = np.ndarray(layout.shape, kind, memory.bytes, layout.offset * kind.itemsize, strides)
    array.flags.writeable = not read_only
    return array


def temporary(stream: HostStream, slot: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """Reused memory: a fresh large array would cost a page fault for every 4 KiB."""
    return np.ndarray(shape, dtype, stream.scratch(slot, math.prod(shape) * dtype.itemsize).bytes)


def upload(stream: HostStream, out: HostArray, host: HostArray) -> None:
    """Copy from a host array, which the caller may change afterwards."""
    np.copyto(out, host)


def download(stream: HostStream, host: HostArray, x: HostArray) -> Callable[[], None]:
    """Start a copy into `host`, and return a function that finishes it."""
    np.copyto(host, x)
    return lambda: None


def copy_across(stream: HostStream, out: HostArray, x: HostArray) -> None:
    """Copy between contiguous arrays on different devices."""
    np.copyto(out, x)
