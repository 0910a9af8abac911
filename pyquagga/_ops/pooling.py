"""Pooling and its adjoint, for any rank and either place of the channels, over the primitives' five axes.

The adjoint gathers from the windows that cover an element. It also serves for unpooling and upsampling.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pyquagga._base.layout import Layout
from pyquagga.backends._arguments import Pooling
from pyquagga.context import Context
from pyquagga.matrix._matrix import Matrix


class Windows(NamedTuple):
    """Over matrices (N, C, *lengths), which may lack N. `Pooling` explains the fields."""

    rule: str
    kind: str
    size: tuple[int, ...]  # one for each length
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    channels_last: bool = False
    power: float = 1.0
    samples: Matrix | None = None

    def pool(
        self, context: Context, y: Matrix, x: Matrix, indices: Matrix | None = None, beta: float = 0.0
    ) -> None:
        """``y = rule(windows of x) + beta * y``"""
        context = y._context_for(context, x)
        pooling, source = self._pooling(context), self._read(context, x)
        if self.rule == "max":
            places = indices and indices._write(context, self._planes(indices))
        else:
            places = self._read(context, indices)
        out, beta = y._blend(context, beta, self._planes(y))
        context._launch(y._backend.pool, pooling, out, places, source, beta)

    def spread(
        self,
        context: Context,
        dx: Matrix,
        dy: Matrix,
        indices: Matrix | None = None,
        *,
        x: Matrix | None = None,
        y: Matrix | None = None,
        beta: float = 1.0,
    ) -> None:
        """``dx = the gradient of pool + beta * dx``"""
        context = dx._context_for(context, dy)
        pooling, inputs = self._pooling(context), [self._read(context, each) for each in (dy, indices, x, y)]
        out, beta = dx._blend(context, beta, self._planes(dx))
        context._launch(dx._backend.pool_backward, pooling, out, *inputs, beta)

    def _pooling(self, context: Context) -> Pooling:
        options = _filled(self.size, 1), _filled(self.stride, 1), _filled(self.padding, 0)
        samples = None
        if self.samples is not None:
            offset, shape, strides = self.samples._layout()
            samples = self.samples._read(context, Layout(offset, _filled(shape, 1), _filled(strides, 0)))
        return Pooling(self.rule, self.kind, self.power, *options, samples)

    def _read(self, context: Context, matrix: Matrix | None) -> Any:
        return None if matrix is None else matrix._read(context, self._planes(matrix))

    def _planes(self, matrix: Matrix) -> Layout:
        """As (N, C, D, H, W)."""
        rank, (offset, shape, strides) = len(self.size), matrix._layout()

        def arranged(axes: tuple[int, ...], unit: int) -> tuple[int, ...]:
            batch, *rest = _filled(axes, unit, rank + 2)
            channels = rest.pop(-1 if self.channels_last else 0)
            return batch, channels, *_filled(tuple(rest), unit)

        return Layout(offset, arranged(shape, 1), arranged(strides, 0))


def _filled(values: tuple[int, ...], filler: int, length: int = 3) -> tuple[int, ...]:
    return (filler,) * (length - len(values)) + values
