"""Noticing when a block reads what an array function computed once from something that changes.

``pq.exp(x)`` runs when it is called. Its result remembers its sources, and once a block has registered to
read it, a write to any of them makes that read an error. Writing the result itself ends this, since whoever
does so is keeping it up to date.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from pyquagga.matrix._core.storage import Storage

P = ParamSpec("P")
R = TypeVar("R")

_MAX_SOURCES = 16  # Bounds the cost of a long chain, such as a running total over many matrices.


class _ThreadState(threading.local):
    is_wiring = False


_thread = _ThreadState()


@contextmanager
def wiring() -> Iterator[None]:
    """Marks the body of a CompositeBlock or a field, which describes a pass and does not run one."""
    before, _thread.is_wiring = _thread.is_wiring, True
    try:
        yield
    finally:
        _thread.is_wiring = before


def is_wiring() -> bool:
    return _thread.is_wiring


class Derivation:
    """Which storages an array function's result came from, directly or through other such results."""

    def __init__(self, sources: Iterable[Storage]) -> None:
        self.was_wiring, self.is_outdated = is_wiring(), False
        self._sources = [weakref.ref(each) for each in sources]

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
        derived = {each: each.derivation.sources for each in operands if each.derivation is not None}
        sources = dict.fromkeys(itertools.chain(operands, *derived.values()))
        results = function(*args, **kwargs)
        for result in _storages(results if isinstance(results, tuple) else [results]):
            # Outside wiring, whoever writes into a matrix of their own means to do so again.
            if result not in operands or result in derived or is_wiring():
                others = [each for each in sources if each is not result]
                result.derivation = Derivation(others[:_MAX_SOURCES])
        return results

    return compute_and_remember


def _storages(values: Iterable[Any]) -> list[Storage]:
    return [each._matrix._storage for each in values if hasattr(each, "_matrix")]
