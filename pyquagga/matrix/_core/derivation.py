"""Noticing when a block reads what an array function computed once from something that changes.

``pq.exp(x)`` runs when it is called. Its result remembers its sources, and once a block has registered to
read it, a write to any of them makes that read an error. Writing the result itself ends this, since whoever
does so is keeping it up to date.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pyquagga._base import tracing

if TYPE_CHECKING:
    from pyquagga.matrix._core.storage import Storage

P = ParamSpec("P")
R = TypeVar("R")

_MAX_SOURCES = 16  # Bounds the cost of a long chain, such as a running total over many matrices.


@contextmanager
def wiring() -> Iterator[None]:
    """Marks the body of a CompositeBlock or a field, which describes a pass and does not run one.

    There, what any Matrix method computes counts as the result of an array function.
    """
    before, tracing.thread.accesses = tracing.thread.accesses, _Accesses()
    try:
        yield
    finally:
        tracing.thread.accesses = before


def is_wiring() -> bool:
    return tracing.thread.accesses is not None


def forget_accesses() -> None:
    """After a transfer, which has read or written a storage without a launch."""
    if is_wiring():
        tracing.thread.accesses = _Accesses()


class _Accesses:
    """The storages that the next primitive reads and writes."""

    def __init__(self) -> None:
        self.reads: list[Storage] = []
        self.writes: list[Storage] = []

    def note_read(self, storage: Storage) -> None:
        self.reads += _with_sources([storage])

    def note_launch(self) -> None:
        for storage in self.writes:
            if self.reads and not storage.makers:  # A block computes its own results again at every pass.
                storage.derive_from(Derivation(self.reads, storage))
        self.reads, self.writes = [], []


class Derivation:
    """Which storages an array function's result came from, directly or through other such results."""

    def __init__(self, sources: Iterable[Storage], result: Storage) -> None:
        self.was_wiring, self.is_outdated = is_wiring(), False
        others = [each for each in dict.fromkeys(sources) if each is not result]
        self._sources = [weakref.ref(each) for each in others[:_MAX_SOURCES]]

    @property
    def sources(self) -> list[Storage]:
        return [storage for each in self._sources if (storage := each()) is not None]


def outdated_input() -> ValueError:
    return ValueError(
        "a block's input was computed by an array function, such as pq.exp(x), x[:] * 2 or x.sum(), from "
        "something that changes. Those run only once and pass no gradient, so use blocks in their place. "
        "To keep the values of one moment, copy() the result, outside any CompositeBlock or field"
    )


def array_function(function: Callable[P, R]) -> Callable[P, R]:
    """Makes the matrices that `function` returns remember those that it was given."""

    @functools.wraps(function)
    def compute_and_remember(*args: P.args, **kwargs: P.kwargs) -> R:
        operands = _storages([*args, *kwargs.values()])
        sources = _with_sources(operands)
        own = [each for each in operands if each.derivation is None]
        results = function(*args, **kwargs)
        for result in _storages(results if isinstance(results, tuple) else [results]):
            # Outside wiring, whoever writes into a matrix of their own means to do so again.
            if result not in own or is_wiring():
                result.derive_from(Derivation(sources, result))
        return results

    return compute_and_remember


def _storages(values: Iterable[Any]) -> list[Storage]:
    return [each._matrix._storage for each in values if hasattr(each, "_matrix")]


def _with_sources(storages: list[Storage]) -> list[Storage]:
    derivations = [each.derivation for each in storages if each.derivation is not None]
    return storages + [source for derivation in derivations for source in derivation.sources]
