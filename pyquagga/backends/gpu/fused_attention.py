"""Attention that keeps only each query's log-sum-exp, and recomputes the weights in the backward pass."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def fused_attention(
    stream: Stream,
    y: DeviceArray,
    log_sums: DeviceArray,
    q: DeviceArray | None,
    queries: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    mask: DeviceArray | None,
    causal: bool,
) -> None:
    _kernels.call("fused_attention", stream.target, *map(as_c, (y, log_sums, q, queries, k, v, mask)), causal)


def fused_attention_backward(
    stream: Stream,
    dq: DeviceArray | None,
    dk: DeviceArray | None,
    dv: DeviceArray | None,
    dy: DeviceArray,
    y: DeviceArray,
    log_sums: DeviceArray,
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    mask: DeviceArray | None,
    causal: bool,
    betas: tuple[float, ...],
) -> None:
    rounded_dy = deltas = None
    if dk is not None or dv is not None:
        rounded_dy = temporary(stream, "attention dy", dy.shape, "bfloat16")
        deltas = temporary(stream, "attention deltas", log_sums.shape, "float")
    arrays = dq, dk, dv, rounded_dy, deltas, dy, y, log_sums, q, k, v, mask
    _kernels.call("fused_attention_backward", stream.target, *map(as_c, arrays), causal, *betas)
