"""Connectionist temporal classification (Graves et al., 2006).

`log_probs` is (T, B, K + 1), with the blank last. `labels` is (L, B, 1), and each mask has the shape of its
sequence with a width of 1. An example with n labels has 2n + 1 states: blanks at the even ones, and label j
at 2j + 1. `alphas` and `betas` are (T, B, 2L + 1) logarithms in float64, of which only α includes the frame's
own emission. They are undefined on masked frames and past an example's states.
"""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.indexing import check_indexes
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def ctc_forward(
    stream: HostStream,
    rows: HostArray,
    alphas: HostArray | None,
    betas: HostArray | None,
    log_likelihoods: HostArray,
    log_probs: HostArray,
    labels: HostArray,
    mask: HostArray | None,
    labels_mask: HostArray | None,
) -> None:
    """Each of the (B, 2) `rows` becomes -ln p and 1 or, if no path gives the labels, two zeros."""
    ids, states = _states(log_probs, labels, labels_mask)
    is_frame, examples = _kept(mask, log_probs), np.arange(len(ids))
    emissions = np.take_along_axis(log_probs, ids[None], -1)
    sums, last = _sum_over_paths(emissions, ids, is_frame)
    ends = last[examples, states - 1], np.where(states > 1, last[examples, states - 2], -np.inf)
    log_likelihoods[...] = np.logaddexp(*ends)
    is_possible = log_likelihoods != -np.inf
    rows[:, 0], rows[:, 1] = np.where(is_possible, -log_likelihoods, 0), is_possible
    if alphas is not None and betas is not None:
        np.add(sums, emissions, out=alphas)
        mirrored = np.maximum(states[:, None] - 1 - np.arange(ids.shape[1]), 0)
        emissions, ids = np.take_along_axis(emissions, mirrored[None], -1), ids[examples[:, None], mirrored]
        sums, _ = _sum_over_paths(emissions[::-1], ids, is_frame[::-1])
        betas[...] = np.take_along_axis(sums[::-1], mirrored[None], -1)


def ctc_backward(
    stream: HostStream,
    dx: HostArray,
    alphas: HostArray,
    betas: HostArray,
    log_likelihoods: HostArray,
    log_probs: HostArray,
    labels: HostArray,
    mask: HostArray | None,
    labels_mask: HostArray | None,
    divisor: HostArray,
    beta: float,
) -> None:
    """``dx[k] = (p[k] - Σ exp(α + β - ln p) over the states that emit k) / divisor + beta * dx[k]``"""
    ids, states = _states(log_probs, labels, labels_mask)
    is_state = np.arange(ids.shape[1]) < states[:, None]
    occupancies = np.where(is_state, np.exp(alphas + betas - log_likelihoods[:, None]), 0)
    gradient, examples = np.exp(log_probs), np.arange(len(ids))
    gradient[..., -1] -= occupancies[..., ::2].sum(-1)
    for s in range(1, ids.shape[1], 2):
        gradient[:, examples, ids[:, s]] -= occupancies[..., s]
    counts = _kept(mask, log_probs) & (log_likelihoods != -np.inf)
    blend(dx, np.where(counts[..., None], gradient / divisor, 0), 1.0, beta)


def _kept(mask: HostArray | None, sequence: HostArray) -> HostArray:
    return np.ones(sequence.shape[:2], bool) if mask is None else mask[..., 0] != 0


def _states(log_probs: HostArray, labels: HostArray, mask: HostArray | None) -> tuple[HostArray, HostArray]:
    """What each example's states emit, (B, 2L + 1), and how many it has."""
    blank, is_label = log_probs.shape[-1] - 1, _kept(mask, labels).T
    given = labels[..., 0].T[is_label]
    check_indexes(given, blank)
    counts = is_label.sum(1)
    ids = np.full((len(counts), 2 * len(labels) + 1), blank)
    ids[:, 1::2][np.arange(len(labels)) < counts[:, None]] = given
    return ids, 2 * counts + 1


def _sum_over_paths(emissions: HostArray, ids: HostArray, is_frame: HostArray) -> tuple[HostArray, HostArray]:
    """The log-probability of entering each state at each frame, and that of being there after the last."""
    padded = np.full((len(ids), 2 + ids.shape[1]), -np.inf)
    column = padded[:, 2:]
    column[:, 0] = 0
    skips = np.full(ids.shape, -np.inf)  # The blank between two labels may be skipped if they differ.
    skips[:, 2:][ids[:, 2:] != ids[:, :-2]] = 0
    sums = np.empty(emissions.shape)
    for t, emission in enumerate(emissions):
        np.logaddexp(np.logaddexp(column, padded[:, 1:-1]), padded[:, :-2] + skips, out=sums[t])
        np.add(sums[t], emission, out=column, where=is_frame[t, :, None])
    return sums, column
