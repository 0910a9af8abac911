"""Parameter updates. Every array is flat and contiguous; scalars come in float64 arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyquagga.backends._arguments import NORM_SCALE, UpdateRule
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream

_CHUNK = 1 << 15  # A dozen passes over five arrays of this length stay in a core's own cache.


def _chunks(*arrays: HostArray | None) -> Iterator[list[Any]]:
    size = max(array.size for array in arrays if array is not None)
    for start in range(0, size, _CHUNK):
        yield [None if array is None else array[start : start + _CHUNK] for array in arrays]


def sum_of_squares(stream: HostStream, out: HostArray, arrays: Sequence[HostArray]) -> None:
    """``out = [Σ g², NORM_SCALE * Σ g²]``. The second is finite wherever the norm itself is."""
    plain = scaled = 0.0
    for array in arrays:
        for (chunk,) in _chunks(array):
            total = float(np.dot(chunk, chunk))
            if math.isfinite(total):
                plain += total
                scaled += NORM_SCALE * total
            else:
                wide = chunk.astype(np.float64)
                plain += float(np.dot(wide, wide))
                scaled += float(np.dot(NORM_SCALE * wide, wide))
    out[...] = plain, scaled


def _norm_from(squared_norm: HostArray) -> float:
    plain, scaled = squared_norm.tolist()
    square, scale = (plain, 1.0) if math.isfinite(plain) else (scaled, NORM_SCALE)
    if not math.isfinite(square):
        return math.nan
    return math.sqrt(max(square, 0)) / math.sqrt(scale)  # A sparse gradient's square may round below 0.


def update(
    stream: HostStream,
    rule: UpdateRule,
    tensors: Sequence[tuple[HostArray, HostArray, HostArray | None, HostArray | None]],
    settings: HostArray,
    steps: HostArray,
    applied_learning_rate: HostArray,
    squared_norm: HostArray,
) -> None:
    """Update each (parameter, gradient, m, v), and count the step. `settings` is [learning rate, momentum].

    Under `rule.clip_norm` gradients are taken as scaled down to that global norm, and nothing
    changes if their norm is not finite. `applied_learning_rate` becomes the learning rate times that
    scale, or 0.
    """
    (learning_rate, momentum), scale = settings.tolist(), 1.0
    if rule.clip_norm is not None:
        norm = _norm_from(squared_norm)
        if not math.isfinite(norm):
            applied_learning_rate[...] = 0
            return
        scale = rule.clip_norm / max(norm, rule.clip_norm)
    # Memory comes first, so that a lack of it changes nothing.
    workspaces = [temporary(stream, "update", (_CHUNK,), tensor[0].dtype) for tensor in tensors]
    steps += 1
    applied_learning_rate[...] = learning_rate * scale
    for tensor, workspace in zip(tensors, workspaces, strict=True):
        for p, g, m, v in _chunks(*tensor):
            work = workspace[: p.size]
            if v is not None:
                v *= rule.beta2
                v += np.square(np.multiply(g, scale * math.sqrt(1 - rule.beta2), out=work), out=work)
            if rule.name == "adam":
                m *= rule.beta1
                m += np.multiply(g, scale * (1 - rule.beta1), out=work)
                _adam(rule, p, m, v, work, learning_rate, steps.item())
            else:
                if v is not None:
                    g = np.divide(g, np.sqrt(np.add(v, rule.epsilon, out=work), out=work), out=work)
                _descend(rule, p, m, np.multiply(g, learning_rate * scale, out=work), momentum)


def _descend(rule: UpdateRule, p: HostArray, m: HostArray | None, q: HostArray, momentum: float) -> None:
    if m is None:
        p -= q
        return
    m *= momentum
    m -= q
    p += momentum * m - q if rule.name == "nesterov" else m


def _adam(
    rule: UpdateRule,
    p: HostArray,
    m: HostArray,
    v: HostArray,
    work: HostArray,
    learning_rate: float,
    t: float,
) -> None:
    correction = math.sqrt(1 - rule.beta2**t)
    if rule.epsilon_inside_root:
        np.sqrt(np.add(v, rule.epsilon, out=work), out=work)
    else:
        np.add(np.sqrt(v, out=work), rule.epsilon * correction, out=work)
    np.divide(m, work, out=work)
    if rule.weight_decay:
        p *= 1 - learning_rate * rule.weight_decay
    p -= np.multiply(work, learning_rate * correction / (1 - rule.beta1**t), out=work)
