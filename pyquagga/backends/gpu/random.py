"""Random numbers."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def dropout(
    stream: Stream, out: Array, x: Array, key: int, draws: Array, chance: float, alpha: float, beta: float
) -> None:
    _kernels.call("dropout", stream.target, as_c(out), as_c(x), key, draws.address, chance, alpha, beta)


def sample_rows(
    stream: Stream, out: Array, scores: Array, key: int, draws: Array, temperature: float, top_k: int
) -> None:
    _kernels.call(
        "sample_rows", stream.target, as_c(out), as_c(scores), key, draws.address, temperature, top_k
    )
