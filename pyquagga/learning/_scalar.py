"""A number on the device, where a replayed graph finds it."""

from __future__ import annotations

from pyquagga.matrix import Matrix


class Scalar:
    """It has the device of `beside` and, by default, its dtype."""

    def __init__(self, beside: Matrix, dtype: str | None = None) -> None:
        self.matrix, self._value = beside._zeros((1,), dtype or beside.dtype, beside.device_id), 0.0

    def set(self, value: float) -> None:
        if value != self._value:
            self.matrix.fill(self.matrix._context_for(None), value)
            self._value = value
