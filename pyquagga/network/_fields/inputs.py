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
    _is_nested: ClassVar[bool] = False

    def __init__(self, *shape: int | Deferred, classes: int | Deferred | None = None) -> None:
        super().__init__()
        self._shape, self._classes = shape, classes

    def build(self, builder: Builder) -> Value:
        if builder._node._scope.part is not None:
            raise ValueError("a Part gets its values through Input(), and data belongs to the Network")
        shape = builder._shape(self._shape)
        classes = None if self._classes is None else builder.size("the number of ids", self._classes)
        form = Form(shape, classes, self._is_sequence, self._is_nested)
        return builder._graph.input(builder._node.name, form)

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


class NestedTokens(DataField):
    """An input with a sequence of sequences of ids for each example, such as the letters of its words.

    Fields on it work along each inner sequence. One that makes a vector of that, as Pool and ``final`` do,
    gives a sequence with a step for each.

    Args:
        vocabulary: How many ids there are. Each lies in 0..vocabulary - 1.
        max_length: The most ids that an inner sequence may have. Memory grows with it, and time does not.
    """

    _is_sequence = _is_nested = True

    def __init__(self, vocabulary: int | Deferred, *, max_length: int | Deferred = 32) -> None:
        super().__init__(max_length, classes=vocabulary)

    def build(self, builder: Builder) -> Value:
        builder.size("max_length", self._shape[0])
        return super().build(builder)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return onnx._graph.nested_input(onnx._node)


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
