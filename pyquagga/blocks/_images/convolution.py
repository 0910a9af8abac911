"""Convolution in one, two and three dimensions: plain, transposed, and with a filter for each position."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, SupportsIndex

from pyquagga._base import tracing
from pyquagga._ops.convolution import Convolution
from pyquagga._ops.implicit_convolution import ImplicitConvolution
from pyquagga.backends._arguments import Sliding
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._images.spatial import PerAxis, SpatialBlock
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.shape_element import derive


class _Filtering(SpatialBlock):
    """Filters that slide over x. The transposed block turns this round, and slides them over its output."""

    _filter_shape: ClassVar[str] = "(O, C, *kernel)"
    _axes_per_dimension: ClassVar[int] = 1  # of W, besides its two of channels
    _input_axis: ClassVar[int] = 1  # Which of those two has the channels of x.

    # Where fprop leaves its windows for dW. The first bprop makes it, so inference never pays for it.
    _keep = tracing.TrackedAttribute[Matrix | None]()

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Input,
        sliding: Sequence[PerAxis],
        channels_last: bool,
        device_id: SupportsIndex | None,
    ) -> None:
        super().__init__(W, device_id)
        self._arguments = W, b, x
        self.W, self.dL_dW = self._variable("W", W)
        self.b, self.dL_db = self._optional("b", b, self.W.dtype)
        self.x, self.dL_dx = self._variable("x", x, self.W.dtype)
        self._rank, odd = divmod(self.W.ndim - 2, self._axes_per_dimension)
        if odd or not 1 <= self._rank <= 3 or not self.W.nelems:
            raise self._error(
                f"W must be {self._filter_shape} in 1 to 3 dimensions, with no size of 0, not {self.W.shape}"
            )
        if self.x.ndim - self._rank not in (1, 2):
            raise self._error(
                f"W of shape {self.W.shape} takes an x of {self._rank + 2} axes, "
                f"or {self._rank + 1} without a batch, not {self.x.shape}"
            )
        self._keep = None
        self._channels_last, self._kernel = channels_last, self.W.shape[-self._rank :]
        self._sliding = Sliding(*map(self._per_axis, Sliding._fields, sliding, [self._rank] * 3, (1, 0, 1)))

    def fprop(self) -> None:
        self._forward(self.W, self.b, self.x, self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        dL_dy = self.output._dense_gradient
        if self.dL_db is not None:
            with (
                tracing.side_stream()
            ):  # First, since the rest of that branch has to wait for dy to be repacked.
                dL_db, terms = self._bias_beside(self.dL_db, dL_dy)
                dL_db._sum_of(self.context, terms, beta=1.0)
        if self.dL_dx is not None or self.dL_dW is not None:
            self._backward(self.W, self.x, dL_dy, self.dL_dW, self.dL_dx)

    def _forward(self, W: Matrix, b: Matrix | None, x: Matrix, y: Matrix) -> None:
        keep = self._keep if x is self.x else None
        x, y = self._arranged(x), self._arranged(y)
        work = self._convolution(W, x, y)
        for tile in work.tiles:
            work.to_grid(tile, work.windows(tile, x, keep), y, b and b._with_axis_last(0), 0.0)

    def _backward(
        self, W: Matrix, x: Matrix, dL_dy: Matrix, dL_dW: Matrix | None, dL_dx: Matrix | None
    ) -> None:
        gradients = dL_dx and self._arranged(dL_dx), dL_dW and self._filters(dL_dW)
        self._pass_back(W, self._arranged(x), self._arranged(dL_dy), *gradients)

    def _pass_back(
        self, W: Matrix, x: Matrix, dL_dy: Matrix, dL_dx: Matrix | None, dL_dW: Matrix | None
    ) -> None:
        work, keep = self._convolution(W, x, dL_dy), self._keep
        for tile in work.tiles:
            rows = work.rows(tile, dL_dy)
            if dL_dx is not None:  # dx += fold(dy @ W)
                work.to_image(tile, rows, dL_dx, None, 1.0)
            if dL_dW is not None:  # dW += dyᵀ @ windows(x)
                with tracing.side_stream():
                    work.add_to_filters(tile, rows, work.windows_again(tile, x, keep), dL_dW)
        if dL_dW is not None and keep is None:
            self._keep = work.new_keep()

    def _output_length(self, axis: int, n: int) -> int:
        stride, padding, dilation = (option[axis] for option in self._sliding)
        return max((n + 2 * padding - dilation * (self._kernel[axis] - 1) - 1) // stride + 1, 0)

    def _is_pointwise(self, axis: int) -> bool:
        return self._kernel[axis] == self._sliding.stride[axis] == self._output_length(axis, 1) == 1

    def _make_output(self) -> None:
        """Its lengths follow those of x, and are 0 while x is too short."""
        _, *lengths, _ = self._arranged(self.x)._sizes
        sizes = [
            n if self._is_pointwise(axis) else derive(partial(self._output_length, axis), n)
            for axis, n in enumerate(lengths)
        ]
        if not all(size.capacity for size in sizes):
            options = ", ".join(f"{name} {value}" for name, value in self._sliding._asdict().items())
            raise self._error(
                f"x of shape {self.x.shape} is too small for a kernel of {self._kernel} with {options}"
            )
        channels = self.W._sizes[-self._rank - 1 - self._input_axis]
        sizes = [*sizes, channels] if self._channels_last else [channels, *sizes]
        self.output = self._new_output([*self.x._sizes[: -self._rank - 1], *sizes], self.W.dtype)
        self._check_shapes()

    def _check_shapes(self) -> None:
        given, wanted = self._arranged(self.x).shape[-1], self.W.shape[-self._rank - 2 + self._input_axis]
        if given != wanted or self.W.shape[-self._rank :] != self._kernel:
            raise self._error(
                f"x of shape {self.x.shape} has {given} channels, "
                f"but W of shape {self.W.shape} takes {wanted}"
            )
        self._expect("b", self.b, self._bias_shape())

    def _bias_shape(self) -> tuple[int, ...]:
        return self._arranged(self.output._matrix).shape[-1:]

    def _convolution(self, W: Matrix, image: Matrix, grid: Matrix) -> Convolution:
        self._check_shapes()
        layer = self._precision, self._sliding, self._filters(W)
        kind = ImplicitConvolution if ImplicitConvolution.suits(*layer) else Convolution
        return kind(self.context, *layer, image, grid)

    def _arranged(self, matrix: Matrix) -> Matrix:
        """x, the output or a gradient of theirs, seen as (N, *lengths, channels)."""
        batch = matrix if matrix.ndim == self._rank + 2 else matrix._with_unit_axis(0)
        return batch if self._channels_last else batch._with_axis_last(1)

    def _filters(self, matrix: Matrix) -> Matrix:
        return matrix._with_axis_last(-self._rank - 1)

    def _bias_beside(self, b: Matrix, y: Matrix) -> tuple[Matrix, Matrix]:
        """Views in which the one broadcasts to the other."""
        return b._with_axis_last(0), self._arranged(y)


class ConvolutionBlock(_Filtering):
    """A convolution in one, two or three dimensions: the cross-correlation of x with W, plus b.

    Each option is one number or one for each dimension. `output` is (N, O, *lengths), in which a length n has
    become ``(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1``.

    Args:
        W: The filters, (O, C, *kernel).
        b: The bias, (O,), or None.
        x: The input, (N, C, *lengths). It may lack N.
        stride: The distance between windows.
        padding: How many zeros are added at each end of a length.
        dilation: The distance between a kernel's taps.
        channels_last: Whether x is (N, *lengths, C), and the output likewise. W stays as it is.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _forgets_output = True

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Input,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        channels_last: bool = False,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, b, x, (stride, padding, dilation), channels_last, device_id)
        self._make_output()


