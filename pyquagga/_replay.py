"""Record once, replay: run Python that launches primitives, and skip the Python when it can."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from pyquagga import _settings, _tracing
from pyquagga._tracing import Trace, Tracked
from pyquagga.backends import cpu, gpu
from pyquagga.context import GpuContext

# Enough for every length of ragged batches; the recording that has waited longest goes first.
_MOST_RECORDINGS = 256


class Replayer:
    """Calls `work`, or replays what it did when the host state that it read was last the same.

    The first run with a state is traced. The second turns the trace into a graph and launches that.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._valid_for: tuple[object, threading.Thread] | None = None
        self._variables: list[Tracked[Any]] = []  # All that any run has read. Their values are the key.
        self._recordings: OrderedDict[tuple[Any, ...], _Recording] = OrderedDict()

    def __call__(self) -> None:
        if _tracing.thread.trace is not None or not _settings.replay():
            self._work()
            return
        circumstances = (_tracing.wiring, threading.current_thread())
        if circumstances != self._valid_for:
            self._valid_for = circumstances
            self._recordings.clear()
        key = tuple([variable._value for variable in self._variables])
        recording = self._recordings.get(key)
        if recording is None:
            self._record(dict(zip(self._variables, key, strict=True)))
        else:
            self._recordings.move_to_end(key)
            recording.replay()

    def _record(self, known: dict[Tracked[Any], Any]) -> None:
        with _tracing.tracing() as trace:
            self._work()
        if not trace.replayable or len(trace.contexts) > 1:
            return
        values = known | trace.guards
        if len(values) > len(known):
            self._variables = list(values)
            self._recordings.clear()
        self._recordings[tuple(values.values())] = _Recording(trace)
        if len(self._recordings) > _MOST_RECORDINGS:
            self._recordings.popitem(last=False)


class _Recording:
    def __init__(self, trace: Trace) -> None:
        self._calls = trace.calls
        self._context = next(iter(trace.contexts), None)
        self._reads, self._writes = list(trace.reads - trace.writes), list(trace.writes)
        self._effects = list(trace.effects.items())
        self._launch: Callable[[], None] | None = None

    def replay(self) -> None:
        context = self._context
        if context is not None and self._launch is None:
            backend = gpu if isinstance(context, GpuContext) else cpu
            self._launch = backend.make_graph(context._stream, self._calls)
        # Before the launch: one that raises halfway has still made its results' copies stale.
        for variable, value in self._effects:
            variable._value = value
        if self._launch is not None:
            for storage in self._reads:
                storage.order_read(context)
            for storage in self._writes:
                storage.order_write(context)
            self._launch()
