"""Random numbers."""

from __future__ import annotations

from pyquagga.backends.gpu.elementwise import describe_elementwise, run_fused
from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def dropout(
    stream: Stream,
    out: DeviceArray,
    x: DeviceArray,
    key: int,
    draws: DeviceArray,
    probability: float,
    alpha: float,
    beta: float,
) -> None:
    run_fused(stream, [describe_dropout(out, x, key, draws, probability, alpha, beta)])


def describe_dropout(
    out: DeviceArray,
    x: DeviceArray,
    key: int,
    draws: DeviceArray,
    probability: float,
    alpha: float,
    beta: float,
) -> _kernels.Elementwise:
    call = describe_elementwise("copy", out, [x], alpha, beta)
    call.dropout = _kernels.Dropout(draws.address, key, round(probability * 2**32))
    return call


def draw(
    stream: Stream,
    out: DeviceArray,
    distribution: str,
    key: int,
    draws: DeviceArray,
    shift: float,
    scale: float,
    beta: float,
) -> None:
    kind = _kernels.Distribution[distribution.upper()]
    _kernels.call("draw", stream.target, as_c(out), kind, key, draws.address, shift, scale, beta)


def sample_rows(
    stream: Stream,
    out: DeviceArray,
    scores: DeviceArray,
    key: int,
    draws: DeviceArray,
    temperature: float,
    top_k: int,
    top_p: float,
    row_numbers: DeviceArray | None,
) -> None:
    options = temperature, top_k, top_p, None if row_numbers is None else row_numbers.address
    _kernels.call("sample_rows", stream.target, as_c(out), as_c(scores), key, draws.address, *options)
