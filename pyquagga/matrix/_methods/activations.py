"""Activation functions and their derivatives. Softmax works along the last axis."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar, number
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._methods.indexing import Indexing
from pyquagga.matrix._methods.reductions import Reductions


class Activations(Indexing, Reductions):
    def tanh(self, context: Context, tanh_matrix: Operand, derivative_matrix: Operand | None = None) -> None:
        """``tanh_matrix = tanh(self)``

        Args:
            context: The Context that queues the work.
            tanh_matrix: The result, of this matrix's shape. It may be this matrix.
            derivative_matrix: If given, it gets the slope at each element. It has the same shape.
        """
        self._activate(context, "tanh", tanh_matrix, derivative_matrix)

    def sigmoid(
        self, context: Context, sigmoid_matrix: Operand, derivative_matrix: Operand | None = None
    ) -> None:
        """``sigmoid_matrix = 1 / (1 + exp(-self))``

        Args:
            context: The Context that queues the work.
            sigmoid_matrix: The result, of this matrix's shape. It may be this matrix.
            derivative_matrix: If given, it gets the slope at each element. It has the same shape.
        """
        self._activate(context, "sigmoid", sigmoid_matrix, derivative_matrix)

    def relu(self, context: Context, relu_matrix: Operand, derivative_matrix: Operand | None = None) -> None:
        """``relu_matrix = max(self, 0)``, whose slope at 0 is 0.

        Args:
            context: The Context that queues the work.
            relu_matrix: The result, of this matrix's shape. It may be this matrix.
            derivative_matrix: If given, it gets the slope at each element. It has the same shape.
        """
        self._activate(context, "relu", relu_matrix, derivative_matrix)

    def tanh_sigm(
        self,
        context: Context,
        tanh_sigm_matrix: Operand,
        derivative_matrix: Operand | None = None,
        axis: SupportsIndex = 0,
    ) -> None:
        """An LSTM's activations: tanh on the first quarter along `axis`, and sigmoid on the rest.

        Args:
            context: The Context that queues the work.
            tanh_sigm_matrix: The result, of this matrix's shape. It may be this matrix.
            derivative_matrix: If given, it gets the slope at each element. It has the same shape.
            axis: 1 for gates side by side, as in (B, 4H), and 0 for (4H, B). A quarter is rounded down.
        """
        results = [matrix_of(each) for each in (tanh_sigm_matrix, derivative_matrix) if each is not None]
        for result in results:
            result._require_shape("a result of tanh_sigm", self.shape)
        axis = operator.index(axis)
        if not 0 <= axis < self.ndim:
            raise ValueError(f"tanh_sigm cannot cut shape {self.shape} along axis {axis}")
        x, quarter = self._clear_of(context, results), self.shape[axis] // 4
        for function, part in (("tanh", slice(quarter)), ("sigmoid", slice(quarter, None))):
            x._sliced(axis, part)._activate(
                context, function, *(each._sliced(axis, part) for each in results)
            )

    def softmax(self, context: Context, softmax_matrix: Operand) -> None:
        """The softmax of this matrix (..., K) along its last axis.

        Args:
            context: The Context that queues the work.
            softmax_matrix: The result, (..., K). It may be this matrix.
        """
        out = matrix_of(softmax_matrix)
        self._require("the input of softmax", *dtypes.FLOATS)
        out._require("the result of softmax", self.dtype)
        if not self.ndim or not out.same_shape(self):
            raise ValueError(f"the softmax of shape {self.shape} does not fit a result of shape {out.shape}")
        out._assign_softmax(context, self, in_logs=False)

    def add_softmax_derivative(
        self, context: Context, softmax_matrix: Operand, deriv_matrix: Operand, beta: Scalar = 1.0
    ) -> None:
        """Add the gradient of a softmax's input: ``self = p * (g - rowsum(p * g)) + beta * self``.

        Where p is 0, g may hold anything.

        Args:
            context: The Context that queues the work.
            softmax_matrix: p, the softmax's output, (..., K) like this matrix.
            deriv_matrix: g, the gradient of that output, (..., K).
            beta: The factor of what this matrix holds. If it is 0, that is not read.
        """
        p, g = matrix_of(softmax_matrix), matrix_of(deriv_matrix)
        self._require("the derivative of softmax", *dtypes.FLOATS)
        p._require_shape("softmax_matrix", self.shape)
        g._require_shape("deriv_matrix", self.shape)
        p._require("softmax_matrix", *dtypes.FLOATS)
        self._add_softmax_gradient(context, p, g, in_logs=False, beta=number(beta))

    def assign_softmax_derivative(
        self, context: Context, softmax_matrix: Operand, deriv_matrix: Operand
    ) -> None:
        """The gradient of a softmax's input: ``self = p * (g - rowsum(p * g))``.

        Args:
            context: The Context that queues the work.
            softmax_matrix: p, the softmax's output, (..., K) like this matrix.
            deriv_matrix: g, the gradient of that output, (..., K).
        """
        self.add_softmax_derivative(context, softmax_matrix, deriv_matrix, 0.0)

    def add_softmax_ce_derivative(self, context: Context, probs: Operand, target_classes: Operand) -> None:
        """Add the gradient of the mean cross-entropy: ``self += (probs - onehot(target_classes)) / B``.

        Args:
            context: The Context that queues the work.
            probs: The softmax's output, (B, K) like this matrix.
            target_classes: Integer labels, (B, 1).
        """
        self._softmax_ce_derivative(context, probs, target_classes, beta=1.0)

    def assign_softmax_ce_derivative(self, context: Context, probs: Operand, target_classes: Operand) -> None:
        """The gradient of the mean cross-entropy: ``self = (probs - onehot(target_classes)) / B``.

        Args:
            context: The Context that queues the work.
            probs: The softmax's output, (B, K) like this matrix.
            target_classes: Integer labels, (B, 1).
        """
        self._softmax_ce_derivative(context, probs, target_classes, beta=0.0)

    def _assign_softmax(self, context: Context, x: Access, in_logs: bool) -> None:
        context = self._context_for(context, x)
        (logits,) = self._broadcast_inputs(context, [x])
        context._launch(self._backend.softmax, self._write(context), logits, in_logs)

    def _add_softmax_gradient(
        self, context: Context, y: Access, dy: Access, in_logs: bool, beta: float = 1.0
    ) -> None:
        context = self._context_for(context, y, dy)
        inputs = self._broadcast_inputs(context, [y, dy])
        dx, beta = self._blend(context, beta)
        context._launch(self._backend.softmax_backward, dx, *inputs, in_logs, beta)

    def _softmax_ce_derivative(self, context: Context, probs: Operand, classes: Operand, beta: float) -> None:
        column = (int(self.nrows), 1)
        matrix_of(probs)._require_shape("probs", self.shape)
        matrix_of(classes)._require_shape("target_classes", column)
        numbers, checked = self._count_up(context, self.shape[1]), self._temporary("classes", column, "int")
        numbers[:, None].slice_rows(context, classes, checked)  # A lookup reports a class out of range.
        onehot = self._temporary("softmax gap")
        onehot._apply(context, "match", numbers, checked)
        self._apply(context, "subtract", probs, onehot, alpha=1 / max(column[0], 1), beta=beta)

    def _activate(self, context: Context, function: str, out: Operand, slope: Operand | None = None) -> None:
        if slope is not None:  # Refuse it before anything is written.
            matrix_of(slope)._require_shape("derivative_matrix", matrix_of(out).shape)
            matrix_of(slope)._require("derivative_matrix", *dtypes.FLOATS)
            self._context_for(context, matrix_of(slope))
        matrix_of(out)._apply(context, function, self)
        if slope is not None:
            matrix_of(slope)._apply(context, f"{function}_backward", out)
