"""Activations and criteria, with their derivatives."""

from __future__ import annotations

from pyquagga.backends._arguments import Function
from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def pointwise(
    stream: Stream,
    function: Function,
    quantity: str,
    out: DeviceArray,
    x: DeviceArray,
    y: DeviceArray | None,
    weights: DeviceArray | None,
    alpha: float,
    beta: float,
    key: int = 0,
    draws: DeviceArray | None = None,
) -> None:
    kind = _kernels.Function[function.name.upper()], _kernels.Quantity[quantity.upper()]
    scalars = function.p, function.q, alpha, beta, key, None if draws is None else draws.address
    _kernels.call("pointwise", stream.target, *kind, *map(as_c, (out, x, y, weights)), *scalars)


def pointwise_sum(
    stream: Stream,
    function: Function,
    out: DeviceArray,
    x: DeviceArray,
    y: DeviceArray | None,
    weights: DeviceArray | None,
    alpha: float,
) -> None:
    kind, arrays = _kernels.Function[function.name.upper()], map(as_c, (out, x, y, weights))
    call_with_scratch("pointwise_sum", stream, kind, *arrays, function.p, function.q, alpha)
