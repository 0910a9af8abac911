"""The fields that a network is fed."""

from __future__ import annotations

from typing import ClassVar

from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Form
from pyquagga.network._core.field import Deferred
from pyquagga.network._core.schema import Source
from pyquagga.network._onnx.builder import OnnxBuilder


class DataField(Source):
    """A field whose values are in the data."""

    _is_sequence: ClassVar[bool]

    def __init__(self, *shape: int | Deferred, classes: int | Deferred | None = None) -> None:
        super().__init__()
        self._shape, self._classes = shape, classes

    def build(self, builder: Builder) -> Value:
        if builder._node._scope.part is not None:
            raise ValueError("a Part gets its values through Input(), and data belongs to the Network")
        shape = builder._shape(self._shape)
        classes = None if self._classes is None else builder.size("the number of ids", self._classes)
        return builder._graph.input(builder._node.name, Form(shape, classes, self._is_sequence))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return onnx._graph.input(onnx._node)


class Tokens(DataField):
    """An input with a sequence of ids for each example: (length,), or (length, width) if `width` is above 1.

    Args:
        vocabulary: How many ids there are. Each lies in 0..vocabulary - 1.
        width: How many ids each step has.
    """

    _is_sequence = True

    def __init__(self, vocabulary: int | Deferred, *, width: int | Deferred = 1) -> None:
        super().__init__(width, classes=vocabulary)


class Label(DataField):
    """An input with one id in 0..`classes` - 1 for each example."""

    _is_sequence = False

    def __init__(self, classes: int | Deferred) -> None:
        super().__init__(1, classes=classes)


class Vector(DataField):
    """An input with `width` numbers for each example."""

    _is_sequence = False

    def __init__(self, width: int | Deferred) -> None:
        super().__init__(width)


class Vectors(DataField):
    """An input with a sequence of vectors for each example: (length, `width`), of any length."""

    _is_sequence = True

    def __init__(self, width: int | Deferred) -> None:
        super().__init__(width)


class Array(DataField):
    """An input with an array of one `shape` for each example, such as an image: ``Array(3, 32, 32)``."""

    _is_sequence = False

    def __init__(self, *shape: int | Deferred) -> None:
        super().__init__(*shape)
