"""Activations and criteria, with their derivatives."""

from __future__ import annotations

from pyquagga.backends._arguments import Function
from pyquagga.backends.gpu.memory import Array, as_c, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def pointwise(
    stream: Stream,
    function: Function,
    part: str,
    out: Array,
    x: Array,
    y: Array | None,
    weights: Array | None,
    alpha: float,
    beta: float,
    key: int = 0,
    draws: Array | None = None,
) -> None:
    kind = _kernels.Function[function.name.upper()], _kernels.Part[part.upper()]
    scalars = function.p, function.q, alpha, beta, key, None if draws is None else draws.address
    _kernels.call("pointwise", stream.target, *kind, *map(as_c, (out, x, y, weights)), *scalars)


def pointwise_sum(
    stream: Stream,
    function: Function,
    out: Array,
    x: Array,
    y: Array | None,
    weights: Array | None,
    alpha: float,
) -> None:
    kind, arrays = _kernels.Function[function.name.upper()], map(as_c, (out, x, y, weights))
    call_with_scratch("pointwise_sum", stream, kind, *arrays, function.p, function.q, alpha)
