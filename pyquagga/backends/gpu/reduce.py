"""Sums along axes."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda._stream import Stream


def reduce_sum(
    stream: Stream, out: DeviceArray, x: DeviceArray, beta: float, weights: DeviceArray | None = None
) -> None:
    call_with_scratch("reduce_sum", stream, as_c(out), as_c(x), as_c(weights), beta)
