"""The words, spellings and labels that a tagger or a classifier knows."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.text._labelling.texts import Texts

UNKNOWN = "<unk>"  # Both tables have it as id 0. No folded word or feature is spelt like it by accident.
FEATURES_PER_WORD = 11

_MIN_USES_OF_A_FEATURE = 2
_MAX_FEATURES = 50_000
_REPEATS = re.compile(r"(.)(?=\1\1)", re.DOTALL)  # all but the last two of a run


def features_of(word: str) -> tuple[str, ...]:
    """What tells of a word that was never seen: its shape, its first 1 to 6 letters and its last 1 to 4.

    Saved models list these strings, so they are a part of the folder's format.
    """
    shape, low = _shortened("".join(map(_shape_of, word))), word.lower()
    prefixes = "1<" + low[:1], "2<" + low[:2], "3<" + low[:3], "4<" + low[:4], "5<" + low[:5], "6<" + low[:6]
    return "=" + shape, *prefixes, "1>" + low[-1:], "2>" + low[-2:], "3>" + low[-3:], "4>" + low[-4:]


@cache
def _shape_of(c: str) -> str:
    return "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c


@lru_cache(1 << 12)
def _shortened(shape: str) -> str:
    return _REPEATS.sub("", shape)[:8]


@dataclass(frozen=True)
class Lexicon:
    """An id is a place in a list. Words are in lower case, since their shape tells the rest."""

    words: list[str]
    features: list[str]
    labels: list[str]

    @classmethod
    def build(cls, counts: Mapping[str, int], labels: Iterable[str], most_words: int) -> Lexicon:
        """Of words and features that are equally common, those of the earlier `counts` come first."""
        words = (word for word, _ in _commonest(counts, lambda word: [word.lower()], most_words))
        features = _commonest(counts, features_of, _MAX_FEATURES)
        common = [feature for feature, count in features if count >= _MIN_USES_OF_A_FEATURE]
        return cls(_distinct([UNKNOWN], words)[:most_words], [UNKNOWN, *common], sorted(set(labels)))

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

    def encode(self, texts: Texts) -> dict[str, list[NDArray[Any]]]:
        """The networks' inputs: for each text its `words` (T,) and `spelling` (T, features)."""
        table = self.look_up(texts.types)
        rows = [table[ids] for ids in texts.spans()]
        return {"words": [each[:, 0] for each in rows], "spelling": [each[:, 1:] for each in rows]}

    def look_up(self, words: Sequence[str]) -> NDArray[Any]:
        """A row for each word: its id, and then those of its features."""
        word_ids, feature_ids, unknown = self._word_ids, self._feature_ids, itertools.repeat(0)
        ids = itertools.chain.from_iterable(
            (word_ids.get(word.lower(), 0), *map(feature_ids.get, features_of(word), unknown))
            for word in words
        )
        dtype = np.min_scalar_type(max(len(self.words), len(self.features)))
        return np.fromiter(ids, dtype).reshape(-1, 1 + FEATURES_PER_WORD)

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return _numbered(self.labels)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return _numbered(self.words)

    @cached_property
    def _feature_ids(self) -> dict[str, int]:
        return _numbered(self.features)


def _commonest(
    counts: Mapping[str, int], keys_of: Callable[[str], Iterable[str]], most: int
) -> list[tuple[str, int]]:
    totals: dict[str, int] = {}
    for word, count in counts.items():
        for key in keys_of(word):
            totals[key] = totals.get(key, 0) + count
    return heapq.nlargest(most, totals.items(), key=itemgetter(1))


def _distinct(*parts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(itertools.chain(*parts)))


def _numbered(items: list[str]) -> dict[str, int]:
    return {item: number for number, item in enumerate(items)}
