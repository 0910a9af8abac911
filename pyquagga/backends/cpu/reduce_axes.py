"""Sums, products and extremes over any axes."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream

_COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def reduce_axes(stream: HostStream, reduction: str, out: HostArray, x: HostArray) -> None:
    """Reduce x, converted to the dtype of `out`, over the axes where `out`, of the same rank, has length 1.

    That dtype is x's own, 'bool' or 'float64'; or 'int64' if x has no fractions. Only 'sum' and 'prod' may
    have no terms.
    """
    axes = tuple(axis for axis, n in enumerate(out.shape) if n == 1)
    _COMBINERS[reduction].reduce(x, axes, out.dtype, out, keepdims=True)
