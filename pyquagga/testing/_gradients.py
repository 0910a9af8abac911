"""Checking bprop against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import Stateful
from pyquagga.utils import List


def check_backward(
    build: Callable[..., Any],
    inputs: NDArray[Any] | Sequence[NDArray[Any] | None],
    y_grad: ArrayLike | Mapping[str, ArrayLike] | None,
    *,
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
) -> None:
    """Raise AssertionError unless a block's bprop matches central differences of ``Σ y * y_grad``.

    ``build(*connectors)`` gets a Connector for each of `inputs`, or None for None, and returns the
    block. Floating-point inputs are checked; use float64 ones at these tolerances. `y_grad` belongs to
    ``block.output``, with a leading axis for a List. A dict gives it by output name, and None checks
    a loss block against its `loss`. A built-in block draws the same random numbers in every pass.
    """
    arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
    connectors = [None if array is None else _connector(np.asarray(array)) for array in arrays]
    checked = {i: each for i, each in enumerate(connectors) if each is not None and each.bpropagable}
    if not checked:
        raise ValueError("check_backward needs at least one floating-point input")
    objective = _Objective(build(*connectors), list(checked.values()), y_grad)
    objective.backward()
    analytic = {position: connector._dense_gradient.to_host() for position, connector in checked.items()}
    for position, connector in checked.items():
        numeric = objective.differences(connector, eps)
        excess = np.abs(analytic[position] - numeric) - (atol + rtol * np.abs(numeric))
        if not np.all(excess <= 0):
            worst = np.argmax(excess)  # NaN counts as the worst.
            index = tuple(map(int, np.unravel_index(worst, excess.shape)))
            raise AssertionError(
                f"input {position} at {index}: bprop gives {analytic[position][index]:.8g}, "
                f"finite differences give {numeric[index]:.8g}"
            )


def _connector(array: NDArray[Any]) -> Connector:
    matrix = Matrix.from_npa(array)
    return Connector(matrix, matrix.device_id if array.dtype.kind == "f" else None)


class _Objective:
    def __init__(
        self, block: Any, inputs: list[Connector], y_grad: ArrayLike | Mapping[str, ArrayLike] | None
    ):
        self._block, self._inputs = block, inputs
        self._context = Context.default()
        self._start = block.state_dict() if isinstance(block, Stateful) else None
        self._is_loss = y_grad is None
        self._outputs: list[tuple[Connector, NDArray[Any]]] = []
        by_name = y_grad if isinstance(y_grad, Mapping) else {} if y_grad is None else {"output": y_grad}
        for name, weights in by_name.items():
            output, array = getattr(block, name), np.asarray(weights, np.float64)
            shape = (len(output), *output[0].shape) if isinstance(output, List) else output.shape
            if array.shape != shape:
                raise ValueError(f"y_grad has shape {array.shape}, but {name} has shape {shape}")
            self._outputs += (
                zip(output, array, strict=True) if isinstance(output, List) else [(output, array)]
            )

    def value(self) -> float:
        if self._start:
            self._block.load_state_dict(self._start)
        for connector in self._inputs:
            connector.fprop()
        self._block.fprop()
        if not self._is_loss:
            return sum(float(np.sum(output.to_host() * weights)) for output, weights in self._outputs)
        self._block.calculate_loss(self._context)
        self._context.synchronize()
        return float(np.sum(self._block.loss))

    def backward(self) -> None:
        self.value()
        for output, weights in self._outputs:
            _, gradient = output.register_usage(output.device_id, output.device_id)
            gradient.add(self._context, Matrix.from_npa(weights, output.dtype, output.device_id))
        self._block.bprop()

    def differences(self, connector: Connector, eps: float) -> NDArray[np.float64]:
        centre = connector.to_host()
        slopes = np.empty(centre.shape)
        for index in np.ndindex(centre.shape):
            ends = []
            for step in (eps, -eps):
                moved = centre.copy()
                moved[index] += step
                connector.assign_npa(self._context, moved)
                ends.append((float(moved[index]), self.value()))
            (right, above), (left, below) = ends
            slopes[index] = (above - below) / (right - left)
        connector.assign_npa(self._context, centre)
        return slopes
