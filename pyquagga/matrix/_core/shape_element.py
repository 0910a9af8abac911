"""Sizes that can change after a graph is built."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import operator
import weakref
from collections.abc import Callable
from typing import Any, SupportsIndex

from pyquagga._base import tracing


def _arithmetic(op: Callable[[Any, Any], Any], integer_op: Callable[[int, int], int] | None = None) -> Any:
    """The methods for ``self op other`` and ``other op self``: live for integers, plain for floats."""

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, SupportsIndex) and isinstance(right, SupportsIndex):
            return derive(integer_op or op, left, right)
        if all(isinstance(side, (numbers.Real, ShapeElement)) for side in (left, right)):
            return op(float(left), float(right))
        return NotImplemented

    return apply, lambda self, other: apply(other, self)


def _comparison(op: Callable[[Any, Any], bool]) -> Any:
    def compare(self: ShapeElement, other: object) -> Any:
        if isinstance(other, ShapeElement):
            return op(self.value, other.value)
        return op(self.value, other) if isinstance(other, numbers.Real) else NotImplemented

    return compare


class ShapeElement(tracing.Tracked[int]):
    """A size that can change, starting from the integer `value`.

    ``s[:] = n`` sets it, and ``s[:] = other`` makes it follow another element. Arithmetic with integers and
    other elements gives elements that stay current. Once memory has been sized by an element, it refuses
    values outside 0..capacity.
    """

    def __init__(self, value: SupportsIndex) -> None:
        super().__init__(operator.index(value))
        self._peak = self._value
        self._limit: int | None = None
        self._formula: Callable[..., int] = int
        # Operands are held strongly and dependents weakly: `(n - 1) * 2` keeps `n - 1` alive.
        self._operands: tuple[ShapeElement, ...] = ()
        self._dependents: weakref.WeakValueDictionary[int, ShapeElement] = weakref.WeakValueDictionary()
        self._update_order: list[weakref.ref[ShapeElement]] | None = None  # of all that derive from it
        self._is_in_an_order = False  # its own, or that of an element which it derives from
        self._handlers: list[Callable[[], object]] = []

    @property
    def value(self) -> int:
        """The current size, as a plain integer."""
        return self._get()

    @value.setter
    def value(self, value: SupportsIndex) -> None:
        self[:] = value

    @property
    def capacity(self) -> int:
        """The largest value that memory sized by this element has room for."""
        if self._limit is not None:
            return self._limit
        largest = self._peak
        if self._operands:
            # Sums, products, quotients and slices are largest where each operand is at an end.
            for corner in itertools.product(*({0, 1, each.capacity} for each in self._operands)):
                with contextlib.suppress(ArithmeticError):
                    largest = max(largest, self._formula(*corner))
        return largest

    def add_modification_handler(self, handler: Callable[[], object]) -> None:
        """Call ``handler()`` after every change of value."""
        self._handlers.append(handler)

    def operation(self, other: SupportsIndex, op: Callable[[int, int], int]) -> ShapeElement:
        """An element that stays equal to ``op(self, other)``."""
        return derive(op, self, other)

    def __setitem__(self, key: slice, value: SupportsIndex) -> None:
        if key != slice(None):
            raise IndexError("a ShapeElement is set with s[:] = value")
        self._move_to(operator.index(value))
        if isinstance(value, ShapeElement) and not value._depends_on(self):
            self._attach(int, (value,))

    def _reserve(self, room: int | None = None) -> int:
        """Promise never to exceed `room`, by default the capacity, and return it."""
        room = self.capacity if room is None else room
        if not 0 <= self._value <= room:
            raise _outside(self._value, room)
        self._limit = room if self._limit is None else min(self._limit, room)
        return room

    def _depends_on(self, other: ShapeElement) -> bool:
        return self is other or any(operand._depends_on(other) for operand in self._operands)

    def _attach(self, formula: Callable[..., int], operands: tuple[ShapeElement, ...]) -> None:
        for operand in self._operands:
            operand._dependents.pop(id(self), None)
            operand._forget_update_order()
        self._formula, self._operands = formula, operands
        for operand in operands:
            operand._dependents[id(self)] = self
            operand._forget_update_order()

    def _forget_update_order(self) -> None:
        if self._is_in_an_order:
            self._update_order, self._is_in_an_order = None, False
            for operand in self._operands:
                operand._forget_update_order()

    def _move_to(self, value: int) -> None:
        """Change this element and all that derive from it, or, if one has no room, none of them."""
        if value == self._get():
            return
        tracing.forbid_replay()
        before: dict[ShapeElement, int] = {}
        try:
            self._spread(value, before)
            for element in before:
                if element._limit is not None and not 0 <= element._value <= element._limit:
                    raise _outside(element._value, element._limit)
        except BaseException:
            for element, old in before.items():
                element._value = old
            raise
        for element in before:
            element._peak = max(element._peak, element._value)
            for handler in element._handlers:
                handler()

    def _spread(self, value: int, before: dict[ShapeElement, int]) -> None:
        """Operands go first, so that no formula sees a mixture of old and new values."""
        before[self], self._value = self._value, value
        if self._update_order is None:
            self._update_order = [weakref.ref(each) for each in reversed(self._downstream({}))][1:]
        for reference in self._update_order:
            element = reference()
            if element is not None and not before.keys().isdisjoint(element._operands):
                new = element._formula(*[operand._value for operand in element._operands])
                if new != element._value:
                    before[element], element._value = element._value, new

    def _downstream(self, found: dict[ShapeElement, None]) -> dict[ShapeElement, None]:
        """Add this element to `found`, after all that derive from it."""
        for dependent in list(self._dependents.values()):
            if dependent not in found:
                dependent._downstream(found)
        found[self], self._is_in_an_order = None, True
        return found

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, operator.floordiv)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = object.__hash__
    __array_priority__ = 100  # So that `np.int64(2) * s` is live as well.

    def __index__(self) -> int:
        return self._get()

    def __float__(self) -> float:
        return float(self._get())

    def __bool__(self) -> bool:
        return bool(self._get())

    def __str__(self) -> str:
        return str(self._get())

    def __format__(self, specification: str) -> str:
        return format(self._get(), specification)

    def __repr__(self) -> str:
        return f"ShapeElement({self._value})"


class _One(ShapeElement):
    """The length of an axis that an integer index kept or ``None`` added."""

    def __setitem__(self, key: slice, value: SupportsIndex) -> None:
        if operator.index(value) != 1:
            raise ValueError(f"this axis of a view always has length 1, so it cannot be set to {value}")


ONE = _One(1)


def _outside(value: int, capacity: int) -> ValueError:
    return ValueError(f"a size of {value} is outside 0..{capacity}, the capacity that was allocated for it")


def as_element(size: SupportsIndex) -> ShapeElement:
    return size if isinstance(size, ShapeElement) else ShapeElement(size)


def derive(formula: Callable[..., int], *operands: SupportsIndex) -> ShapeElement:
    """An element that stays equal to ``formula(*operands)``."""
    live = [i for i, each in enumerate(operands) if isinstance(each, ShapeElement) and each is not ONE]
    values = [operator.index(each) for each in operands]

    def of_live_values(*current: int) -> int:
        arguments = values.copy()
        for position, value in zip(live, current, strict=True):
            arguments[position] = value
        return formula(*arguments)

    element = ShapeElement(formula(*values))
    live_operands = tuple(as_element(operands[position]) for position in live)
    element._attach(formula if len(live) == len(operands) else of_live_values, live_operands)
    return element
