"""Blocks whose fprop is a part of another block's bprop. Below, g is the gradient of their own output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyquagga.blocks._core.block import Block, Input
from pyquagga.blocks._core.criterion import IDENTITY
from pyquagga.blocks._layers.nonlinearity import NonlinearityBlock
from pyquagga.blocks._losses.elementwise import SseBlock
from pyquagga.matrix import Matrix


class Ones(Block):
    capturable = True

    def __init__(self, like: Input) -> None:
        super().__init__(like, like.device_id)
        self.output = self._new_constant(like._matrix._sizes, like.dtype)

    def fprop(self) -> None:
        self.output.fill(self.context, 1.0)
        self.output.fprop()

    def bprop(self) -> None:
        """There is no gradient."""


class Sum(Block):
    """The adjoint of broadcasting. `line_up` gives views of a sum and its terms that broadcast."""

    capturable = True

    def __init__(
        self,
        terms: Input,
        like: Matrix,
        line_up: Callable[[Matrix, Matrix], tuple[Matrix, Matrix]] = lambda total, terms: (total, terms),
    ) -> None:
        super().__init__(terms, like.device_id)
        self._line_up = line_up
        self.terms, self.dL_dterms = self._variable("terms", terms)
        self.output = self._new_output(like._sizes, like.dtype)

    def fprop(self) -> None:
        total, terms = self._line_up(self.output._matrix, self.terms)
        total._sum_of(self.context, terms)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dterms is not None:
            g, dL_dterms = self._line_up(self.output._dense_gradient, self.dL_dterms)
            dL_dterms._apply(self.context, "copy", g, beta=1.0)


class BilinearAdjoint(Block):
    """The gradient by W or by x of a block ``y = f(W, x) + b``, where f is linear in each.

    ``⟨output, g⟩`` is ``⟨dy, f(W, x)⟩`` with g in the place of that argument. So its gradients are the
    block's own: dy gets the forward pass, and the other argument gets the backward one.
    """

    capturable = True

    def __init__(self, block: Any, by: str, other: Input, dL_dy: Input) -> None:
        super().__init__(other, block.device_id)
        self._block, self._by_W = block, by == "W"
        self.other, self.dL_dother = self._variable("x", other)
        self.dy, self.dL_ddy = self._variable("y_grad", dL_dy)
        self._own: Matrix = getattr(block, by)
        self.output = self._new_output(self._own._sizes, self._own.dtype)

    def fprop(self) -> None:
        output = self.output._matrix
        output.fill(self.context, 0.0)
        self._block._backward(*self._in_order(self._own, self.other), self.dy, *self._in_order(output, None))
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        W, x = self._in_order(self.output._dense_gradient, self.other)
        if self.dL_dother is not None:
            self._block._backward(W, x, self.dy, *self._in_order(None, self.dL_dother))
        if self.dL_ddy is not None:
            y = self.dy._temporary("adjoint")
            self._block._forward(W, None, x, y)
            self.dL_ddy.add(self.context, y)

    def _in_order(self, own: Matrix | None, other: Matrix | None) -> tuple[Any, Any]:
        """As the block takes them: W's, then x's."""
        return (own, other) if self._by_W else (other, own)


class Slope(Block):
    """``output = dy * f'(x)``, for the f and the latest x of a NonlinearityBlock."""

    capturable = True

    def __init__(self, block: NonlinearityBlock, dL_dy: Input) -> None:
        super().__init__(dL_dy, block.device_id)
        self._block = block
        self.dy, self.dL_ddy = self._variable("y_grad", dL_dy)
        self._sources.append(block.output)
        self._has_gradients |= block.dL_dx is not None
        self.output = self._new_output(block.x._sizes, block.x.dtype)

    def fprop(self) -> None:
        self._block._times_slope(self.output._matrix, self.dy, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_ddy is not None:  # d(dy) += g * f'(x)
            self._block._times_slope(self.dL_ddy, self.output._dense_gradient, beta=1.0)
        if self._block.dL_dx is not None:  # dx += g * dy * f''(x)
            factor = self.dy._temporary("adjoint")
            factor._apply(self.context, "multiply", self.output._dense_gradient, self.dy)
            self._block._add_curvature(self._block.dL_dx, factor)


class SquaredErrorSlope(Block):
    """``output = 2 * share * (y_hat - y)``, where `share` is that of each term in the loss of an SseBlock."""

    capturable = True

    def __init__(self, block: SseBlock, y_hat: Input, y: Input) -> None:
        super().__init__(y_hat, block.device_id)
        self._block = block
        self.y_hat, self.dL_dy_hat = self._variable("y_hat", y_hat)
        self.y, self.dL_dy = self._variable_or_constant("y", y)
        self.output = self._new_output(self.y_hat._sizes, self.y_hat.dtype)

    def fprop(self) -> None:
        if self._block.mask is not None:  # The shares need its count, and it may be in no Model.
            self._block.fprop()
        if self.y_hat.nelems:
            share, weights = self._shares()
            operands = self.y_hat, self.y, weights
            self.output._matrix._evaluate(self.context, self._block._function, "by_x", *operands, alpha=share)
        self.output.fprop()

    def bprop(self) -> None:
        for gradient, factor in ((self.dL_dy_hat, 2), (self.dL_dy, -2)):
            if gradient is not None and gradient.nelems:
                share, weights = self._shares()
                operands = self.output._dense_gradient, None, weights
                gradient._evaluate(self.context, IDENTITY, "value", *operands, alpha=factor * share, beta=1.0)

    def _shares(self) -> tuple[float, Matrix | None]:
        return self._block._slopes_of_terms(self.y_hat, self._block._row_weights())
