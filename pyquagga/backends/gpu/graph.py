"""Turning recorded calls into a CUDA graph.

Neighbouring elementwise calls are fused. Calls made aside go on a second branch, which joins the first
wherever the two touch the same memory, so the graph computes the bits that the calls would in order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyquagga._tracing import Call
from pyquagga.backends._arguments import Recurrence
from pyquagga.backends.gpu.elementwise import elementwise, elementwise_calls
from pyquagga.backends.gpu.memory import Array
from pyquagga.backends.gpu.recurrence import share_of_card
from pyquagga.cuda._stream import Stream

_PROCESSORS = object()  # Stands for the card's SMs among the things that calls touch.


def make_graph(stream: Stream, calls: Sequence[Call]) -> Callable[[], None]:
    calls = list(_fused(calls))
    return stream.capture(calls, stream.run(_waits, (calls,)))


def _fused(calls: Sequence[Call]) -> Iterator[Call]:
    for (primitive, aside), run in itertools.groupby(calls, lambda call: (call.primitive, call.aside)):
        if primitive is elementwise:
            yield Call(elementwise_calls, ([call.arguments for call in run],), aside)
        else:
            yield from run


def _waits(stream: Stream, calls: Sequence[Call]) -> list[int | None]:
    """For each call, the latest one on the other branch that it has yet to wait for, if any."""
    # By branch, the position of the last call that wrote each thing, and of the last that touched it.
    written: list[dict[object, int]] = [{}, {}]
    touched: list[dict[object, int]] = [{}, {}]
    awaited = [-1, -1]
    waits: list[int | None] = []
    for position, call in enumerate(calls):
        ours, theirs, latest = call.aside, not call.aside, -1
        for thing, writes in _touches(stream, call.arguments):
            latest = max(latest, (touched if writes else written)[theirs].get(thing, -1))
            touched[ours][thing] = position
            if writes:
                written[ours][thing] = position
        waits.append(latest if latest > awaited[ours] else None)
        awaited[ours] = max(awaited[ours], latest)
    return waits


def _touches(stream: Stream, argument: Any) -> Iterator[tuple[object, bool]]:
    """What a call's arguments refer to, each with whether the call may write it."""
    if isinstance(argument, Array):
        yield argument.memory, not argument.read_only
    elif isinstance(argument, (tuple, list)):
        for part in argument:
            yield from _touches(stream, part)
    if isinstance(argument, Recurrence) and argument.persistent:
        # Two persistent kernels, each partly resident, would wait for their missing blocks for ever.
        yield _PROCESSORS, share_of_card(stream, argument) > 0.5
