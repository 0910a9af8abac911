"""The ranks of a job, over mpi4py.

Whatever the ranks do together starts with a *meeting*, at which each gets a small note from every other.
Failing and exiting are meetings too. So a rank never waits for one that has left or is doing something
else: it reads that in the notes, and the job ends with a message.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyquagga._system.process_group import Ranks, flush_output

T = TypeVar("T")

_NOTE = np.dtype([("topic", "S40"), ("value", np.float64)])
_FAILING, _EXITING = "failing", "exiting"
_SECONDS_FOR_FAILING = 3.0  # The others may be busy for long, and are then ended by force.
_SECONDS_OF_SPINNING = 0.005  # A longer wait leaves the core to whoever is being waited for.


class MpiRanks(Ranks):
    is_launched = True

    def __init__(self, launched: int | None) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                f"an MPI launcher started this process, and training together needs mpi4py and an MPI "
                f"library ({str(error).splitlines()[0]}); install them with: pip install "
                "'pyquagga[parallel]', or set PYQUAGGA_PARALLEL=0 for independent runs"
            ) from None
        if launched not in (None, MPI.COMM_WORLD.size):
            raise ImportError(
                f"the launcher started {launched} processes, but MPI sees {MPI.COMM_WORLD.size}; use the "
                f"mpirun of the library that mpi4py loads, which is {MPI.get_vendor()[0]}"
            )
        self._mpi, self._world = MPI, MPI.COMM_WORLD.Dup()  # A program's own messages stay apart.
        self.rank, self.size = self._world.rank, self._world.size
        self.is_main_rank = self.rank == 0
        self._process = os.getpid()
        self._unfinished: object = None  # The buffers of a meeting that this rank has left halfway.
        self._status: int | None = None  # set once the job is over
        atexit.register(self._exit)

    def total(self, topic: str, value: float) -> float:
        return float(self._meet(topic, value).sum())

    def gather(self, topic: str, value: T) -> list[T]:
        self._meet(topic)
        return list(self._world.allgather(value))

    def first_alone(self, topic: str, work: Callable[[], None]) -> None:
        failure = None
        if self.rank == 0:
            try:
                work()
            except Exception as error:
                failure = error
        if (shared := self.gather(topic, failure)[0]) is not None:
            raise failure or shared

    def add_up(self, array: NDArray[Any]) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    def spread(self, array: NDArray[Any]) -> None:
        self._world.Bcast(array.reshape(-1).view(np.uint8))

    def fail(self, status: int, report: Callable[[], None]) -> None:
        if self._status is not None:
            self._report(report)
            return
        notes = self._exchange(_FAILING, status, _SECONDS_FOR_FAILING)
        if notes is None:
            self.abort(report, status)
            return
        self._status = status
        if _topics(notes).index(_FAILING) == self.rank:
            self._report(report)

    def abort(self, report: Callable[[], None], status: int = 1) -> None:
        self._report(report)
        time.sleep(0.2)  # A launcher may drop the lines that it has yet to pass on.
        self._mpi.COMM_WORLD.Abort(status)

    def _report(self, report: Callable[[], None]) -> None:
        self.is_main_rank = True
        if self.rank:
            print(f"pyquagga: rank {self.rank} of {self.size} has failed", file=sys.stderr)
        report()
        flush_output()

    def _meet(self, topic: str, value: float = 0.0) -> NDArray[np.float64]:
        """Every rank's value. SystemExit if the job is over, since whoever ended it has said why."""
        if self._status is not None:
            raise SystemExit(self._status)
        notes = self._exchange(topic, value)
        if notes is None:
            self.abort(lambda: _say("the ranks were interrupted as they met, and cannot go on together"))
            raise SystemExit(1)
        topics = _topics(notes)
        if topics.count(topic) == self.size:
            return notes["value"]
        if _FAILING in topics:
            self._status = int(notes["value"][topics.index(_FAILING)])
        else:
            self._status = 1
            if self.rank == 0:
                other = next(rank for rank, each in enumerate(topics) if each != topic)
                _say(
                    f"rank 0 is {topic} while rank {other} is {topics[other]}; "
                    "every rank must make the same calls that train or save"
                )
        raise SystemExit(self._status)

    def _exchange(self, topic: str, value: float, patience: float = np.inf) -> NDArray[Any] | None:
        """Every rank's note, or None if they cannot be had within `patience` seconds."""
        if self._unfinished is not None:
            return None
        notes = np.zeros(self.size, _NOTE)
        notes[self.rank] = topic, value
        self._unfinished = notes
        request = self._world.Iallgather(self._mpi.IN_PLACE, notes.view(np.uint8))
        started = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - started
            if waited > patience:
                return None
            if waited < _SECONDS_OF_SPINNING:
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, 0.01))
        self._unfinished = None
        return notes

    def _exit(self) -> None:
        if os.getpid() == self._process and self._status is None and not self._mpi.Is_finalized():
            try:
                self._meet(_EXITING)
            except SystemExit:
                return  # The ranks that were not exiting give the job its status.


def _topics(notes: NDArray[Any]) -> list[str]:
    return [topic.decode() for topic in notes["topic"].tolist()]


def _say(problem: str) -> None:
    print(f"pyquagga: error: {problem}", file=sys.stderr, flush=True)
