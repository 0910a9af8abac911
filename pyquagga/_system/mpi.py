"""The ranks of a job, over mpi4py.

Every collective operation starts with a handshake: an all-gather of a small header that says what each rank
is doing. A rank that fails or exits sends a header too. So a rank never waits for one that has left or is
doing something else: it reads that in the headers, and the job ends with a message.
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

from pyquagga._base.errors import missing_extra
from pyquagga._system.process_group import Ranks, flush_output

T = TypeVar("T")

_HEADER = np.dtype([("topic", "S40"), ("value", np.float64)])
_FAILING, _EXITING = "failing", "exiting"
_MAX_MESSAGE_BYTES = 1 << 30  # Counts are C ints before MPI 4, and in Open MPI 5.
_SECONDS_FOR_FAILING = 3.0  # The others may be busy for long, and are then ended by force.
_SECONDS_OF_SPINNING = 0.005  # A longer wait leaves the core to whoever is being waited for.


class MpiRanks(Ranks):
    is_launched = True

    def __init__(self, launched: int | None) -> None:
        MPI = _import_mpi()
        if launched not in (None, MPI.COMM_WORLD.size):
            raise ImportError(
                f"the launcher started {launched} processes, but MPI sees {MPI.COMM_WORLD.size}; use the "
                f"mpirun of the library that mpi4py loads, which is {MPI.get_vendor()[0]}"
            )
        self._mpi, self._world = MPI, MPI.COMM_WORLD.Dup()  # A program's own messages stay apart.
        self.rank, self.size = self._world.rank, self._world.size
        self.is_main_rank = self.rank == 0
        self._process = os.getpid()
        self._unfinished: object = None  # The buffers of a handshake that this rank has left halfway.
        self._status: int | None = None  # set once the job is over
        atexit.register(self._exit)

    def total(self, topic: str, value: float) -> float:
        return float(self._handshake(topic, value).sum())

    def gather(self, topic: str, value: T) -> list[T]:
        from mpi4py.util import pkl5  # Unlike the plain allgather, this takes pickles of any size.

        self._handshake(topic)
        return list(pkl5.Intracomm(self._world).allgather(value))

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
        for piece in _pieces(array):
            self._world.Allreduce(self._mpi.IN_PLACE, piece)

    def spread(self, array: NDArray[Any]) -> None:
        for piece in _pieces(array):
            self._world.Bcast(piece.view(np.uint8))

    def fail(self, status: int, report: Callable[[], None]) -> None:
        if self._status is not None:
            self._report(report)
            return
        headers = self._exchange(_FAILING, status, _SECONDS_FOR_FAILING)
        if headers is None:
            self.abort(report, status)
            return
        self._status = status
        if _topics(headers).index(_FAILING) == self.rank:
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

    def _handshake(self, topic: str, value: float = 0.0) -> NDArray[np.float64]:
        """Every rank's value. SystemExit if the job is over, since whoever ended it has said why."""
        if self._status is not None:
            raise SystemExit(self._status)
        headers = self._exchange(topic, value)
        if headers is None:
            self.abort(lambda: _say("the ranks were interrupted in a handshake, and cannot go on"))
            raise SystemExit(1)
        topics = _topics(headers)
        if topics.count(topic) == self.size:
            return headers["value"]
        if _FAILING in topics:
            self._status = int(headers["value"][topics.index(_FAILING)])
        else:
            self._status = 1
            if self.rank == 0:
                other = next(rank for rank, each in enumerate(topics) if each != topic)
                _say(
                    f"rank 0 is {topic} while rank {other} is {topics[other]}; "
                    "every rank must make the same calls that train or save"
                )
        raise SystemExit(self._status)

    def _exchange(self, topic: str, value: float, timeout: float = np.inf) -> NDArray[Any] | None:
        """Every rank's header, or None if they cannot be had within `timeout` seconds."""
        if self._unfinished is not None:
            return None
        headers = np.zeros(self.size, _HEADER)
        headers[self.rank] = topic, value
        self._unfinished = headers
        request = self._world.Iallgather(self._mpi.IN_PLACE, headers.view(np.uint8))
        started = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - started
            if waited > timeout:
                return None
            if waited < _SECONDS_OF_SPINNING:
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, 0.01))
        self._unfinished = None
        return headers

    def _exit(self) -> None:
        if os.getpid() == self._process and self._status is None and not self._mpi.Is_finalized():
            try:
                self._handshake(_EXITING)
            except SystemExit:
                return  # The ranks that were not exiting give the job its status.


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except ModuleNotFoundError:
        problem = str(missing_extra("training together", "mpi4py", "parallel"))
    except (ImportError, RuntimeError) as error:
        problem = (
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}); put the folder of the "
            "launcher's libmpi on LD_LIBRARY_PATH, or run `pip install mpich` and use its mpirun"
        )
    else:
        return MPI
    raise ImportError(
        f"an MPI launcher started this process, but {problem}; for independent runs, set PYQUAGGA_PARALLEL=0"
    )


def _pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views that cover a contiguous array, each small enough for one call."""
    flat, length = array.reshape(-1), _MAX_MESSAGE_BYTES // array.itemsize
    return [flat[start : start + length] for start in range(0, flat.size, length)]


def _topics(headers: NDArray[Any]) -> list[str]:
    return [topic.decode() for topic in headers["topic"].tolist()]


def _say(problem: str) -> None:
    print(f"pyquagga: error: {problem}", file=sys.stderr, flush=True)
