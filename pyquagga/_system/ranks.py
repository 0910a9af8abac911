"""Whether a launcher such as mpirun started this process, and the processes that it trains with.

Without a launcher, the job is one rank that agrees with itself, and nothing of MPI is imported.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import signal
import sys
from typing import Any, NamedTuple

from pyquagga._system.process_group import Ranks, flush_output

_SWITCH = "PYQUAGGA_PARALLEL"
# Open MPI's own, and then those of the two protocols by which any launcher starts MPI's processes.
_RANK = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PMI_LOCAL_RANK", "SLURM_LOCALID")


class Launch(NamedTuple):
    size: int | None  # Some launchers tell only MPI.
    local_rank: int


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
    from pyquagga._system.mpi import MpiRanks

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


if (_launched := launch()) is not None and _launched.size != 1:
    _end_job_on_exception()
