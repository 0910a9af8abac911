"""Operations that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import Elementwise, Operation
from pyquagga.cuda._stream import Stream


def elementwise(
    stream: Stream,
    operation: str,
    out: Array,
    inputs: Sequence[Array],
    alpha: float,
    beta: float,
    *options: float,
) -> None:
    elementwise_calls(stream, [(operation, out, inputs, alpha, beta, *options)])


def elementwise_calls(stream: Stream, calls: Sequence[tuple[Any, ...]]) -> None:
    """Several calls, each as the arguments of `elementwise`, in as few launches as gives the same bits."""
    table = (Elementwise * len(calls))(*(_call_as_c(*call) for call in calls))
    _kernels.call("elementwise", stream.target, table, len(calls))


def _call_as_c(
    operation: str, out: Array, inputs: Sequence[Array], alpha: float, beta: float, p: float = 0, q: float = 0
) -> Elementwise:
    return Elementwise(Operation[operation.upper()], alpha, beta, p, q, as_c(out), tuple(map(as_c, inputs)))
