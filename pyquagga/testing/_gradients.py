"""Checking gradients of the first and the second order against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base.host_arrays import as_array
from pyquagga.blocks import GradientBlock
from pyquagga.blocks._core.block import call_each
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import Stateful
from pyquagga.testing._comparing import worst_place
from pyquagga.utils import List

_Inputs = NDArray[Any] | Sequence[NDArray[Any] | None]


def check_backward(
    build: Callable[..., Any],
    inputs: _Inputs,
    y_grad: ArrayLike | Mapping[str, ArrayLike] | None,
    *,
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
) -> None:
    """Raise AssertionError unless a block's bprop matches central differences of ``Σ y * y_grad``.

    ``build(*connectors)`` gets a Connector for each of `inputs`, or None for None, and returns the block,
    or a list of blocks whose last gives y. Floating-point inputs are checked; use float64 ones at these
    tolerances. `y_grad` belongs to ``block.output``, with a leading axis for a List. A dict gives it by
    output name, and None checks a loss block against its `loss`. A built-in block draws the same random
    numbers in every pass.

    `eps` is the step of the differences. An element passes within ``atol + rtol * abs(difference quotient)``.
    """
    blocks, variables = _built(build, inputs)
    by_name = y_grad if isinstance(y_grad, Mapping) else {} if y_grad is None else {"output": y_grad}
    outputs = [
        pair
        for name, weights in by_name.items()
        for pair in _weighted(name, getattr(blocks[-1], name), "y_grad", weights)
    ]
    objective = _Objective(blocks, variables, outputs, loss=blocks[-1] if y_grad is None else None)
    objective.check({"bprop": objective.gradients()}, _Tolerance(eps, atol, rtol))


def check_double_backward(
    build: Callable[..., Any],
    inputs: _Inputs,
    y_grad: ArrayLike | None,
    x_grad_grad: _Inputs,
    *,
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
) -> None:
    """Raise AssertionError unless a block's gradients dx, as GradientBlock makes them, differentiate rightly.

    The gradients of ``Σᵢ ⟨dx[i], x_grad_grad[i]⟩`` by the inputs and by `y_grad` must match its central
    differences, after dx itself and bprop have matched those of ``Σ y * y_grad``. `x_grad_grad` has an array
    for each input, or None to leave it out.

    `build`, `eps`, `atol` and `rtol` are those of `check_backward`.
    """
    tolerance, (blocks, variables) = _Tolerance(eps, atol, rtol), _built(build, inputs)
    if len(_listed(x_grad_grad)) != len(_listed(inputs)):
        raise ValueError(
            f"x_grad_grad must have an array or None for each of the {len(_listed(inputs))} inputs"
        )
    grad_grads = {f"input {i}": each for i, each in enumerate(_listed(x_grad_grad)) if each is not None}
    if not grad_grads or not grad_grads.keys() <= variables.keys():
        raise ValueError("x_grad_grad must have arrays for floating-point inputs only, and at least one")
    xs = [variables[name] for name in grad_grads]
    if y_grad is None:  # The loss's own bprop has no part in the second order.
        first = _Objective(blocks, variables, [], loss=blocks[-1])
        gradient, before = GradientBlock(blocks, blocks[-1], xs), blocks[:-1]
    else:
        y = blocks[-1].output
        first = _Objective(blocks, variables, _weighted("output", y, "y_grad", y_grad))
        seed = Connector(Matrix.from_npa(as_array(y_grad), y.dtype, y.device_id), y.device_id)
        gradient, before, variables = GradientBlock(blocks, y, xs, seed), blocks, variables | {"y_grad": seed}
    dxs = dict(zip(grad_grads, gradient.outputs, strict=True))
    outputs = [
        pair for name, dx in dxs.items() for pair in _weighted(name, dx, "x_grad_grad", grad_grads[name])
    ]
    second = _Objective([*before, gradient], variables, outputs)
    second.value()
    by_rules = {name: dx.to_host() for name, dx in dxs.items()}
    first.check({"bprop": first.gradients(), "GradientBlock": by_rules}, tolerance)
    second.check({"the second order": second.gradients()}, tolerance)


class _Tolerance(NamedTuple):
    eps: float
    atol: float
    rtol: float


def _listed(inputs: _Inputs) -> Sequence[NDArray[Any] | None]:
    return [inputs] if isinstance(inputs, np.ndarray) else inputs


def _built(build: Callable[..., Any], inputs: _Inputs) -> tuple[list[Any], dict[str, Connector]]:
    """The blocks, and the floating-point inputs by name."""
    connectors = [None if array is None else _connector(as_array(array)) for array in _listed(inputs)]
    variables = {f"input {i}": x for i, x in enumerate(connectors) if x is not None and x.bpropagable}
    if not variables:
        raise ValueError("a check of gradients needs at least one floating-point input")
    built = build(*connectors)
    if isinstance(built, (Connector, Matrix, List)):
        raise TypeError("build must return the block, or a list of blocks, not its output")
    return list(built) if isinstance(built, (list, tuple)) else [built], variables


def _connector(array: NDArray[Any]) -> Connector:
    matrix = Matrix.from_npa(array)
    return Connector(matrix, matrix.device_id if array.dtype.kind == "f" else None)


def _weighted(name: str, output: Any, role: str, weights: ArrayLike) -> list[tuple[Connector, NDArray[Any]]]:
    array = np.asarray(weights, np.float64)
    shape = (len(output), *output[0].shape) if isinstance(output, List) else output.shape
    if array.shape != shape:
        raise ValueError(f"{role} has shape {array.shape}, but {name} has shape {shape}")
    return list(zip(output, array, strict=True)) if isinstance(output, List) else [(output, array)]


class _Objective:
    """The weighted sum of some outputs, or else a loss, as a function of the variables."""

    def __init__(
        self,
        blocks: list[Any],
        variables: dict[str, Connector],
        outputs: list[tuple[Connector, NDArray[Any]]],
        loss: Any = None,
    ):
        if loss is not None and not hasattr(loss, "calculate_loss"):
            raise ValueError(f"y_grad is None only for a loss block, which {type(loss).__name__} is not")
        self._blocks, self._variables, self._outputs, self._loss = blocks, variables, outputs, loss
        self._context = Context.default()
        self._start = [(block, block.state_dict()) for block in blocks if isinstance(block, Stateful)]

    def value(self) -> float:
        for block, state in self._start:
            if state:
                block.load_state_dict(state)
        call_each([*self._variables.values(), *self._blocks], "fprop")
        if self._loss is None:
            return sum(float(np.sum(output.to_host() * weights)) for output, weights in self._outputs)
        self._loss.calculate_loss(self._context)
        self._context.synchronize()
        return float(np.sum(self._loss.loss))

    def gradients(self) -> dict[str, NDArray[Any]]:
        self.value()
        for output, weights in self._outputs:
            _, gradient = output.register_usage(output.device_id, output.device_id)
            gradient.add(self._context, Matrix.from_npa(weights, output.dtype, output.device_id))
        call_each(reversed(self._blocks), "bprop")
        return {name: x._dense_gradient.to_host() for name, x in self._variables.items()}

    def check(self, claims: dict[str, dict[str, NDArray[Any]]], tolerance: _Tolerance) -> None:
        """`claims` has gradients, by their source and then by the variable's name."""
        for name, variable in self._variables.items():
            numeric = self._differences(variable, tolerance.eps)
            allowed = tolerance.atol + tolerance.rtol * np.abs(numeric)
            for source, gradients in claims.items():
                if (
                    name in gradients
                    and (at := worst_place(abs(gradients[name] - numeric) - allowed)) is not None
                ):
                    raise AssertionError(
                        f"{name} at {at}: {source} gives {gradients[name][at]:.8g}, "
                        f"finite differences give {numeric[at]:.8g}"
                    )

    def _differences(self, connector: Connector, eps: float) -> NDArray[np.float64]:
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
