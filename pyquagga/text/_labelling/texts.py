"""Many lists of strings, held as an id for each string."""

from __future__ import annotations

import itertools
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

_IDS_AT_ONCE = 1 << 18  # Counting takes some 30 bytes for each.
_MAX_LENGTH = (1 << 31) - 1  # Lengths are int32, which numpy does not combine with a larger number.
_WIDER = {"B": "H", "H": "I"}


@dataclass(frozen=True)
class Texts:
    """Text i is the `lengths[i]` of `ids` from `starts[i]` on, and an id is a place in `types`.

    Selections and pieces share the types and the ids, so they need not use all of them.
    """

    types: list[str]
    ids: NDArray[Any]
    starts: NDArray[Any]
    lengths: NDArray[Any]

    @classmethod
    def of(cls, texts: Iterable[Sequence[str]]) -> Texts:
        builder = TextsBuilder()
        for text in texts:
            builder.extend([text])
        return builder.finish()

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: slice | NDArray[Any]) -> Texts:
        return replace(self, starts=self.starts[chosen], lengths=self.lengths[chosen])

    def __iter__(self) -> Iterator[list[str]]:
        return ([self.types[each] for each in ids.tolist()] for ids in self.spans())

    def spans(self) -> Iterator[NDArray[Any]]:
        """The ids of each text."""
        ends = self.starts + self.lengths
        return (self.ids[start:end] for start, end in zip(self.starts, ends, strict=True))

    @property
    def total(self) -> int:
        return int(self.lengths.sum())

    def count_parts(self, length: int) -> NDArray[Any]:
        """How many parts of at most `length` make up each text."""
        parts: NDArray[Any] = -(-self.lengths // min(length, _MAX_LENGTH))
        return parts

    def cut(self, length: int, pieces: NDArray[Any]) -> Texts:
        """The first `pieces[i]` parts of text i, each of `length` but for a text's last."""
        length = min(length, _MAX_LENGTH)
        offsets = _ranks(pieces).astype(self.starts.dtype) * length
        lengths = np.minimum(np.repeat(self.lengths, pieces) - offsets, length)
        return replace(self, starts=np.repeat(self.starts, pieces) + offsets, lengths=lengths)

    def uses(self) -> NDArray[np.int64]:
        """How often each of the types occurs."""
        uses = np.zeros(len(self.types), np.int64)
        for ids in self._runs():
            uses += np.bincount(ids, minlength=len(uses))
        return uses

    def counts(self) -> Counter[str]:
        """Of the types that occur, in the order in which they first do, which settles ties."""
        types, uses = self.used_types()
        return Counter(dict(zip(types, uses.tolist(), strict=True)))

    def used_types(self) -> tuple[list[str], NDArray[np.int64]]:
        """The keys and the values of `counts`."""
        uses, firsts = np.zeros(len(self.types), np.int64), [np.zeros(0, self.ids.dtype)]
        for ids in self._runs():
            new, places = np.unique(ids[uses[ids] == 0], return_index=True)
            firsts.append(new[np.argsort(places)])
            uses += np.bincount(ids, minlength=len(uses))
        order = np.concatenate(firsts)
        return list(map(self.types.__getitem__, order.tolist())), uses[order]

    def _runs(self) -> Iterator[NDArray[Any]]:
        """The ids of all the texts, a bounded number at a time."""
        marks = np.searchsorted(np.cumsum(self.lengths), np.arange(0, self.total, _IDS_AT_ONCE))
        for start, stop in itertools.pairwise([*marks.tolist(), len(self)]):
            part = self[start:stop]
            yield self.ids[np.repeat(part.starts, part.lengths) + _ranks(part.lengths)]


class TextsBuilder:
    """Its arrays grow in place, with ids as narrow as the types so far allow."""

    def __init__(self) -> None:
        self.numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self.ids, self._lengths = array("B"), array("i")

    def extend(self, texts: Sequence[Sequence[str]]) -> None:
        strings: list[str] = []
        for text in texts:
            strings += text
        # These two calls are twice as fast as a map into array.extend.
        ids = itemgetter(*strings)(self.numbers) if len(strings) > 1 else [self.numbers[s] for s in strings]
        while len(self.numbers) > 1 << 8 * self.ids.itemsize:
            self.ids = array(_WIDER[self.ids.typecode], self.ids)
        self.ids.frombytes(struct.pack(f"{len(ids)}{self.ids.typecode}", *ids))
        self._lengths.extend(map(len, texts))

    def finish(self) -> Texts:
        lengths = np.asarray(self._lengths)
        ends = np.cumsum(lengths, dtype=np.int32 if len(self.ids) < 1 << 31 else np.int64)
        return Texts(list(self.numbers), np.asarray(self.ids), ends - lengths, lengths)


def numbered(items: Iterable[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct items in the order in which they first come, and each item's place among those."""
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    ids = np.fromiter(map(numbers.__getitem__, items), np.int32)
    return list(numbers), ids


def _ranks(sizes: NDArray[Any]) -> NDArray[Any]:
    """0 to n - 1 for each size n in turn."""
    ranks: NDArray[Any] = np.arange(sizes.sum())
    ranks -= np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
