"""What a class body is made of: fields, and the options that size them. All are immutable descriptions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pyquagga._base.fixed_arguments import FixedArguments

if TYPE_CHECKING:
    from pyquagga.network._core.builder import Builder, Value
    from pyquagga.network._core.node import Node
    from pyquagga.network._onnx.builder import OnnxBuilder

REQUIRED: Any = object()
_NO_VALUE = "an Option has no value in a class body; pass it to a field, or choose by subclassing"


class Unsaved:
    """In a loaded network, the value of an option that its folder could not hold."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"the option {self.name} could not be saved; give it to load again"


class FieldError(ValueError):
    """A mistake in a declaration. The message names the field."""


class Declaration(FixedArguments):
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return instance._bound(self) if hasattr(instance, "_bound") else self

    def __set__(self, instance: Any, value: Any) -> None:
        raise AttributeError("fields and options are fixed; give options at instantiation, or subclass")

    def _refusal(self, name: str) -> str:
        return f"a declaration's {name} is fixed; give it as an argument, in a subclass if need be"

    def __repr__(self) -> str:
        return f"{type(self).__name__.strip('_')}(...)"


def _arithmetic(op: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: Derived(op, self, other), lambda self, other: Derived(op, other, self)


class Deferred(Declaration):
    """A setting that is known only once the network is instantiated."""

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)

    __hash__ = Declaration.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Declaration):
            raise TypeError(_NO_VALUE)
        return self is other

    def __bool__(self) -> bool:
        raise TypeError(_NO_VALUE)


class Option(Deferred):
    """A size or setting that is given at instantiation, under its name: ``Tagger(size=64)``.

    It takes ``+``, ``-``, ``*``, ``/`` and ``//``, and may be given to any field, alone or in a tuple.

    Args:
        default: Its value unless one is given. Without a default it is required.
    """

    def __init__(self, default: Any = REQUIRED) -> None:
        self.default = default


class Derived(Deferred):
    def __init__(self, formula: Callable[..., Any], *operands: Any) -> None:
        self.formula, self.operands = formula, operands


class Width(Deferred):
    def __init__(self, field: Field) -> None:
        self.field = field


class _Attribute:
    """A read-only property, except that a subclass may keep an attribute of its own under the same name."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._getter(instance)


class Field(Declaration):
    """A value that a network takes in or computes, for each example or for each step of one.

    For a field of your own, derive from this class and write `build` and, to export it, `to_onnx`::

        class Gate(Field):
            def __init__(self, x, *, tied=None, frozen=False):
                super().__init__(x, tied=tied, frozen=frozen)
                self.x = x

            def build(self, builder):
                x = builder.vectors(self.x)
                gain = builder.parameter("gain", (1, x.width), 1.0)
                return x.with_output(builder.add(ScaleBlock(gain, x.output)).output)

            def to_onnx(self, onnx):
                return onnx.op("Mul", onnx.tensor(self.x), onnx.parameter("gain"))

    All instances of a network share its fields, so a field keeps nothing but its arguments.

    Args:
        inputs: The fields that it computes from.
        tied: A field of the same kind, whose parameters it uses in place of its own.
        frozen: Whether training leaves its parameters as they are.
    """

    _node_class: ClassVar[type[Node] | None] = None  # If its nodes have methods of their own.
    _carries_state = False  # Whether in a stream it goes on from the chunk before.
    _roles_of_the_context: tuple[str, ...] = ()  # Those that depend only on a sequence that it takes whole.
    _has_framewise_probabilities = False  # For a loss: whether a step's depend on no other step.
    _follows_the_stream = False  # Whether it is one vector, which a stream has anew after each chunk.

    def __init__(self, *inputs: Any, tied: Field | None = None, frozen: bool | Deferred = False) -> None:
        self._inputs, self._tied, self._frozen = inputs, tied, frozen

    @_Attribute
    def width(self) -> Any:
        """Its number of columns, or the last size of its shape, for sizing another field."""
        return Width(self)

    @_Attribute
    def mask(self) -> Any:
        """For a sequence: a field of one column, which is 1 on its steps and 0 on the padding."""
        return Mask(self)

    def build(self, builder: Builder) -> Value:
        """Add the field's blocks to a graph with `builder`, and return its Value.

        It is called once for each graph: at instantiation, for training, and for each size of batch.
        """
        raise NotImplementedError(f"{type(self).__name__} must have a method build(builder)")

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        """Add to `onnx` the operators that compute the field outside training, and return their result.

        That is (B, *shape), or (T, B, D) for a sequence. Raise NotImplementedError if there is no such form.
        """
        raise NotImplementedError(type(self).__name__)

    def _build_for(self, builder: Builder, role: str) -> Value:
        """Its value, or whatever else `role` asks for."""
        return self.build(builder)

    def _role_to_onnx(self, onnx: OnnxBuilder, role: str) -> str:
        raise NotImplementedError(type(self).__name__)

    def _initial_to_onnx(self, onnx: OnnxBuilder, state: str, batch: str) -> str:
        """If it carries a `state`, named ``<layer>.<state>``: its first value, for the rows ``[B]``."""
        raise NotImplementedError(type(self).__name__)

    def _fix_names(self) -> None:
        super()._fix_names()
        self._fixed_names = {*self._fixed_names, *{"tied", "frozen", "width", "mask"} - vars(self).keys()}

    def _references(self) -> Iterator[Any]:
        """What it was given in place of a field."""
        yield from self._inputs
        if self._tied is not None:
            yield self._tied


class Mask(Field):
    """What ``field.mask`` gives."""

    def build(self, builder: Builder) -> Value:
        sequence = builder.sequence(self._inputs[0])
        return sequence.with_output(builder._graph.mask_of(sequence, even_if_full=True))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        onnx.tensor(self._inputs[0])  # The file must take an input that has these lengths.
        return onnx._graph.cast(onnx._graph.mask(onnx.value(self._inputs[0])), np.float32)
