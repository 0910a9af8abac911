"""Matrix methods over the steps of a sequence: pooling and attention.

A sequence is a list or List of (B, D) matrices, or one (T, B, D) matrix. Weights are (B, T), and a
step whose weight is 0 may hold anything.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeGuard

from pyquagga._base import dtypes
from pyquagga.context import Context
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._methods.activations import Activations

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix

Steps = Iterable[Operand]


class Sequences(Activations):
    def assign_sequential_sum_pooling(self, context: Context, matrices: Steps) -> None:
        """Make this matrix (B, D) the sum of a sequence's steps.

        Args:
            context: The Context that queues the work.
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        self._sum_of(context, self._stacked(context, matrices, self.shape))

    def assign_sequential_mean_pooling(self, context: Context, matrices: Steps) -> None:
        """Make this matrix (B, D) the mean of a sequence's steps, or 0 if there are none.

        Args:
            context: The Context that queues the work.
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        steps = self._stacked(context, matrices, self.shape)
        self._sum_of(context, steps)
        self._apply(context, "copy", self, alpha=1 / max(steps.shape[0], 1))

    def assign_sequential_weighted_sum(self, context: Context, w: Operand, matrices: Steps) -> None:
        """``self = Σ w[:, t] * matrices[t]``, where this matrix is (B, D).

        Args:
            context: The Context that queues the work.
            w: The weights, (B, T). Further columns are not read, and a step whose weight is 0 may hold NaN.
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        steps = self._stacked(context, matrices, self.shape)
        self._sum_of(context, steps, weights=by_step("w", w, steps.shape))

    @staticmethod
    def sequentially_tile(context: Context, a: Operand, matrices: Steps) -> None:
        """``matrices[t] = a`` for every step t.

        Args:
            context: The Context that queues the work.
            a: A matrix that broadcasts to (B, D).
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        targets = _parts(matrices)
        source = matrix_of(a)._clear_of(context, targets)
        for target in targets:  # Refuse them all before any is written.
            target._require("matrices", source.dtype)
            target._spread(source)
        for target in targets:
            target._apply(context, "copy", source)

    def assign_dL_dpre_a(self, context: Context, derivative: Operand, a: Operand, matrices: Steps) -> None:
        """Make this matrix (B, T) the gradient of attention's scores, before their softmax.

        Args:
            context: The Context that queues the work.
            derivative: The gradient of attention's output, (B, D).
            a: Attention's weights, (B, T).
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        dL_da = self._temporary("attention")
        dL_da._assign_step_products(context, derivative, matrices)
        self.assign_softmax_derivative(context, a, dL_da)

    def add_attention_derivative(self, context: Context, dL_dpre_a: Operand, matrices: Steps) -> None:
        """``self += Σ matrices[t]ᵀ @ dL_dpre_a[:, t]``: the gradient of attention's u, (D, 1).

        Args:
            context: The Context that queues the work.
            dL_dpre_a: The gradient of attention's scores, (B, T).
            matrices: The sequence: T matrices (B, D), or one (T, B, D).
        """
        self._require_shape("the gradient of u", (int(self.nrows), 1))
        steps = self._stacked(context, matrices, (int(matrix_of(dL_dpre_a).nrows), self.shape[0]))
        weights = by_step("dL_dpre_a", dL_dpre_a, steps.shape)
        self._transposed()._sum_of(context, steps, weights=weights, beta=1.0)

    @staticmethod
    def add_attention_tile(
        context: Context,
        derivative: Operand,
        a: Operand,
        dL_dpre_a: Operand,
        u: Operand,
        matrices_derivs: Steps,
    ) -> None:
        """Add the gradient of each step that attention pooled.

        ``matrices_derivs[t] += a[:, t] * derivative + dL_dpre_a[:, t] @ uᵀ``

        Args:
            context: The Context that queues the work.
            derivative: The gradient of attention's output, (B, D).
            a: Attention's weights, (B, T).
            dL_dpre_a: The gradient of attention's scores, (B, T).
            u: The vector that scores each step, (D, 1).
            matrices_derivs: The steps' gradients: T matrices (B, D), or one (T, B, D).
        """
        targets = _parts(matrices_derivs)
        dL_dy, a, dL_dpre_a, u = (
            matrix_of(x)._clear_of(context, targets) for x in (derivative, a, dL_dpre_a, u)
        )
        is_whole = _is_whole(matrices_derivs)
        shape = (targets[0].shape[0] if is_whole else len(targets), *dL_dy.shape)
        u._require_shape("u", (int(dL_dy.ncols), 1))
        for target in targets:
            target._require_shape("matrices_derivs", shape if is_whole else dL_dy.shape)
            target._require("matrices_derivs", *dtypes.FLOATS)
        terms = (by_step("a", a, shape), dL_dy), (by_step("dL_dpre_a", dL_dpre_a, shape), u._transposed())
        for t, target in enumerate(targets):
            for weights, x in terms:
                target._apply(context, "weigh", weights if is_whole else weights[t], x, beta=1.0)

    def _assign_step_products(self, context: Context, x: Operand, matrices: Steps) -> None:
        """``self[:, t] = rowsum(x * matrices[t])``, where x may be one row."""
        steps = self._stacked(context, matrices, (int(self.nrows), int(matrix_of(x).ncols)))
        self._require_shape("the result", (steps.shape[1], steps.shape[0]))
        by_step("the result", self, steps.shape)._sum_of(context, steps, weights=x)

    def _stacked(self, context: Context, matrices: Steps, shape: tuple[int, ...]) -> Matrix:
        """A sequence whose steps have `shape`, as one matrix to compute this one from."""
        self._require("a sum over steps", *dtypes.FLOATS)
        parts = _parts(matrices)
        if len(shape) != 2:
            raise ValueError(f"the steps of a sequence have two axes, so they cannot fit shape {shape}")
        if _is_whole(matrices):
            parts[0]._require_shape("the sequence", (parts[0].shape[0], *shape))
            return parts[0]
        for part in parts:
            part._require_shape("each step", shape)
            part._require("each step", self.dtype)
        steps = self._temporary("steps", (len(parts), *shape))
        steps._assign_steps(context, parts)
        return steps


def by_step(name: str, weights: Operand, shape: tuple[int, ...]) -> Matrix:
    """(B, T) weights as (T, B, 1), for a sequence of `shape`. As in Quagga, spare columns are not read."""
    matrix, (T, B) = matrix_of(weights), shape[:2]
    if matrix.ndim == 2 and matrix.shape[1] > T:
        matrix = matrix._sliced(1, slice(T))
    matrix._require_shape(name, (B, T))
    return matrix._transposed()._with_unit_axis(2)


def _is_whole(matrices: Steps) -> TypeGuard[Operand]:
    return hasattr(matrices, "_matrix") and matrices._matrix.ndim == 3


def _parts(matrices: Steps) -> list[Matrix]:
    return [matrices._matrix] if _is_whole(matrices) else list(map(matrix_of, matrices))
