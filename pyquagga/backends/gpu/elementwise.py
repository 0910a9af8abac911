"""Operations that work element by element."""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import Elementwise, Operation
from pyquagga.cuda._stream import Stream


def elementwise(
    stream: Stream,
    operation: str,
    out: DeviceArray,
    inputs: Sequence[DeviceArray],
    alpha: float,
    beta: float,
    *options: float,
) -> None:
    run_fused(stream, [describe_elementwise(operation, out, inputs, alpha, beta, *options)])


def describe_elementwise(
    operation: str,
    out: DeviceArray,
    inputs: Sequence[DeviceArray],
    alpha: float,
    beta: float,
    p: float = 0,
    q: float = 0,
) -> Elementwise:
    return Elementwise(Operation[operation.upper()], alpha, beta, p, q, as_c(out), tuple(map(as_c, inputs)))


def run_fused(stream: Stream, calls: Sequence[Elementwise]) -> None:
    """The calls in order, in as few launches as gives the same bits."""
    _kernels.call("elementwise", stream.target, (Elementwise * len(calls))(*calls), len(calls))
