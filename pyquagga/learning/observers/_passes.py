"""A model's two passes as observers."""

from __future__ import annotations

from pyquagga.model import Model


class Fproper:
    def __init__(self, model: Model) -> None:
        self.model = model

    def notify(self) -> None:
        self.model.fprop()


class Bproper:
    def __init__(self, model: Model) -> None:
        self.model = model

    def notify(self) -> None:
        self.model.bprop()
