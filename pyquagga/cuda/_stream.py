"""A CUDA stream with everything that work on it needs: cuBLAS, scratch memory, staging, graphs."""

from __future__ import annotations

import ctypes
import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pyquagga import cublas, cudart
from pyquagga._base import tracing
from pyquagga._base.tracing import Call
from pyquagga._native import libraries
from pyquagga.cuda import _devices
from pyquagga.cuda._events import Mark, follow, take
from pyquagga.cuda._kernels import BadIndex
from pyquagga.cuda._memory import DeviceMemory, capture_lock
from pyquagga.cuda._staging import Ring

CUBLAS_WORKSPACE_BYTES = 8 << 20  # Without a workspace, cuBLAS allocates during captures.

# A WeakSet cannot be read while another thread adds to it, and a plain set can be copied.
_indexing_streams: set[weakref.ref[Stream]] = set()
# Idle memory remembers the streams that last used it, so a stream is handed on and never destroyed.
_retired_handles: defaultdict[int, list[cudart.ct_cuda_stream]] = defaultdict(list)


class Stream:
    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.thread = threading.get_ident()
        retired = _retired_handles[gpu]
        self.handle = take(retired) or self._new_handle()
        _release_with(self, retired.append, self.handle)
        self.target = self.handle  # Where primitives launch: `handle`, except during a capture.
        self._scratch: dict[tuple[str, bool], DeviceMemory] = {}
        self._cublas_setting: tuple[object, object] | None = None

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with _devices.made_current(self.gpu):
            return primitive(self, *arguments)

    def mark(self) -> Mark:
        return Mark(self.gpu, self.handle)

    def follow(self, other: Stream) -> None:
        """Make later work here wait for the work now queued on `other`."""
        follow(self.handle, other.handle, other.gpu)

    def synchronize(self) -> None:
        cudart.cuda_stream_synchronize(self.handle)

    def scratch(self, slot: str, nbytes: int) -> DeviceMemory:
        """Memory whose contents last until the slot is next asked for. The side stream has its own slots."""
        key = (slot, tracing.thread.on_side_stream)
        memory = self._scratch.get(key)
        if memory is None or memory.nbytes < nbytes:
            # Graphs keep outgrown scratch alive; doubling bounds what they can hold together.
            memory = DeviceMemory(self, nbytes if memory is None else max(nbytes, 2 * memory.nbytes))
            self._scratch[key] = memory
        return memory

    @property
    def blas(self) -> cublas.ct_cublas_handle:
        handle, workspace = self._cublas_handle, self.scratch("cublas", CUBLAS_WORKSPACE_BYTES)
        if self._cublas_setting != (self.target, workspace):
            cublas.set_stream(handle, self.target)  # This forgets the workspace.
            cublas.set_workspace(handle, workspace.address, workspace.nbytes)
            self._cublas_setting = (self.target, workspace)
        return handle

    @cached_property
    def user_blas(self) -> cublas.ct_cublas_handle:
        """A second handle, whose modes a user may change without disturbing ours."""
        handle = self._new_cublas_handle()
        cublas.set_stream(handle, self.handle)
        return handle

    @cached_property
    def staging(self) -> Ring:
        ring = Ring()
        _release_with(self, cudart.cuda_free_host, ring.address)
        return ring

    @cached_property
    def bad_index(self) -> BadIndex:
        """Where kernels report an index out of range: pinned memory, which the host reads for free."""
        address = cudart.cuda_malloc_host(ctypes.sizeof(BadIndex)).value
        ctypes.memset(address, 0, ctypes.sizeof(BadIndex))
        _release_with(self, cudart.cuda_free_host, address)
        _indexing_streams.add(weakref.ref(self, _indexing_streams.discard))
        return BadIndex.from_address(address)

    def capture(self, calls: Sequence[Call], waits: Sequence[int | None]) -> Callable[[], None]:
        """Turn calls that have run once, and so allocate nothing, into one graph launch.

        Calls on the side stream form a second branch. `waits` gives, for each call, the position of one on
        the other branch that it must follow.
        """
        graph, executable = cudart.ct_cuda_graph(), cudart.ct_cuda_graph_exec()
        trunk, _ = self._branches
        with cudart.device(self.gpu), capture_lock, _without_finalizers():
            try:
                cudart.cuda_stream_begin_capture(trunk)
                self._launch_on_branches(calls, waits)
            except BaseException:
                # Ending a capture that an error has spoilt fails too, which must not hide that error.
                with suppress(cudart.CudaError):
                    cudart.cuda_stream_end_capture(trunk, graph)
                    cudart.cuda_graph_destroy(graph)
                raise
            finally:
                self.target = self.handle
            cudart.cuda_stream_end_capture(trunk, graph)
            try:
                cudart.cuda_graph_instantiate(executable, graph)
            finally:
                cudart.cuda_graph_destroy(graph)
        return _Graph(self, executable, keep=(calls, list(self._scratch.values())))

    def _launch_on_branches(self, calls: Sequence[Call], waits: Sequence[int | None]) -> None:
        trunk, side = self._branches
        awaited = set(waits)
        marks: dict[int, Mark] = {}
        follow(side, trunk, self.gpu)
        try:
            for position, (call, wait) in enumerate(zip(calls, waits, strict=True)):
                self.target = side if call.on_side_stream else trunk
                if wait is not None:
                    cudart.cuda_stream_wait_event(self.target, marks[wait].event)
                with tracing.side_stream(call.on_side_stream):
                    call.primitive(self, *call.arguments)
                if position in awaited:
                    marks[position] = Mark(self.gpu, self.target)
        except BaseException:
            with suppress(cudart.CudaError):
                follow(trunk, side, self.gpu)
            raise
        follow(trunk, side, self.gpu)

    @cached_property
    def _branches(self) -> list[cudart.ct_cuda_stream]:
        """Captures have streams of their own, so that other threads can go on waiting for `handle`."""
        trunk = self._new_capture_handle()
        side = self._new_capture_handle() if _devices.may_overlap_gemms(self.gpu) else trunk
        return [trunk, side]

    def _new_capture_handle(self) -> cudart.ct_cuda_stream:
        handle = self._new_handle()
        _release_with(self, cudart.cuda_stream_destroy, handle)
        return handle

    @cached_property
    def _cublas_handle(self) -> cublas.ct_cublas_handle:
        return self._new_cublas_handle()

    def _new_handle(self) -> cudart.ct_cuda_stream:
        handle = cudart.ct_cuda_stream()
        with cudart.device(self.gpu):
            cudart.cuda_stream_create_with_flags(handle, "non_blocking")
        return handle

    def _new_cublas_handle(self) -> cublas.ct_cublas_handle:
        handle = cublas.ct_cublas_handle()
        with cudart.device(self.gpu):
            cublas.create(handle)
        _release_with(self, cublas.destroy, handle)
        return handle


