"""Saving and restoring whatever an object keeps between steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base import dtypes
from pyquagga._base.host_arrays import as_array
from pyquagga._base.tracing import Tracked
from pyquagga.matrix._matrix import Matrix

State = dict[str, Matrix | Tracked[Any]]


class Stateful:
    def _state(self) -> State:
        """By name, the matrices and host values that a resumed run needs."""
        return {}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of everything that this object keeps from one step to the next, as numpy arrays by name."""
        return {
            name: item._at_capacity().to_host() if isinstance(item, Matrix) else np.array(item._value)
            for name, item in self._state().items()
        }

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Restore the `arrays` that `state_dict` returned, on either backend. A mismatch changes nothing."""
        state = self._state()
        owner = f"the state for this {type(self).__name__}"
        for problem, names in (
            ("lacks", state.keys() - arrays.keys()),
            ("has no place for", arrays.keys() - state),
        ):
            if names:
                raise ValueError(f"{owner} {problem} {', '.join(map(repr, sorted(names)))}")
        given = {name: as_array(array, repr(name)) for name, array in arrays.items()}
        for name, item in state.items():
            shape, dtype = _form_of(item)
            if (given[name].shape, given[name].dtype) != (shape, dtype):
                raise ValueError(
                    f"{name!r} in {owner} must be {dtype} of shape {shape}, "
                    f"not {given[name].dtype} of shape {given[name].shape}"
                )
        for name, item in state.items():
            if isinstance(item, Matrix):
                item._at_capacity().assign_npa(item._context_for(None), given[name])
            else:
                item._set(given[name].item())


def _form_of(item: Matrix | Tracked[Any]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if isinstance(item, Matrix):
        return item._capacities, dtypes.NUMPY[item.dtype]
    return (), np.array(item._value).dtype
