"""A network's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base import dtypes
from pyquagga._base.host_arrays import as_array
from pyquagga.blocks import ParameterContainer
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.storage import NO_COPIES
from pyquagga.network._core.builder import Init, seed_of
from pyquagga.utils import initializers

Arrays = dict[str, NDArray[Any]]


class WeightsError(Exception):
    """Saved weights do not fit the network."""


class Store:
    """Makes parameters as fields ask for them: from their initializers, or else from `saved` weights."""

    def __init__(
        self, seed: int, dtype: str, device_id: int, saved: Mapping[str, NDArray[Any]] | None
    ) -> None:
        self.container = ParameterContainer()
        self._seed, self._dtype, self._device_id, self._saved = seed, dtype, device_id, saved

    def create(self, name: str, shape: tuple[int, ...], init: Init, frozen: bool) -> Connector:
        # Saved sizes are not trusted until the weights bear them out. New ones are tried on the device first.
        values = None if self._saved is None else self._saved_values(self._saved, name, shape)
        matrix = Matrix._kind()._zeros(shape, self._dtype, self._device_id)
        if values is None:
            values = initial_values(self._seed, name, shape, init, self._dtype)
        matrix.assign_npa(matrix._context_for(None), values.astype(dtypes.NUMPY[self._dtype], copy=False))
        matrix._storage.is_variable = True  # Even if frozen, since weights can be loaded.
        parameter = self.container.parameters[name] = Connector(matrix, None if frozen else self._device_id)
        if not frozen:
            self.container.trainable_parameters[name] = parameter
        return parameter

    def share(self, name: str, shape: tuple[int, ...], frozen: bool) -> Connector:
        parameter = self.container.parameters.get(name)
        if parameter is None or parameter.shape != shape:
            found = "does not exist" if parameter is None else f"has shape {parameter.shape}"
            raise ValueError(f"being tied, it needs {name} of shape {shape}, but that {found}")
        if frozen and parameter.bpropagable:
            raise ValueError(f"it is frozen, but tied to {name}, which is not")
        return parameter

    def require_saved(self, count: int, what: str) -> None:
        """Before anything is done for each of so many things, which all have weights."""
        if self._saved is not None and count > len(self._saved):
            raise WeightsError(f"lacks weights for {count:,} {what}")

    def forget_copies(self) -> None:
        """As a step does: let no product count on the copies that an earlier one made of the weights."""
        for parameter in self.container.trainable_parameters.values():
            parameter._matrix._storage.fresh_copies._set(NO_COPIES)

    def load(self, arrays: Mapping[str, ArrayLike]) -> None:
        given = {name: as_array(array, repr(name)) for name, array in arrays.items()}
        dtype = dtypes.NUMPY[self._dtype]
        self.container.load_state_dict(
            {name: a.astype(dtype, copy=False) if a.dtype.kind in "fiu" else a for name, a in given.items()}
        )

    def close(self) -> None:
        """Every field has asked."""
        if unused := sorted(set(self._saved or ()) - set(self.container.parameters)):
            raise WeightsError(f"has weights that the network has no place for, such as {unused[0]}")
        self._saved = None

    def _saved_values(
        self, saved: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        values = saved.get(name)
        if (
            values is None
            or values.shape != shape
            or values.dtype.kind != "f"
            or not _is_finite_as(values, self._dtype)
        ):
            raise WeightsError(f"lacks finite weights of shape {shape} for {name}")
        return values


def initial_values(seed: int, name: str, shape: tuple[int, ...], init: Init, dtype: str) -> NDArray[Any]:
    # Each has a stream of its own, so that adding a field changes no other.
    rng = np.random.default_rng(seed_of(seed, name))
    if type(init).__module__ == initializers.__name__:
        raise TypeError(
            "init takes a number, an array or a function of (rng, shape); call an initializer for its array"
        )
    values = as_array(init(rng, shape) if callable(init) else init, "init")
    if values.shape not in ((), shape) or values.dtype.kind not in "fiu":
        raise ValueError(f"init must give a number or an array of shape {shape}, not {values.shape}")
    if not _is_finite_as(values, dtype):
        raise ValueError("init must give finite numbers")
    return np.broadcast_to(values, shape)


def _is_finite_as(values: NDArray[Any], dtype: str) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.isfinite(values.astype(dtypes.NUMPY[dtype], copy=False)).all())
