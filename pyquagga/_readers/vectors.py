"""Pretrained word vectors from text files: a word and its numbers on each line, read as a stream."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of, read_text
from pyquagga._readers.lines import Warn, composed, lines_of, quoted, whole_lines

_HEADER = re.compile(r"[ \t]*(\d{1,18})[ \t]+(\d{1,18})")
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "save the vectors as UTF-8 text, and export binary vectors as text"
_TOO_FEW = "fewer than {} numbers after the word; fix the line, or fetch the file again"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class WordVectors:
    """`found` has the words asked for that are among the file's `count` vectors."""

    width: int
    count: int
    found: dict[str, NDArray[np.float32]]


def read_vectors(
    path: Path, words: Iterable[str], warn: Warn, *, encoding: str | None = None, or_else: str | None = None
) -> WordVectors:
    """The vectors of `words`, from a file with word2vec's header or, like GloVe's, without.

    Case matters. Of a word's several vectors, the first is taken. A word that cannot be decoded, as when
    word2vec's tool has cut it in mid-character, is read in the encoding `or_else`, or skipped.
    """
    name = name_of(path)
    wanted = {composed(word): word for word in words}
    found: dict[str, NDArray[np.float32]] = {}
    promised, width, count, undecoded, first_undecoded = None, 0, 0, 0, 0
    chunks = read_text(path, encoding, errors="surrogateescape", remedy=_REMEDY)
    for number, line in enumerate(lines_of(whole_lines(name, chunks)), 1):
        if not (line := line.rstrip()):
            continue
        if not width and (header := _HEADER.fullmatch(line)):
            promised, width = map(int, header.groups())
            continue
        try:
            width = width or _count_numbers(line)
            word, numbers = _split(line, width)
            if or_else and _UNDECODED.search(word):
                word = word.encode(errors="surrogateescape").decode(or_else, "replace")
            if (word := composed(word)) in wanted:
                found[wanted.pop(word)] = _parse(numbers, width)
        except ValueError as error:
            cause = f"this is not text; {_REMEDY}" if _UNDECODED.search(line) else error
            raise InputError(f"{name}, line {number}: {cause}") from None
        count += 1
        if _UNDECODED.search(word):
            undecoded, first_undecoded = undecoded + 1, first_undecoded or number
    if not count:
        raise InputError(f"{name} has a header but no vectors; fetch it again")
    if undecoded:
        warn(
            f"{name}, line {first_undecoded}: skipping the words that are not {encoding or 'UTF-8'}, "
            f"{undecoded:,} of {count:,}; if the vectors are in another encoding, convert them"
        )
    if promised not in (None, count):
        warn(f"{name} has {count:,} vectors, but its header says {promised:,}; it may be cut")
    return WordVectors(width, count, found)


def _count_numbers(line: str) -> int:
    fields = _fields(line.partition("\t")[2]) or _fields(line)[1:]
    if width := len(list(itertools.takewhile(_is_number, reversed(fields)))):
        return width
    raise ValueError(f"{quoted(line)} is not a word and its numbers; give word2vec or GloVe vectors as text")


def _split(line: str, width: int) -> tuple[str, str]:
    """The word, which may hold white space, and its `width` numbers."""
    # Nearly every line goes this way, which does not look at the numbers of unwanted words.
    if line.count(" ") == width and "\t" not in line:
        word, _, numbers = line.partition(" ")
        return word, numbers
    word, _, numbers = line.partition("\t")
    if len(_fields(numbers)) == width:
        return word.strip(" "), numbers
    fields = _fields(line)
    if len(fields) <= width:
        raise ValueError(_TOO_FEW.format(width))
    if len(fields) > width + 1 and _is_number(fields[-width - 1]):
        raise ValueError(f"over {width} numbers after the word; if some belong to it, put a tab after them")
    return " ".join(fields[:-width]), " ".join(fields[-width:])


def _parse(numbers: str, width: int) -> NDArray[np.float32]:
    fields = _fields(numbers)
    if len(fields) < width:
        raise ValueError(_TOO_FEW.format(width))
    try:
        values = np.array(list(map(float, fields)))
    except ValueError:
        values = np.array([float(field) if _is_number(field) else np.nan for field in fields])
    if not (is_finite := abs(values) <= _FLOAT32_MAX).all():
        field = fields[is_finite.argmin()]
        raise ValueError(f"{quoted(field)} is not a finite number such as -0.25; fix or remove the line")
    return values.astype(np.float32)


def _fields(text: str) -> list[str]:
    return list(filter(None, text.replace("\t", " ").split(" ")))


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
