"""The criteria that read class labels. Classes lie along the last axis.

Whatever has one number for each row has a last axis of 1. Rows whose mask is 0 may hold anything.
"""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.indexing import check_indexes
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream

_PAIRS_AT_ONCE = 1 << 22  # which bounds the memory


def nll_forward(
    stream: HostStream,
    losses: HostArray,
    weights: HostArray,
    x: HostArray,
    labels: HostArray,
    class_weights: HostArray | None,
    mask: HostArray | None,
) -> None:
    """``losses = -x[label]`` and ``weights = mask * class_weights[label]``. Both are 0 where the mask is."""
    weights[...] = 1 if mask is None else mask
    classes = _classes(labels, weights, x.shape[-1])
    losses[...] = np.where(weights != 0, -np.take_along_axis(x, classes, -1), 0)
    if class_weights is not None:
        weights *= class_weights[classes]


def nll_backward(
    stream: HostStream, dx: HostArray, labels: HostArray, weights: HostArray, alpha: float
) -> None:
    """``dx[label] -= alpha * weights``"""
    classes = _classes(labels, weights, dx.shape[-1])
    np.put_along_axis(dx, classes, np.take_along_axis(dx, classes, -1) - alpha * weights, -1)


def multilabel_margin(
    stream: HostStream,
    losses: HostArray,
    slopes: HostArray,
    x: HostArray,
    labels: HostArray,
    mask: HostArray | None,
) -> None:
    """Each row's ``Σ max(0, 1 - x[t] + x[i]) / C`` over its labels t and other classes i, and its gradient.

    A row's labels end at its first -1, and a masked row has none. One that repeats counts each time.
    """
    width = x.shape[-1]
    is_label = np.logical_and.accumulate(labels != -1, -1) & (True if mask is None else mask != 0)
    check_indexes(labels[is_label], width)
    scores, classes = x.reshape(-1, width), labels[is_label]
    rows = np.nonzero(is_label.reshape(-1, width))[0]
    is_rival = np.ones(scores.shape, bool)
    is_rival[rows, classes] = False
    totals, counts = np.zeros(len(scores)), np.zeros(scores.shape)
    chunk = max(_PAIRS_AT_ONCE // width, 1)
    for first in range(0, len(rows), chunk):
        n, t = rows[first : first + chunk], classes[first : first + chunk]
        excess = np.where(is_rival[n], np.maximum(1 - scores[n, t, None] + scores[n], 0), 0)
        distinct, starts = np.unique(n, return_index=True)
        totals[distinct] += np.add.reduceat(excess.sum(-1), starts)
        counts[distinct] += np.add.reduceat(excess > 0, starts, dtype=np.int64)
        np.subtract.at(counts, (n, t), np.count_nonzero(excess > 0, -1))
    losses[...], slopes[...] = totals.reshape(losses.shape) / width, counts.reshape(x.shape) / width


def _classes(labels: HostArray, weights: HostArray, count: int) -> HostArray:
    classes = np.where(weights != 0, labels, 0)
    check_indexes(classes, count)
    return classes
