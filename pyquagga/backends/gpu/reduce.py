"""Sums along axes."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import Array, as_c, call_with_scratch
from pyquagga.cuda._stream import Stream


def reduce_sum(stream: Stream, out: Array, x: Array, beta: float, weights: Array | None = None) -> None:
    call_with_scratch("reduce_sum", stream, as_c(out), as_c(x), as_c(weights), beta)
