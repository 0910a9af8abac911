"""Cutting text into characters, bytes or words, held as a compact array."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of, read_bytes, read_text
from pyquagga._system.memory import available_bytes, format_bytes
from pyquagga.text._settings import Kind

Ids = NDArray[np.integer[Any]]

END_OF_LINE = "\n"
# A byte is written as the character with the same number, so that every token is a string.
BYTES = [chr(value) for value in range(256)]

_WORD = re.compile(r"\S+|\n")
_MAX_WORD_LENGTH = 1 << 20
# The ids as read, in the vocabulary's numbering, and laid out for batches.
_COPIES_OF_IDS = 3


@dataclass(frozen=True)
class TokenizedText:
    """A text as `ids` into its own distinct tokens, `types`, which occur `counts` times."""

    types: list[str]
    counts: NDArray[np.int64]
    ids: Ids

    def digest(self) -> str:
        """Identifies the text, whatever its file's name, encoding and line ends."""
        digest = hashlib.sha256(json.dumps(self.types).encode())
        digest.update(self.ids.data)
        return digest.hexdigest()


def read_tokens(path: Path, kind: Kind, encoding: str | None = None) -> TokenizedText:
    """Subwords depend on a vocabulary, so it gives their characters, and `Subwords` joins those."""
    name = name_of(path)
    if kind == "byte":
        if encoding is not None:
            raise InputError("byte tokens are not decoded; leave out --encoding")
        return _collect(name, _number_bytes(read_bytes(path)))
    chunks = read_text(path, encoding)
    if kind == "word":
        return _collect(name, _number_words(_split_words(name, chunks)))
    return _collect(name, _number_characters(chunks))


def split_prompt(text: str, kind: Kind) -> TokenizedText:
    """The tokens of a command-line argument. Unlike a file's, its last line is left open."""
    if kind == "byte":
        return _collect("the prompt", _number_bytes([os.fsencode(text)]))
    text = re.sub(r"\r\n?", "\n", text)
    numbered = _number_words([_WORD.findall(text)]) if kind == "word" else _number_characters([text])
    return _collect("the prompt", numbered)


def id_dtype(type_count: int) -> np.dtype[Any]:
    """The narrowest type that can number so many tokens."""
    return np.min_scalar_type(max(type_count - 1, 0))


# For each chunk of a text: the types that it is the first to use, and its ids.
_Numbered = Iterator[tuple[list[str], Ids]]


def _collect(source: str, chunks: _Numbered) -> TokenizedText:
    room = available_bytes()
    types: list[str] = []
    counts = np.zeros(0, np.int64)
    pieces: list[Ids] = []
    length = 0
    for new_types, ids in chunks:
        types += new_types
        counts = np.pad(counts, (0, len(new_types))) + np.bincount(ids, minlength=len(types))
        pieces.append(ids.astype(id_dtype(len(types))))
        length += len(ids)
        if _COPIES_OF_IDS * length * pieces[-1].itemsize > room:
            raise InputError(f"{source} does not fit in the {format_bytes(room)} of free memory; use a part")
    return TokenizedText(types, counts, np.concatenate(pieces))


def _number_bytes(chunks: Iterable[bytes]) -> _Numbered:
    for position, chunk in enumerate(chunks):
        yield (BYTES if position == 0 else []), np.frombuffer(chunk, np.uint8)


def _number_characters(chunks: Iterable[str]) -> _Numbered:
    numbers = np.full(0x110000, -1, np.int32)
    type_count = 0
    for chunk in chunks:
        points = np.frombuffer(chunk.encode("utf-32-le", "surrogatepass"), "<u4")
        unseen, first_places = np.unique(points[numbers[points] < 0], return_index=True)
        # Numbering in order of appearance keeps the ids independent of where the chunks end.
        unseen = unseen[np.argsort(first_places)]
        numbers[unseen] = np.arange(type_count, type_count + len(unseen))
        type_count += len(unseen)
        yield [chr(point) for point in unseen], numbers[points]


def _number_words(chunks: Iterable[list[str]]) -> _Numbered:
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    for words in chunks:
        known = len(numbers)
        ids = np.fromiter(map(numbers.__getitem__, words), np.int32, len(words))
        yield list(itertools.islice(reversed(numbers), len(numbers) - known))[::-1], ids


def _split_words(name: str, chunks: Iterable[str]) -> Iterator[list[str]]:
    """Words and line ends. The last line gets its end whether the file has one or not."""
    unfinished, last = "", END_OF_LINE
    for chunk in chunks:
        text = unfinished + chunk
        words = _WORD.findall(text)
        last = words[-1] if words else last
        unfinished = words.pop() if text and not text[-1].isspace() else ""
        if len(unfinished) > _MAX_WORD_LENGTH:
            raise InputError(f"{name} has a word of over {_MAX_WORD_LENGTH:,} characters; use --tokens char")
        yield words
    if last != END_OF_LINE:
        yield [unfinished, END_OF_LINE] if unfinished else [END_OF_LINE]
