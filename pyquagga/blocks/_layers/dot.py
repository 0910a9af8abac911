"""The dense layer."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga._base import tracing
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix


class DotBlock(Block):
    """A linear layer: ``output = x @ W + b``, of shape (..., N).

    Args:
        W: The weights, (D, N).
        b: The bias, (1, N), or None.
        x: The input, (..., D).
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)
    _forgets_output = True

    def __init__(self, W: Input, b: Input | None, x: Input, device_id: SupportsIndex | None = None) -> None:
        super().__init__(W, device_id)
        self._arguments = W, b, x
        self.W, self.dL_dW = self._variable("W", W)
        self.b, self.dL_db = self._optional("b", b, self.W.dtype)
        self.x, self.dL_dx = self._product_input("x", x, self.W.dtype)
        self._check_shapes()
        self.output = self._new_output((*self.x._sizes[:-1], self.W.ncols), self.W.dtype)
        if self.x.ndim == 3 and self.W._operand_format(self._precision)[0] == "bfloat16":
            self.output._defer_gradient()

    def fprop(self) -> None:
        self._check_shapes()
        self._forward(self.W, self.b, self.x, self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        self._pass_back(to_W=True, to_b=True)

    def _pass_back(self, *, to_W: bool, to_b: bool) -> None:
        if not self._has_gradients:
            return
        dL_dy = self.output._dense_gradient
        self._backward(self.W, self.x, dL_dy, None, self.dL_dx)
        if to_W:
            # Without dx, the main branch has nothing else to do.
            with tracing.side_stream(self.dL_dx is not None):
                self._add_to_W(self.x, dL_dy)
        if to_b:
            with tracing.side_stream():
                self._add_to_b(dL_dy)

    def _forward(self, W: Matrix, b: Matrix | None, x: Matrix, y: Matrix) -> None:
        y._product(self.context, x, W, "NN", self._precision)
        if b is not None:
            y.add(self.context, b)

    def _backward(
        self, W: Matrix, x: Matrix, dL_dy: Matrix, dL_dW: Matrix | None, dL_dx: Matrix | None
    ) -> None:
        if dL_dx is not None:  # dx += dy @ Wᵀ
            dL_dx.add_dot(self.context, dL_dy, W, "N", "T", precision=self._precision)
        if dL_dW is not None:  # dW += xᵀ @ dy
            dL_dW.add_dot(self.context, x, dL_dy, "T", "N", precision=self._precision)

    def _bias_beside(self, b: Matrix, y: Matrix) -> tuple[Matrix, Matrix]:
        return b, y

    def _add_to_W(self, x: Matrix, dL_dy: Matrix) -> None:
        self._backward(self.W, x, dL_dy, self.dL_dW, None)

    def _add_to_b(self, dL_dy: Matrix) -> None:
        if self.dL_db is not None:
            self.dL_db._sum_of(self.context, dL_dy._in_16_bits(), beta=1.0)

    def _check_shapes(self) -> None:
        if self.W.ndim != 2 or self.x.ndim < 2 or self.x.shape[-1] != self.W.shape[0]:
            raise self._error(f"x of shape {self.x.shape} cannot be multiplied by W of shape {self.W.shape}")
        self._expect("b", self.b, (1, self.W.shape[1]), (self.W.shape[1],))
