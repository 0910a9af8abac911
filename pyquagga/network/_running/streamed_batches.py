"""Training batches out of a Source, whose next buffer another thread reads meanwhile."""

from __future__ import annotations

import hashlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.builder import seed_of
from pyquagga.network._core.data import Batch
from pyquagga.network._running.batches import Batches
from pyquagga.network._running.sources import Source, buffers

BUFFER_BATCHES = 100  # the most in a buffer
_POLL_SECONDS = 0.1
_JOIN_SECONDS = 1.0


@dataclass(frozen=True)
class Position:
    """Of a buffer. A run that has saved it reads that buffer again, and goes on from there."""

    epoch: int = 0
    start: int = 0  # the examples before it, in its epoch
    step: int = 0  # its first
    length: int = 0  # that the graph has room for
    digest: str = ""


@dataclass(frozen=True)
class _Buffer:
    position: Position
    examples: Examples
    batches: Batches


def digest_of(examples: Examples) -> str:
    digest = hashlib.sha256()
    for name in sorted(examples.columns):
        column = examples.columns[name]
        for array in (column.rows, column.lengths):
            if array is not None:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class StreamedBatches:
    """The steps must be asked for in order. Its `length` grows with the longest sequence so far.

    ``check(data)`` gives Examples, and ``batches_of(examples, seed)`` those of a buffer. Reading starts at
    `position` and ends once `steps` are covered. While the trainer waits for data, `while_waiting` is
    called now and then, and may raise.
    """

    is_padded = True
    steps_per_epoch = 0  # Only a pass through the data could tell.

    def __init__(
        self,
        source: Source,
        check: Callable[[Any], Examples],
        batches_of: Callable[[Examples, int | None], Batches],
        *,
        rows: int,
        min_rows: int,
        steps: int,
        seed: int | None,
        position: Position,
    ) -> None:
        self._source, self._check, self._batches_of = source, check, batches_of
        self._size, self._min_rows, self._steps, self._seed = rows, min_rows, steps, seed
        self.rows = min(rows + min_rows - 1, source.count or rows + min_rows)
        self.while_waiting: Callable[[], None] = lambda: None
        self._ready: queue.Queue[_Buffer | BaseException] = queue.Queue()
        self._wanted, self._is_closed = threading.Semaphore(0), False
        # A daemon, since a source may wait for ever for its next example.
        self._reader = threading.Thread(target=self._read, args=(position,), name="fit's data", daemon=True)
        self._reader.start()
        try:
            self._buffer = self._next_buffer()
        except BaseException:
            self.close()
            raise
        self.is_stream, self.length = self._buffer.batches.is_stream, self._buffer.position.length

    def __getitem__(self, step: int) -> Batch:
        while step >= self._buffer.position.step + self._buffer.batches.steps_per_epoch:
            self._buffer = self._next_buffer()
            self.length = self._buffer.position.length
        return self._buffer.batches[step - self._buffer.position.step]

    def starts_anew(self, step: int) -> bool:
        """Of the step that was last asked for."""
        position = self._buffer.position
        starts_buffer = self._buffer.batches.starts_anew(step - position.step)
        return starts_buffer and (self.is_stream or position.start == 0)

    def position(self) -> Position:
        """That of the step that was last asked for."""
        return replace(self._buffer.position, digest=digest_of(self._buffer.examples))

    def close(self) -> None:
        self._is_closed = True
        self._wanted.release()
        self._reader.join(_JOIN_SECONDS)

    def _next_buffer(self) -> _Buffer:
        while True:
            try:
                found = self._ready.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self.while_waiting()
                continue
            if isinstance(found, BaseException):
                raise found
            self._wanted.release()
            return found

    def _read(self, position: Position) -> None:
        try:
            for buffer in self._buffers(position):
                self._ready.put(buffer)
                self._wanted.acquire()  # So it is never more than one ahead.
                if self._is_closed:
                    return
        except BaseException as error:  # The trainer raises it, once it has used what came before.
            self._ready.put(error)

    def _buffers(self, position: Position) -> Iterator[_Buffer]:
        start, step, length = position.start, position.step, position.length
        for epoch in itertools.count(position.epoch):
            first_step, examples = step, self._source.read(start, self._seed_for(epoch))
            until_closed = itertools.takewhile(lambda _: not self._is_closed, examples)
            for held in buffers(until_closed, self._check, self._size, BUFFER_BATCHES, self._min_rows):
                batches = self._batches_of(held, self._seed_for(epoch, start))
                if batches.length > length:  # By half at least, since each new graph is recorded anew.
                    length = max(batches.length, length * 3 // 2)
                yield _Buffer(Position(epoch, start, step, length), held, batches)
                start, step = start + held.count, step + batches.steps_per_epoch
                if step >= self._steps:
                    return
            if step == first_step:
                raise ValueError(_why_empty(epoch, start, step, self._steps))
            start = 0

    def _seed_for(self, *labels: int) -> int | None:
        return None if self._seed is None else seed_of(self._seed, *labels)


def _why_empty(epoch: int, start: int, step: int, steps: int) -> str:
    if start:
        return f"train has fewer than the {start + 1:,} examples that the saved run had read"
    if not epoch:
        return "train has no examples"
    return (
        f"train ended after {step:,} of {steps:,} steps, and cannot be read again; "
        "give fewer steps, or a function that returns a new iterable each time"
    )
