"""Scores for the `metrics` of `Network.fit`. Each is called with the predictions and the targets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from pyquagga.learning._entities import find_entities, is_entity_scheme

__all__ = ["EntityF1"]


class EntityF1:
    """The F1 of whole entities, as conlleval has it: one is correct if its start, end and type all are.

    Call it with the predicted and the true tag ids, each a list with an array for every sentence.

    Args:
        tags: The tags' names, listed by id, such as ``["O", "B-PER", "I-PER"]``. They may be in IOB1, IOB2,
            IOE, IOBES, BILOU or BMES.
    """

    def __init__(self, tags: Iterable[str]) -> None:
        self._tags = list(tags)
        if (
            isinstance(tags, Mapping)  # Its order need not be that of the ids.
            or not all(isinstance(tag, str) for tag in self._tags)
            or not is_entity_scheme(self._tags)
        ):
            raise ValueError(f"EntityF1 needs a list of tags such as O, B-PER and I-PER, not {tags!r}")

    def __call__(self, predictions: Iterable[ArrayLike], targets: Iterable[ArrayLike]) -> float:
        if isinstance(predictions, Mapping):
            raise TypeError(
                "EntityF1 scores one loss; of several, choose as in lambda p, t: f1(p['tags'], t['tags'])"
            )
        correct = total = 0
        for predicted, true in zip(predictions, targets, strict=True):
            found, wanted = self._entities(predicted), self._entities(true)
            correct += len(found & wanted)
            total += len(found) + len(wanted)
        return 2 * correct / max(total, 1)

    def _entities(self, sentence: ArrayLike) -> set[tuple[int, int, str]]:
        ids = np.asarray(sentence)
        if ids.ndim != 1 or not ((ids >= 0) & (ids < len(self._tags))).all():
            raise ValueError(f"EntityF1 takes a sequence of ids below {len(self._tags)}, not {sentence!r}")
        return set(find_entities([self._tags[each] for each in ids.tolist()]))
