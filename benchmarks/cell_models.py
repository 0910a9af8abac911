"""The cells that `benchmarks.cells` times, and the language model around each."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyquagga as pq

VOCABULARY, EMBEDDING, BATCH, STEPS = 65, 128, 64, 100
D, H = pq.Cell.inputs, pq.Cell.width


class Lstm(pq.Cell):
    W, R, b = pq.Parameter(D, 4 * H), pq.Parameter(H, 4 * H), pq.Parameter(1, 4 * H)
    h, c = pq.State(), pq.State()

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
        z, i, f, o = pq.split(x @ self.W + h @ self.R + self.b, 4)
        c = pq.sigmoid(f) * c + pq.sigmoid(i) * pq.tanh(z)
        return pq.sigmoid(o) * pq.tanh(c), c


class Peephole(pq.Cell):
    W, R, b = pq.Parameter(D, 4 * H), pq.Parameter(H, 4 * H), pq.Parameter(4 * H, init=0.0)
    pi, pf, po = (pq.Parameter(H) for _ in range(3))
    h, c = pq.State(), pq.State()

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
        z, i, f, o = pq.split(x @ self.W + h @ self.R + self.b, 4)
        c = pq.sigmoid(f + self.pf * c) * c + pq.sigmoid(i + self.pi * c) * pq.tanh(z)
        return pq.sigmoid(o + self.po * c) * pq.tanh(c), c


class Mgu(pq.Cell):
    """The minimal gated unit, whose second product waits for its first."""

    Wf, Wn = pq.Parameter(D + H, H), pq.Parameter(D + H, H)
    bf, bn = pq.Parameter(H), pq.Parameter(H)
    h = pq.State()

    def step(self, x: Any, h: Any) -> Any:
        f = pq.sigmoid(pq.concat(x, h) @ self.Wf + self.bf)
        return h + f * (pq.tanh(pq.concat(x, f * h) @ self.Wn + self.bn) - h)


CELLS: dict[str, Any] = {
    "peephole": Peephole,
    "layer-norm": pq.cells.LayerNormLstm,
    "slstm": pq.cells.Slstm,
    "mgu": Mgu,
}


def language_model(cell: Any, width: int) -> pq.Network:
    """Its weights depend on nothing but the arguments."""

    class LanguageModel(pq.Network):
        tokens, targets = pq.Tokens(VOCABULARY), pq.Tokens(VOCABULARY)
        embedding = pq.Embedding(tokens, EMBEDDING)
        hidden = cell(embedding, width)
        scores = pq.Dense(hidden, VOCABULARY)
        loss = pq.SoftmaxCe(scores, targets)

    return LanguageModel()


def batch() -> dict[str, NDArray[Any]]:
    tokens, targets = np.random.default_rng(0).integers(0, VOCABULARY, (2, BATCH, STEPS), np.int32)
    return {"tokens": tokens, "targets": targets}
