"""Fields as they stand in one network: with names, option values and parameters."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pyquagga.connector import Connector
from pyquagga.network._field import Declaration, Field, Option
from pyquagga.network._schema import Schema

if TYPE_CHECKING:
    from pyquagga.network._network import Network


@dataclass(eq=False)
class Scope:
    """The network's class body, or that of a Part at one of its uses."""

    network: Network
    schema: type[Schema]
    options: Mapping[str, Any]
    part: Node | None = None
    nodes: dict[Field, Node] = field(default_factory=dict)

    def option(self, option: Option) -> Any:
        if option not in self.schema._origins:
            raise ValueError(f"its Option must have a name of its own in {self.schema.__name__}")
        return self.options[self.schema._origins[option][1]]

    def bound(self, member: Declaration) -> Any:
        """What reading a member from an instance gives."""
        if isinstance(member, Field):
            return self.node(member)
        return self.option(member) if isinstance(member, Option) else member

    def node(self, wanted: Field, user: Node | None = None) -> Node:
        """The node that `user` means by `wanted`.

        As with methods, it is the latest override. But where the user's own class has overridden the name,
        a mention of the older field can only mean that one.
        """
        owner, name = self.schema._origins.get(wanted, (user.owner if user else self.schema, ""))
        if name and (user is None or user.owner._members.get(name) is wanted):
            wanted = self.schema._members[name]
            if not isinstance(wanted, Field):
                raise ValueError(f"it uses {name}, which {self.schema.__name__} has replaced by {wanted!r}")
            owner, name = self.schema._origins[wanted]
        if wanted not in self.nodes:
            if not name:  # One that is written inside another goes by that one's name and its own kind.
                name = f"{user.local_name if user else ''}.{type(wanted).__name__.strip('_').lower()}"
            elif self.schema._members[name] is not wanted:
                name += ".inherited"
            taken = {node.local_name for node in self.nodes.values()}
            name = next(
                each for n in range(len(taken) + 1) if (each := f"{name}{n + 1 if n else ''}") not in taken
            )
            self.nodes[wanted] = Node(wanted, self, owner, name)
        return self.nodes[wanted]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield from [node] if node.inner is None else [*node.inner.walk(), node]


class Node:
    """A field of one network. It has a `name`, a `width` and its `parameters` by their short names."""

    width: int
    is_sequence: bool

    def __init__(self, field: Field, scope: Scope, owner: type[Schema], local_name: str) -> None:
        self.field, self.scope, self.owner, self.local_name = field, scope, owner, local_name
        part = scope.part
        self.name: str = f"{part.name}.{local_name}" if part else local_name
        # Whose parameters it uses: by the ties of the Parts around it, and by its own too.
        self.place: str = f"{part.home}.{local_name}" if part else local_name
        self.home = self.place
        self.is_frozen: bool = part is not None and part.is_frozen
        self.parameters: dict[str, Connector] = {}
        self.inner: Scope | None = None

    def __getattr__(self, name: str) -> Any:
        """The members of a Part, and what a kind of field offers besides."""
        inner, offer = vars(self).get("inner"), getattr(vars(self).get("field"), f"_offer_{name}", None)
        if inner is not None and isinstance(inner.schema._members.get(name), Declaration):
            return inner.bound(inner.schema._members[name])
        if offer is None:
            raise AttributeError(f"the field {vars(self).get('name')} has no attribute {name!r}")
        return functools.update_wrapper(functools.partial(offer, self), offer)

    def __repr__(self) -> str:
        return f"<{type(self.field).__name__} {self.name}>"
