"""Points in a stream's queue that the host can ask about."""

from __future__ import annotations

from collections import defaultdict

from pyquagga import cudart

# A step marks several points, and creating an event costs more than recording one.
_spare: defaultdict[int, list[cudart.ct_cuda_event]] = defaultdict(list)


class Mark:
    """Reached once everything queued on the stream so far has run."""

    def __init__(self, card: int, stream: cudart.ct_cuda_stream) -> None:
        spare = _spare[card]
        with cudart.device(card):
            try:
                self.event = spare.pop()
            except IndexError:
                self.event = cudart.ct_cuda_event()
                cudart.cuda_event_create_with_flags(self.event, "disable_timing")
            cudart.cuda_event_record(self.event, stream)
        self._spare = spare

    def reached(self) -> bool:
        return cudart.cuda_event_query(self.event)

    def wait(self) -> None:
        cudart.cuda_event_synchronize(self.event)

    def __del__(self) -> None:
        if hasattr(self, "_spare"):
            self._spare.append(self.event)
