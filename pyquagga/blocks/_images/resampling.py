"""Blocks built on the sums of windows, which lie as MaxPoolingBlock's do, and on their adjoint."""

from __future__ import annotations

import math
from typing import SupportsFloat, SupportsIndex

from pyquagga._ops.normalization import Normalizer
from pyquagga._ops.pooling import Windows
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._images.spatial import PerAxis, WindowedBlock


class LpPoolingBlock(WindowedBlock):
    """`output` is ``(Σ xᵖ)^(1 / p)`` over each window, with no absolute value.

    A result of 0 passes back no gradient.

    Args:
        x: The input, (N, C, *lengths), with one to three lengths.
        norm_type: p, a finite number above 0.
        kernel_size: The window: one number, or a tuple with one for each length.
        stride: The distance between windows. None means `kernel_size`.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        norm_type: float,
        kernel_size: PerAxis,
        *,
        stride: PerAxis | None = None,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        if not (isinstance(norm_type, SupportsFloat) and 0 < float(norm_type) < math.inf):
            raise self._error(f"norm_type must be a finite number above 0, not {norm_type!r}")
        sizes = self._slide(self.x, "norm", kernel_size, stride, power=float(norm_type))
        self.output = self._new_output(sizes, self.x.dtype)

    def fprop(self) -> None:
        self._windows.pool(self.context, self.output._matrix, self.x)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            dL_dy = self.output._dense_gradient
            self._windows.spread(self.context, self.dL_dx, dL_dy, x=self.x, y=self.output._matrix)


class SubsamplingBlock(WindowedBlock):
    """`output` is ``W[c] * (the sum of a window) + b[c]`` in each channel c.

    Args:
        W: The weights, (C,).
        b: The bias, (C,), or None.
        x: The input, (N, C, *lengths), with one to three lengths.
        kernel_size: The window: one number, or a tuple with one for each length.
        stride: The distance between windows.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Input,
        kernel_size: PerAxis,
        *,
        stride: PerAxis | None = 1,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, device_id)
        self.W, self.dL_dW = self._variable("W", W)
        self.b, self.dL_db = self._optional("b", b, self.W.dtype)
        self.x, self.dL_dx = self._variable("x", x, self.W.dtype)
        sizes = self._slide(self.x, "sum", kernel_size, stride)
        self.output = self._new_output(sizes, self.x.dtype)
        self._sums = self._new_matrix(sizes, self.x.dtype)
        # With no history, a normalisation only scales and shifts each channel.
        axis = self.x.ndim - len(self._windows.size) - 1
        statistics = self._new_matrix((sizes[axis], 2), self.x.dtype)
        self._affine = Normalizer("history", axis, self._sums, self.W, self.b, statistics)
        self._check_shapes()

    def fprop(self) -> None:
        self._check_shapes()
        self._windows.pool(self.context, self._sums, self.x)
        self._affine.forward(self.context, self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        dL_dy, dL_dsums = self.output._dense_gradient, self.dL_dx and self._sums._temporary("pooling")
        self._affine.backward(self.context, dL_dy, self.dL_dW, self.dL_db, dL_dsums, beta_x=0.0)
        if self.dL_dx is not None and dL_dsums is not None:
            self._windows.spread(self.context, self.dL_dx, dL_dsums)

    def _check_shapes(self) -> None:
        channels = self.x.shape[self._affine.axis]
        self._expect("W", self.W, (channels,))
        self._expect("b", self.b, (channels,))


class UpsamplingBlock(WindowedBlock):
    """Nearest-neighbour upsampling: ``output[i] = x[i // scale_factor]`` along each length.

    Args:
        x: The input, (N, C, *lengths), with one to three lengths.
        scale_factor: A whole number, or a tuple with one for each length.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(self, x: Input, scale_factor: PerAxis, *, device_id: SupportsIndex | None = None) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        factors = self._per_axis("scale_factor", scale_factor, self._rank_of(self.x, scale_factor))
        self._windows = Windows("sum", "sliding", factors, factors)
        sizes = self._sizes_from(self.x, lambda axis, n: n * factors[axis], f"scale_factor {factors}")
        self.output = self._new_output(sizes, self.x.dtype)

    def fprop(self) -> None:
        self._windows.spread(self.context, self.output._matrix, self.x, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._windows.pool(self.context, self.dL_dx, self.output._dense_gradient, beta=1.0)
