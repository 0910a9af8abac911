"""Euclidean distances and their gradients."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def distance(
    stream: Stream,
    part: str,
    out: Array,
    x: Array,
    y: Array,
    scale: Array | None,
    weights: Array | None,
    beta: float,
) -> None:
    arrays = map(as_c, (out, x, y, scale, weights))
    _kernels.call("distance", stream.target, _kernels.Part[part.upper()], *arrays, beta)
