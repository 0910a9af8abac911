"""Precision, recall and F1 of whole entities, as conlleval counts them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Begin, inside, end and single. BILOU calls the last two "last" and "unit".
_ROLES = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}
_OUTSIDE = "O"


@dataclass(frozen=True)
class EntityScores:
    """Counts of entities. Each share is between 0 and 1, and 0 if there is nothing to divide by."""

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


def is_entity_scheme(tags: Iterable[str]) -> bool:
    """Whether the tags mark spans, as O, B-PER and I-PER do, and not single words, as NOUN does."""
    inside = set(tags) - {_OUTSIDE}
    if any(_parse(tag)[0] == _OUTSIDE for tag in inside):
        return False
    # Without types, letters such as S and E may well be parts of speech.
    return any("-" in tag for tag in inside) or inside >= {"B", "I"}


def find_entities(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """A sentence's entities as (start, stop, type), from IOB1, IOB2, IOE, IOBES or BILOU tags.

    No sequence is invalid: a tag that cannot continue an entity starts one.
    """
    entities: list[tuple[int, int, str]] = []
    open_kind = None
    for position, tag in enumerate(tags):
        role, kind = _parse(tag)
        if role != _OUTSIDE:
            start = entities.pop()[0] if role in "IE" and kind == open_kind else position
            entities.append((start, position + 1, kind))
        open_kind = kind if role in "BI" else None
    return entities


def score_entities(gold: Iterable[Sequence[str]], predicted: Iterable[Sequence[str]]) -> EntityScores:
    """Compares sentences of tags. An entity is correct if its start, its end and its type all are."""
    correct = gold_count = predicted_count = 0
    for gold_tags, predicted_tags in zip(gold, predicted, strict=True):
        if len(gold_tags) != len(predicted_tags):
            raise ValueError(f"a sentence has {len(gold_tags)} gold tags but {len(predicted_tags)} predicted")
        wanted, found = set(find_entities(gold_tags)), set(find_entities(predicted_tags))
        correct += len(wanted & found)
        gold_count += len(wanted)
        predicted_count += len(found)
    return EntityScores(correct, gold_count, predicted_count)


def _parse(tag: str) -> tuple[str, str]:
    prefix, _, kind = tag.partition("-")
    return _ROLES.get(prefix, _OUTSIDE), kind
