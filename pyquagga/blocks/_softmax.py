"""From scores to probabilities, and to classes."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.blocks._block import Block, Input


class SoftmaxBlock(Block):
    """The softmax of each row."""

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(self, x: Input, device_id: SupportsIndex | None = None) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self.x.softmax(self.context, self.output)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add_softmax_derivative(self.context, self.output, self.output._dense_gradient)


class ArgmaxBlock(Block):
    """The place of the highest in each row, as an 'int' column without a gradient. `axis` must be 1."""

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(self, x: Input, axis: SupportsIndex = 1, device_id: SupportsIndex | None = None) -> None:
        if axis != 1:
            raise NotImplementedError(f"ArgmaxBlock works along axis 1, not {axis!r}")
        super().__init__(x, device_id)
        self.x = self._constant(x)
        self.output = self._new_constant((*self.x._sizes[:-1], 1), "int")

    def fprop(self) -> None:
        self.x.argmax(self.context, self.output, -1)
        self.output.fprop()

    def bprop(self) -> None:
        """There is no gradient."""
