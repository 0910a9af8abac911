"""A language model's vocabulary of subwords. A line end is always a token of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyquagga.text._bpe import Bpe
from pyquagga.text._lm.tokens import END_OF_LINE, Ids, TokenizedText, id_dtype
from pyquagga.text._lm.vocabulary import Vocabulary

# The library takes about a hundred bytes for each that it is handed.
_BLOCK_CHARACTERS = 1 << 16
_MAX_LEARNT_BLOCKS = 64


@dataclass(frozen=True)
class Subwords(Vocabulary):
    """The texts that it takes are held as characters."""

    bpe: Bpe

    @classmethod
    def learn(cls, characters: TokenizedText, size: int) -> Subwords:
        """From blocks that are spread evenly over a long text."""
        stride = -(-len(characters.ids) // (_BLOCK_CHARACTERS * _MAX_LEARNT_BLOCKS))
        bpe = Bpe.learn(itertools.islice(_blocks(characters), 0, None, stride), size)
        return cls("bpe", bpe.types, bpe)

    @classmethod
    def from_json(cls, document: Any) -> Subwords | None:
        bpe = Bpe.parse(document)
        return None if bpe is None else cls("bpe", bpe.types, bpe)

    def as_json(self) -> Any:
        return self.bpe.as_json()

    @property
    def start(self) -> int:
        return self.bpe.encode([END_OF_LINE])[0][0]

    def encode(self, tokens: TokenizedText, source: object, warn: Callable[[str], None]) -> Ids:
        if any("\ud800" <= character <= "\udfff" for character in tokens.types):
            warn(f"{source}: what is not valid Unicode is read as '?'")
        dtype, end = id_dtype(len(self)), self.start
        pieces = [np.zeros(0, dtype)]
        for block in _blocks(tokens):
            lines = self.bpe.encode(block.split(END_OF_LINE))
            pieces.append(np.array([each for line in lines for each in (*line, end)][:-1], dtype))
        return np.concatenate(pieces)

    def encode_lines(self, tokens: TokenizedText, source: object, warn: Callable[[str], None]) -> list[Ids]:
        ids, end = self.encode(tokens, source, warn), self.start
        *lines, rest = np.split(ids, np.flatnonzero(ids == end) + 1)
        return [*lines, np.append(rest, end)] if len(rest) else lines

    def spell(self, ids: Iterable[int], after: str = "") -> Iterator[str]:
        return self.bpe.spell(ids)


def _blocks(characters: TokenizedText) -> Iterator[str]:
    """Whole lines. A longer one starts a block, so that where it is cut does not depend on the others."""
    points, start = np.array(list(map(ord, characters.types)), "<u4"), 0
    while start < len(characters.ids):
        ids = characters.ids[start : start + _BLOCK_CHARACTERS]
        block = points[ids].tobytes().decode("utf-32-le", "surrogatepass")
        if len(block) == _BLOCK_CHARACTERS:
            # A space goes with the word after it.
            block = block[: block.rfind(END_OF_LINE) + 1 or max(block.rfind(" "), 0) or None]
        start += len(block)
        yield block
