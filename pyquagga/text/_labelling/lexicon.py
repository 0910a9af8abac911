"""The words, spellings and labels that a tagger or a classifier knows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.text._bpe import Bpe
from pyquagga.text._labelling.features import FEATURES_PER_WORD, FeatureIndex, commonest_features
from pyquagga.text._labelling.subwords import SubwordSplitter
from pyquagga.text._labelling.texts import Texts, numbered
from pyquagga.text._labelling.words import VERSION, Splitter, is_by_character
from pyquagga.text._tokens import UNKNOWN

_TABLES = ("words", "features", "labels")
_DOTLESS_I = "\u0131"


@dataclass(frozen=True)
class Lexicon:
    """An id is a place in a list. Words are in lower case, since their shape tells the rest.

    `word_rules` is the version of the rules that split text into words and fold their case. With
    `subwords`, the words are those into which that cuts a text.
    """

    words: list[str]
    features: list[str]
    labels: list[str]
    word_rules: int = 1
    subwords: SubwordSplitter | None = None

    @classmethod
    def build(
        cls,
        words: list[str],
        uses: NDArray[Any],
        labels: Iterable[str],
        max_words: int,
        word_rules: int = VERSION,
    ) -> Lexicon:
        """`uses` counts each of the distinct `words`. Of equally common entries, the earlier comes first."""
        folded = _folded(words, word_rules)
        keys, ids = numbered(_keys(words, folded, _with_dotless_i(folded, word_rules)))
        commonest = np.argsort(-np.bincount(ids, uses), kind="stable")[:max_words].tolist()
        return cls(
            _distinct([UNKNOWN], map(keys.__getitem__, commonest))[:max_words],
            [UNKNOWN, *commonest_features(words, folded, uses)],
            sorted(set(labels)),
            word_rules,
        )

    @classmethod
    def parse(cls, document: Any, *, has_subwords: bool = False) -> Lexicon | None:
        def is_table(items: Any) -> bool:
            is_text = isinstance(items, list) and all(isinstance(item, str) for item in items)
            return is_text and 0 < len(items) == len(set(items))

        keys = {*_TABLES, "subwords"} if has_subwords else set(_TABLES)
        if not isinstance(document, dict) or document.keys() - {"word_rules"} != keys:
            return None
        if has_subwords:
            if (bpe := Bpe.parse(document["subwords"])) is None:
                return None
            document = document | {"subwords": SubwordSplitter(bpe)}
        has_rules = document.get("word_rules", 1) in range(1, VERSION + 1)
        return cls(**document) if has_rules and all(is_table(document[name]) for name in _TABLES) else None

    def as_json(self) -> dict[str, Any]:
        document = {name: getattr(self, name) for name in (*_TABLES, "word_rules")}
        return document if self.subwords is None else document | {"subwords": self.subwords.bpe.as_json()}

    def extended(self, other: Lexicon) -> Lexicon:
        """With the other's entries after these. Labels with none in common are another task's, and go."""
        is_same_task = not set(self.labels).isdisjoint(other.labels)
        return replace(
            self,
            words=_distinct(self.words, other.words),
            features=_distinct(self.features, other.features),
            labels=_distinct(self.labels, other.labels) if is_same_task else other.labels,
        )

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._ids_of([word], _folded([word], self.word_rules))[0] is not None

    @cached_property
    def split(self) -> Splitter:
        """Gives the words of a sentence as a tagger's corpus would have them."""
        return Splitter(self.word_rules, self, by_character=is_by_character(self.words[1:]))

    def encode(self, texts: Texts) -> dict[str, list[NDArray[Any]]]:
        """The networks' inputs: for each text its `words` (T,) and `spelling` (T, features)."""
        table = self.look_up(texts.types)
        rows = [table[ids] for ids in texts.spans()]
        return {"words": [each[:, 0] for each in rows], "spelling": [each[:, 1:] for each in rows]}

    def look_up(self, words: Sequence[str]) -> NDArray[Any]:
        """A row for each word: its id, and then those of its features."""
        dtype = np.min_scalar_type(max(len(self.words), len(self.features)))
        table, folded = np.empty((len(words), 1 + FEATURES_PER_WORD), dtype), _folded(words, self.word_rules)
        table[:, 0] = [each or 0 for each in self._ids_of(words, folded)]
        for place, ids in enumerate(self._feature_index.columns(words, folded), 1):
            table[:, place] = ids
        return table

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return _numbers(self.labels)

    def _ids_of(self, words: Sequence[str], folded: list[str]) -> list[int | None]:
        return list(map(self._word_ids.get, _keys(words, folded, self._turkish_words)))

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return _numbers(self.words)

    @cached_property
    def _turkish_words(self) -> set[str]:
        return _with_dotless_i(self.words, self.word_rules)

    @cached_property
    def _feature_index(self) -> FeatureIndex:
        return FeatureIndex(self.features)


def _folded(words: Sequence[str], word_rules: int) -> list[str]:
    """In lower case. From version 2 on, İ is i rather than i and a dot, and both apostrophes are one."""
    lowered = list(map(str.lower, words))
    if word_rules == 1 or all(map(str.isascii, lowered)):
        return lowered
    return [
        word if word.isascii() else word.replace("i\u0307", "i").replace("\u2019", "'") for word in lowered
    ]


def _with_dotless_i(folded: list[str], word_rules: int) -> set[str]:
    return {word for word in folded if _DOTLESS_I in word} if word_rules > 1 else set()


def _keys(words: Sequence[str], folded: list[str], known: set[str]) -> list[str]:
    """The folded words. A capital I is the Turkish dotless one where that gives a `known` word."""
    if not known:
        return folded

    def key(word: str, otherwise: str) -> str:
        [turkish] = _folded([word.replace("I", _DOTLESS_I)], VERSION)
        return turkish if turkish in known else otherwise

    return [key(word, low) if "I" in word else low for word, low in zip(words, folded, strict=True)]


def _distinct(*parts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(itertools.chain(*parts)))


def _numbers(items: list[str]) -> dict[str, int]:
    return {item: number for number, item in enumerate(items)}
