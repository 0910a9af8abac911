"""Write an LSTM with peepholes as equations, and teach it to count the steps since a marker.

Run ``python examples/peephole.py``. The loss falls from about 0.1 to below 0.001.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import pyquagga as pq

LENGTH = 20


class Peephole(pq.Cell):
    """Its gates see c, which helps it to time intervals (Gers and Schmidhuber, 2000)."""

    W = pq.Parameter(pq.Cell.inputs, 4 * pq.Cell.width)
    R = pq.Parameter(pq.Cell.width, 4 * pq.Cell.width)
    b = pq.Parameter(4 * pq.Cell.width, init=0.0)
    peepholes = pq.Parameter(3 * pq.Cell.width)
    h, c = pq.State(), pq.State()

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
        z, i, f, o = pq.split(x @ self.W + h @ self.R + self.b, 4)
        into_i, into_f, into_o = pq.split(self.peepholes, 3)
        c = pq.sigmoid(f + into_f * c) * c + pq.sigmoid(i + into_i * c) * pq.tanh(z)
        return pq.sigmoid(o + into_o * c) * pq.tanh(c), c


class Timer(pq.Network):
    markers, elapsed = pq.Vectors(1), pq.Vectors(1)
    hidden = Peephole(markers, 16)
    guess = pq.Dense(hidden, 1)
    loss = pq.Minimize(pq.Formula(lambda guess, elapsed: (guess - elapsed) ** 2, guess, elapsed))


def train(epochs: int = 30) -> tuple[Timer, float]:
    """The network, and its loss on sequences that it has not seen."""
    markers = np.random.default_rng(0).random((512, LENGTH, 1)) < 0.15
    steps = np.arange(LENGTH)[:, None]
    elapsed = (steps - np.maximum.accumulate(markers * steps, axis=1)) / LENGTH
    timer = Timer()
    timer.fit(
        {"markers": 1.0 * markers[:448], "elapsed": elapsed[:448]}, epochs=epochs, lr=0.02, verbose=False
    )
    return timer, timer.evaluate({"markers": 1.0 * markers[448:], "elapsed": elapsed[448:]})["loss"]


if __name__ == "__main__":
    network, loss = train()
    print(network.summary())
    print(f"loss {loss:.5f}")
