"""Sums along axes."""

from __future__ import annotations

import math

import numpy as np

from pyquagga.backends.cpu.elementwise import blend, weigh
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def reduce_sum(
    stream: HostStream, out: HostArray, x: HostArray, beta: float, weights: HostArray | None = None
) -> None:
    """``out = sum(x) + beta * out``, over the axes where `out`, of the same rank, has length 1.

    `weights`, of the shape of x, multiply the terms. One of 0 leaves its term out, even a NaN.
    """
    if weights is not None:
        x = weigh(weights.astype(out.dtype, copy=False), x)
    is_plain = x.size and x.flags.c_contiguous and x.dtype == out.dtype
    if is_plain and out.shape[-1:] == x.shape[-1:] == (out.size,):
        # A bias gradient. BLAS adds rows faster than numpy does, and on every core.
        total = np.ones(math.prod(x.shape[:-1]), x.dtype) @ x.reshape(-1, out.size)
    else:
        total = x.sum(tuple(axis for axis, n in enumerate(out.shape) if n == 1), out.dtype, keepdims=True)
    blend(out, total, 1.0, beta)
