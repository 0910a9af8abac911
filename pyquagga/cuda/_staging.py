"""A ring of pinned host memory, so that small transfers never make the host wait."""

from __future__ import annotations

import ctypes
import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga import cudart
from pyquagga._base.layout import round_up
from pyquagga.cuda._events import Mark

RING_BYTES = 8 << 20
LARGEST_SLOT = 1 << 20
ALIGNMENT = 256
_MAX_SLOTS = 256  # Also bounds how far the host can run ahead of the device.


class Slot:
    """Pinned bytes that kernels can address directly, seen by the host as `array`."""

    def __init__(self, start: int, array: NDArray[Any], address: int) -> None:
        self.start = start
        self.array = array
        self.address = address
        self.used_until: Mark | None = None
        self.destination: NDArray[Any] | None = None

    def settle(self) -> None:
        """Wait until the device is done with the slot, and deliver what it wrote there."""
        if self.used_until is not None:
            self.used_until.wait()
            self.used_until = None
        if self.destination is not None:
            self.destination[...] = self.array
            self.destination = None


class Ring:
    def __init__(self) -> None:
        self.address: int = cudart.cuda_malloc_host(RING_BYTES).value
        self._bytes = memoryview((ctypes.c_byte * RING_BYTES).from_address(self.address))
        self._slots: deque[Slot] = deque()
        self._head = 0  # Counts bytes without wrapping; so does Slot.start.

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Slot:
        """A free slot for an array of at most LARGEST_SLOT bytes."""
        size = round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT)
        start = self._head
        if start % RING_BYTES + size > RING_BYTES:
            start += -start % RING_BYTES
        self._head = start + size
        slots = self._slots
        while slots and (self._head - slots[0].start > RING_BYTES or len(slots) >= _MAX_SLOTS):
            slots.popleft().settle()
        offset = start % RING_BYTES
        slots.append(Slot(start, np.ndarray(shape, dtype, self._bytes, offset), self.address + offset))
        return slots[-1]
