"""Random numbers: SplitMix64 (Steele, Lea and Flood, 2014), bit for bit as on the GPU."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import Array
from pyquagga.context._cpu import HostStream

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def _mix(z: Array) -> Array:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z


def dropout(
    stream: HostStream, out: Array, x: Array, key: int, draws: Array, chance: float, alpha: float, beta: float
) -> None:
    """``out = alpha * (x where kept, else 0) + beta * out``. The mask depends on key, draws and position."""
    start = _mix(draws.astype(np.uint64).ravel() * _GOLDEN_GAMMA + np.uint64(key))
    bits = _mix(np.arange(x.size, dtype=np.uint64) * _GOLDEN_GAMMA + start)
    keep = (bits >> np.uint64(32)) >= np.uint64(round(chance * 2**32))
    blend(out, np.where(keep.reshape(x.shape), x, 0), alpha, beta)
