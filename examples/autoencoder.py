"""Squeeze a word into the state of an LSTM, and spell it out again with another.

    python examples/autoencoder.py TEXT

The decoder is trained with scheduled sampling (Bengio et al., 2015): at first it is fed the true letters,
and by the end only its own guesses. It is then tested on a tenth of the text's words that it has never seen.
"""

from __future__ import annotations

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import pyquagga
from pyquagga.blocks import (
    CompositeBlock,
    DataBlock,
    DotBlock,
    LastSelectorBlock,
    LstmBlock,
    ParameterContainer,
    RowSlicingBlock,
    ScheduledSamplingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, TrainLossTracker, ValidAccuracyTracker, Validator
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.matrix import Matrix
from pyquagga.utils.initializers import Constant, Uniform, Xavier

LETTERS = ".abcdefghijklmnopqrstuvwxyz"  # The full stop ends a word, and also starts the decoder.
EMBEDDING, HIDDEN = 32, 96

log = logging.getLogger("autoencoder")


class Speller(CompositeBlock):
    """One step of the decoder. It passes on `letter`: the true one, or else its best guess."""

    def __init__(
        self,
        p: ParameterContainer,
        truthfulness: CosineValuePolicy,
        true_letter: Connector,
        prev_c: Connector,
        prev_h: Connector,
        prev_letter: Connector,
    ) -> None:
        x = RowSlicingBlock(p["E"], prev_letter).output
        lstm = LstmBlock(p["W_out"], p["R_out"], p["b_out"], None, x, None, prev_c, prev_h)
        self.c, self.h = lstm.c, lstm.h
        self.scores = DotBlock(p["V"], None, lstm.h).output
        self.letter = ScheduledSamplingBlock(
            self.scores, true_letter, truthfulness, guess_in_testing=True
        ).output


def train(words: list[str], steps: int) -> None:
    rows = [[LETTERS.index(letter) for letter in f"{word}."] for word in words]
    cut = len(rows) // 10
    data = DataBlock({"word": rows[cut:]}, {"word": rows[:cut]}, batch_size=64, sequences=["word"])
    letters, mask = data["word"], data.masks["word"]
    lstm = {
        "W": Xavier(EMBEDDING, 4 * HIDDEN),
        "R": Xavier(HIDDEN, 4 * HIDDEN),
        "b": Constant(1, 4 * HIDDEN),
    }
    p = ParameterContainer(
        E={"init": Uniform(len(LETTERS), EMBEDDING, 1.0)},
        V={"init": Xavier(HIDDEN, len(LETTERS))},
        **{f"{name}_{side}": {"init": init} for side in ("in", "out") for name, init in lstm.items()},
    )
    embed = SequencerBlock(RowSlicingBlock, [p["E"]], [letters], ["output"])
    weights = [p["W_in"], p["R_in"], p["b_in"], None]
    encoder = SequencerBlock(LstmBlock, weights, [embed.output, mask], ["c", "h"], ["c", "h"])
    c, h = LastSelectorBlock(encoder.c, mask=mask), LastSelectorBlock(encoder.h, mask=mask)
    truthfulness = CosineValuePolicy(1.0, steps)
    starts = [c.output, h.output, Connector(Matrix.empty(c.output.nrows, 1, "int"))]
    decoder = SequencerBlock(Speller, [p, truthfulness], [letters], ["scores"], ["c", "h", "letter"], starts)
    loss = SequencerBlock(SoftmaxCeBlock, [], [decoder.scores, letters, mask], reduction="mean")
    model = pyquagga.Model([p, data, embed, encoder, c, h, decoder, loss])

    loop, learning_rate = RunLoop(), CosineValuePolicy(0.02, steps)
    accuracy = ValidAccuracyTracker(loss, log)
    accuracy.add_observer(MaxIterCriterion(loop, 1))
    validator = Validator(model, steps)
    validator.add_fprop_observer(accuracy)
    validator.add_observer(accuracy)

    loop.add_observer(Fproper(model))
    loop.add_observer(Bproper(model))
    loop.add_observer(TrainLossTracker(loss, max(steps // 10, 1), log))
    loop.add_observer(AdamStep(p.trainable_parameters, learning_rate, clip_norm=1))
    loop.add_observer(learning_rate)
    loop.add_observer(truthfulness)
    loop.add_observer(validator)
    loop.start()

    guesses = np.argmax(decoder.scores.to_host(), axis=2).T  # of the last held-out batch
    for example, guess in zip(data.examples[:8], guesses, strict=False):
        log.info("%s -> %s", words[example], "".join(LETTERS[i] for i in guess).partition(".")[0])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train an autoencoder on the words of a text.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pyquagga.processor_type = args.device or pyquagga.processor_type
    words = sorted(set(re.findall(r"\b[a-z]{1,10}\b", args.text.read_text(encoding="utf-8").lower())))
    np.random.default_rng(0).shuffle(words)
    train(words, args.steps)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
