"""Local response normalisation."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def response_norm(
    stream: Stream,
    y: DeviceArray,
    bases: DeviceArray,
    x: DeviceArray,
    size: int,
    scale: float,
    power: float,
    shift: float,
) -> None:
    _kernels.call("response_norm", stream.target, *map(as_c, (y, bases, x)), size, scale, power, shift)


def response_norm_backward(
    stream: Stream,
    dx: DeviceArray,
    dy: DeviceArray,
    y: DeviceArray,
    bases: DeviceArray,
    x: DeviceArray,
    size: int,
    scale: float,
    power: float,
    beta: float,
) -> None:
    arrays = map(as_c, (dx, dy, y, bases, x))
    _kernels.call("response_norm_backward", stream.target, *arrays, size, scale, power, beta)
