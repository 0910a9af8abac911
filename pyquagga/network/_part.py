"""Groups of fields that can be used more than once."""

from __future__ import annotations

from typing import Any

from pyquagga.network._builder import Builder, Value
from pyquagga.network._field import Declaration, Deferred, Field
from pyquagga.network._node import Node, Scope
from pyquagga.network._schema import Schema, Source


class Input(Source):
    """In a Part, stands for the field that each use gives it."""

    def __init__(self) -> None:
        super().__init__()

    def _build(self, builder: Builder) -> Value:
        part = builder.node.scope.part
        if part is None or not isinstance(part.field, Part):
            raise ValueError("Input() belongs in a Part; a Network takes Tokens, Label, Vector or Vectors")
        return Builder(builder.graph, part).value(part.field._bindings()[builder.node.local_name])


class Part(Schema, Field):
    """A class body of fields that is itself a field: ``Encoder(words, width=64)``.

    Each use gives fields for its Inputs, in order or by name, and values for its Options. It has
    parameters of its own, unless `tied` to another use. Its value is that of its field `output`, or else
    of its last; ``encoder.name`` is any other.
    """

    _reserved = ("tied", "frozen")

    def __init__(
        self, *inputs: Field, tied: Field | None = None, frozen: bool | Deferred = False, **given: Any
    ) -> None:
        names = list(self._fields(Input))
        self._named_inputs = {name: given.pop(name) for name in names[len(inputs) :] if name in given}
        super().__init__(*inputs, *self._named_inputs.values(), tied=tied, frozen=frozen)
        self._given = given

    def _bound(self, member: Declaration) -> Any:
        if isinstance(member, Field):
            return _Member(self, member)
        raise AttributeError(f"the options of a {type(self).__name__} are known only inside it")

    def _bindings(self) -> dict[str, Field]:
        names = list(self._fields(Input))
        if len(self._inputs) != len(names):
            raise TypeError(f"{type(self).__name__} takes a field for each of: {', '.join(names)}")
        in_order = self._inputs[: len(names) - len(self._named_inputs)]
        return dict(zip(names, in_order, strict=False)) | self._named_inputs

    def _build(self, builder: Builder) -> Value:
        node, fields = builder.node, self._fields()
        if node.inner is None:
            self._bindings()
            options = self._option_values({name: builder.setting(each) for name, each in self._given.items()})
            node.inner = Scope(node.scope.network, type(self), options, node)
            for field in fields.values():
                builder.graph.value(node.inner.node(field))
        if not fields:
            raise ValueError(f"{type(self).__name__} has no fields")
        output = self._members.get("output")
        return builder.graph.value(
            node.inner.node(output if isinstance(output, Field) else [*fields.values()][-1])
        )


class _Member(Field):
    """A field inside one use of a Part."""

    def __init__(self, part: Field, member: Field) -> None:
        super().__init__(part)
        self._member = member

    def _target(self, builder: Builder) -> Node:
        inner = builder.learn_about(self._inputs[0]).inner
        assert inner is not None
        return inner.node(self._member)

    def _build(self, builder: Builder) -> Value:
        target = self._target(builder)
        builder.node.home = target.home  # for whatever is tied to it
        return builder.graph.value(target)
