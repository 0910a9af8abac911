"""Matrix methods that work element by element. Operands broadcast, and may alias the result."""

from __future__ import annotations

from pyquagga import _dtypes
from pyquagga.context import Context
from pyquagga.matrix._access import Access, Scalar
from pyquagga.matrix._view import Operand, matrix_of


class Arithmetic(Access):
    def scale(self, context: Context, alpha: Scalar, out: Operand | None = None) -> None:
        """``out = alpha * self``, in place without `out`."""
        matrix_of(self if out is None else out)._apply(context, "copy", self, alpha=alpha)

    def clip(
        self, context: Context, min_value: Scalar, max_value: Scalar, out: Operand | None = None
    ) -> None:
        matrix_of(self if out is None else out)._apply(context, "clip", self, options=(min_value, max_value))

    def add_scaled(self, context: Context, alpha: Scalar, a: Operand) -> None:
        """``self += alpha * a``"""
        self._apply(context, "copy", a, alpha=alpha, beta=1.0)

    def add(self, context: Context, a: Operand) -> None:
        self.add_scaled(context, 1.0, a)

    def sub(self, context: Context, a: Operand) -> None:
        self.add_scaled(context, -1.0, a)

    def assign_add(self, context: Context, a: Operand, b: Operand) -> None:
        self._apply(context, "add", a, b)

    def assign_sub(self, context: Context, a: Operand, b: Operand) -> None:
        self._apply(context, "subtract", a, b)

    def hprod(self, context: Context, a: Operand) -> None:
        """``self *= a``"""
        self._apply(context, "multiply", self, a)

    def assign_hprod(self, context: Context, a: Operand, b: Operand, c: Operand | None = None) -> None:
        """``self = a * b [* c]``"""
        self.add_hprod(context, a, b, c, alpha=0.0)

    def add_hprod(
        self, context: Context, a: Operand, b: Operand, c: Operand | None = None, alpha: Scalar = 1.0
    ) -> None:
        """``self = a * b [* c] + alpha * self``"""
        self._apply(context, "multiply", *((a, b) if c is None else (a, b, c)), beta=alpha)

    def tanh(self, context: Context, tanh_matrix: Operand, derivative_matrix: Operand | None = None) -> None:
        self._activate(context, "tanh", tanh_matrix, derivative_matrix)

    def sigmoid(
        self, context: Context, sigmoid_matrix: Operand, derivative_matrix: Operand | None = None
    ) -> None:
        self._activate(context, "sigmoid", sigmoid_matrix, derivative_matrix)

    def relu(self, context: Context, relu_matrix: Operand, derivative_matrix: Operand | None = None) -> None:
        """The slope at 0 is 0."""
        self._activate(context, "relu", relu_matrix, derivative_matrix)

    def softmax(self, context: Context, softmax_matrix: Operand) -> None:
        """The softmax along the last axis."""
        out = matrix_of(softmax_matrix)
        self._require("the input of softmax", *_dtypes.FLOATS)
        out._require("the result of softmax", self.dtype)
        if not self.ndim or not out.same_shape(self):
            raise ValueError(f"the softmax of shape {self.shape} does not fit a result of shape {out.shape}")
        context = out._context_for(context, self)
        (x,) = out._broadcast_inputs(context, [self])
        context._launch(self._backend.softmax, out._write(context), x)

    def _activate(self, context: Context, function: str, out: Operand, slope: Operand | None) -> None:
        matrix_of(out)._apply(context, function, self)
        if slope is not None:
            matrix_of(slope)._apply(context, f"{function}_backward", out)
