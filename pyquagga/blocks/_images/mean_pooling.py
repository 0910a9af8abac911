"""The mean over an axis, or over windows."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from pyquagga.blocks._core.block import Input
from pyquagga.blocks._images.spatial import PerAxis, WindowedBlock
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement


class Mean:
    """The mean of x along an axis, weighted by any mask. Where that is 0, x may hold anything."""

    def __init__(self, x: Matrix, axis: int, mask: Matrix | None) -> None:
        self._x, self._axis, self._mask = x, axis, mask
        self._weights = None if mask is None else x._zeros(mask._sizes, x.dtype, x.device_id)

    def forward(self, context: Context, output: Matrix) -> None:
        if self._mask is None or self._weights is None:
            output._sum_of(context, self._x)
            output.scale(context, self._share())
            return
        totals = self._x._temporary("pooling", self._mask._shape_across(self._axis))
        totals._sum_of(context, self._mask)
        self._weights._apply(context, "ratio", self._mask, totals)
        output._sum_of(context, self._x, weights=self._weights)

    def backward(self, context: Context, dL_dx: Matrix, dL_dy: Matrix) -> None:
        if self._weights is None:
            dL_dx.add_scaled(context, self._share(), dL_dy)
        else:
            dL_dx._apply(context, "weigh", self._weights, dL_dy, beta=1.0)

    def _share(self) -> float:
        return 1 / max(self._x.shape[self._axis], 1)


class MeanPoolingBlock(WindowedBlock):
    """`output` is the mean along an axis or, given `kernel_size`, the mean of each window.

    Args:
        matrix: The input. For windows it is (N, C, *lengths), with one to three lengths.
        axis: The axis of the mean, which stays with length 1.
        device_id: The block's device; None means the current one.
        mask: Weights for that mean, which have the matrix's shape or span `axis`.
        kernel_size: The window: one number, or a tuple with one for each length.
        stride: The distance between windows. None means `kernel_size`.
        padding: How many zeros are added at each end of a length: at most half the window.
        ceil_mode: Rounds the number of windows up, as long as the last starts before the end of the input.
        count_include_pad: Whether those zeros count. What `ceil_mode` adds beyond them never does.
    """

    capturable = True
    _per_step_arguments = ("matrix", "mask", "kernel_size")  # Given the last, a sequence is unrolled.

    def __init__(
        self,
        matrix: Input,
        axis: SupportsIndex = 1,
        device_id: SupportsIndex | None = None,
        *,
        mask: Input | None = None,
        kernel_size: PerAxis | None = None,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(matrix, device_id)
        self.matrix, self.dL_dmatrix = self._variable("matrix", matrix)
        self.mask = None if mask is None else self._constant(mask)
        self._mean: Mean | None = None
        if kernel_size is not None:
            if mask is not None or axis != 1:
                raise self._error("kernel_size takes the place of axis and mask, so leave those out")
            rule = "padded_mean" if count_include_pad else "mean"
            sizes = self._slide(self.matrix, rule, kernel_size, stride, padding, ceil_mode)
        elif stride is not None or padding != 0 or ceil_mode or not count_include_pad:
            raise self._error("stride, padding, ceil_mode and count_include_pad need a kernel_size")
        elif axis not in (0, 1) or self.matrix.ndim < 2:
            raise self._error(f"axis must be 0 or 1 of a matrix, not {axis!r} of shape {self.matrix.shape}")
        else:
            self._axis = operator.index(axis) - 2  # From the end, so that a time axis changes nothing.
            self._check_mask()
            sizes = list(self.matrix._sizes)
            sizes[self._axis] = ShapeElement(1)
            self._mean = Mean(self.matrix, self._axis, self.mask)
        self.output = self._new_output(sizes, self.matrix.dtype)

    def fprop(self) -> None:
        if self._mean is None:
            self._windows.pool(self.context, self.output._matrix, self.matrix)
        else:
            self._check_mask()
            self._mean.forward(self.context, self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dmatrix is None:
            return
        if self._mean is None:
            self._windows.spread(self.context, self.dL_dmatrix, self.output._dense_gradient)
        else:
            self._mean.backward(self.context, self.dL_dmatrix, self.output._dense_gradient)

    def _check_mask(self) -> None:
        self._expect("mask", self.mask, self.matrix.shape, self.matrix._shape_across(-3 - self._axis))
