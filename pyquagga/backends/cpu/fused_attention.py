"""Attention that keeps only each query's log-sum-exp, and recomputes the weights in the backward pass.

A sequence is (steps, B, heads * width), with contiguous rows that start on 16 bytes, and a width that is a
multiple of 8 up to 128. Steps go forward in memory, by less than 4 GiB. q, k and v are bfloat16, and all
else is float32. No size is 0.
"""

from __future__ import annotations

import math

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream

_LOG2_E = math.log2(math.e)


def fused_attention(
    stream: HostStream,
    y: HostArray,
    log_sums: HostArray,
    q: HostArray | None,
    queries: HostArray,
    k: HostArray,
    v: HostArray,
    mask: HostArray | None,
    causal: bool,
) -> None:
    """``y = exp2(q @ kᵀ - log_sums) @ v`` for each head, where ``q = queries * log2(e) / √width``.

    `log_sums`, of (B, heads, T), makes each query's weights add up to 1. It and q are for the backward pass.
    `mask` and `causal` are as in `attention_softmax`, and masked keys and values must be finite. A query
    without keys gets zeros in y and in `log_sums`.
    """
    heads = log_sums.shape[1]
    rounded = (queries * (_LOG2_E * _scale(k, heads))).astype(k.dtype)
    if q is not None:
        q[...] = rounded
    scores = _scores(_by_head(rounded, heads), _by_head(k, heads), mask, causal)
    totals = np.logaddexp2.reduce(scores, -1)
    log_sums[...] = np.where(totals == -np.inf, 0, totals)
    y[...] = _by_step(np.exp2(scores - log_sums[..., None]) @ _by_head(v, heads))


def fused_attention_backward(
    stream: HostStream,
    dq: HostArray | None,
    dk: HostArray | None,
    dv: HostArray | None,
    dy: HostArray,
    y: HostArray,
    log_sums: HostArray,
    q: HostArray,
    k: HostArray,
    v: HostArray,
    mask: HostArray | None,
    causal: bool,
    betas: tuple[float, ...],
) -> None:
    """``out = gradient + beta * out`` for the queries, the keys and the values, in that order.

    dq may overlap the others in any way. dk and dv must be one array or apart.
    """
    heads = log_sums.shape[1]
    scale = _scale(k, heads)
    dy, y, q, k, v = (_by_head(each, heads) for each in (dy, y, q, k, v))
    p = np.exp2(_scores(q, k, mask, causal) - log_sums[..., None])
    ds = p * (dy @ v.swapaxes(2, 3) - (dy * y).sum(-1, keepdims=True))
    products = (ds, k, scale), (ds.swapaxes(2, 3), q, 1 / _LOG2_E), (p.swapaxes(2, 3), dy, 1.0)
    for out, (left, right, alpha), beta in zip((dq, dk, dv), products, betas, strict=True):
        if out is not None:
            blend(out, _by_step(left @ right), alpha, beta)


def _scale(k: HostArray, heads: int) -> float:
    return math.sqrt(heads / k.shape[2])


def _scores(q: HostArray, k: HostArray, mask: HostArray | None, causal: bool) -> HostArray:
    scores: HostArray = q @ k.swapaxes(2, 3)
    if mask is not None:
        np.copyto(scores, -np.inf, where=mask[:, None, None] == 0)
    if causal:
        np.copyto(scores, -np.inf, where=np.tri(*scores.shape[2:]) == 0)
    return scores


def _by_head(x: HostArray, heads: int) -> HostArray:
    """(B, heads, steps, width), in float32."""
    return x.astype(np.float32).reshape(*x.shape[:2], heads, -1).transpose(1, 2, 0, 3)


def _by_step(x: HostArray) -> HostArray:
    return x.transpose(2, 0, 1, 3).reshape(x.shape[2], x.shape[0], -1)
