"""A CUDA stream with everything that work on it needs: cuBLAS, scratch memory, staging, graphs."""

from __future__ import annotations

import ctypes
import gc
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pyquagga import _libraries, cublas, cudart
from pyquagga._tracing import Call
from pyquagga.cuda._events import Mark
from pyquagga.cuda._kernels import BadIndex
from pyquagga.cuda._memory import DeviceMemory
from pyquagga.cuda._staging import Ring

_CUBLAS_WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper; without one, captures allocate.

_indexing_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


class Stream:
    def __init__(self, card: int) -> None:
        self.card = card
        self.thread = threading.get_ident()
        self.handle = self._new_handle()
        self.target = self.handle  # Where primitives launch: `handle`, except during a capture.
        self._scratch: dict[str, DeviceMemory] = {}
        self._cublas_target: cudart.ct_cuda_stream | None = None

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with cudart.device(self.card):
            return primitive(self, *arguments)

    def mark(self) -> Mark:
        return Mark(self.card, self.handle)

    def follow(self, other: Stream) -> None:
        """Make later work here wait for the work now queued on `other`."""
        if other is not self:
            mark = other.mark()
            cudart.cuda_stream_wait_event(self.handle, mark.event)

    def synchronize(self) -> None:
        cudart.cuda_stream_synchronize(self.handle)

    def scratch(self, slot: str, nbytes: int) -> DeviceMemory:
        """Memory whose contents last until the slot is next asked for."""
        memory = self._scratch.get(slot)
        if memory is None or memory.nbytes < nbytes:
            # Graphs keep outgrown scratch alive; doubling bounds what they can hold together.
            memory = DeviceMemory(self, nbytes if memory is None else max(nbytes, 2 * memory.nbytes))
            self._scratch[slot] = memory
        return memory

    @property
    def blas(self) -> cublas.ct_cublas_handle:
        handle = self._cublas_handle
        if self._cublas_target is not self.target:
            workspace = self.scratch("cublas", _CUBLAS_WORKSPACE_BYTES)
            cublas.set_stream(handle, self.target)  # This forgets the workspace.
            cublas.set_workspace(handle, workspace.address, workspace.nbytes)
            self._cublas_target = self.target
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
        _indexing_streams.add(self)
        return BadIndex.from_address(address)

    def compile(self, calls: Sequence[Call]) -> Callable[[], None]:
        """Turn calls that have run once, and so allocate nothing, into one graph launch."""
        executable = cudart.ct_cuda_graph_exec()
        with cudart.device(self.card):
            graph = self._capture(calls)
            try:
                cudart.cuda_graph_instantiate(executable, graph)
            finally:
                cudart.cuda_graph_destroy(graph)
        return _Graph(self, executable, keep=(calls, list(self._scratch.values())))

    def _capture(self, calls: Sequence[Call]) -> cudart.ct_cuda_graph:
        # A stream of its own, so that other threads can go on ordering their work after `handle`.
        self.target = self._capture_handle
        graph = cudart.ct_cuda_graph()
        collecting = gc.isenabled()
        gc.disable()  # A finalizer's CUDA call would invalidate the capture.
        try:
            cudart.cuda_stream_begin_capture(self.target)
            try:
                for primitive, arguments, _ in calls:
                    primitive(self, *arguments)
            finally:
                cudart.cuda_stream_end_capture(self.target, graph)
        finally:
            self.target = self.handle
            if collecting:
                gc.enable()
        return graph

    @cached_property
    def _capture_handle(self) -> cudart.ct_cuda_stream:
        return self._new_handle()

    @cached_property
    def _cublas_handle(self) -> cublas.ct_cublas_handle:
        return self._new_cublas_handle()

    def _new_handle(self) -> cudart.ct_cuda_stream:
        handle = cudart.ct_cuda_stream()
        with cudart.device(self.card):
            cudart.cuda_stream_create_with_flags(handle, "non_blocking")
        _release_with(self, cudart.cuda_stream_destroy, handle)
        return handle

    def _new_cublas_handle(self) -> cublas.ct_cublas_handle:
        handle = cublas.ct_cublas_handle()
        with cudart.device(self.card):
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
        with cudart.device(self._stream.card):
            cudart.cuda_graph_launch(self._executable, self._stream.handle)


def _release_with(owner: object, release: Callable[[Any], None], handle: object) -> None:
    """Release `handle` when `owner` is collected, but not at exit or in a forked child."""
    weakref.finalize(owner, lambda: None if _libraries.forked() else release(handle)).atexit = False


def take_bad_index() -> tuple[int, int] | None:
    """The index and the bound that a kernel of this thread reported, if any, clearing the report."""
    for stream in list(_indexing_streams):
        report = stream.bad_index
        if report.raised and stream.thread == threading.get_ident():
            stream.synchronize()  # Updates that are still queued must see the flag.
            report.raised = 0
            return report.index, report.bound
    return None
