"""Euclidean distances and their gradients."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def distance(
    stream: Stream,
    quantity: str,
    out: DeviceArray,
    x: DeviceArray,
    y: DeviceArray,
    scale: DeviceArray | None,
    weights: DeviceArray | None,
    beta: float,
) -> None:
    arrays = map(as_c, (out, x, y, scale, weights))
    _kernels.call("distance", stream.target, _kernels.Quantity[quantity.upper()], *arrays, beta)
