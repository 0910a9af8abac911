"""Cutting a classifier's words into subwords."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from pyquagga.text._bpe import Bpe

_CACHED_WORDS = 1 << 16


class SubwordSplitter:
    r"""Gives each subword as text, so that it has a lower case and a spelling as a word does.

    A word's first subword starts with a space, and a part of a character is written as in "\xe5\x9c".
    """

    def __init__(self, bpe: Bpe) -> None:
        self.bpe = bpe
        self._texts = [bpe.bytes_of(each).decode(errors="backslashreplace") for each in range(len(bpe.types))]
        self._split_word = functools.lru_cache(_CACHED_WORDS)(self._split)

    @classmethod
    def learn(cls, texts: Iterable[list[str]], size: int) -> SubwordSplitter:
        return cls(Bpe.learn((" " + " ".join(words) for words in texts), size))

    def __call__(self, words: Iterable[str]) -> list[str]:
        return [subword for word in words for subword in self._split_word(word)]

    def _split(self, word: str) -> tuple[str, ...]:
        return tuple(self._texts[each] for each in self.bpe.encode([f" {word}"])[0])
