"""The CPU's context, where work runs as soon as it is given."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyquagga._base.memory_tracker import MemoryTracker
from pyquagga.context._context import Context

tracker = MemoryTracker()


class HostMemory:
    """Zeroed bytes that start on a cache line."""

    def __init__(self, nbytes: int) -> None:
        tracker.make_room(nbytes)
        try:
            padded = np.zeros(nbytes + 64, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(
                f"the host cannot hold {nbytes / 2**20:,.0f} MiB more; "
                "use a smaller model, batch or sequence length"
            ) from None
        self.bytes = padded[-padded.ctypes.data % 64 :][:nbytes]
        self.nbytes, self._entry = nbytes, tracker.enter(nbytes)
        self.users: set[HostStream] = set()

    @property
    def address(self) -> int:
        return self.bytes.ctypes.data


class HostStream:
    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self._scratch: dict[str, HostMemory] = {}

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with np.errstate(all="ignore"):  # As on the GPU, overflow gives inf and NaN without a word.
            return primitive(self, *arguments)

    def follow(self, other: HostStream) -> None:
        """Nothing is ever queued, so there is nothing to wait for."""

    def scratch(self, slot: str, nbytes: int) -> HostMemory:
        """Memory whose contents last until the slot is next asked for."""
        memory = self._scratch.get(slot)
        if memory is None or memory.nbytes < nbytes:
            memory = HostMemory(nbytes if memory is None else max(nbytes, 2 * memory.nbytes))
            self._scratch[slot] = memory
        return memory


class CpuContext(Context):
    """A context on the CPU, which runs its work at once. Any `device_id` names a logical device."""

    _processor_type = "cpu"

    def _open_stream(self, *, shared: bool) -> HostStream:
        return HostStream()
