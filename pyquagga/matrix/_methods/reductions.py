"""Matrix methods that reduce an axis: sums and maxima."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access
from pyquagga.matrix._core.view import Operand, matrix_of, present


class Reductions(Access):
    def assign_hprod_sum(self, context: Context, a: Operand, b: Operand) -> None:
        """Make this column (B, 1) the row sums of ``a * b``.

        Args:
            context: The Context that queues the work.
            a, b: Matrices (B, D).
        """
        self._require("a sum of products", *dtypes.FLOATS)
        self._require_shape("the row sums", matrix_of(a)._shape_across(-1))
        products = self._temporary("sum", matrix_of(a).shape)
        products._apply(context, "multiply", a, b)
        self._sum_of(context, products)

    def argmax(self, context: Context, out: Operand, axis: SupportsIndex = 1) -> None:
        """Write the index of the highest element along an axis.

        As in numpy, NaN is highest, and ties go to the earliest.

        Args:
            context: The Context that queues the work.
            out: The result: integers of this matrix's shape, but with length 1 along `axis`.
            axis: The axis to search along.
        """
        places = matrix_of(out)
        places._require("the result of argmax", *dtypes.INTEGERS)
        places._require_shape(f"the argmax along axis {axis}", self._shape_across(axis))
        axis = operator.index(axis) % self.ndim
        if not self.shape[axis]:
            raise ValueError(f"there is no argmax along axis {axis} of shape {self.shape}, which is empty")
        self._clear_of(context, [places])._maximum(context, axis, places._selected(axis, 0))

    def _maximum(
        self,
        context: Context,
        axis: int,
        places: Access,
        values: Access | None = None,
        mask: Access | None = None,
    ) -> None:
        """The highest along `axis` where `mask` is not 0, or 0 at place -1. The results lack that axis."""
        context = self._context_for(context, places, *present(values, mask))
        x, kept = (
            None if each is None else each._read(context, self._spread(each).with_axis_last(axis))
            for each in (self, mask)
        )
        highest = None if values is None else values._write(context)
        context._launch(self._backend.maximum, highest, places._write(context), x, kept)

    def _sum_of(
        self, context: Context | None, x: Operand, *, weights: Operand | None = None, beta: float = 0.0
    ) -> None:
        """``self = x summed over the axes along which self broadcasts + beta * self``.

        `weights` broadcast to x and multiply its terms. One of 0 leaves its term out, even a NaN.
        """
        source, ours = matrix_of(x), self._layout()
        factors = None if weights is None else matrix_of(weights)
        context = self._context_for(context, source, *present(factors))
        if ours.broadcast_to(source.shape) is None:
            raise ValueError(f"shape {source.shape} cannot be summed to shape {ours.shape}")
        array = source._input_for(context, self, 0)
        scales = None if factors is None else factors._input_for(context, self, 1, source._spread(factors))
        out, beta = self._blend(
            context, beta, ours.broadcast_to((1,) * (source.ndim - self.ndim) + ours.shape)
        )
        context._launch(self._backend.reduce_sum, out, array, beta, scales)

    def _shape_across(self, axis: SupportsIndex) -> tuple[int, ...]:
        """This matrix's shape with 1 for `axis`."""
        shape = list(self.shape)
        if not -self.ndim <= operator.index(axis) < self.ndim:
            raise ValueError(f"a matrix of shape {self.shape} has no axis {axis}")
        shape[axis] = 1
        return tuple(shape)
