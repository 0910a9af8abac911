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
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn, composed, quoted, stream_lines

LARGEST_VECTOR_FILE = 1 << 36

_HEADER = re.compile(r"[ \t]*(\d{1,18})[ \t]+(\d{1,18})")
_LAST_RESORT = ", or export binary vectors as text"
_TOO_FEW = "fewer than {} numbers after the word; mend the line, or fetch the file again"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Vectors:
    """`found` has the words asked for that are among the file's `count` vectors."""

    width: int
    count: int
    found: dict[str, NDArray[np.float32]]


def read_vectors(path: Path, words: Iterable[str], warn: Warn, *, encoding: str | None = None) -> Vectors:
    """The vectors of `words`, from a file with word2vec's header or, like GloVe's, without.

    Case matters. Of a word's several vectors, the first is taken.
    """
    name = name_of(path)
    wanted = {composed(word): word for word in words}
    found: dict[str, NDArray[np.float32]] = {}
    promised, width, count = None, 0, 0
    for number, line in enumerate(stream_lines(path, encoding, LARGEST_VECTOR_FILE, _LAST_RESORT), 1):
        if not (line := line.rstrip()):
            continue
        if not width and (header := _HEADER.fullmatch(line)):
            promised, width = map(int, header.groups())
            continue
        try:
            width = width or _count_numbers(line)
            word, numbers = _split(line, width)
            if (word := composed(word)) in wanted:
                found[wanted.pop(word)] = _parse(numbers, width)
        except ValueError as error:
            raise InputError(f"{name}, line {number}: {error}") from None
        count += 1
    if not count:
        raise InputError(f"{name} has a header but no vectors; fetch it again")
    if promised not in (None, count):
        warn(f"{name} has {count:,} vectors, but its header says {promised:,}; it may be cut")
    return Vectors(width, count, found)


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
        raise ValueError(f"{quoted(field)} is not a finite number such as -0.25; mend or remove the line")
    return values.astype(np.float32)


def _fields(text: str) -> list[str]:
    return list(filter(None, text.replace("\t", " ").split(" ")))


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
