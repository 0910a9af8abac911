"""Points in a stream's queue that the host can ask about."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeVar

from pyquagga import cudart
from pyquagga.cuda import _devices

T = TypeVar("T")

# A step marks several points, and creating an event costs more than recording one.
_spare: defaultdict[int, list[cudart.ct_cuda_event]] = defaultdict(list)


def take(pool: list[T]) -> T | None:
    try:
        return pool.pop()  # Asking first would race with other threads.
    except IndexError:
        return None


def _new_event() -> cudart.ct_cuda_event:
    event = cudart.ct_cuda_event()
    cudart.cuda_event_create_with_flags(event, "disable_timing")
    return event


class Mark:
    """Reached once everything queued on the stream so far has run."""

    def __init__(self, gpu: int, stream: cudart.ct_cuda_stream) -> None:
        spare = _spare[gpu]
        with _devices.made_current(gpu):
            self.event = take(spare) or _new_event()
            cudart.cuda_event_record(self.event, stream)
        self._spare = spare

    def reached(self) -> bool:
        return cudart.cuda_event_query(self.event)

    def wait(self) -> None:
        cudart.cuda_event_synchronize(self.event)

    def __del__(self) -> None:
        if hasattr(self, "_spare"):
            self._spare.append(self.event)


def follow(follower: cudart.ct_cuda_stream, leader: cudart.ct_cuda_stream, leaders_gpu: int) -> None:
    """Make later work on `follower` wait for the work now queued on `leader`."""
    if follower is not leader:
        mark = Mark(leaders_gpu, leader)
        cudart.cuda_stream_wait_event(follower, mark.event)
