"""Penalties on activations, which only training sees."""

from __future__ import annotations

from pyquagga.backends._arguments import Function
from pyquagga.blocks._losses.weighted import ScaledMeanLoss
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._fields.formula import finite_weight


class ActivationPenalty(Field):
    """In training, adds ``weight * mean(x²)`` to the loss, over the columns and the examples or real steps.

    It is the activation regularisation of AWD-LSTM (Merity, Keskar and Socher). `evaluate` leaves it out.

    Args:
        x: Vectors, or a sequence of them.
        weight: What the mean is multiplied by.
        temporal: Whether it is ``mean((x[t] - x[t - 1])²)`` instead, over the pairs of steps that are in
            one sequence and, under ``fit(window=...)``, in one window.
    """

    def __init__(self, x: Field, weight: float | Deferred = 1, *, temporal: bool | Deferred = False) -> None:
        super().__init__(x)
        self._weight, self._temporal = weight, temporal

    def build(self, builder: Builder) -> Value:
        """Add the loss's block to `builder`."""
        value, weight = builder.vectors(self._inputs[0]), finite_weight(builder, self._weight)
        x, mask = value.output, builder._graph.mask_of(value)
        function, previous = Function("square"), None
        if builder.setting(self._temporal):
            builder.sequence(self._inputs[0])
            # Padding follows a sequence's end, so the step before a real one is real.
            x, previous, mask = x[1:], x[:-1], None if mask is None else mask[1:]
            function = Function("squared_error")
        return Value(builder.add(ScaledMeanLoss(function, x, previous, mask, weight, builder.device_id)))
