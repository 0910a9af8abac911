"""Local response normalisation."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def response_norm(
    stream: Stream, y: Array, bases: Array, x: Array, size: int, scale: float, power: float, shift: float
) -> None:
    _kernels.call("response_norm", stream.target, *map(as_c, (y, bases, x)), size, scale, power, shift)


def response_norm_backward(
    stream: Stream,
    dx: Array,
    dy: Array,
    y: Array,
    bases: Array,
    x: Array,
    size: int,
    scale: float,
    power: float,
    beta: float,
) -> None:
    arrays = map(as_c, (dx, dy, y, bases, x))
    _kernels.call("response_norm_backward", stream.target, *arrays, size, scale, power, beta)
