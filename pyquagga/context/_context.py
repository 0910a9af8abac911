"""What the two kinds of Context share, and the choice between them."""

from __future__ import annotations

import operator
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, SupportsIndex

from pyquagga._base import settings, tracing
from pyquagga.cuda import _devices


class Stream(Protocol):
    """An ordered queue of primitives. Each takes the stream as its first argument."""

    thread: int  # The one that is told of the errors that the device reports late.

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any: ...
    def follow(self, other: Any) -> None: ...
    def scratch(self, slot: str, nbytes: int) -> Any: ...


class ContextSet:
    """The default contexts, and the streams that other contexts share. One thread at a time has them."""

    def __init__(self) -> None:
        self.defaults: dict[tuple[str, int], Context] = {}  # by processor type and device
        self.shared_streams: defaultdict[int, deque[Any]] = defaultdict(deque)  # by device


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts = ContextSet()


_thread = _ThreadState()


def current_contexts() -> ContextSet:
    return _thread.contexts


def swap_contexts(contexts: ContextSet) -> ContextSet:
    """Give the calling thread `contexts`, which no other may be using, and return those that it had."""
    before, _thread.contexts = _thread.contexts, contexts
    for context in contexts.defaults.values():
        context._stream.thread = threading.get_ident()
    return before


def choose_processor_type() -> str:
    problem = _devices.problem()
    if problem is None:
        return "gpu"
    if _devices.gpu_present():
        warnings.warn(f"pyquagga is using the CPU: {problem}", RuntimeWarning, stacklevel=3)
    return "cpu"


class Context:
    """A queue of work on the device `device_id`, or on the current one if that is None.

    Operations on the same memory are ordered across contexts without any help, so `wait` and `block` matter
    only around raw CUDA calls and callbacks.
    """

    _processor_type: ClassVar[str]
    _kinds: ClassVar[dict[str, type[Context]]] = {}

    def __new__(cls, device_id: SupportsIndex | None = None) -> Context:
        return object.__new__(cls._kind())

    def __init__(self, device_id: SupportsIndex | None = None) -> None:
        self.device_id = self._resolve_device(device_id)
        self._stream = self._open_stream(shared=True)

    def __init_subclass__(cls) -> None:
        cls._kinds.setdefault(cls._processor_type, cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.device_id})"

    @classmethod
    def default(cls, device_id: SupportsIndex | None = None) -> Context:
        """The context that built-in blocks share on `device_id` (None: the current device) in this thread."""
        kind = cls._kind()
        return kind._default(kind._resolve_device(device_id))

    def synchronize(self) -> None:
        """Return once the queued work and callbacks have run."""

    def wait(self, *contexts: Context) -> None:
        """Make later work here follow the work now queued on `contexts`."""
        for context in contexts:
            if context._processor_type == self._processor_type:
                self._stream.follow(context._stream)
            else:
                context.synchronize()

    def block(self, *contexts: Context) -> None:
        """Make later work on `contexts` follow the work now queued here."""
        for context in contexts:
            context.wait(self)

    def add_callback(self, callback: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Call ``callback(*args, **kwargs)`` on this thread, after the work now queued."""
        tracing.forbid_replay()
        callback(*args, **kwargs)

    @classmethod
    def _kind(cls) -> type[Context]:
        return cls._kinds[settings.processor_type()] if cls is Context else cls

    @classmethod
    def _default(cls, device_id: int) -> Context:
        key = (cls._processor_type, device_id)
        context = _thread.contexts.defaults.get(key)
        if context is None:
            context = object.__new__(cls._kinds[cls._processor_type])
            context.device_id = device_id
            context._stream = context._open_stream(shared=False)
            _thread.contexts.defaults[key] = context
        return context

    @classmethod
    def _resolve_device(cls, device_id: SupportsIndex | None) -> int:
        resolved = 0 if device_id is None else operator.index(device_id)
        if resolved < 0:
            raise ValueError(f"a device id cannot be negative, but {resolved} was given")
        return resolved

    def _open_stream(self, *, shared: bool) -> Stream:
        """A stream for this context; a `shared` one may also serve other contexts of the thread."""
        raise NotImplementedError

    def _launch(self, primitive: Callable[..., None], *arguments: Any) -> None:
        trace = tracing.thread.trace
        if trace is not None:
            trace.calls.append(tracing.Call(primitive, arguments, tracing.thread.on_side_stream))
            trace.contexts.add(self)
        if tracing.thread.accesses is not None:
            tracing.thread.accesses.note_launch()
        self._stream.run(primitive, arguments)
