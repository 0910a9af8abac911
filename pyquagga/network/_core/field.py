"""What a class body is made of: fields, and the options that size them. All are immutable descriptions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyquagga.network._core.builder import Builder, Value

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


class Declaration:
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return instance._bound(self) if hasattr(instance, "_bound") else self

    def __set__(self, instance: Any, value: Any) -> None:
        raise AttributeError("fields and options are fixed; give options at instantiation, or subclass")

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
    """A size or setting that is given at instantiation, under its name. Without a default it is required."""

    def __init__(self, default: Any = REQUIRED) -> None:
        self.default = default


class Derived(Deferred):
    def __init__(self, formula: Callable[..., Any], *operands: Any) -> None:
        self.formula, self.operands = formula, operands


class Width(Deferred):
    def __init__(self, field: Field) -> None:
        self.field = field


class Field(Declaration):
    """A value that a network takes in or computes, for each example or for each step of one."""

    def __init__(self, *inputs: Any, tied: Field | None = None, frozen: bool | Deferred = False) -> None:
        self._inputs, self._tied, self._frozen = inputs, tied, frozen

    @property
    def width(self) -> Any:
        """Its number of columns, or the last size of its shape, for sizing another field."""
        return Width(self)

    @property
    def mask(self) -> Any:
        """For a sequence: a field of one column, which is 1 on its steps and 0 on the padding."""
        return Mask(self)

    def _build(self, builder: Builder) -> Value:
        """Add its blocks to a graph. This runs once for each, and the first is made at instantiation."""
        raise NotImplementedError

    def _references(self) -> Iterator[Any]:
        """What it was given in place of a field."""
        yield from self._inputs
        if self._tied is not None:
            yield self._tied


class Mask(Field):
    def _build(self, builder: Builder) -> Value:
        steps = builder.sequence(self._inputs[0])
        return steps.holding(builder.graph.mask_of(steps, even_if_full=True))
