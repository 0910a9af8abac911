"""The fields that a network is fed."""

from __future__ import annotations

from typing import ClassVar

from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Form
from pyquagga.network._core.field import Deferred
from pyquagga.network._core.schema import Source


class Data(Source):
    _is_sequence: ClassVar[bool]

    def __init__(self, *shape: int | Deferred, classes: int | Deferred | None = None) -> None:
        super().__init__()
        self._shape, self._classes = shape, classes

    def _build(self, builder: Builder) -> Value:
        if builder.node._scope.part is not None:
            raise ValueError("a Part gets its values through Input(), and data belongs to the Network")
        shape = builder.shape(self._shape)
        classes = None if self._classes is None else builder.size("the number of ids", self._classes)
        return builder.graph.input(builder.node.name, Form(shape, classes, self._is_sequence))


class Tokens(Data):
    """A sequence of ids below `vocabulary` for each example. With a `width`, each step has that many."""

    _is_sequence = True

    def __init__(self, vocabulary: int | Deferred, *, width: int | Deferred = 1) -> None:
        super().__init__(width, classes=vocabulary)


class Label(Data):
    """One id below `classes` for each example."""

    _is_sequence = False

    def __init__(self, classes: int | Deferred) -> None:
        super().__init__(1, classes=classes)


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


class Array(Data):
    """An array of one `shape` for each example, such as an image of (channels, height, width)."""

    _is_sequence = False

    def __init__(self, *shape: int | Deferred) -> None:
        super().__init__(*shape)
