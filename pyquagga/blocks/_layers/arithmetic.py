"""Sums and products, element by element.

Inputs broadcast as numpy's do, so that a row or a column may stand for a matrix of its copies. Its
gradient is then the sum over those copies.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix, ShapeElement

_MAX_FACTORS = 3  # of one launch


class _Arithmetic(Block):
    _broadcasts = True

    def __init__(self, inputs: Sequence[Input], min_inputs: int, device_id: SupportsIndex | None) -> None:
        if len(inputs) < min_inputs:
            raise self._error(f"there must be {min_inputs} or more inputs, not {len(inputs)}")
        super().__init__(inputs[0], device_id)
        self._arguments = inputs
        dtype = self._variable("an input", inputs[0])[0].dtype
        registered = [self._variable("like the first, every input", x, dtype) for x in inputs]
        self._inputs = [matrix for matrix, _ in registered]
        self._gradients = [gradient for _, gradient in registered]
        self.output = self._new_output(_broadcast_sizes(self._inputs), dtype)
        self._check_shapes()

    @cached_property
    def _spare(self) -> Matrix:
        """Room for an intermediate result, which most blocks never need."""
        output = self.output._matrix
        return output._allocate(output._sizes, output.dtype, self.device_id)

    def _multiply(self, target: Matrix, factors: Sequence[Matrix], alpha: float, beta: float) -> None:
        """``target = alpha * Π factors + beta * target``"""
        while len(factors) > _MAX_FACTORS:
            self._spare._apply(self.context, "multiply", *factors[:_MAX_FACTORS])
            factors = [self._spare, *factors[_MAX_FACTORS:]]
        operation = "multiply" if len(factors) > 1 else "copy"
        target._apply(self.context, operation, *factors, alpha=alpha, beta=beta)

    def _pass_back(self, gradient: Matrix, factors: Sequence[Matrix] = (), weight: float = 1.0) -> None:
        """``gradient += weight * dy * Π factors``, summed over the axes along which it broadcasts."""
        dL_dy = self.output._dense_gradient
        if gradient.same_shape(dL_dy):
            self._multiply(gradient, [dL_dy, *factors], weight, beta=1.0)
        elif factors or weight != 1:
            self._multiply(self._spare, [dL_dy, *factors], weight, beta=0.0)
            gradient._sum_of(self.context, self._spare, beta=1.0)
        else:
            gradient._sum_of(self.context, dL_dy, beta=1.0)

    def _check_shapes(self) -> None:
        shape = self.output.shape
        if any(x._layout().broadcast_to(shape) is None for x in self._inputs):
            raise self._error(f"shapes {[x.shape for x in self._inputs]} do not broadcast to shape {shape}")


def _broadcast_sizes(matrices: Sequence[Matrix]) -> list[ShapeElement]:
    """For each axis, the size that the result follows. A batch may be 1 for now, but has room for more."""
    return [
        max((x._sizes[axis] for x in matrices if x.ndim >= -axis), key=lambda n: (n != 1, n.capacity))
        for axis in range(-max(x.ndim for x in matrices), 0)
    ]


class AddBlock(_Arithmetic):
    """``output = Σ weights[i] * terms[i] + constant``

    ``x - y`` is ``AddBlock(x, y, weights=[1, -1])``, and ``1 - x`` is
    ``AddBlock(x, weights=[-1], constant=1)``.

    Args:
        terms: Inputs that broadcast together, as a row (1, H) does over (B, H).
        weights: A number for each term; by default 1.
        constant: A number.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("terms",)
    _forgets_output = True

    def __init__(
        self,
        *terms: Input,
        weights: Iterable[float] | None = None,
        constant: float = 0.0,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(terms, 1, device_id)
        self._weights = [1.0] * len(terms) if weights is None else list(map(float, weights))
        self._offset = float(constant)
        if len(self._weights) != len(terms):
            raise self._error(f"{len(terms)} terms need as many weights, not {len(self._weights)}")

    def fprop(self) -> None:
        self._check_shapes()
        context, output, terms, weights = self.context, self.output._matrix, self._inputs, self._weights
        done = 0
        if len(terms) > 1 and abs(weights[0]) == abs(weights[1]):  # Two terms for the price of one launch.
            operation = "add" if weights[0] == weights[1] else "subtract"
            output._apply(context, operation, *terms[:2], alpha=weights[0])
            done = 2
        for i in range(done, len(terms)):
            output._apply(context, "copy", terms[i], alpha=weights[i], beta=1.0 if i else 0.0)
        if self._offset:
            output._apply(context, "copy", alpha=self._offset, beta=1.0)
        self.output.fprop()

    def bprop(self) -> None:
        for gradient, weight in zip(self._gradients, self._weights, strict=True):
            if gradient is not None:
                self._pass_back(gradient, weight=weight)


class MultiplyBlock(_Arithmetic):
    """``output = Π factors``, element by element.

    Args:
        factors: Inputs that broadcast together, as a mask (B, 1) does over (B, H).
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("factors",)
    _forgets_output = True

    def __init__(self, *factors: Input, device_id: SupportsIndex | None = None) -> None:
        super().__init__(factors, 2, device_id)

    def fprop(self) -> None:
        self._check_shapes()
        self._multiply(self.output._matrix, self._inputs, 1.0, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        for i, gradient in enumerate(self._gradients):
            if gradient is not None:
                self._pass_back(gradient, self._inputs[:i] + self._inputs[i + 1 :])
