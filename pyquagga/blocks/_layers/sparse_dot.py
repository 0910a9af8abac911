"""The dense layer, for inputs that are mostly zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from pyquagga._base import dtypes
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix, ShapeElement


class SparseDotBlock(Block):
    """A linear layer over sparse rows: ``output[n] = b + Σ values[n, k] * W[indices[n, k]]`` over k.

    `output` is (..., N). Only W and b get gradients.

    Args:
        W: The weights, (D, N).
        b: The bias, (1, N), or None.
        indices, values: Each row's features and their values, (..., K). Pad a short row with values of 0, at
            any valid index.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("indices", "values")
    _forgets_output = True

    def __init__(
        self,
        W: Input,
        b: Input | None,
        indices: Input,
        values: Input,
        *,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.b, self.dL_db = self._optional("b", b, self.W.dtype)
        self.indices, self.values = self._constant(indices), self._constant(values)
        self.indices._require("SparseDotBlock: indices", *dtypes.INTEGERS)
        self._check_shapes()
        self.output = self._new_output((*self.indices._sizes[:-1], self.W.ncols), self.W.dtype)

    def fprop(self) -> None:
        self._check_shapes()
        rows, sums = self._room_for_rows(), self.output._matrix._with_unit_axis(self.values.ndim - 1)
        self.W.slice_rows(self.context, self.indices, rows)
        sums._sum_of(self.context, rows, weights=self.values._with_unit_axis(self.values.ndim))
        if self.b is not None:
            self.output.add(self.context, self.b)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dW is not None:  # dW[indices[n, k]] += values[n, k] * dy[n]
            rows, rank = self._room_for_rows(), self.values.ndim
            dL_dy = self.output._dense_gradient._with_unit_axis(rank - 1)
            rows._apply(self.context, "weigh", self.values._with_unit_axis(rank), dL_dy)
            self.dL_dW.add_rows_slice(self.context, self.indices, rows)
        if self.dL_db is not None:
            self.dL_db._sum_of(self.context, self.output._dense_gradient, beta=1.0)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return self.W._sizes[:1]

    def _room_for_rows(self) -> Matrix:
        return self.W._temporary("bag", (*self.indices.shape, self.W.shape[1]))

    def _check_shapes(self) -> None:
        if self.W.ndim != 2 or self.indices.ndim < 2:
            raise self._error(
                f"W must have two axes and indices a row for each example, not shapes {self.W.shape} and "
                f"{self.indices.shape}"
            )
        self._expect("values", self.values, self.indices.shape)
        self._expect("b", self.b, (self.W.shape[1],), (1, self.W.shape[1]))
