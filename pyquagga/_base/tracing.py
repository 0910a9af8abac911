"""Tracing: what a piece of Python launched, and on which host state that depended.

Whatever decides which primitives a block launches (a size, a mode, whether a gradient is still
to be zeroed) lives in a `Tracked` variable. While a `Trace` is open, reading one leaves a guard
and writing one leaves an effect. Whenever the guards hold again, launching the same calls and
applying the effects is equivalent to running the Python.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Call(NamedTuple):
    primitive: Callable[..., None]
    arguments: tuple[Any, ...]
    on_side_stream: bool


class Trace:
    def __init__(self) -> None:
        self.guards: dict[Tracked[Any], Any] = {}
        self.effects: dict[Tracked[Any], Any] = {}
        self.locals: set[Tracked[Any]] = set()  # Made meanwhile, so nothing outside has set them.
        self.calls: list[Call] = []
        self.pre_replay_hooks: list[Callable[[], None]] = []
        self.contexts: set[Any] = set()
        self.reads: set[Any] = set()  # storages
        self.writes: set[Any] = set()
        self.replayable = True


class _ThreadState(threading.local):
    trace: Trace | None = None
    on_side_stream = False
    accesses: Any = None  # While a block is being wired: what is told of each read, write and launch.


thread = _ThreadState()

# Replaced whenever the wiring of some graph changes, which outdates everything recorded before.
wiring = object()


def rewire() -> None:
    global wiring
    wiring = object()


# Replaced whenever a storage changes hands between contexts, or comes to need a check when it is accessed.
ordering = object()


def reorder() -> None:
    global ordering
    ordering = object()


def forbid_replay() -> None:
    """The open trace, if any, includes work on the host that a replay would skip."""
    if thread.trace is not None:
        thread.trace.replayable = False


def pre_replay_hook(work: Callable[[], None]) -> None:
    """Do `work` now, untraced, and again before every replay: it takes a host value to the device."""
    with untraced():
        work()
    if thread.trace is not None:
        thread.trace.pre_replay_hooks.append(work)


@contextmanager
def untraced() -> Iterator[None]:
    """Marks work that a replay must not do again."""
    trace, thread.trace = thread.trace, None
    try:
        yield
    finally:
        thread.trace = trace


@contextmanager
def tracing() -> Iterator[Trace]:
    thread.trace = trace = Trace()
    try:
        yield trace
    finally:
        thread.trace = None


@contextmanager
def side_stream(wanted: bool = True) -> Iterator[None]:
    """Marks launches that what follows does not need soon, so that a graph may run them beside it.

    It is only a hint: whatever touches the same memory stays in order.
    """
    before, thread.on_side_stream = thread.on_side_stream, wanted
    try:
        yield
    finally:
        thread.on_side_stream = before


class Tracked(Generic[T]):
    """A hashable host value that traces depend on."""

    __slots__ = ("_value",)

    def __init__(self, value: T) -> None:
        self._value = value
        if thread.trace is not None:
            thread.trace.locals.add(self)

    def _get(self) -> T:
        trace = thread.trace
        if trace is not None and self not in trace.effects and self not in trace.locals:
            trace.guards.setdefault(self, self._value)
        return self._value

    def _set(self, value: T) -> None:
        self._value = value
        if thread.trace is not None:
            thread.trace.effects[self] = value


class TrackedAttribute(Generic[T]):
    """Declares an instance attribute to be tracked, so that replays notice an assignment."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._slot = f"_tracked_{name}"

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        tracked: Tracked[T] = getattr(instance, self._slot)
        return tracked._get()

    def __set__(self, instance: object, value: T) -> None:
        tracked = vars(instance).get(self._slot)
        if tracked is None:
            setattr(instance, self._slot, Tracked(value))
        else:
            tracked._set(value)


def tracked_attributes(kind: type) -> set[str]:
    """The names of a class's public TrackedAttributes."""
    return {
        name
        for base in kind.__mro__
        for name, value in vars(base).items()
        if isinstance(value, TrackedAttribute) and not name.startswith("_")
    }
