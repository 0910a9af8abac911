"""Pooling over windows."""

from __future__ import annotations

from pyquagga.backends._arguments import Pooling
from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def pool(
    stream: Stream, pooling: Pooling, y: DeviceArray, indices: DeviceArray | None, x: DeviceArray, beta: float
) -> None:
    _kernels.call("pool", stream.target, _describe(pooling), *map(as_c, (y, indices, x)), beta)


def pool_backward(
    stream: Stream,
    pooling: Pooling,
    dx: DeviceArray,
    dy: DeviceArray,
    indices: DeviceArray | None,
    x: DeviceArray | None,
    y: DeviceArray | None,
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
