"""Random numbers: SplitMix64 (Steele, Lea and Flood, 2014), bit for bit as on the GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def _mix(z: HostArray) -> HostArray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z


def _bits(key: int, draws: HostArray, shape: tuple[int, ...], rows: HostArray | None = None) -> HostArray:
    """64 random bits for each position. With `rows`, each row has the positions of the row of that number."""
    start = _mix(draws.astype(np.uint64).ravel() * _GOLDEN_GAMMA + np.uint64(key))
    if rows is None:
        positions = np.arange(math.prod(shape), dtype=np.uint64)
    else:
        positions = (rows[:, None] * shape[-1] + np.arange(shape[-1])).astype(np.uint64)
    return _mix(positions * _GOLDEN_GAMMA + start).reshape(shape)


def dropout(
    stream: HostStream,
    out: HostArray,
    x: HostArray,
    key: int,
    draws: HostArray,
    probability: float,
    alpha: float,
    beta: float,
) -> None:
    """``out = alpha * (x where kept, else 0) + beta * out``. The mask depends on key, draws and position."""
    keep = (_bits(key, draws, x.shape) >> np.uint64(32)) >= np.uint64(round(probability * 2**32))
    blend(out, np.where(keep, x, 0), alpha, beta)


def draw(
    stream: HostStream,
    out: HostArray,
    distribution: str,
    key: int,
    draws: HostArray,
    shift: float,
    scale: float,
    beta: float,
) -> None:
    """``out = shift + scale * z + beta * out``, where z is 'uniform' in [0, 1) or standard 'normal'."""
    bits = _bits(key, draws, out.shape)
    z = (bits >> np.uint64(40)) * 2.0**-24  # Float32 holds 24 bits exactly.
    if distribution == "normal":  # Box and Muller's transform, with the lower 40 bits for the radius.
        share = ((bits & np.uint64(2**40 - 1)) + 0.5) * 2.0**-40
        z = np.sqrt(-2 * np.log(share)) * np.cos(2 * np.pi * z)
    blend(out, shift + scale * z, 1.0, beta)


def _gumbel(bits: HostArray, real: type[np.floating[Any]]) -> HostArray:
    """-log(-log(1 - u)) for a uniform u. Winners have a small u, which is where floating point is finest."""
    u = np.minimum((bits >> np.uint64(11) | np.uint64(1)).astype(real) * real(2**-53), real(1 - 2**-24))
    noise: HostArray = -np.log(-np.log1p(-u))
    return noise


def sample_rows(
    stream: HostStream,
    out: HostArray,
    scores: HostArray,
    key: int,
    draws: HostArray,
    temperature: float,
    top_k: int,
    top_p: float,
    row_numbers: HostArray | None,
) -> None:
    """``out[..., 0]`` is drawn from ``softmax(scores / temperature)``, among the `top_k` highest (0: all).

    Of those, only the fewest highest count that have `top_p` of their probability. Temperature 0 takes the
    highest. Ties for that or for the last that counts go to the earliest. -inf and NaN are never drawn, and a
    row of nothing else gives 0. `row_numbers`, a contiguous int64 vector, say which random numbers the rows
    get, in place of their own places.
    """
    real = scores.dtype.type
    is_candidate = scores > -np.inf
    values = np.where(is_candidate, scores, -np.inf)
    if real(temperature):
        # With the peak at zero, a tiny temperature can only send the others to -inf.
        peak = values.max(-1, keepdims=True)
        gaps = np.where(values == peak, 0, (values - peak) / real(temperature))
        if top_k or top_p < 1:
            order = np.argsort(-values, kind="stable")[..., : top_k or None]
            masses = np.exp(np.take_along_axis(gaps, order, -1)).cumsum(-1)
            counts = np.ones(order.shape, bool)
            if top_p < 1:
                counts[..., 1:] = masses[..., :-1] < real(top_p) * masses[..., -1:]
            is_top = np.zeros_like(is_candidate)
            np.put_along_axis(is_top, order, counts, -1)
            is_candidate &= is_top
        # The highest of score / temperature + Gumbel noise is a draw from their softmax.
        noise = _gumbel(_bits(key, draws, scores.shape, row_numbers), real)
        values = np.where(is_candidate & (gaps > -np.inf), gaps + noise, -np.inf)
    out[..., 0] = values.argmax(-1)
