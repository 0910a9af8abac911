"""The words, spellings and labels that a tagger or a classifier knows."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNKNOWN = "<unk>"  # Both tables have it as id 0. No folded word or feature is spelt like it by accident.
FEATURES_PER_WORD = 11

_FEWEST_USES_OF_A_FEATURE = 2
_MOST_FEATURES = 50_000
_REPEATS = re.compile(r"(.)(?=\1\1)", re.DOTALL)  # all but the last two of a run


@lru_cache(1 << 16)
def features_of(word: str) -> tuple[str, ...]:
    """What tells of a word that was never seen: its shape, its first 1 to 6 letters and its last 1 to 4.

    Saved models list these strings, so they are a part of the folder's format.
    """
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word)
    folded = word.lower()
    return (
        "=" + _REPEATS.sub("", shape)[:8],
        *(f"{n}<{folded[:n]}" for n in range(1, 7)),
        *(f"{n}>{folded[-n:]}" for n in range(1, 5)),
    )


@dataclass(frozen=True)
class Lexicon:
    """An id is a place in a list. Words are in lower case, since their shape tells the rest."""

    words: list[str]
    features: list[str]
    labels: list[str]

    @classmethod
    def build(cls, texts: Iterable[Sequence[str]], labels: Iterable[str], most_words: int) -> Lexicon:
        words: Counter[str] = Counter()
        features: Counter[str] = Counter()
        for word, count in Counter(itertools.chain.from_iterable(texts)).items():
            words[word.lower()] += count
            for feature in features_of(word):
                features[feature] += count
        common = [
            each for each, count in features.most_common(_MOST_FEATURES) if count >= _FEWEST_USES_OF_A_FEATURE
        ]
        commonest = _distinct([UNKNOWN], (word for word, _ in words.most_common()))[:most_words]
        return cls(commonest, [UNKNOWN, *common], sorted(set(labels)))

    @classmethod
    def parse(cls, document: Any) -> Lexicon | None:
        def is_table(items: Any) -> bool:
            is_text = isinstance(items, list) and all(isinstance(item, str) for item in items)
            return is_text and 0 < len(items) == len(set(items))

        is_valid = isinstance(document, dict) and document.keys() == {"words", "features", "labels"}
        return cls(**document) if is_valid and all(map(is_table, document.values())) else None

    def as_json(self) -> dict[str, list[str]]:
        return asdict(self)

    def extended(self, other: Lexicon) -> Lexicon:
        """With the other's entries after these. Labels with none in common are another task's, and go."""
        labels = (
            other.labels
            if set(self.labels).isdisjoint(other.labels)
            else _distinct(self.labels, other.labels)
        )
        return Lexicon(_distinct(self.words, other.words), _distinct(self.features, other.features), labels)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word.lower() in self._word_ids

    def encode(self, texts: Sequence[Sequence[str]]) -> dict[str, list[NDArray[Any]]]:
        """The networks' inputs: for each text its `words` (T,) and `spelling` (T, features)."""
        places: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        tokens = np.fromiter(map(places.__getitem__, itertools.chain.from_iterable(texts)), np.int32)
        word_ids, feature_ids = self._word_ids, self._feature_ids
        table = itertools.chain.from_iterable(
            (word_ids.get(word.lower(), 0), *(feature_ids.get(f, 0) for f in features_of(word)))
            for word in places
        )
        dtype = np.min_scalar_type(max(len(self.words), len(self.features)))
        rows = np.fromiter(table, dtype).reshape(-1, 1 + FEATURES_PER_WORD)[tokens]
        spans = list(itertools.pairwise(itertools.accumulate(map(len, texts), initial=0)))
        return {"words": [rows[a:b, 0] for a, b in spans], "spelling": [rows[a:b, 1:] for a, b in spans]}

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return _numbered(self.labels)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return _numbered(self.words)

    @cached_property
    def _feature_ids(self) -> dict[str, int]:
        return _numbered(self.features)


def _distinct(*parts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(itertools.chain(*parts)))


def _numbered(items: list[str]) -> dict[str, int]:
    return {item: number for number, item in enumerate(items)}
