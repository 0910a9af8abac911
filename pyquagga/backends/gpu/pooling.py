"""Pooling over windows."""

from __future__ import annotations

from pyquagga.backends._arguments import Pooling
from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def pool(stream: Stream, pooling: Pooling, y: Array, indices: Array | None, x: Array, beta: float) -> None:
    _kernels.call("pool", stream.target, _describe(pooling), *map(as_c, (y, indices, x)), beta)


def pool_backward(
    stream: Stream,
    pooling: Pooling,
    dx: Array,
    dy: Array,
    indices: Array | None,
    x: Array | None,
    y: Array | None,
    beta: float,
) -> None:
    arrays = map(as_c, (dx, dy, indices, x, y))
    _kernels.call("pool_backward", stream.target, _describe(pooling), *arrays, beta)


def _describe(pooling: Pooling) -> _kernels.Pooling:
    return _kernels.Pooling(
        _kernels.PoolingRule[f"POOL_{pooling.rule.upper()}"],
        _kernels.PoolingWindows[f"{pooling.windows.upper()}_WINDOWS"],
        pooling.power,
        pooling.size,
        pooling.stride,
        pooling.padding,
        as_c(pooling.samples),
    )
