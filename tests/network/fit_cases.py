"""Networks, data and runs for the tests of fit."""

import numpy as np

import pyquagga as pq
from pyquagga.learning.policies import FixedValuePolicy, PlateauValuePolicy
from pyquagga.learning.steps import SgdStep
from tests.support.helpers import assert_same


class Tagger(pq.Network):
    rate = pq.Option(0.0)
    words, tags = pq.Tokens(12), pq.Tokens(3)
    embedded = pq.Embedding(words, 4)
    hidden = pq.Lstm(embedded, 5, dropout=rate)
    scores = pq.Dense(hidden, 3)
    loss = pq.SoftmaxCe(scores, tags)


class Line(pq.Network):
    x, y = pq.Vector(1), pq.Vector(1)
    guess = pq.Dense(x, 1, bias=False, init=0)
    loss = pq.SquaredError(guess, y)


class Indexed:
    """It cannot be iterated over."""

    def __init__(self, examples):
        self._examples, self.asked = examples, []

    def __len__(self):
        return len(self._examples)

    def __getitem__(self, index):
        self.asked.append(index)
        return self._examples[index]


def sentences(count, seed=0, longest=9):
    rng = np.random.default_rng(seed)
    words = [rng.integers(12, size=rng.integers(1, longest + 1)) for _ in range(count)]
    return [(each, each % 3) for each in words]


def growing(count=60):
    """Later sentences are longer."""
    rng = np.random.default_rng(0)
    for i in range(count):
        words = rng.integers(12, size=rng.integers(1, 3 + i // 2))
        yield words, words % 3


def slope(line):
    return line.state_dict()["guess.W"].item()


def descent(rate=0.1):
    """Unlike Adam, it shows a gradient of the wrong scale."""
    return {"lr": FixedValuePolicy(rate), "optimizer": SgdStep, "verbose": False}


def hits(predictions, targets):
    return np.mean(np.concatenate(predictions) == np.concatenate(targets))


# Each makes the arguments of a run of 36 steps.
RUNS = {
    "a list": lambda: {"train": sentences(27), "epochs": 4, "batch": 3, "weight_decay": 0.1, "warmup": 0.2},
    "indexed": lambda: {"train": Indexed(sentences(35)), "epochs": 3, "batch": 3, "valid": sentences(5, 1)},
    "a generator": lambda: {"train": growing(80), "steps": 36, "batch": 2},
    "windows": lambda: {"train": sentences(12), "steps": 36, "batch": 3, "window": 3},
    "streamed windows": lambda: {"train": growing, "steps": 36, "batch": 2, "accumulate": 2, "window": 8},
    "everything": lambda: {
        "train": lambda: growing(45),
        "valid": lambda: ((words, (tags + 1) % 3) for words, tags in sentences(5, 1)),
        "steps": 36,
        "batch": 2,
        "accumulate": 2,
        "average": 0.8,
        "warmup": 5,
        "valid_every": 4,
        "metrics": {"hits": hits},
        "monitor": "hits",
        "maximize": True,
        "patience": 20,
        "lr": PlateauValuePolicy(0.05, patience=2),
    },
}


def fit(name, **more):
    """The network and the history."""
    network = Tagger(rate=0.3, seed=3)
    return network, network.fit(**{"verbose": False} | RUNS[name]() | more)


def assert_same_weights(network, expected):
    for name, array in expected.state_dict().items():
        assert_same(network.parameters[name], array, name)
