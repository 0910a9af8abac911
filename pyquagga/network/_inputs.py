"""The fields that a network is fed."""

from __future__ import annotations

from typing import ClassVar

from pyquagga.network._builder import Builder, Value
from pyquagga.network._field import Deferred
from pyquagga.network._schema import Source


class Data(Source):
    _is_sequence: ClassVar[bool]

    def __init__(self, width: int | Deferred, classes: int | Deferred | None = None) -> None:
        super().__init__()
        self._width, self._classes = width, classes

    def _build(self, builder: Builder) -> Value:
        if builder.node._scope.part is not None:
            raise ValueError("a Part gets its values through Input(), and data belongs to the Network")
        width = builder.size("width", self._width)
        classes = None if self._classes is None else builder.size("the number of ids", self._classes)
        return builder.graph.input(builder.node.name, width, classes, self._is_sequence)


class Tokens(Data):
    """A sequence of ids below `vocabulary` for each example. With a `width`, each step has that many."""

    _is_sequence = True

    def __init__(self, vocabulary: int | Deferred, *, width: int | Deferred = 1) -> None:
        super().__init__(width, vocabulary)


class Label(Data):
    """One id below `classes` for each example."""

    _is_sequence = False

    def __init__(self, classes: int | Deferred) -> None:
        super().__init__(1, classes)


class Vector(Data):
    """`width` numbers for each example."""

    _is_sequence = False

    def __init__(self, width: int | Deferred) -> None:
        super().__init__(width)


class Vectors(Data):
    """A sequence for each example, with `width` numbers at each step."""

    _is_sequence = True

    def __init__(self, width: int | Deferred) -> None:
        super().__init__(width)
