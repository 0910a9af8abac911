"""What is timed: each model's sizes, and the weights and batch that both libraries start from."""

from __future__ import annotations

import argparse
import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE = 1e-3

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Recurrent:
    """An embedding, recurrent layers from a zero state, and a softmax at every step."""

    vocabulary: int
    embedding: int
    layers: int
    hidden: int
    batch: int
    steps: int
    cell: Literal["lstm", "gru"] = "lstm"
    tags: int | None = None  # Without tags, it predicts its own vocabulary.
    bidirectional: bool = False

    @property
    def classes(self) -> int:
        return self.tags or self.vocabulary

    @property
    def directions(self) -> tuple[str, ...]:
        return ("forward", "reverse") if self.bidirectional else ("forward",)

    def width(self, layer: int) -> int:
        """The features that enter a layer, the softmax being one past the last."""
        return len(self.directions) * self.hidden if layer else self.embedding

    def shapes(self) -> Shapes:
        gates = {"lstm": 4, "gru": 3}[self.cell] * self.hidden
        shapes = {"embedding": (self.vocabulary, self.embedding)}
        for layer, direction in itertools.product(range(self.layers), self.directions):
            rows = {"W": self.width(layer), "R": self.hidden, "b": 1}
            if self.cell == "gru":
                rows["recurrent_bias"] = 1
            shapes |= {f"{direction}{layer}.{name}": (n, gates) for name, n in rows.items()}
        return shapes | {"output.W": (self.width(self.layers), self.classes), "output.b": (1, self.classes)}

    def draw_batch(self, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        shape = (self.batch, self.steps)
        inputs = rng.integers(0, self.vocabulary, shape, np.int32)
        return inputs, rng.integers(0, self.classes, shape, np.int32)


@dataclass(frozen=True)
class OwnCell:
    """A language model on a cell that neither library has, so that both run it step by step.

    ::

        f = σ([x, h] @ forget.W + forget.b)
        h += f * (tanh([x, f * h] @ new.W + new.b) - h)
    """

    vocabulary: int
    embedding: int
    hidden: int
    batch: int
    steps: int

    def shapes(self) -> Shapes:
        shapes = {"embedding": (self.vocabulary, self.embedding)}
        for gate in ("forget", "new"):
            shapes |= {
                f"{gate}.W": (self.embedding + self.hidden, self.hidden),
                f"{gate}.b": (1, self.hidden),
            }
        return shapes | {"output.W": (self.hidden, self.vocabulary), "output.b": (1, self.vocabulary)}

    def draw_batch(self, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        inputs, labels = rng.integers(0, self.vocabulary, (2, self.batch, self.steps), np.int32)
        return inputs, labels


@dataclass(frozen=True)
class Mlp:
    """Dense layers with ReLU between them, and dropout before each."""

    widths: tuple[int, ...]
    dropouts: tuple[float, ...]
    batch: int

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(self.widths)):
            shapes |= {f"dense{layer}.W": (inputs, outputs), f"dense{layer}.b": (1, outputs)}
        return shapes

    def draw_batch(self, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        features = rng.standard_normal((self.batch, self.widths[0]), np.float32)
        return features, rng.integers(0, self.widths[-1], (self.batch, 1), np.int32)


@dataclass(frozen=True)
class Convnet:
    """Stages of a 3 × 3 convolution, batch normalisation, ReLU and 2 × 2 max pooling, and a dense layer.

    `planes` starts with the image's. The convolutions have no bias, which normalisation would cancel.
    """

    planes: tuple[int, ...]
    side: int
    classes: int
    batch: int

    @property
    def stages(self) -> range:
        return range(len(self.planes) - 1)

    @property
    def features(self) -> int:
        return self.planes[-1] * (self.side >> len(self.stages)) ** 2

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for stage, (inputs, outputs) in enumerate(itertools.pairwise(self.planes)):
            shapes[f"convolution{stage}.W"] = (outputs, inputs, 3, 3)
            shapes |= {f"norm{stage}.W": (outputs,), f"norm{stage}.b": (outputs,)}
        return shapes | {"output.W": (self.features, self.classes), "output.b": (1, self.classes)}

    def draw_batch(self, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        images = rng.standard_normal((self.batch, self.planes[0], self.side, self.side), np.float32)
        return images, rng.integers(0, self.classes, (self.batch, 1), np.int32)


Workload = Recurrent | OwnCell | Mlp | Convnet

WORKLOADS: dict[str, Workload] = {
    "char-small": Recurrent(65, 64, layers=2, hidden=128, batch=50, steps=50),
    "char-medium": Recurrent(65, 128, layers=2, hidden=512, batch=64, steps=128),
    "char-wide": Recurrent(256, 256, layers=3, hidden=1024, batch=64, steps=256),
    "char-deep": Recurrent(256, 256, layers=5, hidden=1024, batch=50, steps=400),
    "word-medium": Recurrent(10_000, 650, layers=2, hidden=650, batch=20, steps=35),
    "bi-tagger": Recurrent(
        10_000, 128, layers=1, hidden=256, batch=32, steps=64, tags=17, bidirectional=True
    ),
    "gru": Recurrent(65, 128, layers=2, hidden=512, batch=64, steps=128, cell="gru"),
    # Shaped after audio effects, hydrology, reinforcement learning and basecalling.
    "tiny-long": Recurrent(64, 8, layers=1, hidden=32, batch=40, steps=2048, tags=8),
    "year": Recurrent(64, 32, layers=1, hidden=256, batch=256, steps=365, tags=8),
    "policy": Recurrent(64, 128, layers=1, hidden=256, batch=2048, steps=16, tags=16),
    "signal": Recurrent(64, 384, layers=5, hidden=384, batch=96, steps=800),
    "speech": Recurrent(64, 80, layers=3, hidden=512, batch=32, steps=400, tags=32, bidirectional=True),
    "big-batch": Recurrent(256, 512, layers=2, hidden=1024, batch=512, steps=64),
    "awd": Recurrent(10_000, 400, layers=3, hidden=1150, batch=40, steps=70),
    "word-large": Recurrent(10_000, 1500, layers=2, hidden=1500, batch=20, steps=35),
    "flair": Recurrent(275, 100, layers=1, hidden=2048, batch=100, steps=250),
    "own-cell": OwnCell(65, 128, hidden=256, batch=64, steps=100),
    "mlp": Mlp(widths=(784, 1024, 512, 10), dropouts=(0.2, 0.5, 0.5), batch=1024),
    "convnet": Convnet(planes=(3, 64, 128, 256), side=32, classes=10, batch=128),
}

RECURRENT = [name for name, workload in WORKLOADS.items() if isinstance(workload, Recurrent)]


def workload_name(text: str) -> str:
    """An argument type. Before Python 3.12, `choices` refuses an empty list of positionals."""
    if text not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(WORKLOADS)}")
    return text


@dataclass(frozen=True)
class Problem:
    """A workload with its numbers. The weights are in pyquagga's layout."""

    workload: Workload
    weights: dict[str, NDArray[Any]]
    inputs: NDArray[Any]
    labels: NDArray[Any]

    @classmethod
    def draw(cls, workload: Workload) -> Problem:
        rng = np.random.default_rng(0)
        # Within ±1/sqrt(the longer side), so that no width saturates its gates.
        weights = {
            name: (rng.random(shape, np.float32) - 0.5) * (2 * max(shape) ** -0.5)
            for name, shape in workload.shapes().items()
        }
        return cls(workload, weights, *workload.draw_batch(rng))
