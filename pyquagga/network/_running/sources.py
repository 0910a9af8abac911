"""Data that is read an example at a time, and gathered into buffers of a bounded size."""

from __future__ import annotations

import itertools
import mmap
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.host_arrays import copy_example, copy_value
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.data import Inputs

BUFFER_BYTES = 32 << 20
_OBJECT_BYTES = 32  # of a Python number, or of what an array takes besides its elements
_PLACES_AT_ONCE = 4096
_FEISTEL_ROUNDS = 6
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
# Touching one byte of a file may map 2 MiB of it.
_EXAMPLES_BETWEEN_UNMAPPINGS = 64
_MIN_BYTES_TO_UNMAP = 128 << 20

Numbered = tuple[int, Any]  # an example, after its place in the data


class Source:
    count: int | None = None

    def read(self, start: int, seed: int | None) -> Iterator[Numbered]:
        """One pass, without its first `start` examples. With a `seed` it is shuffled, if it can be."""
        raise NotImplementedError


class _Iterated(Source):
    def __init__(self, open_pass: Callable[[], Any]) -> None:
        self._open_pass = open_pass

    def read(self, start: int, seed: int | None) -> Iterator[Numbered]:
        examples = self._open_pass()
        if isinstance(examples, (str, Mapping)) or not _has_items(examples):
            kind = type(examples).__name__
            raise TypeError(f"a function that gives data must return an iterable of examples, not a {kind}")
        return itertools.islice(enumerate(examples), start, None)


class _Indexed(Source):
    count: int

    def __init__(self, count: int, example: Callable[[int], Any]) -> None:
        self.count, self._example = count, example

    def read(self, start: int, seed: int | None) -> Iterator[Numbered]:
        for first in range(start, self.count, _PLACES_AT_ONCE):
            places = np.arange(first, min(first + _PLACES_AT_ONCE, self.count), dtype=np.uint64)
            for index in (places if seed is None else permuted(places, self.count, seed)).tolist():
                yield index, self._example(index)


def source_of(data: Any, inputs: Inputs, name: str, *, streams_iterables: bool) -> Source | None:
    """None for data that is to be held whole. Unless `streams_iterables`, a generator is such data."""
    if isinstance(data, tuple) and len(data) == len(inputs.forms):
        data = dict(zip(inputs.forms, data, strict=True))
    if isinstance(data, Mapping):
        return _by_columns(data, name) if any(map(_is_lazy_column, data.values())) else None
    if isinstance(data, (list, tuple, deque, np.ndarray, str, bytes)):
        return None
    if _is_indexable(data):
        return _Indexed(len(data), data.__getitem__)
    if isinstance(data, Iterable):
        return _Iterated(lambda: data) if streams_iterables and not isinstance(data, Collection) else None
    return _Iterated(data) if callable(data) else None


def buffers(
    examples: Iterator[Numbered],
    check: Callable[[Any], Examples],
    rows: int,
    max_batches: int,
    min_rows: int = 1,
) -> Iterator[Examples]:
    """Each is whole batches of `rows`, but for the last, which gets any rest of fewer than `min_rows`."""
    copies = _copied(examples)
    ahead = deque(itertools.islice(copies, min_rows))
    while ahead:
        indexes, held, size = [], [], 0
        while ahead:
            index, example, nbytes = ahead.popleft()
            indexes.append(index)
            held.append(example)
            size += nbytes
            ahead.extend(itertools.islice(copies, 1))
            is_full = size >= BUFFER_BYTES or len(held) >= max_batches * rows
            if is_full and len(held) % rows == 0 and len(ahead) == min_rows:
                break
        yield _checked(held, indexes, check)


