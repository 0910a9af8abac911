"""Softmax along the last axis, alone and with cross-entropy.

Labels are integers with a last axis of 1, or probabilities with the shape of the logits. A mask has
a last axis of 1. Rows whose mask is 0 count for nothing, whatever they and their labels hold. With
`smoothing`, the cross-entropy is against ``(1 - smoothing) * labels + smoothing / K``, for K classes.
"""

from __future__ import annotations

import numpy as np

from pyquagga.backends._arguments import RowField
from pyquagga.backends.cpu.elementwise import blend, weigh
from pyquagga.backends.cpu.indexing import check_indexes
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream


def softmax(stream: HostStream, out: HostArray, x: HostArray, in_logs: bool) -> None:
    if not x.size:
        return
    np.subtract(x, x.max(-1, keepdims=True), out=out)
    if in_logs:
        out -= np.log(np.exp(out).sum(-1, keepdims=True))
    else:
        out /= np.exp(out, out=out).sum(-1, keepdims=True)


def softmax_backward(
    stream: HostStream, dx: HostArray, y: HostArray, dy: HostArray, in_logs: bool, beta: float
) -> None:
    """``dx = beta * dx + y * (dy - Σ y * dy)`` or, if the result y is in logs, ``+ dy - exp(y) * Σ dy``.

    Where a probability y is 0, dy may hold anything.
    """
    if in_logs:
        blend(dx, dy - np.exp(y) * dy.sum(-1, keepdims=True), 1.0, beta)
    else:
        blend(dx, weigh(y, dy - weigh(y, dy).sum(-1, keepdims=True)), 1.0, beta)


def softmax_ce_forward(
    stream: HostStream,
    rows: HostArray,
    x: HostArray,
    labels: HostArray,
    mask: HostArray | None,
    smoothing: float,
) -> None:
    """Fill the last axis of `rows` as `RowField` says."""
    if not x.size:
        return
    peak = x.max(-1, keepdims=True)
    shifted = np.subtract(x, peak, out=temporary(stream, "softmax", x.shape, x.dtype))
    mean_gap = -shifted.mean(-1, keepdims=True) if smoothing else 0
    log_sum = np.log(np.exp(shifted, out=shifted).sum(-1, keepdims=True))
    if labels.dtype.kind == "f":
        loss = np.where(labels != 0, labels * (log_sum - (x - peak)), 0).sum(-1, keepdims=True)
    else:
        loss = log_sum - (np.take_along_axis(x, _classes(labels, mask, x.shape[-1]), -1) - peak)
    if smoothing:
        loss = (1 - smoothing) * loss + smoothing * (log_sum + mean_gap)
    weight = np.ones_like(peak) if mask is None else mask.astype(x.dtype)
    kept = _fields(rows)
    kept[RowField.PEAK], kept[RowField.LOG_SUM] = peak, log_sum
    kept[RowField.LOSS], kept[RowField.WEIGHT] = np.where(weight != 0, weight * loss, 0), weight


def softmax_ce_backward(
    stream: HostStream,
    dx: HostArray,
    rows: HostArray,
    x: HostArray,
    labels: HostArray,
    scale: float,
    divisor: HostArray | None,
    beta: float,
    smoothing: float,
) -> None:
    """``dx = scale / divisor * mask * (softmax(x) - labels) + beta * dx``, from the forward `rows`."""
    if not x.size:
        return
    kept = _fields(rows)
    peak, log_sum, weight = kept[RowField.PEAK], kept[RowField.LOG_SUM], kept[RowField.WEIGHT]
    is_direct = beta == 0 and dx.dtype == x.dtype
    gradient = dx if is_direct else temporary(stream, "softmax", x.shape, x.dtype)
    np.exp(np.subtract(x, peak, out=gradient), out=gradient)
    factor = weight * scale if divisor is None else weight * scale / divisor
    gradient *= factor * np.exp(-log_sum)
    if smoothing:
        gradient -= factor * (smoothing / x.shape[-1])
        factor = factor * (1 - smoothing)
    if labels.dtype.kind == "f":
        gradient -= factor * labels
    else:
        classes = _classes(labels, weight, x.shape[-1])
        np.put_along_axis(gradient, classes, np.take_along_axis(gradient, classes, -1) - factor, -1)
    gradient[weight[..., 0] == 0] = 0
    if not is_direct:
        blend(dx, gradient, 1.0, beta)


def classify(
    stream: HostStream,
    losses: HostArray,
    probabilities: HostArray,
    best: HostArray,
    x: HostArray,
    bias: HostArray | None,
    labels: HostArray,
) -> None:
    """For logits ``x + bias``, of one shape: their cross-entropy, their softmax and their argmax."""
    logits = x if bias is None else x + bias
    check_indexes(labels, x.shape[-1])
    best[..., 0] = logits.argmax(-1)
    softmax(stream, probabilities, logits, True)
    np.negative(np.take_along_axis(probabilities, labels, -1), out=losses)
    softmax(stream, probabilities, logits, False)


def _fields(rows: HostArray) -> HostArray:
    """A view in which each RowField indexes a column."""
    return np.moveaxis(rows, -1, 0)[..., None]


def _classes(labels: HostArray, mask: HostArray | None, count: int) -> HostArray:
    classes = labels if mask is None else np.where(mask != 0, labels, 0)
    check_indexes(classes, count)
    return classes
