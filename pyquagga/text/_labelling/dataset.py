"""A run's labelled examples: what it trains on, what it holds out, and the batches."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._system.memory import available_bytes, format_bytes
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.data import Batch, Inputs
from pyquagga.network._running.batches import ShuffledBatches
from pyquagga.text._held_out import held_out
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.settings import ColumnReading
from pyquagga.text._labelling.subwords import SubwordSplitter
from pyquagga.text._labelling.texts import Texts, TextsBuilder

_EXAMPLES_AT_ONCE = 32
_WORD_DROPOUT_ALPHA = 1.0
# Roughly, at the peak of training.
_BYTES_A_TOKEN = 6
_BYTES_AN_EXAMPLE = 100  # where it lies, and its place in an epoch's order
_BYTES_A_TYPE = 400  # with its features, while those are counted


class Example(NamedTuple):
    """A sentence with a label for each token, or a text with its label or labels."""

    tokens: list[str]
    labels: list[str]


@dataclass(frozen=True)
class Labelled:
    """Examples, held compactly."""

    tokens: Texts
    labels: Texts

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> Labelled:
        return Labelled(self.tokens[chosen], self.labels[chosen])

    def __iter__(self) -> Iterator[Example]:
        return map(Example, self.tokens, self.labels)


@dataclass(frozen=True)
class Dataset:
    vocabulary: Lexicon
    train: Labelled
    valid: Labelled
    digest: str
    valid_digest: str | None
    reading: ColumnReading
    as_read: list[str]


def collect(examples: Iterator[Example], source: str) -> Labelled:
    """The examples, if they fit in memory."""
    tokens, labels = TextsBuilder(), TextsBuilder()
    room, count = available_bytes(), 0
    while group := list(itertools.islice(examples, _EXAMPLES_AT_ONCE)):
        tokens.extend([example.tokens for example in group])
        labels.extend([example.labels for example in group])
        count, types = count + len(group), len(tokens.numbers) + len(labels.numbers)
        if _BYTES_A_TOKEN * len(tokens.ids) + _BYTES_AN_EXAMPLE * count + _BYTES_A_TYPE * types > room:
            total = len(tokens.ids) + sum(len(each.tokens) for each in examples)
            raise InputError(
                f"the {total:,} tokens of {source} do not fit in the {format_bytes(room)} of free memory; "
                "use a part"
            )
    return Labelled(tokens.finish(), labels.finish())


def in_subwords(examples: Iterable[Example], split: SubwordSplitter) -> Iterator[Example]:
    return (Example(split(words), labels) for words, labels in examples)


def digest_of(examples: Labelled, version: int) -> str:
    """Identifies a file's examples, however it was saved. Runs of `version` 1 hashed their list as JSON."""
    digest = hashlib.sha256()
    if version == 1:
        for position, example in enumerate(examples):
            digest.update(f"{', ' if position else '['}{json.dumps(example)}".encode())
        digest.update(b"]")
    else:
        for texts in examples.tokens, examples.labels:
            digest.update(json.dumps(texts.types).encode())
            digest.update(texts.lengths.data)
            digest.update(texts.ids.data)
    return digest.hexdigest()


def hold_out(examples: Labelled) -> tuple[Labelled, Labelled]:
    is_held = held_out(len(examples))
    return examples[~is_held], examples[is_held]


class WordDropoutBatches(ShuffledBatches):
    """Shows a word as unknown now and then, a rare one often, so that the model learns to do without it.

    The probability is α / (α + count), after Kiperwasser and Goldberg (2016).
    """

    def __init__(
        self, inputs: Inputs, examples: Examples, rows: int, seed: int, word_counts: NDArray[Any]
    ) -> None:
        super().__init__(inputs, examples, rows, seed)
        self._probabilities = _WORD_DROPOUT_ALPHA / (_WORD_DROPOUT_ALPHA + word_counts)

    def __getitem__(self, step: int) -> Batch:
        batch = super().__getitem__(step)
        words = batch.arrays["words"]
        draws = np.random.default_rng([self._seed or 0, step, 1]).random(words.shape)
        words[draws < self._probabilities[words]] = 0
        return batch
