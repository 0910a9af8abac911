"""The tokens that a model knows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyquagga.text._lm.tokens import BYTES, END_OF_LINE, Ids, TokenizedText, id_dtype
from pyquagga.text._settings import Kind
from pyquagga.text._tokens import NOUNS, UNKNOWN, UNKNOWN_NAMED, describe_unknown


@dataclass(frozen=True)
class Vocabulary:
    """A token's id is its place in `types`. Only words have an unknown token."""

    kind: Kind
    types: list[str]

    @classmethod
    def build(cls, tokens: TokenizedText, kind: Kind, word_limit: int) -> Vocabulary:
        """All bytes, the text's characters, or its commonest words up to `word_limit` types in all."""
        if kind == "byte":
            return cls(kind, BYTES)
        if kind == "char":
            return cls(kind, sorted(tokens.types))
        reserved = [END_OF_LINE, UNKNOWN]
        by_count = (tokens.types[index] for index in np.argsort(-tokens.counts, kind="stable"))
        return cls(kind, (reserved + [word for word in by_count if word not in reserved])[:word_limit])

    @classmethod
    def parse(cls, types: Any, kind: Kind) -> Vocabulary | None:
        is_text = isinstance(types, list) and all(isinstance(token, str) for token in types)
        is_valid = types == BYTES if kind == "byte" else is_text and 0 < len(types) == len(set(types))
        return cls(kind, types) if is_valid else None

    @property
    def words(self) -> list[str]:
        return self.types

    def as_json(self) -> Any:
        return self.types

    def extended(self, other: Vocabulary) -> Vocabulary:
        return Vocabulary(self.kind, list(dict.fromkeys(self.types + other.types)))

    def __len__(self) -> int:
        return len(self.types)

    @property
    def start(self) -> int:
        """The id to feed a model that has no text to go on from: a line end, if it knows one."""
        return self.types.index(END_OF_LINE) if END_OF_LINE in self.types else 0

    def encode(self, tokens: TokenizedText, source: object, warn: Callable[[str], None]) -> Ids:
        """The ids of `tokens`. Unknown words become `UNKNOWN` and unknown characters are left out, openly."""
        numbers = {token: number for number, token in enumerate(self.types)}
        is_known = np.array([token in numbers for token in tokens.types], bool)
        fallback = numbers.get(UNKNOWN, 0)
        table = np.array([numbers.get(token, fallback) for token in tokens.types], id_dtype(len(self)))
        if is_known.all():
            return table[tokens.ids]
        warn(f"{source}: {self._describe_unknown(tokens, np.flatnonzero(~is_known))}")
        return table[tokens.ids if self.kind == "word" else tokens.ids[is_known[tokens.ids]]]

    def encode_lines(self, tokens: TokenizedText, source: object, warn: Callable[[str], None]) -> list[Ids]:
        """The ids of each line, with its end, which the last line gets whether the text has one or not."""
        ids, known = self.encode(tokens, source, warn), set(self.types)
        is_kept = np.array([self.kind == "word" or token in known for token in tokens.types])[tokens.ids]
        is_end = np.array([token == END_OF_LINE for token in tokens.types])[tokens.ids]
        *lines, rest = np.split(ids, np.cumsum(is_kept)[is_end])
        if not is_end[-1]:
            lines.append(np.append(rest, self.start) if END_OF_LINE in known else rest)
        return lines

    def spell(self, ids: Iterable[int], after: str = "") -> Iterator[str]:
        """Each token as it is written when the text so far is `after`: words get their spaces."""
        for token in map(self.types.__getitem__, ids):
            needs_space = self.kind == "word" and token != END_OF_LINE and after[-1:].strip()
            yield " " + token if needs_space else token
            after = token

    def _describe_unknown(self, tokens: TokenizedText, unknown: Ids) -> str:
        commonest = unknown[np.argsort(-tokens.counts[unknown], kind="stable")[:UNKNOWN_NAMED]]
        named = [repr(tokens.types[index][:30]) for index in commonest]
        count, total = int(tokens.counts[unknown].sum()), len(tokens.ids)
        return describe_unknown(
            count, total, NOUNS[self.kind], named, len(unknown), are_left_out=self.kind != "word"
        )
