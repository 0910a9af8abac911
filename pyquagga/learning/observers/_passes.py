"""A model's two passes as observers."""

from __future__ import annotations

from pyquagga.model import Model


class Fproper:
    """An observer that runs the forward pass of `model`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def notify(self) -> None:
        """Call ``model.fprop()``."""
        self.model.fprop()


class Bproper:
    """An observer that runs the backward pass of `model`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def notify(self) -> None:
        """Call ``model.bprop()``."""
        self.model.bprop()
