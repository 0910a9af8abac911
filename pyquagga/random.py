"""Random matrices, drawn on their device."""

from __future__ import annotations

import math
import secrets
from typing import Any, SupportsIndex

from pyquagga._base import dtypes as _dtypes
from pyquagga.matrix import Matrix
from pyquagga.matrix._methods.random import normal_parameters
from pyquagga.matrix._numpy.axes import Integers, integers

__all__ = ["Rng", "default_rng"]


class Rng:
    """A stream of random matrices. Make one with `default_rng`, which explains `seed` and `device_id`."""

    def __init__(self, seed: SupportsIndex, device_id: SupportsIndex | None = None) -> None:
        self._generator = Matrix.get_random_generator(seed, device_id)

    def uniform(
        self, low: float = 0, high: float = 1, size: Integers | None = None, dtype: Any = "float32"
    ) -> Matrix:
        """Return a matrix of ``low + (high - low) * u``, where u is one of 2²⁴ evenly spaced in [0, 1).

        Args:
            low, high: The bounds, as numbers.
            size: The result's shape. None gives a matrix without axes.
            dtype: 'float32' or 'float64'.
        """
        low, high = float(low), float(high)
        if not 0 <= high - low < math.inf:
            raise ValueError(f"uniform needs finite bounds with low <= high, not {low} and {high}")
        return self._draw("uniform", low, high - low, size, dtype)

    def normal(
        self, loc: float = 0, scale: float = 1, size: Integers | None = None, dtype: Any = "float32"
    ) -> Matrix:
        """Return a matrix of normally distributed numbers.

        Args:
            loc, scale: Their mean and standard deviation, as numbers.
            size: The result's shape. None gives a matrix without axes.
            dtype: 'float32' or 'float64'.
        """
        return self._draw("normal", *normal_parameters(loc, scale), size, dtype)

    def _draw(
        self, distribution: str, shift: float, scale: float, size: Integers | None, dtype: Any
    ) -> Matrix:
        result = self._generator._draws._new(() if size is None else integers(size), _dtypes.name_of(dtype))
        result._draw(result._context_for(None), self._generator, distribution, shift, scale)
        return result


def default_rng(seed: SupportsIndex | None = None, device_id: SupportsIndex | None = None) -> Rng:
    """Return an `Rng`, which draws matrices on a device. Its numbers are not numpy's.

    Args:
        seed: The same integer gives the same matrices. Without one, the stream is unpredictable.
        device_id: The device; None means the current one.
    """
    return Rng(secrets.randbits(64) if seed is None else seed, device_id)
