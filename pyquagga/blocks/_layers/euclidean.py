"""Distances to learnt centres."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.view import MAX_AXES


class EuclideanBlock(Block):
    """Distances to N centres: ``output[..., j] = ‖scale[:, j] * (x - W[:, j])‖``, of shape (..., N).

    A distance of 0 has a gradient of 0.

    Args:
        W: The centres, as columns: (D, N).
        x: The input, (..., D).
        scale: Weights for the differences, (D, N), or None.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(
        self, W: Input, x: Input, *, scale: Input | None = None, device_id: SupportsIndex | None = None
    ) -> None:
        super().__init__(W, device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.x, self.dL_dx = self._variable("x", x, self.W.dtype)
        self.scale, self.dL_dscale = self._optional("scale", scale, self.W.dtype)
        self._check_shapes()
        self.output = self._new_output((*self.x._sizes[:-1], self.W.ncols), self.W.dtype)

    def fprop(self) -> None:
        self._check_shapes()
        self._sum_over_gaps("value", self._as_rows(self.output._matrix), None, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        """The gradient of ‖v‖ is that of ‖v‖² / 2, divided by ‖v‖."""
        if not self._has_gradients:
            return
        weights = self.output._matrix._temporary("distance")
        weights._apply(self.context, "ratio", self.output._dense_gradient, self.output)
        dL_dx = self.dL_dx and self._as_columns(self.dL_dx)
        for part, gradient in (("by_x", dL_dx), ("by_y", self.dL_dW), ("by_scale", self.dL_dscale)):
            if gradient is not None:
                self._sum_over_gaps(part, gradient, self._as_rows(weights), beta=1.0)

    def _sum_over_gaps(self, part: str, target: Matrix, weights: Matrix | None, beta: float) -> None:
        """Every operand broadcasts to (..., D, N), the shape of the gaps."""
        context, shape = target._context_for(self.context), (*self.x.shape, self.W.shape[1])
        operands = self._as_columns(self.x), self.W, self.scale, weights
        arrays = [each and each._read(context, each._layout().broadcast_to(shape)) for each in operands]
        layout = target._layout().broadcast_to((1,) * (len(shape) - target.ndim) + target.shape)
        out, beta = target._blend(context, beta, layout)
        context._launch(target._backend.distance, part, out, *arrays, beta)

    def _as_rows(self, matrix: Matrix) -> Matrix:
        return matrix._with_unit_axis(matrix.ndim - 1)

    def _as_columns(self, matrix: Matrix) -> Matrix:
        return matrix._with_unit_axis(matrix.ndim)

    def _check_shapes(self) -> None:
        if self.W.ndim != 2 or not 0 < self.x.ndim < MAX_AXES or self.x.shape[-1] != self.W.shape[0]:
            raise self._error(
                f"the rows of x of shape {self.x.shape} cannot be compared with the columns of W of shape "
                f"{self.W.shape}"
            )
        self._expect("scale", self.scale, self.W.shape)
