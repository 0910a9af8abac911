"""Keeping a run within the host's free memory, beyond which Linux would kill it without a word."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pyquagga._system.memory import available_bytes, format_bytes
from pyquagga.context._cpu import tracker
from pyquagga.text._settings import Settings

# A save holds float32 weights and Adam's two moments three times: the last save's, its own, and as bytes.
_SAVED_BYTES_A_PARAMETER = 4 * 3 * 3


@contextlib.contextmanager
def bounded(parameters: int = 0) -> Iterator[None]:
    """Meanwhile, the CPU's matrices get MemoryError unless they leave room to save so many `parameters`."""
    needed, available = _SAVED_BYTES_A_PARAMETER * parameters, available_bytes()
    if needed > available:
        raise MemoryError(
            f"training {parameters:,} parameters or more takes at least {format_bytes(needed)} of host "
            f"memory, and {format_bytes(available)} is free"
        )
    with tracker.limited(available - needed):
        yield


def min_parameters(settings: Settings) -> int:
    """A lower bound for any recurrent stack. It spares building a million layers to find them too many."""
    return settings.hidden * (settings.embed + settings.layers * settings.hidden)
