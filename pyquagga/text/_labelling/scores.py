"""Scores that are added up as the examples go by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga.learning._entities import find_entities

_MIN_PROBABILITY = float(np.finfo(np.float32).tiny)  # Below it a probability underflows.


class Counts(NamedTuple):
    """Each share is between 0 and 1, and 0 if there is nothing to divide by."""

    correct: int
    gold: int
    predicted: int

    @property
    def precision(self) -> float:
        return self.correct / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        return self.correct / max(self.gold, 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.gold + self.predicted, 1)

    def shares(self) -> dict[str, float]:
        return {"f1": self.f1, "precision": self.precision, "recall": self.recall}


class LabelCounts:
    """How often each label, or each type of entity, was true, was predicted, and was both."""

    def __init__(self) -> None:
        self.correct: Counter[str] = Counter()
        self.gold: Counter[str] = Counter()
        self.predicted: Counter[str] = Counter()

    def add_labels(self, gold: Sequence[str], predicted: Sequence[str]) -> None:
        self.correct.update(a for a, b in zip(gold, predicted, strict=True) if a == b)
        self.gold.update(gold)
        self.predicted.update(predicted)

    def add_sets(self, gold: set[str], predicted: set[str]) -> None:
        self.correct.update(gold & predicted)
        self.gold.update(sorted(gold))  # Their order settles ties in messages.
        self.predicted.update(predicted)

    def add_entities(self, gold: Sequence[str], predicted: Sequence[str]) -> None:
        """From a sentence's tags. An entity is correct if its start, its end and its type all are."""
        wanted, found = set(find_entities(gold)), set(find_entities(predicted))
        for counter, entities in (
            (self.correct, wanted & found),
            (self.gold, wanted),
            (self.predicted, found),
        ):
            counter.update(kind for _, _, kind in entities)

    def total(self) -> Counts:
        return Counts(self.correct.total(), self.gold.total(), self.predicted.total())

    def by_label(self) -> dict[str, Counts]:
        """For those that were true or predicted at all, in the order of their names."""
        labels = sorted(self.gold.keys() | self.predicted.keys())
        return {each: Counts(self.correct[each], self.gold[each], self.predicted[each]) for each in labels}


class Tally:
    """All that the scores of a file are made from. Its size follows the labels, not the file."""

    def __init__(self, *, counts_entities: bool) -> None:
        self.labels = LabelCounts()
        self.entities = LabelCounts() if counts_entities else None
        self.label_sets = self.exact_matches = 0  # of multi-label texts
        self._total_loss, self._losses = 0.0, 0

    def add_example(self, gold: Sequence[str], predicted: Sequence[str]) -> None:
        self.labels.add_labels(gold, predicted)
        if self.entities is not None:
            self.entities.add_entities(gold, predicted)

    def add_label_set(self, gold: set[str], predicted: set[str], loss: float) -> None:
        self.labels.add_sets(gold, predicted)
        self.label_sets += 1
        self.exact_matches += gold == predicted
        self._total_loss += loss
        self._losses += 1

    def add_losses(self, true_probabilities: NDArray[Any]) -> None:
        self._total_loss -= float(np.log(np.maximum(true_probabilities, _MIN_PROBABILITY), dtype=float).sum())
        self._losses += len(true_probabilities)

    @property
    def loss(self) -> float:
        return self._total_loss / max(self._losses, 1)


def table_lines(heading: str, by_label: dict[str, Counts]) -> list[str]:
    names = [" ".join(label.split()) or "-" for label in by_label]
    width = max(map(len, [heading, *names]))
    lines = [f"{heading:{width}}  precision  recall      f1    count"]
    for name, each in zip(names, by_label.values(), strict=True):
        lines.append(
            f"{name:{width}}  {each.precision:9.4f}  {each.recall:6.4f}  {each.f1:6.4f}  {each.gold:7,}"
        )
    return lines
