"""The medium model of Zaremba, Sutskever and Vinyals (2014), "Recurrent Neural Network Regularization".

    python examples/zaremba.py FOLDER

FOLDER holds the Penn Treebank as ptb.train.txt, ptb.valid.txt and ptb.test.txt, each plain or as .gz.
The paper reports a perplexity of 86.2 on the validation text and 82.7 on the test text.
"""

# ruff: noqa: E402
import time

STARTED = time.perf_counter()  # Before the imports, so that the total time includes them.

import argparse
import gzip
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyquagga
from pyquagga.blocks import (
    DotBlock,
    DropoutBlock,
    LstmBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.matrix import Matrix
from pyquagga.utils import List, initializers

LAYERS, BATCH, STEPS = 2, 20, 35

Text = NDArray[np.int32]
Batch = tuple[NDArray[Any], ...]


def read_words(path: Path) -> list[str]:
    packed = path.with_suffix(".txt.gz")
    data = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    return [word for line in data.decode().splitlines() for word in (*line.split(), "<eos>")]


def read_corpus(folder: Path) -> tuple[int, list[Text]]:
    """The vocabulary's size, and the training, validation and test texts as ids."""
    texts = [read_words(folder / f"ptb.{part}.txt") for part in ("train", "valid", "test")]
    ids = {word: number for number, word in enumerate(sorted(set().union(*texts)))}
    return len(ids), [np.array([ids[word] for word in text], np.int32) for text in texts]


def batches(text: Text, rows: int) -> Iterator[Batch]:
    """Inputs, labels and masks, whose rows go on from batch to batch. Every word is a label once."""
    inputs = np.roll(text, 1)  # The last <eos> comes round to precede the first word.
    arrays = inputs, text, np.ones(len(text), np.float32)
    padded = (np.pad(array, (0, -len(text) % (rows * STEPS))) for array in arrays)
    return zip(*(array.reshape(rows, -1, STEPS).swapaxes(0, 1) for array in padded), strict=True)


class Network:
    def __init__(self, vocabulary: int, hidden: int, dropout: float) -> None:
        shapes = {"embedding": (vocabulary, hidden), "W": (hidden, vocabulary), "b": (1, vocabulary)}
        for layer in range(LAYERS):
            for name, rows in ("W", hidden), ("R", hidden), ("b", 1):
                shapes[f"{name}{layer}"] = rows, 4 * hidden
        self.weights = weights = ParameterContainer(
            **{name: {"init": initializers.Uniform(*shape, 0.05)} for name, shape in shapes.items()}
        )

        inputs = Connector(Matrix.empty(BATCH, STEPS, "int"))
        labels = Connector(Matrix.empty(inputs.nrows, STEPS, "int"))
        mask = Connector(Matrix.empty(inputs.nrows, STEPS, "float"))
        zeros = Connector(Matrix.empty(inputs.nrows, hidden, "float"))
        self.feeds, self.context = (inputs, labels, mask), Context.default()
        self.lstms: list[SequencerBlock] = []
        blocks: list[Any] = [weights]

        def add(block: Any) -> Any:
            blocks.append(block)
            return block

        def dropped(x: List) -> Any:
            return add(SequencerBlock(DropoutBlock, [dropout], [x], ["output"], inverted=True)).output

        x = add(RowSlicingBlock(weights["embedding"], inputs)).output
        for layer in range(LAYERS):
            cell = [*(weights[f"{name}{layer}"] for name in "WRb"), None]
            lstm = SequencerBlock(
                LstmBlock, cell, [dropped(x), None], ["h"], ["c", "h"], [zeros, zeros], carry_state=True
            )
            self.lstms.append(lstm)
            x = add(lstm).h
        scores = add(SequencerBlock(DotBlock, [weights["W"], weights["b"]], [dropped(x)], ["output"])).output
        targets = [List([each[:, t] for t in range(STEPS)]) for each in (labels, mask)]
        # By default this sums over the steps and averages over the batch, as the paper does.
        self.loss = add(SequencerBlock(SoftmaxCeBlock, [], [scores, *targets]))
        self.model = pyquagga.Model(blocks)

        self.learning_rate = FixedValuePolicy(1.0)
        self.sgd = SgdStep(weights.trainable_parameters, self.learning_rate, clip_norm=5.0)

    def read(self, text: Text, rows: int) -> Iterator[None]:
        """Runs forward through `text` from a zero state, and yields after each batch."""
        for lstm in self.lstms:
            lstm.reset_state()
        for batch in batches(text, rows):
            for feed, array in zip(self.feeds, batch, strict=True):
                feed.assign_npa(self.context, array)
            self.model.fprop()
            yield

    def train(self, text: Text) -> None:
        self.model.set_training_mode()
        for _ in self.read(text, BATCH):
            self.model.bprop()
            self.sgd.notify()

    def perplexity(self, text: Text, rows: int) -> float:
        self.model.set_testing_mode()
        nats: list[float] = []
        for _ in self.read(text, rows):
            # The callback runs when the device gets here, so the loop need not wait for the loss.
            self.loss.calculate_loss(self.context)
            self.context.add_callback(lambda: nats.append(np.dot(self.loss.loss, self.loss.count)))
        self.context.synchronize()
        return math.exp(sum(nats) / len(text))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train Zaremba et al.'s medium LSTM on the Penn Treebank.")
    parser.add_argument("folder", type=Path, help="holds ptb.train.txt, ptb.valid.txt and ptb.test.txt")
    parser.add_argument("--epochs", type=int, default=39)
    parser.add_argument("--hidden", type=int, default=650)
    parser.add_argument("--dropout", type=float, default=0.5)
    parser.add_argument("--seed", type=int, default=0, help="decides the initial weights")
    args = parser.parse_args(argv)
    try:
        vocabulary, (train, valid, test) = read_corpus(args.folder)
    except OSError as error:
        parser.error(str(error))

    pyquagga.precision = "mixed"
    initializers.rng.seed(args.seed)
    network = Network(vocabulary, args.hidden, args.dropout)
    for epoch in range(1, args.epochs + 1):
        began = time.perf_counter()
        network.train(train)
        perplexity = network.perplexity(valid, BATCH)
        print(
            f"epoch {epoch:2}  learning rate {network.learning_rate.value:.4f}  "
            f"valid perplexity {perplexity:6.2f}  "
            f"{time.perf_counter() - began:.2f} s",
            flush=True,
        )
        if epoch > 6:
            network.learning_rate.value /= 1.2
    # A single row, so that every word is predicted from all the text before it.
    perplexity = network.perplexity(test, rows=1)
    print(f"test perplexity {perplexity:.2f}  {time.perf_counter() - STARTED:.1f} s in all")


if __name__ == "__main__":
    main()
