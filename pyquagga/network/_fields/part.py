"""Groups of fields that can be used more than once."""

from __future__ import annotations

from typing import Any

from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Declaration, Deferred, Field, Width
from pyquagga.network._core.node import Scope
from pyquagga.network._core.schema import Schema, Source
from pyquagga.network._fields.states import Final


class Input(Source):
    """In a Part's class body, stands for the field that each use of the Part gives it."""

    def __init__(self) -> None:
        super().__init__()

    def build(self, builder: Builder) -> Value:
        part = builder._node._scope.part
        if part is None or not isinstance(part._field, Part):
            raise ValueError(
                "Input() belongs in a Part; a Network takes Tokens, Label, Vector, Vectors or Array"
            )
        given = part._scope.node(part._field._bindings()[builder._node._local_name], part)
        return builder._alias(given)


class Part(Schema, Field):
    """A class body of fields that is itself a field: ``Encoder(words, width=64)``.

    Its value is that of its field `output`, or else of its last; ``encoder.name`` is any other.

    Args:
        inputs: A field for each of its Inputs, in order.
        tied: Another use of the Part, whose parameters this one uses in place of its own.
        frozen: Whether training leaves its parameters as they are.
        given: Values for its Options and, by name, fields for the remaining Inputs.
    """

    _reserved = ("tied", "frozen")

    def __init__(
        self, /, *inputs: Field, tied: Field | None = None, frozen: bool | Deferred = False, **given: Any
    ) -> None:
        self._require_unchanged()
        names = list(self._fields(Input))
        self._named_inputs = {name: given.pop(name) for name in names[len(inputs) :] if name in given}
        super().__init__(*inputs, *self._named_inputs.values(), tied=tied, frozen=frozen)
        self._given = given

    def _bound(self, member: Declaration) -> Any:
        if isinstance(member, Field):
            return _Member(self, next(name for name, each in self._members.items() if each is member), member)
        if member is self._members.get("width"):  # From outside, that name means the width of any field.
            return Width(self)
        raise AttributeError(f"the options of a {type(self).__name__} are known only inside it")

    def _bindings(self) -> dict[str, Field]:
        names = list(self._fields(Input))
        if len(self._inputs) != len(names):
            raise TypeError(f"{type(self).__name__} takes a field for each of: {', '.join(names)}")
        in_order = self._inputs[: len(names) - len(self._named_inputs)]
        return dict(zip(names, in_order, strict=False)) | self._named_inputs

    def _build_for(self, builder: Builder, role: str) -> Value:
        """In place of `build`, which may be the name of a member."""
        node, fields = builder._node, list(self._fields().values())
        if not fields:
            raise ValueError(f"{type(self).__name__} has no fields")
        if node._inner is None:
            self._bindings()
            given = {name: node._scope.setting(each, builder._width_of) for name, each in self._given.items()}
            node._inner = Scope(node._scope.state, type(self), self._option_values(given), node)
            for member in [node._inner.node(field) for field in fields]:
                builder._graph.value(member)
        output = self._members.get("output")
        node._stands_for = node._inner.node(output if isinstance(output, Field) else fields[-1])
        return builder._graph.value(node._stands_for)


class _Member(Field):
    """A field inside one use of a Part."""

    def __init__(self, part: Field, name: str, member: Field) -> None:
        super().__init__(part)
        self._name, self._member = name, member

    def __getattr__(self, name: str) -> Any:
        """The members of a Part within a Part."""
        inner = None if name.startswith("_") else getattr(self._member, name)
        if isinstance(inner, Final):
            return Final(self)
        if not isinstance(inner, _Member):
            raise AttributeError(name)
        return _Member(self, name, inner._member)

    def build(self, builder: Builder) -> Value:
        part = builder._built_node(self._inputs[0])
        while part._inner is None and part._stands_for is not None:
            part = part._stands_for
        if part._inner is None:
            raise ValueError(f"it uses a member of {part.name}, which is no longer a Part")
        # An override of the Part need not derive from it, so the member is found by name.
        member = part._inner.schema._members.get(self._name)
        if not isinstance(member, Field):
            raise ValueError(f"it uses {part.name}.{self._name}, which {part._inner.schema.__name__} lacks")
        return builder._alias(part._inner.node(member))
