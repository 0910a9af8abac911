"""A caching allocator for device memory.

Dropping a `DeviceMemory` only puts its block on a free list, with no CUDA call, so it is safe at any
moment, a graph capture included. Blocks go back to the driver when an allocation would fail, and when
more lies idle than was ever in use at once, as happens when sizes never recur.
"""

from __future__ import annotations

import gc
import threading
from collections import defaultdict
from typing import TYPE_CHECKING

from pyquagga import cudart
from pyquagga._base.memory_tracker import SLACK, MemoryTracker
from pyquagga.cuda._events import follow, take

if TYPE_CHECKING:
    from pyquagga.cuda._stream import Stream

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

# Its address, and the streams that may still have work queued on it: bare, since their owners may be gone.
# None stands for any stream at all.
_Block = tuple[int, list[cudart.ct_cuda_stream] | None]
_idle: defaultdict[tuple[int, int], list[_Block]] = defaultdict(list)  # by GPU and size
tracker = MemoryTracker()
# Held while capturing, and by whatever may wait for the whole GPU, which would spoil the capture.
capture_lock = threading.RLock()


class DeviceMemory:
    """At least `nbytes` of device memory, ready for work queued on `stream` from now on."""

    is_shared = False  # Whether another library has had it, on streams that we do not know.

    def __init__(self, stream: Stream, nbytes: int) -> None:
        self.nbytes = _size_class(nbytes)
        tracker.make_room(self.nbytes)
        free_list = _idle[stream.gpu, self.nbytes]
        self.address, earlier_users = take(free_list) or (_allocate(stream.gpu, self.nbytes), [])
        if earlier_users is None:
            with capture_lock, cudart.device(stream.gpu):
                cudart.cuda_device_synchronize()
        for user in earlier_users or ():
            follow(stream.handle, user, stream.gpu)
        self.users = {stream}
        self._free_list, self._entry = free_list, tracker.enter(self.nbytes)

    def __del__(self) -> None:
        if hasattr(self, "_free_list"):
            self._free_list.append(
                (self.address, None if self.is_shared else [user.handle for user in self.users])
            )


def _size_class(nbytes: int) -> int:
    """Round up to five significant bits, so that classes are few, but by less than the driver's page."""
    step = min(max(512, 1 << max(nbytes.bit_length() - 5, 0)), 2 << 20)
    return max(-(-nbytes // step), 1) * step


def _allocate(gpu: int, nbytes: int) -> int:
    if sum(size * len(free_list) for (_, size), free_list in list(_idle.items())) > tracker.peak + SLACK:
        release_idle_memory()
    with cudart.device(gpu):
        address = _try_malloc(nbytes)
        if address is None:
            gc.collect()  # Graphs of blocks hold reference cycles.
            release_idle_memory()
            address = _try_malloc(nbytes)
        if address is None:
            free, total = cudart.cuda_mem_get_info()
            raise MemoryError(
                f"the GPU cannot hold {nbytes / 2**20:,.0f} MiB more: {free / 2**20:,.0f} of its "
                f"{total / 2**20:,.0f} MiB are free; use a smaller model, batch or sequence length"
            )
        return address


def _try_malloc(nbytes: int) -> int | None:
    if nbytes >= 2**63:
        return None
    try:
        address: int = cudart.cuda_malloc(nbytes).value
    except cudart.CudaError as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        return None
    return address


def release_idle_memory() -> None:
    """Return every unused block to the driver. cudaFree waits for the work queued on it."""
    for (gpu, _), free_list in list(_idle.items()):
        with capture_lock, cudart.device(gpu):
            while block := take(free_list):
                cudart.cuda_free(block[0])
