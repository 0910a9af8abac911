"""Parameter updates. Every array is flat and contiguous; scalars come in float64 arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyquagga.backends._arguments import UpdateRule
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream

_CHUNK = 1 << 15  # A dozen passes over five arrays of this length stay in a core's own cache.


def _chunks(*arrays: HostArray | None) -> Iterator[list[Any]]:
    size = max(array.size for array in arrays if array is not None)
    for start in range(0, size, _CHUNK):
        yield [None if array is None else array[start : start + _CHUNK] for array in arrays]


def sum_of_squares(stream: HostStream, out: HostArray, arrays: Sequence[HostArray]) -> None:
    out[...] = sum(float(np.dot(chunk, chunk)) for array in arrays for (chunk,) in _chunks(array))


def update(
    stream: HostStream,
    rule: UpdateRule,
    tensors: Sequence[tuple[HostArray, HostArray, HostArray | None, HostArray | None]],
    settings: HostArray,
    steps: HostArray,
    applied_rate: HostArray,
    squared_norm: HostArray,
) -> None:
    """Update each (parameter, gradient, m, v) with the `settings` [rate, momentum], and count the step.

    Under `rule.clip_norm` gradients are taken as scaled down to that global norm, and nothing
    changes if their norm is not finite. `applied_rate` becomes the rate times that scale, or 0.
    """
    (rate, momentum), scale = settings.tolist(), 1.0
    if rule.clip_norm is not None:
        if not math.isfinite(squared_norm.item()):
            applied_rate[...] = 0
            return
        scale = rule.clip_norm / max(math.sqrt(max(squared_norm.item(), 0)), rule.clip_norm)
    # Memory comes first, so that a lack of it changes nothing.
    rooms = [temporary(stream, "update", (_CHUNK,), tensor[0].dtype) for tensor in tensors]
    steps += 1
    applied_rate[...] = rate * scale
    for tensor, room in zip(tensors, rooms, strict=True):
        for p, g, m, v in _chunks(*tensor):
            work = room[: p.size]
            if v is not None:
                v *= rule.beta2
                v += np.square(np.multiply(g, scale * math.sqrt(1 - rule.beta2), out=work), out=work)
            if rule.name == "adam":
                m *= rule.beta1
                m += np.multiply(g, scale * (1 - rule.beta1), out=work)
                _adam(rule, p, m, v, work, rate, steps.item())
            else:
                if v is not None:
                    g = np.divide(g, np.sqrt(np.add(v, rule.epsilon, out=work), out=work), out=work)
                _descend(rule, p, m, np.multiply(g, rate * scale, out=work), momentum)


def _descend(rule: UpdateRule, p: HostArray, m: HostArray | None, q: HostArray, momentum: float) -> None:
    if m is None:
        p -= q
        return
    m *= momentum
    m -= q
    p += momentum * m - q if rule.name == "nesterov" else m


def _adam(
    rule: UpdateRule, p: HostArray, m: HostArray, v: HostArray, work: HostArray, rate: float, t: float
) -> None:
    correction = math.sqrt(1 - rule.beta2**t)
    if rule.epsilon_inside_root:
        np.sqrt(np.add(v, rule.epsilon, out=work), out=work)
    else:
        np.add(np.sqrt(v, out=work), rule.epsilon * correction, out=work)
    np.divide(m, work, out=work)
    if rule.weight_decay:
        p *= 1 - rate * rule.weight_decay
    p -= np.multiply(work, rate * correction / (1 - rule.beta1**t), out=work)
