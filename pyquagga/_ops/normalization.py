"""Normalisation, for any rank and any axis of channels, over the primitives' arrays of shape (N, C, S)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyquagga._base.layout import Layout
from pyquagga.backends._arguments import Normalization
from pyquagga.context import Context
from pyquagga.matrix._matrix import Matrix


class Normalizer(NamedTuple):
    """`Normalization` explains the fields. Vectors may also be rows, and `statistics` may be too long."""

    over: str
    axis: int  # of the channels, from the front
    x: Matrix
    W: Matrix | None
    b: Matrix | None
    statistics: Matrix
    epsilon: float = 0.0

    def forward(
        self, context: Context, y: Matrix, running: tuple[Matrix, ...] = (), momentum: float = 0.0
    ) -> None:
        """`running` is the running mean and variance, if there are any."""
        context = y._context_for(context)
        access = Matrix._modify if self.over == "batch" else Matrix._read
        mean, variance = [access(each, context) for each in running] or (None, None)
        layer = self._layer(context, self.statistics._write(context, self._pairs()))
        layer = layer._replace(momentum=momentum, running_mean=mean, running_var=variance)
        with _result(context, y, self.axis, 0.0, "y") as (out, _):
            context._launch(y._backend.normalize, layer, out)

    def backward(
        self,
        context: Context,
        dy: Matrix,
        dW: Matrix | None,
        db: Matrix | None,
        dx: Matrix | None,
        beta_x: float = 1.0,
    ) -> None:
        """Add to the gradients that are given."""
        if dW is None and db is None and dx is None:
            return
        context = dy._context_for(context)
        layer = self._layer(context, self.statistics._read(context, self._pairs()))
        slopes = _operand(context, dy, self.axis, "dy")
        (to_W, beta_W), (to_b, beta_b) = (
            each._blend(context, 1.0, each._layout().flattened()) if each else (None, 0.0)
            for each in (dW, db)
        )
        with _result(context, dx, self.axis, beta_x, "dx") as (to_x, beta_x):
            primitive = dy._backend.normalize_backward
            context._launch(primitive, layer, slopes, to_W, to_b, to_x, beta_W, beta_b, beta_x)

    def _layer(self, context: Context, statistics: Any) -> Normalization:
        W, b = (each and each._read(context, each._layout().flattened()) for each in (self.W, self.b))
        x = _operand(context, self.x, self.axis, "x")
        return Normalization(self.over, self.epsilon, 0.0, x, W, b, statistics, None, None)

    def _pairs(self) -> Layout:
        across = math.prod(self.x._shape_across(self.axis))
        return Layout.packed((across if self.over == "channels" else self.x.shape[self.axis], 2))


class ResponseNormalizer(NamedTuple):
    """``y = x * bases^-power``, where ``bases = shift + scale * Σ x²`` over `size` nearby channels."""

    x: Matrix
    y: Matrix
    bases: Matrix
    size: int
    scale: float
    power: float
    shift: float

    def forward(self, context: Context) -> None:
        context = self.y._context_for(context)
        x, options = _operand(context, self.x, 1, "x"), (self.size, self.scale, self.power, self.shift)
        with (
            _result(context, self.y, 1, 0.0, "y") as (y, _),
            _result(context, self.bases, 1, 0.0, "bases") as (bases, _),
        ):
            context._launch(self.y._backend.response_norm, y, bases, x, *options)

    def backward(self, context: Context, dy: Matrix, dx: Matrix) -> None:
        context = dx._context_for(context)
        named = {"dy": dy, "y": self.y, "bases": self.bases, "x": self.x}
        inputs = [_operand(context, matrix, 1, name) for name, matrix in named.items()]
        with _result(context, dx, 1, 1.0, "dx") as (out, beta):
            primitive = dx._backend.response_norm_backward
            context._launch(primitive, out, *inputs, self.size, self.scale, self.power, beta)


def _three_axes(matrix: Matrix, axis: int) -> Layout | None:
    """As (N, C, S), if one stride can walk all but `axis` and, unless that is the first, the first."""
    layout = matrix._layout()
    if axis == 0:
        layout, axis = Layout(layout.offset, (1, *layout.shape), (0, *layout.strides)), 1
    merged = layout.with_axis_last(0).with_axis_last(axis - 1).flattened(keep=2)
    return merged and merged.with_axis_last(0)


def _operand(context: Context, matrix: Matrix, axis: int, name: str) -> Any:
    """The array to read: that of a packed copy if need be, as after an inner axis has shrunk."""
    if _three_axes(matrix, axis) is None:
        source, matrix = matrix, matrix._temporary(f"packed {name}")
        matrix._apply(context, "copy", source)
    return matrix._read(context, _three_axes(matrix, axis))


@contextmanager
def _result(
    context: Context, matrix: Matrix | None, axis: int, beta: float, name: str
) -> Iterator[tuple[Any, float]]:
    """The array and the beta to write with: those of a packed stand-in if need be."""
    if matrix is None:
        yield None, beta
    elif layout := _three_axes(matrix, axis):
        yield matrix._blend(context, beta, layout)
    else:
        packed = matrix._temporary(f"packed {name}")
        yield packed._blend(context, 0.0, _three_axes(packed, axis))
        matrix._apply(context, "copy", packed, beta=beta)
