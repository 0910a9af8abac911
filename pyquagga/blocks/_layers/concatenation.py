"""Joining matrices side by side, or one above another."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import ClassVar, SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix._core.deferred import DeferredStorage
from pyquagga.matrix._methods.stacking import COLUMNS, ROWS, stacked_shape


class _Concatenation(Block):
    _axis: ClassVar[int]

    def __init__(self, *matrices: Input, device_id: SupportsIndex | None = None) -> None:
        if not matrices:
            raise self._error("there must be at least one matrix to stack")
        super().__init__(matrices[0], device_id)
        storages = {(each := self._connector(x)._matrix._storage): each.has_exact_consumers for x in matrices}
        self._parts = [self._constant(x) for x in matrices]
        dtype = self._parts[0].dtype
        for part in self._parts:
            part._require(f"{type(self).__name__}: like the first, every matrix", dtype)
        self._gradients = [self._variable_or_constant("a matrix", x)[1] for x in matrices]
        self._check_shapes()
        sizes = list(self._parts[0]._sizes)
        sizes[self._axis] = functools.reduce(operator.add, (part._sizes[self._axis] for part in self._parts))
        deferred = all(isinstance(part._storage, DeferredStorage) for part in self._parts)
        self.output = self._new_output(sizes, dtype, deferred=deferred)
        for storage, was_exact in storages.items() if deferred else ():  # It needs what its own consumers do.
            storage.has_exact_consumers = was_exact
            storage.copied_into += (self.output._matrix._storage,)

    def fprop(self) -> None:
        self._check_shapes()
        output, _ = self.output._matrix._target(self.context)
        output._join(self.context, [part._in_16_bits() for part in self._parts], self._axis)
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        edges = itertools.accumulate((part.shape[self._axis] for part in self._parts), initial=0)
        whole = self.output._dense_gradient._in_16_bits()
        for gradient, span in zip(self._gradients, itertools.pairwise(edges), strict=True):
            if gradient is not None:
                target, beta = gradient._target(self.context, 1.0)
                whole._split(self.context, [target], self._axis, [span], beta)

    def _check_shapes(self) -> None:
        shapes = [part.shape for part in self._parts]
        if stacked_shape(shapes, self._axis) is None:
            others = "rows" if self._axis == COLUMNS else "columns"
            raise self._error(f"the matrices must have equally many {others}, but their shapes are {shapes}")


class HorizontalStackBlock(_Concatenation):
    """``output = [x, y, ...]``: the inputs side by side.

    Args:
        matrices: Inputs (B, D), with equal B and any D.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("matrices",)
    _axis = COLUMNS


class VerticalStackBlock(_Concatenation):
    """``output = [x; y; ...]``: the inputs one above another.

    Args:
        matrices: Inputs (B, D), with any B and equal D.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("matrices",)
    _axis = ROWS
