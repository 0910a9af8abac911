"""Turning recorded calls into a CUDA graph.

Neighbouring elementwise calls are fused. Calls on the side stream form a second branch, which joins the first
wherever the two touch the same memory, so the graph computes the bits that the calls would in order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyquagga._base.tracing import Call
from pyquagga.backends._arguments import Recurrence
from pyquagga.backends._compiled import CompiledCall
from pyquagga.backends.gpu.compiled import compiled_share_of_gpu
from pyquagga.backends.gpu.elementwise import describe_elementwise, elementwise, run_fused
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.random import describe_dropout, dropout
from pyquagga.backends.gpu.recurrence import share_of_gpu
from pyquagga.cuda._kernels import Elementwise
from pyquagga.cuda._stream import Stream

_FUSABLE: dict[object, Callable[..., Elementwise]] = {
    elementwise: describe_elementwise,
    dropout: describe_dropout,
}
_PROCESSORS = object()  # Stands for the GPU's SMs among the things that calls touch.
_SHARED = object()  # All memory that other libraries have too, which can come back as a new array.


def make_graph(stream: Stream, calls: Sequence[Call]) -> Callable[[], None]:
    fused = stream.run(_fuse, (calls,))
    return stream.capture(fused, stream.run(_waits, (fused,)))


class _Footprint:
    """For each thing that calls have touched, the position of the last to touch it and to write it."""

    def __init__(self) -> None:
        self._touched: dict[object, int] = {}
        self._written: dict[object, int] = {}

    def add(self, touches: Sequence[tuple[object, bool]], position: int) -> None:
        for thing, writes in touches:
            self._touched[thing] = position
            if writes:
                self._written[thing] = position

    def last_conflict(self, touches: Sequence[tuple[object, bool]]) -> int:
        """The position of the last call that one with these `touches` must follow, or -1."""
        found = ((self._touched if writes else self._written).get(thing, -1) for thing, writes in touches)
        return max(found, default=-1)


def _fuse(stream: Stream, calls: Sequence[Call]) -> list[Call]:
    """Each branch gathers a run of fusable calls. A call on the other ends it only by using its memory."""
    fused: list[Call] = []
    # Each of these has an entry for each branch, by whether that is the side stream.
    runs: dict[bool, list[Call]] = {False: [], True: []}
    footprints = {False: _Footprint(), True: _Footprint()}

    def end_run(on_side_stream: bool) -> None:
        if runs[on_side_stream]:
            fused.append(Call(_run_as_one, (runs[on_side_stream],), on_side_stream))
            runs[on_side_stream], footprints[on_side_stream] = [], _Footprint()

    for position, call in enumerate(calls):
        touches = list(_touches(stream, call.arguments))
        if footprints[not call.on_side_stream].last_conflict(touches) >= 0:
            end_run(not call.on_side_stream)
        if call.primitive in _FUSABLE:
            runs[call.on_side_stream].append(call)
            footprints[call.on_side_stream].add(touches, position)
        else:
            end_run(call.on_side_stream)
            fused.append(call)
    end_run(False)
    end_run(True)
    return fused


def _run_as_one(stream: Stream, run: Sequence[Call]) -> None:
    run_fused(stream, [_FUSABLE[call.primitive](*call.arguments) for call in run])


def _waits(stream: Stream, calls: Sequence[Call]) -> list[int | None]:
    """For each call, the latest one on the other branch that it has yet to wait for, if any."""
    footprints = {False: _Footprint(), True: _Footprint()}  # by whether the branch is the side stream
    awaited = {False: -1, True: -1}
    waits: list[int | None] = []
    for position, call in enumerate(calls):
        touches = list(_touches(stream, call.arguments))
        latest = footprints[not call.on_side_stream].last_conflict(touches)
        footprints[call.on_side_stream].add(touches, position)
        waits.append(latest if latest > awaited[call.on_side_stream] else None)
        awaited[call.on_side_stream] = max(awaited[call.on_side_stream], latest)
    return waits


def _touches(stream: Stream, argument: Any) -> Iterator[tuple[object, bool]]:
    """What a call's arguments refer to, each with whether the call may write it."""
    if isinstance(argument, DeviceArray):
        is_shared = getattr(argument.memory, "is_shared", False)
        yield _SHARED if is_shared else argument.memory, not argument.read_only
    elif isinstance(argument, (tuple, list)):
        for part in argument:
            yield from _touches(stream, part)
    if isinstance(argument, Recurrence) and argument.path != "per-step":
        # Two kernels that run every step, each partly resident, would wait for their missing blocks for ever.
        yield _PROCESSORS, share_of_gpu(stream, argument) > 0.5
    if isinstance(argument, CompiledCall) and argument.path == "persistent":
        yield _PROCESSORS, compiled_share_of_gpu(stream, argument) > 0.5
