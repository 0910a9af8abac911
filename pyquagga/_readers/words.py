"""Splitting running text into words as tagged corpora do: punctuation and clitics stand alone."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterable

import regex

_OPENERS = "\"'`([{<*$£€¿¡«„\u201c\u2018"
_CLOSERS = "\"')]}>*%.,;:!?…»\u201d\u2019"
_MARK = re.compile(r"[.!?…]+|[:;]\)|(.)\1*")
_CLITIC = re.compile(r"(n['\u2019]t|['\u2019](s|m|d|re|ve|ll))$", re.IGNORECASE)
_INITIALS = re.compile(r"([^\W\d]\.){2,}")


def split_words(line: str, known: Container[str] | None = None) -> list[str]:
    """The words of a line, with no character changed or lost but white space.

    `known` has the model's words. Those stay whole, and a clitic such as "n't" comes off only if it is one
    of them, so that the split follows the corpus that the model learnt from.
    """
    words = []
    for piece in line.split():
        if piece.isalnum():  # Most are, and have nothing to split off.
            words.append(piece)
        else:
            words += _split_piece(piece, known)
    return words


def word_offsets(text: str, words: Iterable[str]) -> list[tuple[int, int]]:
    """The start and end in `text` of each of the words that its composed form (NFC) was split into."""
    normal = unicodedata.normalize("NFC", text)
    places = list(range(len(text) + 1))  # in `text`, of each character of `normal`
    if normal != text:
        places = []
        for cluster in regex.finditer(r"\X", text):
            places += range(cluster.start(), cluster.start() + len(unicodedata.normalize("NFC", cluster[0])))
        places.append(len(text))
    offsets, end = [], 0
    for word in words:
        start = normal.index(word, end)
        end = start + len(word)
        offsets.append((places[start], places[end]))
    return offsets


def _split_piece(piece: str, known: Container[str] | None) -> list[str]:
    words = known or ()
    start, stop = len(piece) - len(piece.lstrip(_OPENERS)), len(piece.rstrip(_CLOSERS))
    if start >= stop or piece in words or _CLITIC.match(piece):
        return [piece]
    dotted = piece[start : stop + 1]
    if dotted.endswith(".") and (dotted in words or _INITIALS.fullmatch(dotted)):
        stop += 1
    return [*_marks(piece[:start]), *_split_clitic(piece[start:stop], known), *_marks(piece[stop:])]


def _split_clitic(word: str, known: Container[str] | None) -> list[str]:
    clitic = _CLITIC.search(word, 1)
    if not clitic:
        return [word]
    if known is not None and (word in known or clitic[0].lower().replace("\u2019", "'") not in known):
        return [word]
    return [word[: clitic.start()], clitic[0]]


def _marks(punctuation: str) -> list[str]:
    return [mark[0] for mark in _MARK.finditer(punctuation)]
