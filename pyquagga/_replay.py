"""Record once, replay: run Python that launches primitives, and skip the Python when it can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyquagga._base import settings, tracing
from pyquagga._base.tracing import Trace
from pyquagga.backends import cpu, gpu
from pyquagga.context import GpuContext
from pyquagga.context._context import ContextSet, current_contexts
from pyquagga.matrix import Matrix

# Enough for every length of ragged batches; the recording that has waited longest goes first.
_MAX_RECORDINGS = 256


class Replayer:
    """Calls `work`, or replays what it did when the host state that it read was last the same.

    The first run with a state is traced. The second turns the trace into a graph and launches that.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._valid_for: tuple[object, ContextSet] | None = None
        self._recordings: list[_Recording] = []  # the most recently used first

    def __call__(self) -> None:
        if tracing.thread.trace is not None or not settings.replay():
            self._work()
            return
        circumstances = (tracing.wiring, current_contexts())
        if circumstances != self._valid_for:
            self._valid_for = circumstances
            self._recordings.clear()
        for position, recording in enumerate(self._recordings):
            if recording.applies():
                self._recordings.insert(0, self._recordings.pop(position))
                recording.replay()
                return
        with tracing.tracing() as trace:
            self._work()
        if trace.replayable and len(trace.contexts) <= 1:
            self._recordings = [_Recording(trace), *self._recordings[: _MAX_RECORDINGS - 1]]


class _Recording:
    def __init__(self, trace: Trace) -> None:
        self._calls, self._pre_replay_hooks = trace.calls, trace.pre_replay_hooks
        self._context = next(iter(trace.contexts), None)
        self._reads, self._writes = list(trace.reads - trace.writes), list(trace.writes)
        self._guards, self._effects = list(trace.guards.items()), list(trace.effects.items())
        self._launch: Callable[[], None] | None = None
        self._ordered_at: object = None

    def applies(self) -> bool:
        guards = self._guards
        for position, (variable, value) in enumerate(guards):
            now = variable._value
            if now is not value and (isinstance(now, Matrix) or now != value):  # != would compare elements.
                guards.insert(0, guards.pop(position))  # What told recordings apart will likely do so again.
                return False
        return True

    def replay(self) -> None:
        for hook in self._pre_replay_hooks:
            hook()
        context = self._context
        if context is not None and self._launch is None:
            backend = gpu if isinstance(context, GpuContext) else cpu
            self._launch = backend.make_graph(context._stream, self._calls)
        # Before the launch: one that raises halfway has still made its results' copies stale.
        for variable, value in self._effects:
            variable._value = value
        if self._launch is not None:
            if self._ordered_at is not tracing.ordering:
                self._order(context)
            self._launch()

    def _order(self, context: Any) -> None:
        """Once this has changed nothing, it need not be repeated until something else does."""
        before = tracing.ordering
        for storage in self._reads:
            storage.order_read(context)
        for storage in self._writes:
            storage.order_write(context)
        self._ordered_at = before
