"""The tokens of the sources, and those of the targets."""

from __future__ import annotations

import itertools
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyquagga.blocks._data.examples import SpanColumn
from pyquagga.text._bpe import Bpe
from pyquagga.text._tokens import UNKNOWN, single_spaced, split_plainly

# Beyond so many types, those that occur once are left out. Their places teach the model the unknown token.
_FEW_TYPES = 2000
_TEXTS_AT_ONCE = 10_000


class Side:
    """Turns texts into ids and back. But for subwords, id 0 stands for any token that is not in `types`."""

    def __init__(self, kind: str, types: list[str], bpe: Bpe | None = None) -> None:
        self.kind, self.types, self._bpe = kind, types, bpe
        self._ids = {token: number for number, token in enumerate(types)}

    @classmethod
    def build(cls, kind: str, texts: Sequence[str], limit: int) -> Side:
        if kind == "bpe":
            bpe = Bpe.learn(map(_for_subwords, texts), limit)
            return cls(kind, bpe.types, bpe)
        counts = Counter(itertools.chain.from_iterable(split(kind, text) for text in texts))
        least = 2 if kind == "word" and len(counts) > _FEW_TYPES else 1
        types = [UNKNOWN, *(token for token, n in counts.most_common() if n >= least and token != UNKNOWN)]
        return cls(kind, types[:limit] if kind == "word" else types)

    @classmethod
    def parse(cls, kind: str, document: Any) -> Side | None:
        if kind == "bpe":
            bpe = Bpe.parse(document)
            return None if bpe is None else cls(kind, bpe.types, bpe)
        is_text = isinstance(document, list) and all(isinstance(token, str) for token in document)
        if not is_text or document[:1] != [UNKNOWN] or len(set(document)) < len(document):
            return None
        is_valid = kind != "byte" or max("".join(document)) <= "\xff"
        return cls(kind, document) if is_valid else None

    def as_json(self) -> Any:
        return self.types if self._bpe is None else self._bpe.as_json()

    def extended(self, texts: Sequence[str], limit: int) -> Side:
        """With their new tokens after its own. Subwords need none."""
        if self._bpe is not None:
            return self
        return Side(self.kind, list(dict.fromkeys(self.types + Side.build(self.kind, texts, limit).types)))

    def encode(self, texts: Sequence[str], unknown: Counter[str]) -> SpanColumn:
        """It counts the `unknown` tokens."""
        pieces = [np.zeros(0, np.int32)]
        lengths: list[int] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = self._rows(texts[start : start + _TEXTS_AT_ONCE], unknown)
            pieces.append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
            lengths += map(len, rows)
        counts = np.array(lengths, np.intp)
        return SpanColumn(np.concatenate(pieces)[:, None], np.cumsum(counts) - counts, counts)

    def decode(self, ids: Sequence[int]) -> str:
        """One line."""
        if self._bpe is not None:
            text = self._bpe.decode(ids)
        else:
            text = (" " if self.kind == "word" else "").join(self.types[each] for each in ids)
        if self.kind == "byte":
            text = text.encode("latin-1").decode(errors="replace")
        return single_spaced(text)

    def units(self, text: str) -> list[str]:
        """What errors are counted in: words, or else characters as they are seen."""
        return single_spaced(text).split() if self.kind in ("word", "bpe") else list(single_spaced(text))

    def _rows(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        if self._bpe is not None:
            return self._bpe.encode([_for_subwords(text) for text in texts])
        rows, ids = [split(self.kind, text) for text in texts], self._ids
        unknown.update(token for row in rows for token in row if token not in ids)
        return [[ids.get(token, 0) for token in row] for row in rows]


class Vocabularies(NamedTuple):
    """`ratio` is the number of target tokens for each source token in training."""

    source: Side
    target: Side
    ratio: float

    @classmethod
    def parse(cls, document: Any, kinds: Sequence[str]) -> Vocabularies | None:
        if not isinstance(document, dict) or document.keys() != set(cls._fields):
            return None
        source, target = Side.parse(kinds[0], document["source"]), Side.parse(kinds[1], document["target"])
        ratio = document["ratio"]
        if source is None or target is None or not (isinstance(ratio, float) and 0 < ratio < math.inf):
            return None
        return cls(source, target, ratio)

    @property
    def words(self) -> list[str]:
        return self.source.types

    def as_json(self) -> dict[str, Any]:
        return {"source": self.source.as_json(), "target": self.target.as_json(), "ratio": self.ratio}


def split(kind: str, text: str) -> list[str]:
    """Characters are decomposed, so that an accent or a Hangul letter is one token wherever it occurs."""
    if kind == "char":
        return list(unicodedata.normalize("NFD", single_spaced(text)))
    return split_plainly(kind, text)


def _for_subwords(text: str) -> str:
    """A space goes with the word after it, so the first word needs one to be the token that it is later."""
    return f" {single_spaced(text)}".rstrip()
