"""Additive noise."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga._base.tracing import TrackedAttribute
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix._methods.random import normal_parameters


class GaussianNoiseBlock(Block, Modes):
    """Adds normal noise in training mode, and nothing in testing mode.

    Args:
        mean, std: The noise's mean and standard deviation. They may be assigned between steps.
        x: The input, of any shape. `output` has the same.
        seed: Seeds its random numbers. Blocks of one Model draw different ones even if their seeds are equal.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)

    mean = TrackedAttribute[float]()
    std = TrackedAttribute[float]()

    def __init__(
        self,
        mean: float,
        std: float,
        x: Input,
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        self.mean, self.std = normal_parameters(mean, std)
        self.x, self.dL_dx = self._variable("x", x)
        self.output = self._new_output(self.x._sizes, self.x.dtype)
        self.generator = self._new_generator(seed)
        self.set_training_mode()

    def fprop(self) -> None:
        if self.training_mode:
            self.x.add_gaussian_noise(self.context, self.generator, self.mean, self.std, self.output)
        else:
            self.output.assign(self.context, self.x)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self.dL_dx.add(self.context, self.output._dense_gradient)
