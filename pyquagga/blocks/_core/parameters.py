"""The block that owns a model's parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

from pyquagga._base import settings
from pyquagga._base.host_arrays import as_array
from pyquagga.blocks._core.block import BlockBase
from pyquagga.blocks._core.collecting import announce
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State, Stateful


class ParameterContainer(BlockBase, Stateful):
    """The block that owns parameters: ``p = ParameterContainer(W={'init': Xavier(3, 4)})``, then ``p['W']``.

    Its `fprop` zeroes their gradients, so it goes first in a Model.

    Args:
        kwargs: For each parameter, by name, a dict. Its 'init' is a function that returns the first values,
            as an array of any shape. It may also have 'device_id', 'trainable', which is True by default,
            and 'dtype', which for floats is ``pyquagga.dtype`` by default.

    Attributes:
        parameters: The Connectors by name.
        trainable_parameters: Those of them that have a gradient, for an optimizer's step.
    """

    capturable = True
    _assignable = ("trainable_parameters",)

    def __init__(self, /, **kwargs: Mapping[str, Any]) -> None:
        self.parameters = {name: _create(name, definition) for name, definition in kwargs.items()}
        self.trainable_parameters = {name: p for name, p in self.parameters.items() if p.bpropagable}
        self._flat: Matrix | None = None
        announce(self)

    def __getitem__(self, name: str) -> Connector:
        return self.parameters[name]

    def fprop(self) -> None:
        """Reset the gradients."""
        for parameter in self.parameters.values():
            parameter.fprop()

    def flatten(self) -> Matrix:
        """One vector of all the parameters, in order, each of which becomes a view of it.

        Call it before building blocks. Each parameter keeps a gradient of its own.
        """
        if self._flat is not None:
            return self._flat
        matrices = [parameter._matrix for parameter in self.parameters.values()]
        if len({(type(each), each.device_id, each.dtype) for each in matrices}) != 1:
            raise ValueError(f"ParameterContainer: flatten() needs one dtype and one device, not {matrices}")
        for name, matrix in zip(self.parameters, matrices, strict=True):
            if matrix._storage.has_consumers:
                raise ValueError(
                    f"ParameterContainer: a block uses {name}; call flatten() before building any"
                )
        *offsets, size = itertools.accumulate((math.prod(each._capacities) for each in matrices), initial=0)
        self._flat = matrices[0]._zeros((size,), matrices[0].dtype, matrices[0].device_id)
        for matrix, offset in zip(matrices, offsets, strict=True):
            matrix._move_into(self._flat, offset)
        return self._flat

    def _state(self) -> State:
        return {name: parameter._matrix for name, parameter in self.parameters.items()}


def _create(name: str, definition: Mapping[str, Any]) -> Connector:
    known = {"init", "device_id", "trainable", "dtype"}
    if (
        not isinstance(definition, Mapping)
        or not callable(definition.get("init"))
        or definition.keys() - known
    ):
        raise ValueError(
            f"ParameterContainer: {name} must be a dict with a callable 'init' and, "
            f"optionally, 'device_id', 'trainable' and 'dtype', not {definition!r}"
        )
    values = as_array(definition["init"](), f"ParameterContainer: {name}")
    dtype = definition.get("dtype", settings.dtype() if values.dtype.kind == "f" else None)
    matrix = Matrix.from_npa(values, dtype, definition.get("device_id"))
    return Connector(matrix, matrix.device_id if definition.get("trainable", True) else None)
