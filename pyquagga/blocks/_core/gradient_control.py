"""Blocks that change nothing but gradients. Each works on the device of its input."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

from pyquagga._base.tracing import TrackedAttribute
from pyquagga.blocks._core.block import Block, BlockBase, Input
from pyquagga.matrix._core.access import number
from pyquagga.utils import NoGradientWrapper


class _Copying(Block):
    """The output is a copy of x, so that what happens to its gradient spares the other consumers of x."""

    def _connect(self, x: Input) -> None:
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self.output.assign(self.context, self.x)
        self.output.fprop()


class GradientReversalBlock(_Copying):
    """``output = x``, with the gradient multiplied by ``-scale_factor`` (Ganin and Lempitsky, 2015).

    Args:
        x: The input, of any shape.
        scale_factor: The size of that factor. It may be assigned between steps.
    """

    capturable = True
    _per_step_arguments = ("x",)

    scale_factor = TrackedAttribute[float]()

    def __init__(self, x: Input, scale_factor: float = 1.0) -> None:
        super().__init__(x, self._connector(x).device_id)
        self.scale_factor = number(scale_factor)
        self._connect(x)

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add_scaled(self.context, -number(self.scale_factor), self.output._dense_gradient)


class GradientClipBlock(_Copying):
    """``output = x``, with each element of the gradient clipped.

    Args:
        x: The input, of any shape.
        a: One bound of the gradient's elements.
        b: The other bound; None means -a.
        device_id: The block's device; None means that of x.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(
        self, x: Input, a: float, b: float | None = None, *, device_id: SupportsIndex | None = None
    ) -> None:
        super().__init__(x, self._connector(x).device_id if device_id is None else device_id)
        bounds = number(a), -number(a) if b is None else number(b)
        if any(map(math.isnan, bounds)):
            raise self._error(f"the bounds must be numbers, not {a} and {b}")
        self._bounds = sorted(bounds)
        self._connect(x)

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx._apply(
                self.context, "clip", self.output._dense_gradient, options=self._bounds, beta=1.0
            )


class NoGradientBlock(BlockBase):
    """``output = NoGradientWrapper(x)``: the same values, which pass no gradient back.

    Args:
        x: A Connector of any shape, or a List of them.
    """

    capturable = True

    def __init__(self, x: Any) -> None:
        self.output: Any = NoGradientWrapper(x)

    def fprop(self) -> None:
        """The output is the input itself."""

    def bprop(self) -> None:
        """There is no gradient."""


class L2RegularizationBlock(Block):
    """Adds the gradient of ``regularization_value * Σ x²`` to that of x. It has no output.

    Args:
        x: A Connector of any shape, usually a parameter.
        regularization_value: The weight of the penalty. It may be assigned between steps.
    """

    capturable = True
    _per_step_arguments = ("x",)

    regularization_value = TrackedAttribute[float]()

    def __init__(self, x: Input, regularization_value: float) -> None:
        super().__init__(x, self._connector(x).device_id)
        self.regularization_value = number(regularization_value)
        self.x, self.dL_dx = self._variable("x", x)

    def fprop(self) -> None:
        """There is no output."""

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add_scaled(self.context, 2 * number(self.regularization_value), self.x)
