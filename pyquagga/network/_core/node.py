"""Fields as they stand in one network: with names, option values and parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pyquagga._compiler.trace import StateSpec
from pyquagga.connector import Connector
from pyquagga.network._core.field import Declaration, Deferred, Derived, Field, Mask, Option, Unsaved, Width
from pyquagga.network._core.schema import Schema

if TYPE_CHECKING:
    from pyquagga.network._core.state import NetworkState


@dataclass(eq=False)
class Scope:
    """The network's class body, or that of a Part at one of its uses."""

    state: NetworkState
    schema: type[Schema]
    options: Mapping[str, Any]
    part: Node | None = None
    nodes: dict[Field, Node] = field(default_factory=dict)

    def bound(self, member: Declaration) -> Any:
        """What reading a member from an instance gives."""
        if isinstance(member, Field):
            return self.node(member)
        value = self.setting(member, lambda field: self.node(field).width)
        if isinstance(value, Unsaved):
            raise AttributeError(repr(value))
        return value

    def setting(self, value: Any, width_of: Callable[[Field], int], within: tuple[str, ...] = ()) -> Any:
        """What `value` comes to. A name means its latest override, except `within` that override."""
        if type(value) in (list, tuple) and any(isinstance(each, Deferred) for each in value):
            return type(value)(self.setting(each, width_of, within) for each in value)
        if not isinstance(value, Deferred):
            return value
        _, name = self.schema._origins.get(value, (None, ""))
        if name in self.options:
            return self.options[name]
        if name and name not in within:
            return self.setting(self.schema._members[name], width_of, (*within, name))
        if isinstance(value, Width):
            return width_of(value.field)
        if isinstance(value, Derived):
            return value.formula(*(self.setting(each, width_of, within) for each in value.operands))
        if isinstance(value, Option) and name:
            return value.default
        raise ValueError(f"its Option must have a name of its own in {self.schema.__name__}")

    def node(self, wanted: Field, user: Node | None = None) -> Node:
        """The node that `user` means by `wanted`.

        As with methods, it is the latest override. But where the user's own class has overridden the name,
        a mention of the older field can only mean that one.
        """
        members, origins = self.schema._members, self.schema._origins
        owner, name = origins.get(wanted, (user._owner if user else self.schema, ""))
        if name and (user is None or getattr(user._owner, name, wanted) is wanted):
            wanted = members[name]
            if not isinstance(wanted, Field):
                raise ValueError(f"it uses {name}, which {self.schema.__name__} has replaced by {wanted!r}")
            owner, name = origins[wanted]
        if isinstance(wanted, Mask) and not name:  # Each mention makes another, also within `build`.
            masks = (
                each for each, node in self.nodes.items() if isinstance(each, Mask) and node._user is user
            )
            wanted = next((each for each in masks if each._inputs[0] is wanted._inputs[0]), wanted)
        if wanted not in self.nodes:
            node_class = wanted._node_class or Node
            if user is None or members.get(name) is wanted:
                self.nodes[wanted] = node_class(wanted, self, owner, name)
            else:
                self.nodes[wanted] = node_class(wanted, self, owner, self._name_for(wanted, name, user), user)
        return self.nodes[wanted]

    def walk(self, user: Node | None = None) -> Iterator[Node]:
        """Every node, each after those that are written inside it, and a Part after its members."""
        for node in [node for node in self.nodes.values() if node._user is user]:
            yield from self.walk(node)
            if node._inner is not None:
                yield from node._inner.walk()
            yield node

    def _name_for(self, field: Field, former_name: str, user: Node) -> str:
        """One that is written inside another goes by that one's name and its own kind."""
        kind = type(field).__name__.strip("_").lower()
        stem = f"{former_name}.inherited" if former_name else f"{user._local_name}.{kind}"
        taken = {node._local_name for node in self.nodes.values()}
        for node in self.nodes.values():
            if isinstance(node._field, Schema):
                taken |= {f"{node._local_name}.{member}" for member in node._field._members}
        names = itertools.chain([stem], (f"{stem}{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in taken)


class Node:
    """A field of one network, as ``network.<field>`` gives it. A Part's members are its attributes."""

    # Known once the first graph has built it.
    _is_built = False
    _width: int
    _shape: tuple[int, ...]
    _is_sequence: bool
    _is_loss: bool
    _timeline: str | None
    _whole_uses: Collection[Node] = ()  # The sequences that it takes whole, beside the steps that it has.
    _is_inner = False  # Whether it works on the inner sequences of a NestedTokens.
    _stream_obstacle = ""  # Why it cannot take a sequence in chunks.
    _gives_final = False  # Whether another field takes its final states.

    def __init__(
        self, field: Field, scope: Scope, owner: type, local_name: str, user: Node | None = None
    ) -> None:
        self._field, self._scope, self._owner, self._local_name = field, scope, owner, local_name
        self._user = user  # If it has no name of its own: the node that it is written inside.
        part = scope.part
        self._name = f"{part.name}.{local_name}" if part else local_name
        self._parameters: dict[str, Connector] = {}
        # The name of the node that owns its parameters: counting only the ties of the Parts around it, and
        # counting its own tie too.
        self._place: str = f"{part._home}.{local_name}" if part else local_name
        self._home: str = self._place
        self._is_frozen: bool = part is not None and part._is_frozen
        self._uses: dict[Node, None] = {}  # The nodes whose values it takes, in order.
        self._states: dict[str, dict[str, StateSpec]] = {}  # If it is recurrent: by layer and direction.
        self._initial_nodes: list[Node] = []  # Those that its initial states come from.
        self._carries_state = field._carries_state  # Its options may decide that.
        self._min_rows = 1  # that its blocks need in a batch
        self._inner: Scope | None = None  # a Part's
        self._stands_for: Node | None = None  # If it only passes on another's value.

    @property
    def name(self) -> str:
        """Its name in the network, such as ``hidden``, ``left.hidden`` or ``loss.dense``."""
        return self._name

    @property
    def width(self) -> int:
        """Its number of columns, or the last size of its shape."""
        return self._width

    @property
    def parameters(self) -> dict[str, Connector]:
        """Its parameters by their names within the field, such as ``W``."""
        return self._parameters

    @property
    def _source(self) -> Node:
        """The node that computes its value."""
        return self if self._stands_for is None else self._stands_for._source

    def __getattr__(self, name: str) -> Any:
        """The members of a Part, and the methods of the node that this one stands for."""
        if name.startswith("_"):
            raise AttributeError(name)
        if self._inner is not None and isinstance(self._inner.schema._members.get(name), Declaration):
            return self._inner.bound(self._inner.schema._members[name])
        if self._stands_for is not None and hasattr(self._stands_for, name):
            return getattr(self._stands_for, name)
        raise AttributeError(f"the field {self.name} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(
                f"the field {self.name} is fixed, so its {name} cannot be assigned; override the field in a "
                "subclass, or give it an Option, and move the weights with load_state_dict"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self._field).__name__.strip('_')} {self.name}>"