class _Graph:
    def __init__(self, stream: Stream, executable: cudart.ct_cuda_graph_exec, keep: object) -> None:
        self._stream = stream
        self._executable = executable
        self._keep = keep  # The memory that the graph's nodes point into.
        _release_with(self, cudart.cuda_graph_exec_destroy, executable)

    def __call__(self) -> None:
        with _devices.made_current(self._stream.gpu):
            cudart.cuda_graph_launch(self._executable, self._stream.handle)


@contextmanager
def _without_finalizers() -> Iterator[None]:
    """A finalizer's CUDA call would invalidate a capture."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _release_with(owner: object, release: Callable[[Any], None], handle: object) -> None:
    """Release `handle` when `owner` is collected, but not at exit or in a forked child."""

    def finalize() -> None:
        if not libraries.forked():
            with capture_lock:
                release(handle)

    weakref.finalize(owner, finalize).atexit = False


def take_bad_index() -> tuple[int, int] | None:
    """The index and the bound that a kernel of this thread reported, if any, clearing the report."""
    for stream in filter(None, (reference() for reference in _indexing_streams.copy())):
        report = stream.bad_index
        if report.raised and stream.thread == threading.get_ident():
            stream.synchronize()  # Updates that are still queued must see the flag.
            report.raised = 0
            return report.index, report.bound
    return None
