"""Classify a sentence by a weighted mean of its word vectors, and learn which words deserve the weight.

    python examples/attention.py TRAIN VALID

Each line of the files has a label, 0 or 1, and then the words, with spaces between them. At the end it shows
some held-out sentences, with the word that got the most attention in brackets.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyquagga
from pyquagga.blocks import (
    AttentionBlock,
    DataBlock,
    DotBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SigmoidCeBlock,
)
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, ValidAccuracyTracker, Validator
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.utils.initializers import Constant, Uniform, Xavier

UNKNOWN, WIDTH = 0, 32

log = logging.getLogger("attention")


def fields(lines: list[list[str]], ids: dict[str, int]) -> dict[str, Any]:
    return {
        "label": [float(label) for label, *_ in lines],
        "words": [[ids.get(word, UNKNOWN) for word in words] for _, *words in lines],
    }


def train(lines: list[list[str]], held_out: list[list[str]], epochs: int) -> None:
    vocabulary = sorted({word for _, *words in lines for word in words})
    ids = {word: i for i, word in enumerate(vocabulary, start=UNKNOWN + 1)}
    data = DataBlock(fields(lines, ids), fields(held_out, ids), batch_size=32, sequences=["words"])
    p = ParameterContainer(
        E={"init": Uniform(len(ids) + 1, WIDTH, 0.01)},
        u={"init": Xavier(WIDTH, 1)},
        W={"init": Xavier(WIDTH, 1)},
        b={"init": Constant(1, 1)},
    )
    embed = SequencerBlock(RowSlicingBlock, [p["E"]], [data["words"]], ["output"])
    attention = AttentionBlock(embed.output, p["u"], data.masks["words"])
    score = DotBlock(p["W"], p["b"], attention.output)
    loss = SigmoidCeBlock(score.output, data["label"])
    model = pyquagga.Model([p, data, embed, attention, score, loss])

    loop = RunLoop()
    accuracy = ValidAccuracyTracker(loss, log)
    accuracy.add_observer(MaxIterCriterion(loop, epochs))
    validator = Validator(model, data.batches_per_epoch)
    validator.add_fprop_observer(accuracy)
    validator.add_observer(accuracy)

    loop.add_observer(Fproper(model))
    loop.add_observer(Bproper(model))
    loop.add_observer(AdamStep(p.trainable_parameters, FixedValuePolicy(5e-3)))
    loop.add_observer(validator)
    loop.start()

    # The blocks still hold the last held-out batch.
    for example, a, (probability,) in zip(
        data.examples[:8], attention.a.to_host(), loss.probs.to_host(), strict=False
    ):
        label, *words = held_out[example]
        words[a.argmax()] = f"[{words[a.argmax()]}]"
        log.info("label %s, predicted %.2f: %s", label, probability, " ".join(words))


def read(path: Path) -> list[list[str]]:
    lines = (line.split() for line in path.read_text(encoding="utf-8").splitlines())
    return [line for line in lines if len(line) > 1]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classify sentences with attention pooling.")
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pyquagga.processor_type = args.device or pyquagga.processor_type
    train(read(args.train), read(args.valid), args.epochs)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
