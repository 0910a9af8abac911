"""Sums, products and extremes over any axes."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda._kernels import Reduction
from pyquagga.cuda._stream import Stream


def reduce_axes(stream: Stream, reduction: str, out: DeviceArray, x: DeviceArray) -> None:
    call_with_scratch("reduce_axes", stream, Reduction[f"REDUCE_{reduction.upper()}"], as_c(out), as_c(x))
