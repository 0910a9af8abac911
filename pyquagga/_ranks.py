"""Whether a launcher such as mpirun started this process, and the processes that it trains with.

Without a launcher, the job is one rank that agrees with itself, and nothing of MPI is imported.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")

_SWITCH = "PYQUAGGA_PARALLEL"
# Open MPI's own, and then those of the two protocols by which any launcher starts MPI's processes.
_RANK = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PMI_LOCAL_RANK", "SLURM_LOCALID")


class Launch(NamedTuple):
    size: int | None  # Some launchers tell only MPI.
    local_rank: int


class Ranks:
    """The processes of a job: here, just this one.

    Every rank must make the same calls with a `topic`, in the same order. The topic says what the
    caller is doing, such as 'saving', so that ranks that have gone different ways can be told so.
    """

    rank, size = 0, 1
    is_launched = False
    speaks = True  # Whether its lines are for the user.
    has_rows = True  # Whether its latest batch counts, or only stands in for an empty share.

    def share(self, rows: int, rank: int | None = None) -> slice:
        """A rank's rows of a batch. The first ranks get any that are left over."""
        rank = self.rank if rank is None else rank
        each, more = divmod(rows, self.size)
        start = rank * each + min(rank, more)
        return slice(start, start + each + (rank < more))

    def rows_to_run(self, rows: int) -> tuple[slice, bool]:
        """The share and True or, since blocks may need a row to run at all, the first row and False."""
        share = self.share(rows)
        return (share, True) if share.start < share.stop else (slice(0, 1), False)

    def total(self, topic: str, value: float) -> float:
        return value

    def gather(self, topic: str, value: T) -> list[T]:
        return [value]

    def first_alone(self, topic: str, work: Callable[[], None]) -> None:
        """Rank 0 does the work. The others wait for it, and raise what it raised."""
        work()

    def add_up(self, array: NDArray[Any]) -> None:
        """Replace a contiguous array by its sum over the ranks, which must have just met."""

    def spread(self, array: NDArray[Any]) -> None:
        """Replace a contiguous array by that of rank 0. The ranks must have just met."""

    def fail(self, status: int, report: Callable[[], None]) -> None:
        """End the job, after which this process must exit. Of the ranks that fail together, one reports."""
        report()

    def abort(self, report: Callable[[], None], status: int = 1) -> None:
        """End the job at once, where other ranks could not be told."""
        report()


_current = Ranks()


@functools.cache
def launch() -> Launch | None:
    """What the launcher says in the environment, if there is one."""

    def number(names: tuple[str, ...]) -> int | None:
        return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), None)

    rank, local_rank = number(_RANK), number(_LOCAL_RANK)
    if rank is None or os.environ.get(_SWITCH) == "0":
        return None
    return Launch(number(_SIZE), rank if local_rank is None else local_rank)


def current() -> Ranks:
    """The job, if this process has joined one."""
    return _current


def join() -> Ranks:
    """The job. The first call under a launcher starts MPI, and waits for the other ranks to do so."""
    global _current
    launched = launch()
    if launched is None or _current.is_launched:
        return _current
    if launched.size == 1 and importlib.util.find_spec("mpi4py") is None:
        return _current  # Schedulers start even a lone task in this way.
    from pyquagga._mpi import MpiRanks

    _current = MpiRanks(launched.size)
    os.environ[_SWITCH] = "0"  # Child processes inherit the launcher's variables, but are no ranks.
    return _current


def _end_job_on_exception() -> None:
    show, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if os.getpid() != process:
            show(kind, error, trace)
        elif _current.is_launched:
            status = 128 + signal.SIGINT if kind is KeyboardInterrupt else 1
            _current.fail(status, lambda: show(kind, error, trace))
        else:
            # Others may be waiting for this rank to start MPI. MPICH's launcher ends them for a
            # process that dies of a signal, but not for one that exits with an error.
            show(kind, error, trace)
            flush_output()
            os.kill(process, signal.SIGKILL)

    sys.excepthook = hook


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


if (_launched := launch()) is not None and _launched.size != 1:
    _end_job_on_exception()
