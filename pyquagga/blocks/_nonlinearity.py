"""Activation functions."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga import _settings
from pyquagga.blocks._block import Block, Input, Modes


class NonlinearityBlock(Block, Modes):
    """``output = f(x)``, where `nonlinearity` names f: 'sigmoid', 'tanh' or 'relu'."""

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(self, x: Input, nonlinearity: str, device_id: SupportsIndex | None = None) -> None:
        super().__init__(x, device_id)
        self._function = _settings.one_of(
            "NonlinearityBlock: nonlinearity", nonlinearity, ("sigmoid", "tanh", "relu")
        )
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)
        self.set_training_mode()

    def fprop(self) -> None:
        self.output._matrix._apply(self.context, self._function, self.x)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            # Each slope follows from the output, so the forward pass keeps nothing else.
            dL_dy = self.output.backward_matrix
            self.dL_dx._apply(self.context, f"{self._function}_backward", self.output, dL_dy, beta=1.0)
