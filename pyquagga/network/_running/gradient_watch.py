"""Noticing a gradient that is not finite, which the loss need not show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning._update import Step


class GradientWatch:
    """A step that clips skips such a gradient, and would go on skipping. Any other spoils the weights."""

    def __init__(self, optimizer: object, step: int) -> None:
        clips = isinstance(optimizer, Step) and optimizer._rule.clip_norm is not None
        self._updates = optimizer._updates if isinstance(optimizer, Step) and clips else None
        self._update_offset = 0 if self._updates is None else self._updates.to_host().item() - step
        self._last_finite_step = step
        self.fault: str | None = None

    def queue(self, context: Context, step: int) -> None:
        """Compare the updates with the steps, once the device has caught up."""
        if self._updates is not None:
            context.add_callback(self._compare, step, self._updates.to_host(context))

    def last_fault(self, parameters: Mapping[str, Connector], step: int) -> str | None:
        """No loss has seen the last step's weights."""
        if self._updates is None:
            for name, parameter in parameters.items():
                if not np.isfinite(parameter.to_host()).all():
                    return f"{name} is not finite after step {step:,}"
        return self.fault

    def _compare(self, step: int, updates: NDArray[Any]) -> None:
        if updates.item() - step < self._update_offset:
            first = self._last_finite_step + 1
            when = f"at step {step:,}" if first == step else f"between step {first:,} and step {step:,}"
            self.fault = self.fault or f"the gradient's norm was not finite {when}"
        self._last_finite_step = step
