"""A run's labelled examples: what it trains on, what it holds out, and the batches."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyquagga.blocks._examples import Examples
from pyquagga.network._batches import ShuffledBatches
from pyquagga.network._data import Batch, Inputs
from pyquagga.text._labelling.lexicon import Lexicon

_FEWEST_HELD_OUT = 2
_MOST_HELD_OUT = 500  # More would cost the model more than it adds to the choice of an epoch.
_FORGETTING = 1.0


class Example(NamedTuple):
    """A sentence with a label for each token, or a text with one."""

    tokens: list[str]
    labels: list[str]


@dataclass(frozen=True)
class Dataset:
    vocabulary: Lexicon
    train: list[Example]
    valid: list[Example]
    digest: str
    valid_digest: str | None


def digest_of(examples: Sequence[Example]) -> str:
    """Of their list as JSON, which is never held as a whole."""
    digest = hashlib.sha256(b"[")
    for position, example in enumerate(examples):
        digest.update(f"{', ' if position else ''}{json.dumps(example)}".encode())
    digest.update(b"]")
    return digest.hexdigest()


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Sets a tenth aside. It is drawn from all over, since files are often sorted by label or by source."""
    count = min(len(examples) // 10, _MOST_HELD_OUT)
    # RandomState's stream is frozen, so a run resumes on the same split under any numpy.
    chosen = set(
        np.random.RandomState(0)
        .permutation(len(examples))[: count if count >= _FEWEST_HELD_OUT else 0]
        .tolist()
    )
    return [each for i, each in enumerate(examples) if i not in chosen], [examples[i] for i in sorted(chosen)]


class ForgetfulBatches(ShuffledBatches):
    """Shows a word as unknown now and then, a rare one often, so that the model learns to do without it.

    The chance is a / (a + count), after Kiperwasser and Goldberg (2016).
    """

    def __init__(self, inputs: Inputs, examples: Examples, rows: int, seed: int) -> None:
        super().__init__(inputs, examples, rows, seed)
        self._chances = _FORGETTING / (
            _FORGETTING + np.bincount(examples.columns["words"].rows[:, 0], minlength=1)
        )

    def __getitem__(self, step: int) -> Batch:
        batch = super().__getitem__(step)
        words = batch.arrays["words"]
        words[
            np.random.default_rng([self._seed or 0, step, 1]).random(words.shape) < self._chances[words]
        ] = 0
        return batch
