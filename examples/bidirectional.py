"""A word model that fills gaps: one LSTM reads up to each word, and another reads back to it.

    python examples/bidirectional.py TRAIN VALID

Both files have a sentence on each line, with spaces between its words. Losses are in nats a word.
"""

from __future__ import annotations

import argparse
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyquagga
from pyquagga.blocks import (
    CompositeBlock,
    DataBlock,
    DotBlock,
    DropoutBlock,
    LstmBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SequentialHorizontalStackBlock,
    SoftmaxCeBlock,
)
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, TrainLossTracker, Validator, ValidLossTracker
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import EarlyStoppingCriterion, MaxIterCriterion
from pyquagga.utils import List
from pyquagga.utils.initializers import Constant, Orthogonal, StackedInitializer, Uniform, Xavier

EDGE, UNKNOWN = 0, 1  # The ids of what lies outside a sentence, and outside the vocabulary.
MAX_WORDS, WIDTH = 2000, 64

log = logging.getLogger("bidirectional")


class Reader(CompositeBlock):
    """An embedding and an LSTM. The mask makes a reverse one start at the end of each row's own sentence."""

    def __init__(self, embedding: ParameterContainer, words: List, mask: List, reverse: bool) -> None:
        self.p = p = ParameterContainer(
            W={"init": StackedInitializer(Xavier(WIDTH, WIDTH), 4, axis=1)},
            R={"init": StackedInitializer(Orthogonal(WIDTH, WIDTH), 4, axis=1)},
            b={"init": Constant(1, 4 * WIDTH)},
        )
        x = SequencerBlock(RowSlicingBlock, [embedding["E"]], [words], ["output"]).output
        weights = [p["W"], p["R"], p["b"], None]
        self.h = SequencerBlock(LstmBlock, weights, [x, mask], ["h"], ["c", "h"], reverse=reverse).h


def gaps(sentences: list[list[str]], ids: dict[str, int]) -> dict[str, list[list[int]]]:
    """Each word with its two neighbours, which are the last that either LSTM may see."""
    rows = [[ids.get(word, UNKNOWN) for word in sentence] for sentence in sentences]
    return {
        "before": [[EDGE, *row[:-1]] for row in rows],
        "word": rows,
        "after": [[*row[1:], EDGE] for row in rows],
    }


def train(sentences: list[list[str]], held_out: list[list[str]], epochs: int) -> None:
    commonest = Counter(word for sentence in sentences for word in sentence).most_common(MAX_WORDS)
    ids = {word: i for i, (word, _) in enumerate(commonest, start=UNKNOWN + 1)}
    fields = gaps(sentences, ids)
    data = DataBlock(
        fields, gaps(held_out, ids), batch_size=32, sequences=fields, by_length=True, length_multiple=4
    )
    p = ParameterContainer(
        E={"init": Uniform(len(ids) + 2, WIDTH)},
        W={"init": Xavier(2 * WIDTH, len(ids) + 2)},
        b={"init": Constant(1, len(ids) + 2)},
    )
    mask = data.masks["word"]
    left = Reader(p, data["before"], mask, reverse=False)
    right = Reader(p, data["after"], mask, reverse=True)
    both = SequentialHorizontalStackBlock(left.h, right.h)
    dropout = SequencerBlock(DropoutBlock, [0.3], [both.output], ["output"])
    scores = SequencerBlock(DotBlock, [p["W"], p["b"]], [dropout.output], ["output"])
    loss = SequencerBlock(SoftmaxCeBlock, [], [scores.output, data["word"], mask], reduction="mean")
    model = pyquagga.Model([p, data, left, right, both, dropout, scores, loss])

    loop, period = RunLoop(), data.batches_per_epoch
    valid_loss = ValidLossTracker(loss, log)
    valid_loss.add_observer(EarlyStoppingCriterion(loop, 2))
    valid_loss.add_observer(MaxIterCriterion(loop, epochs))
    validator = Validator(model, period)
    validator.add_fprop_observer(valid_loss)
    validator.add_observer(valid_loss)
    parameters = [w for each in (p, left.p, right.p) for w in each.trainable_parameters.values()]

    loop.add_observer(Fproper(model))
    loop.add_observer(Bproper(model))
    loop.add_observer(TrainLossTracker(loss, period, log))
    loop.add_observer(AdamStep(parameters, FixedValuePolicy(0.01), clip_norm=5))
    loop.add_observer(validator)
    loop.start()


def read(path: Path) -> list[list[str]]:
    return [words for line in path.read_text(encoding="utf-8").splitlines() if (words := line.split())]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Predict each word from the rest of its sentence.")
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--epochs", type=int, default=5, help="at most; it stops when validation stalls")
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pyquagga.processor_type = args.device or pyquagga.processor_type
    train(read(args.train), read(args.valid), args.epochs)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
