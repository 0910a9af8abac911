"""Layers that multiply each element by a learnt number."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix

_PRELU = Function("prelu")


class ScaleBlock(Block):
    """``output = x * W``, element by element.

    Args:
        W: The weights, which broadcast to the shape of x.
        x: The input, of any shape. `output` has the same.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)
    _forgets_output = True

    def __init__(self, W: Input, x: Input, *, device_id: SupportsIndex | None = None) -> None:
        super().__init__(W, device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.x, self.dL_dx = self._variable("x", x, self.W.dtype)
        self._check_shapes()
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self._check_shapes()
        self.output.assign_hprod(self.context, self.x, self.W)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add_hprod(self.context, self.output._dense_gradient, self.W)
        if self.dL_dW is not None:
            self.dL_dW._sum_of(self.context, self.x, weights=self.output._dense_gradient, beta=1.0)

    def _check_shapes(self) -> None:
        if self.W._layout().broadcast_to(self.x.shape) is None:
            raise self._error(f"W of shape {self.W.shape} does not broadcast to x of shape {self.x.shape}")


class PReluBlock(Block):
    """A ReLU with learnt slopes: ``output = x if x > 0 else W[c] * x`` in each channel c.

    Args:
        W: A vector or a row, with a slope for each channel or one for all.
        x: The input, of any shape. `output` has the same.
        axis: The axis of the channels.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)
    _axis_of_a_step = 1
    _forgets_output = True

    def __init__(
        self, W: Input, x: Input, *, axis: SupportsIndex = 1, device_id: SupportsIndex | None = None
    ) -> None:
        super().__init__(W, device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.x, self.dL_dx = self._variable("x", x, self.W.dtype)
        # One slope for all needs no channels, so the default axis may be one that x lacks.
        self._axis = self.x.ndim - 1 if self.W._capacities == (1,) else self._axis_of(self.x, axis)
        self._check_shapes()
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self._check_shapes()
        self.output._matrix._evaluate(self.context, _PRELU, "value", self.x, self._along_axis(self.W))
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        operands = self.x, self._along_axis(self.W), self.output._dense_gradient
        if self.dL_dx is not None:
            self.dL_dx._evaluate(self.context, _PRELU, "by_x", *operands, beta=1.0)
        if self.dL_dW is not None:  # dW[c] += Σ dy * min(x, 0)
            terms = self.x._temporary("terms")
            terms._evaluate(self.context, _PRELU, "by_y", *operands)
            self._along_axis(self.dL_dW)._sum_of(self.context, terms, beta=1.0)

    def _along_axis(self, slopes: Matrix) -> Matrix:
        vector = slopes._with_axes(slopes._axes()[-1:])
        return vector[(..., *[None] * (self.x.ndim - 1 - self._axis))]

    def _check_shapes(self) -> None:
        if not self.x.ndim:
            raise self._error("x must have an axis")
        channels = self.x.shape[self._axis]
        self._expect("W", self.W, (channels,), (1,), (1, channels), (1, 1))
