"""Replaying recorded calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pyquagga._base.tracing import Call
from pyquagga.context._cpu import HostStream


def make_graph(stream: HostStream, calls: Sequence[Call]) -> Callable[[], None]:
    """A function that repeats calls which have run once."""

    def replay(stream: HostStream) -> None:
        for call in calls:
            call.primitive(stream, *call.arguments)

    return lambda: stream.run(replay, ())