class TransposedConvolutionBlock(_Filtering):
    """The adjoint of a convolution in one, two or three dimensions, plus a bias.

    Each option is one number or one for each dimension. `output` is (N, O, *lengths), in which a length n has
    become ``(n - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1 + output_padding``.

    Args:
        W: The filters, (C, O, *kernel).
        b: The bias, (O,), or None.
        x: The input, (N, C, *lengths). It may lack N.
        stride, padding, dilation: Those of the convolution whose adjoint this is.
        output_padding: Lengthens the output at its end. It must be below the stride or the dilation.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _forgets_output = True
    _filter_shape = "(C, O, *kernel)"
    _input_axis = 0

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Input,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, b, x, (stride, padding, dilation), False, device_id)
        self._extra = self._per_axis("output_padding", output_padding, self._rank, minimum=0)
        if any(map(operator.ge, self._extra, map(max, self._sliding.stride, self._sliding.dilation))):
            raise self._error(
                f"output_padding {self._extra} must be below stride {self._sliding.stride} "
                f"or dilation {self._sliding.dilation}"
            )
        self._make_output()

    def _forward(self, W: Matrix, b: Matrix | None, x: Matrix, y: Matrix) -> None:
        x, y, bias = self._arranged(x), self._arranged(y), b and b._with_axis_last(0)
        work, beta = self._convolution(W, y, x), 0.0
        if [tuple(map(len, tile.image)) for tile in work.tiles] != [y.shape[:-1]]:
            # Tiles overlap in the output, and need not cover it.
            y._apply(self.context, "copy", *filter(None, [bias]), alpha=bias is not None)
            bias, beta = None, 1.0
        for tile in work.tiles:
            work.to_image(tile, work.rows(tile, x), y, bias, beta)

    def _pass_back(
        self, W: Matrix, x: Matrix, dL_dy: Matrix, dL_dx: Matrix | None, dL_dW: Matrix | None
    ) -> None:
        work = self._convolution(W, dL_dy, x)
        for tile in work.tiles:
            windows = work.windows(tile, dL_dy)
            if dL_dx is not None:  # dx += windows(dy) @ Wᵀ
                work.to_grid(tile, windows, dL_dx, None, 1.0)
            if dL_dW is not None:  # dW += xᵀ @ windows(dy)
                with tracing.side_stream():
                    work.add_to_filters(tile, work.rows(tile, x), windows, dL_dW)

    def _output_length(self, axis: int, n: int) -> int:
        stride, padding, dilation = (option[axis] for option in self._sliding)
        length = (n - 1) * stride - 2 * padding + dilation * (self._kernel[axis] - 1) + 1 + self._extra[axis]
        return max(length, 0) if n else 0


class LocallyConnectedBlock(_Filtering):
    """A convolution with other filters at each position of its `output`, (N, O, oH, oW).

    The shapes are those for two dimensions; one and three work likewise.

    Args:
        W: The filters, (oH, oW, O, C, kH, kW).
        b: The bias, (O, oH, oW), or None.
        x: The input, (N, C, H, W). It may lack N.
        stride: The distance between windows.
        padding: How many zeros are added at each end of a length.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _forgets_output = True
    _filter_shape = "(*positions, O, C, *kernel)"
    _axes_per_dimension = 2

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Input,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, b, x, (stride, padding, 1), False, device_id)
        self._make_output()

    def _check_shapes(self) -> None:
        self._expect("W", self.W, self.output.shape[-self._rank :] + self.W.shape[self._rank :])
        super()._check_shapes()

    def _bias_shape(self) -> tuple[int, ...]:
        return self.output._matrix.shape[-self._rank - 1 :]
