"""The ways of adding a vector up over the ranks, and the choice between them."""

from __future__ import annotations

import atexit
import functools
import socket
import sys
import threading
import warnings
from typing import Protocol

from pyquagga import cudart
from pyquagga._native.ffi import StatusError
from pyquagga._native.libraries import LibraryError
from pyquagga._system import ranks as _ranks
from pyquagga.context import Context, CpuContext, GpuContext
from pyquagga.matrix import Matrix
from pyquagga.parallel import _nccl

_SECONDS_BETWEEN_POLLS = 1.0


class Transport(Protocol):
    name: str

    def add_up(self, vector: Matrix) -> None:
        """Every rank calls this with its vectors in one order. Whatever reads one next sees the sum."""


class ThroughMpi:
    """The host waits for the sum. A GPU's vector goes to the host and back."""

    name = "MPI"

    def add_up(self, vector: Matrix) -> None:
        context = vector._context_for(None)
        if isinstance(context, CpuContext):
            _ranks.current().add_up(vector._modify(context))
        else:
            staged = vector.to_host()
            _ranks.current().add_up(staged)
            vector.assign_npa(context, staged)


class Watchdog:
    """A thread that polls NCCL, and ends the job at an error.

    After a network error, queued operations never complete. The training thread then blocks in its next wait
    for the GPU, and so cannot be the one to ask.
    """

    def __init__(self, communicator: _nccl.Communicator) -> None:
        self._communicator, self._stopped = communicator, threading.Event()
        threading.Thread(target=self._poll, name="pyquagga NCCL watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _poll(self) -> None:
        try:
            while not self._stopped.wait(_SECONDS_BETWEEN_POLLS):
                self._communicator.check()
        except StatusError as error:
            _ranks.current().abort(functools.partial(print, f"pyquagga: error: {error}", file=sys.stderr))


class ThroughNccl:
    """The sum is queued on a stream of its own, beside whatever the GPU does next.

    It is never part of a graph. NCCL wants all ranks to capture a call together and to launch those very
    graphs together, whereas each rank records and replays by the sizes of its own share.
    """

    name = "NCCL"

    def __init__(self, context: GpuContext) -> None:
        ranks = _ranks.current()
        name = ranks.gather("connecting the GPUs", None if ranks.rank else _nccl.unique_id())[0]
        assert name is not None
        self._communicator = _nccl.Communicator(context._stream.gpu, name, ranks.rank, ranks.size)
        self._context = GpuContext(context.device_id)
        self._watchdog = Watchdog(self._communicator)
        atexit.register(self._finish)

    def add_up(self, vector: Matrix) -> None:
        self._context._launch(self._communicator.add_up, vector._modify(self._context))

    def _finish(self) -> None:
        self._context._stream.synchronize()  # Other ranks need this one's part of each sum.
        self._watchdog.stop()


@functools.cache
def transport_for(context: Context) -> Transport:
    """NCCL if every rank has it and a GPU to itself, which it insists on."""
    if not isinstance(context, GpuContext):
        return ThroughMpi()
    ranks = _ranks.current()
    parts = ("pci_domain_id", "pci_bus_id", "pci_device_id")  # A GPU's number depends on which are visible.
    place = socket.gethostname(), *(cudart.cuda_device_get_attribute(x, context._stream.gpu) for x in parts)
    if len(set(ranks.gather("comparing GPUs", place))) < ranks.size:
        return ThroughMpi()
    try:
        _nccl.load()
        problem = None
    except LibraryError as error:
        problem = str(error)
    if problem := next(filter(None, ranks.gather("looking for NCCL", problem)), None):
        if ranks.is_main_rank:
            warnings.warn(f"gradients go through the host, which is slow: {problem}", stacklevel=3)
        return ThroughMpi()
    return ThroughNccl(context)
