"""Initial values for parameters. Calling an initializer returns a new float32 array.

Random ones draw from this module's `rng`, which may be reseeded or replaced.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._system import hdf5
from pyquagga._system.atomic import FilePath

__all__ = ["Constant", "H5pyInitializer", "Orthogonal", "StackedInitializer", "Uniform", "Xavier", "rng"]

rng = np.random.RandomState(42)

_Array = NDArray[np.float32]


def _shape(nrows: SupportsIndex, ncols: SupportsIndex) -> tuple[int, int]:
    return operator.index(nrows), operator.index(ncols)


class Constant:
    """Calling it returns a float32 array (nrows, ncols) in which every element is `val`."""

    def __init__(self, nrows: SupportsIndex, ncols: SupportsIndex, val: float = 0.0) -> None:
        self.shape = _shape(nrows, ncols)
        self.val = val

    def __call__(self) -> _Array:
        return np.full(self.shape, self.val, np.float32)


class Uniform:
    """Calling it returns a float32 array (nrows, ncols), uniform in ±`init_range` or a (low, high) pair."""

    def __init__(
        self, nrows: SupportsIndex, ncols: SupportsIndex, init_range: float | tuple[float, float] = 0.1
    ) -> None:
        self.shape = _shape(nrows, ncols)
        self.init_range = init_range

    def __call__(self) -> _Array:
        bounds = np.asarray(self.init_range)
        low, high = bounds if bounds.ndim else (-bounds, bounds)
        return rng.uniform(low, high, self.shape).astype(np.float32)


class Xavier(Uniform):
    """Calling it returns a float32 array (nrows, ncols), uniform within ±sqrt(6 / (nrows + ncols)).

    That is the range of Glorot and Bengio (2010).
    """

    def __init__(self, nrows: SupportsIndex, ncols: SupportsIndex) -> None:
        super().__init__(nrows, ncols, math.sqrt(6 / sum(_shape(nrows, ncols))))


class Orthogonal:
    """Calling it returns a random orthogonal float32 array (nrows, ncols), times `gain`.

    Its rows or its columns are orthonormal, whichever are fewer.
    """

    def __init__(self, nrows: SupportsIndex, ncols: SupportsIndex, gain: float = 1.0) -> None:
        self.shape = _shape(nrows, ncols)
        self.gain = gain

    def __call__(self) -> _Array:
        u, _, vt = np.linalg.svd(rng.standard_normal(self.shape), full_matrices=False)
        return np.asarray(self.gain * (u if u.shape == self.shape else vt), np.float32)


class StackedInitializer:
    """`n` draws of another initializer side by side along `axis`, as for the gates of a cell."""

    def __init__(self, initializer: Callable[[], _Array], n: SupportsIndex, axis: int) -> None:
        self.initializer = initializer
        self.n = operator.index(n)
        self.axis = axis

    def __call__(self) -> _Array:
        return np.concatenate([self.initializer() for _ in range(self.n)], self.axis)


class H5pyInitializer:
    """Calling it returns the dataset `key` of the HDF5 file `path`, such as Hdf5Saver writes.

    The file is read when the initializer is made, with h5py.
    """

    def __init__(self, path: FilePath, key: str) -> None:
        self._values = hdf5.read(path, key)
        self.shape = self._values.shape

    def __call__(self) -> _Array:
        return self._values.copy()
