"""The highest element along the last axis, and its place."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def maximum(stream: Stream, values: Array | None, places: Array, x: Array, mask: Array | None) -> None:
    _kernels.call("maximum", stream.target, *map(as_c, (values, places, x, mask)))
