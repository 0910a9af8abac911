"""Activation functions."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga import _settings
from pyquagga.blocks._block import Block, Input, Modes


class NonlinearityBlock(Block, Modes):
    """``output = f(x)``, where `nonlinearity` names f: 'sigmoid', 'tanh', 'relu' or 'scale'.

    'scale' is ``factor * x``, with a `factor` of 1 unless one is given.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(
        self,
        x: Input,
        nonlinearity: str,
        device_id: SupportsIndex | None = None,
        *,
        factor: float | None = None,
    ) -> None:
        super().__init__(x, device_id)
        self._function = _settings.one_of(
            "NonlinearityBlock: nonlinearity", nonlinearity, ("sigmoid", "tanh", "relu", "scale")
        )
        if factor is not None and nonlinearity != "scale":
            raise self._error(f"factor is an option of 'scale', not of {nonlinearity!r}")
        self._factor = 1.0 if factor is None else float(factor)
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)
        self.set_training_mode()

    def fprop(self) -> None:
        operation = "copy" if self._function == "scale" else self._function
        self.output._matrix._apply(self.context, operation, self.x, alpha=self._factor)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is None:
            return
        dL_dy = self.output._dense_gradient
        if self._function == "scale":
            self.dL_dx.add_scaled(self.context, self._factor, dL_dy)
        else:  # Each slope follows from the output, so the forward pass keeps nothing else.
            self.dL_dx._apply(self.context, f"{self._function}_backward", self.output, dL_dy, beta=1.0)
