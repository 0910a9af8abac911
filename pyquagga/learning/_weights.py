"""Second sets of a model's weights, on its device: the best so far, and a moving average."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from pyquagga._replay import Replayer
from pyquagga.connector import Connector
from pyquagga.learning._scalar import Scalar
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State, Stateful


class WeightCopy(Stateful):
    def __init__(self, parameters: Mapping[str, Connector]) -> None:
        self._weights = {name: parameter._matrix for name, parameter in parameters.items()}
        self._copies = {name: Matrix.empty_like(weights) for name, weights in self._weights.items()}

    def take(self) -> None:
        """Copy the present weights."""
        for name, copy in self._copies.items():
            copy.assign(copy._context_for(None), self._weights[name])

    def apply(self) -> None:
        """Make the copies the present weights."""
        for name, copy in self._copies.items():
            self._weights[name].assign(copy._context_for(None), copy)

    def _state(self) -> State:
        return dict(self._copies)


class MovingAverage(WeightCopy):
    """After t steps, the mean of the weights w_1 … w_t in which w_i counts ``decay ** (t - i)``."""

    def __init__(self, parameters: Mapping[str, Connector], decay: float) -> None:
        super().__init__(parameters)
        self._decay, self._spare = decay, WeightCopy(parameters)
        self._share = Scalar(next(iter(self._weights.values())))
        self._replayed_update = Replayer(self._update)
        self.take()

    def add(self, step: int) -> None:
        """Take in the weights after that step, counted from 1."""
        self._share.set(1 / step if self._decay == 1 else (1 - self._decay) / (1 - self._decay**step))
        self._replayed_update()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self._spare.take()
        try:
            self.apply()
            yield
        finally:
            self._spare.apply()

    def _update(self) -> None:
        """As ``mean += share * (w - mean)``, so that a weight that never moves keeps its bits."""
        for name, mean in self._copies.items():
            difference = self._spare._copies[name]
            difference._apply(None, "subtract", self._weights[name], mean)
            mean._apply(None, "weigh", self._share.matrix, difference, beta=1.0)
