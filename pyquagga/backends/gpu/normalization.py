"""Batch and layer normalisation."""

from __future__ import annotations

from pyquagga.backends._arguments import Normalization
from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def normalize(stream: Stream, layer: Normalization, y: DeviceArray) -> None:
    call_with_scratch("normalize", stream, _describe(layer), as_c(y))


def normalize_backward(
    stream: Stream,
    layer: Normalization,
    dy: DeviceArray,
    dW: DeviceArray | None,
    db: DeviceArray | None,
    dx: DeviceArray | None,
    beta_W: float,
    beta_b: float,
    beta_x: float,
) -> None:
    arrays = map(as_c, (dy, dW, db, dx))
    call_with_scratch("normalize_backward", stream, _describe(layer), *arrays, beta_W, beta_b, beta_x)


def _describe(layer: Normalization) -> _kernels.Normalization:
    over, epsilon, momentum, *arrays = layer
    kind = _kernels.NormalizedOver[f"OVER_{over.upper()}"]
    return _kernels.Normalization(kind, epsilon, momentum, *map(as_c, arrays))
