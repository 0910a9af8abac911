"""Local response normalisation, across the channels of arrays that are (N, C, S)."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def response_norm(
    stream: HostStream,
    y: HostArray,
    bases: HostArray,
    x: HostArray,
    size: int,
    scale: float,
    power: float,
    shift: float,
) -> None:
    """``y = x * bases^-power``, where ``bases = shift + scale * Σ x²``.

    For channel c, the sum is over those from ``c - size // 2`` to ``c + (size - 1) // 2``.
    """
    bases[...] = shift + scale * _sum_nearby(x * x, size // 2, (size - 1) // 2)
    np.multiply(x, bases**-power, out=y)


def response_norm_backward(
    stream: HostStream,
    dx: HostArray,
    dy: HostArray,
    y: HostArray,
    bases: HostArray,
    x: HostArray,
    size: int,
    scale: float,
    power: float,
    beta: float,
) -> None:
    """``dx = the gradient of response_norm + beta * dx``"""
    through_bases = _sum_nearby(dy * y / bases, (size - 1) // 2, size // 2)
    blend(dx, dy * bases**-power - 2 * scale * power * x * through_bases, 1.0, beta)


def _sum_nearby(terms: HostArray, before: int, after: int) -> HostArray:
    total, farthest = terms.copy(), terms.shape[1] - 1
    for distance in range(1, min(before, farthest) + 1):
        total[:, distance:] += terms[:, :-distance]
    for distance in range(1, min(after, farthest) + 1):
        total[:, :-distance] += terms[:, distance:]
    return total
