"""Parameter updates. Every array is flat and contiguous; scalars are float64 arrays of one element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pyquagga.backends._arguments import UpdateRule
from pyquagga.backends.cpu.memory import Array, temporary
from pyquagga.context._cpu import HostStream

_CHUNK = 1 << 15  # A dozen passes over five arrays of this length stay in a core's own cache.


def _chunks(arrays: Sequence[Array]) -> Iterator[list[Array]]:
    for start in range(0, arrays[0].size, _CHUNK):
        yield [array[start : start + _CHUNK] for array in arrays]


def sum_of_squares(stream: HostStream, out: Array, arrays: Sequence[Array]) -> None:
    out[...] = sum(float(np.dot(chunk, chunk)) for array in arrays for (chunk,) in _chunks([array]))


def update(
    stream: HostStream,
    rule: UpdateRule,
    tensors: Sequence[Sequence[Array]],
    rate: Array,
    steps: Array,
    squared_norm: Array,
) -> None:
    """Update each (parameter, gradient, *moments) in `tensors`, and count the step.

    Under `rule.clip_norm` gradients are taken as scaled down to that global norm, and nothing
    changes if their norm is not finite.
    """
    scale = 1.0
    if rule.clip_norm is not None:
        norm = math.sqrt(squared_norm.item())
        if not math.isfinite(norm):
            return
        scale = rule.clip_norm / max(norm, rule.clip_norm)
    steps += 1
    for tensor in tensors:
        work = temporary(stream, "update", (_CHUNK,), tensor[0].dtype)
        for p, g, *moments in _chunks(tensor):
            if rule.name == "sgd":
                p -= np.multiply(g, rate.item() * scale, out=work[: p.size])
            else:
                _adam(rule, p, g, moments, work[: p.size], rate.item(), steps.item(), scale)


def _adam(
    rule: UpdateRule,
    p: Array,
    g: Array,
    moments: list[Array],
    work: Array,
    rate: float,
    t: float,
    scale: float,
) -> None:
    m, v = moments
    m *= rule.beta1
    m += np.multiply(g, scale * (1 - rule.beta1), out=work)
    v *= rule.beta2
    v += np.square(np.multiply(g, scale * math.sqrt(1 - rule.beta2), out=work), out=work)
    correction = math.sqrt(1 - rule.beta2**t)
    if rule.epsilon_inside_root:
        np.sqrt(np.add(v, rule.epsilon, out=work), out=work)
    else:
        np.add(np.sqrt(v, out=work), rule.epsilon * correction, out=work)
    np.divide(m, work, out=work)
    p -= np.multiply(work, rate * correction / (1 - rule.beta1**t), out=work)