def permuted(places: NDArray[np.uint64], count: int, seed: int) -> NDArray[np.uint64]:
    """Those entries of a random permutation of range(count), which as an array might not fit in memory.

    A Feistel network permutes the numbers below a power of four. Applying it again to those that land at
    `count` or above, which is cycle walking, leaves a permutation of the others.
    """
    bits = max(((count - 1).bit_length() + 1) // 2, 4)
    half, low = np.uint64(bits), np.uint64((1 << bits) - 1)
    keys = np.random.default_rng(seed).integers(1 << 63, size=_FEISTEL_ROUNDS, dtype=np.uint64)
    result, outside = places.copy(), np.arange(len(places))
    while len(outside):
        left, right = result[outside] >> half, result[outside] & low
        for key in keys:
            mixed = (right + key) * _ODD
            mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
            left, right = right, left ^ (mixed >> np.uint64(64 - bits))
        result[outside] = (left << half) | right
        outside = outside[result[outside] >= count]
    return result


def size_of(example: Any) -> int:
    """Roughly, in bytes."""
    if isinstance(example, Mapping):
        return sum(map(_size, example.values()))
    return sum(map(_size, example)) if isinstance(example, (tuple, list)) else _OBJECT_BYTES


def _checked(held: list[Any], indexes: list[int], check: Callable[[Any], Examples]) -> Examples:
    """An error names an example by its place in the data. This empties `held`, to free it early."""
    try:
        return check(held)
    except (TypeError, ValueError) as error:
        message = re.sub(r"(?<=example )\d+", lambda found: str(indexes[int(found[0])]), str(error))
        raise type(error)(message) from None
    finally:
        held.clear()


def _is_indexable(data: Any) -> bool:
    return isinstance(data, Sized) and hasattr(data, "__getitem__")


def _has_items(data: Any) -> bool:
    return isinstance(data, Iterable) or _is_indexable(data)


def _is_lazy_column(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return column.nbytes > BUFFER_BYTES and (_mapping_of(column) is not None or _overlaps(column))
    is_plain = isinstance(column, (list, tuple, range, deque, str, bytes, Mapping))
    return _is_indexable(column) and not is_plain and not hasattr(column, "__array__")


def _overlaps(array: NDArray[Any]) -> bool:
    """Whether it spans less memory than a copy would take, as sliding windows do."""
    span = sum(abs(stride) * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True))
    return span + array.itemsize < array.nbytes


def _by_columns(data: Mapping[str, Any], name: str) -> Source:
    columns = {}
    for key, column in data.items():
        if isinstance(column, (str, bytes, Mapping, set)) or not _has_items(column):
            raise TypeError(f"{name}: {key} must be a list with an entry for each example")
        if hasattr(column, "__array__"):  # That of pandas, for one, is indexed by labels.
            column = np.asanyarray(column)
        columns[key] = column if _is_indexable(column) else list(map(copy_value, column))
    counts = {key: len(column) for key, column in columns.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"{name}: every field must have equally many examples, not {counts}")
    return _Indexed(max(counts.values()), lambda i: {key: column[i] for key, column in columns.items()})


def _copied(examples: Iterator[Numbered]) -> Iterator[tuple[int, Any, int]]:
    """Each with its size.

    The pages of a mapped file that have been read count as this process's memory, until it lets go of them.
    """
    mappings: dict[int, mmap.mmap] = {}

    def copy(value: Any) -> Any:
        mapping = _mapping_of(value) if isinstance(value, np.ndarray) else None
        if mapping is not None and len(mapping) >= _MIN_BYTES_TO_UNMAP:
            mappings[id(mapping)] = mapping
        return copy_value(value)

    read_bytes = 0
    for count, (index, example) in enumerate(examples, 1):
        example = copy_example(example, copy)
        size = size_of(example)
        read_bytes += size
        if count % _EXAMPLES_BETWEEN_UNMAPPINGS == 0 or read_bytes >= BUFFER_BYTES:
            while mappings:
                mappings.popitem()[1].madvise(mmap.MADV_DONTNEED)
            read_bytes = 0
        yield index, example, size


def _size(value: Any) -> int:
    if isinstance(value, (list, tuple)) and value:
        return len(value) * _size(value[0])
    return _OBJECT_BYTES + int(getattr(value, "nbytes", 0))


def _mapping_of(array: NDArray[Any]) -> mmap.mmap | None:
    """The mapped file that it is a view of, unless that is mapped privately and so may hold changes."""
    owner: Any = array
    while owner is not None:
        if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap):
            return None if owner.mode == "c" else owner.base
        owner = getattr(owner, "base", None)
    return None
