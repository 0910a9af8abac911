"""The highest element along the last axis, and its place."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def maximum(
    stream: Stream, values: DeviceArray | None, places: DeviceArray, x: DeviceArray, mask: DeviceArray | None
) -> None:
    _kernels.call("maximum", stream.target, *map(as_c, (values, places, x, mask)))
