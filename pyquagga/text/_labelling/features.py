"""What tells of a word that was never seen: its shape, its first 1 to 6 letters and its last 1 to 4.

Saved models list features by name, such as "=Xxx", "2<mc" and "3>ing", so the names are part of the format.
A corpus may have a million distinct words, so their affixes are never made as strings. They are nodes of a
trie, which numpy walks a level at a time: a node's key is its parent's number and its own letter.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.text._labelling.texts import numbered

_SHAPE = "="
_AFFIX_LETTERS = {"<": 6, ">": 4}  # of prefixes and of suffixes
_MARKS = [_SHAPE, *(f"{n}{side}" for side, most in _AFFIX_LETTERS.items() for n in range(1, most + 1))]
FEATURES_PER_WORD = len(_MARKS)

_MIN_USES = 2
_MAX_FEATURES = 50_000
_SHAPE_LENGTH = 8
_LETTER_BITS = 21
_REPEATS = re.compile(r"(.)(?=\1\1)", re.DOTALL)  # all but the last two of a run


def commonest_features(words: Sequence[str], folded: Sequence[str], uses: NDArray[Any]) -> list[str]:
    """Their names. `folded` are the words in lower case. In a tie, the earlier word's feature comes first."""
    shapes, shape_ids = numbered(_shapes(words))
    totals, firsts = [np.bincount(shape_ids, uses)], [np.unique(shape_ids, return_index=True)[1]]
    for side in _AFFIX_LETTERS:
        for _, nodes in _trie(folded, side):
            totals.append(np.bincount(nodes, uses))
            firsts.append(np.full(len(totals[-1]), len(words)))
            np.minimum.at(firsts[-1], nodes, np.arange(len(words)))
    # One number tells a feature's first word and its mark, and is its rank in a tie.
    ranks = np.concatenate([first * len(_MARKS) + place for place, first in enumerate(firsts)])
    total = np.concatenate(totals)
    kept = np.flatnonzero(total >= max(np.sort(total)[-_MAX_FEATURES:][0], _MIN_USES))
    names = []
    for rank in ranks[kept[np.lexsort((ranks[kept], -total[kept]))[:_MAX_FEATURES]]].tolist():
        word, mark = rank // len(_MARKS), _MARKS[rank % len(_MARKS)]
        if mark == _SHAPE:
            names.append(mark + shapes[shape_ids[word]])
        else:
            length = int(mark[0])
            names.append(mark + (folded[word][:length] if mark[1] == "<" else folded[word][-length:]))
    return names


class FeatureIndex:
    """Finds words' features among `names`. A feature's id is its place there, and an unknown one's is 0."""

    def __init__(self, names: Sequence[str]) -> None:
        self._shapes = {name[1:]: number for number, name in enumerate(names) if name[:1] == _SHAPE}
        # For each side and level: the sorted keys, and their ids. A last key, which nothing has, ends each.
        self._levels: dict[str, list[tuple[NDArray[Any], NDArray[Any]]]] = {}
        marks, values = np.array(names, "U2"), [name[2:] for name in names]
        for side in _AFFIX_LETTERS:
            self._levels[side] = []
            numbers = np.flatnonzero(np.isin(marks, [mark for mark in _MARKS if mark.endswith(side)]))
            for length, (keys, nodes) in enumerate(
                _trie([values[each] for each in numbers.tolist()], side), 1
            ):
                ids, is_here = np.zeros(len(keys) + 1, np.int32), marks[numbers] == f"{length}{side}"
                ids[nodes[is_here]] = numbers[is_here]
                self._levels[side].append((np.append(keys, np.iinfo(np.int64).max), ids))

    def columns(self, words: Sequence[str], folded: Sequence[str]) -> Iterator[NDArray[Any]]:
        """For each of the features in turn, its id for every word."""
        yield np.fromiter(map(self._shapes.get, _shapes(words), itertools.repeat(0)), np.int32, len(words))
        for side, levels in self._levels.items():
            nodes = np.zeros(len(words), np.int64)
            for letters, (keys, ids) in zip(_letters(folded, side), levels, strict=True):
                wanted = nodes << _LETTER_BITS | letters
                nodes = np.searchsorted(keys, wanted)
                nodes[keys[nodes] != wanted] = len(keys) - 1
                yield ids[nodes]


def _trie(words: Sequence[str], side: str) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For each level: its sorted keys, and each word's node, which is a place among those."""
    nodes = np.zeros(len(words), np.int64)
    for letters in _letters(words, side):
        keys, nodes = np.unique(nodes << _LETTER_BITS | letters, return_inverse=True)
        yield keys, nodes


def _letters(words: Sequence[str], side: str) -> Iterator[NDArray[Any]]:
    """Every word's first letter from that side, then its second, and so on: its code point + 1, or 0."""
    points = np.frombuffer(("".join(words) + " ").encode("utf-32-le", "surrogatepass"), "<i4")
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    ends = np.cumsum(lengths)
    for depth in range(_AFFIX_LETTERS[side]):
        places = ends - lengths + depth if side == "<" else ends - 1 - depth
        yield np.where(depth < lengths, points.take(places, mode="clip") + 1, 0)


class _ShapeTable(dict[int, str]):
    """A table for str.translate, which fills itself."""

    def __missing__(self, point: int) -> str:
        c = chr(point)
        self[point] = "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c
        return self[point]


def _shapes(words: Sequence[str]) -> Iterator[str]:
    table = _ShapeTable()
    shapes = "\n".join(words).translate(table).split("\n")  # One call is several times faster than many.
    if len(shapes) != len(words):
        shapes = [word.translate(table) for word in words]
    return map(_shortened, shapes)


@lru_cache(1 << 12)
def _shortened(shape: str) -> str:
    return _REPEATS.sub("", shape)[:_SHAPE_LENGTH]
