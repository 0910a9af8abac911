"""Operations that work element by element."""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga.backends.gpu.memory import Array, as_c, as_c_list
from pyquagga.cuda import _kernels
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
    p, q = options or (0.0, 0.0)
    code = _kernels.Operation[operation.upper()]
    _kernels.call(
        "elementwise", stream.target, code, as_c(out), as_c_list(inputs), len(inputs), alpha, beta, p, q
    )
