"""The softmax between the two products of attention, on arrays of (B, heads, T, S) with contiguous rows."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import weigh
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def attention_softmax(
    stream: HostStream, weights: HostArray, scores: HostArray, mask: HostArray | None, causal: bool
) -> None:
    """Over the keys where the (B, S) `mask` is not 0 and, if `causal`, up to the query's own place.

    A query without keys gets zeros. `weights` may have an operand's dtype, and `scores` is overwritten.
    """
    if mask is not None:
        np.copyto(scores, -np.inf, where=mask[:, None, None] == 0)
    if causal:
        np.copyto(scores, -np.inf, where=np.tri(scores.shape[2], scores.shape[3]) == 0)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    scores -= np.where(peak == -np.inf, 0, peak)
    sums = np.exp(scores, out=scores).sum(-1, keepdims=True)
    np.divide(scores, np.where(sums == 0, 1, sums), out=weights, casting="unsafe")


def attention_softmax_backward(
    stream: HostStream, d_scores: HostArray, weights: HostArray, d_weights: HostArray
) -> None:
    """``d_scores = w * (dw - Σ w * dw)``"""
    w = weights.astype(d_weights.dtype, copy=False)
    d_scores[...] = weigh(w, d_weights - weigh(w, d_weights).sum(-1, keepdims=True))
