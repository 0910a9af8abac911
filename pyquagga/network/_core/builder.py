"""What a field sees while it adds its blocks to a graph."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pyquagga._base import dtypes
from pyquagga.connector import Connector
from pyquagga.network._core.field import Field, Unsaved
from pyquagga.network._core.node import Node
from pyquagga.utils import NoGradientWrapper

if TYPE_CHECKING:
    from pyquagga.network._core.graph import Graph

T = TypeVar("T")
Init = ArrayLike | Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]


@dataclass(frozen=True)
class Value:
    """(B, *shape), or for a sequence (T, B, D). A loss has its block instead of a Connector."""

    output: Any
    timeline: str | None = None  # for a sequence: an input that has its lengths
    classes: int | None = None  # for ids: how many there are

    @property
    def width(self) -> int:
        return int(self.output.shape[-1]) if isinstance(self.output, Connector) else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example, or of one step of it."""
        leading = 1 if self.timeline is None else 2
        return tuple(self.output.shape[leading:]) if isinstance(self.output, Connector) else (1,)

    @property
    def is_one_id(self) -> bool:
        """Users give and get such a value without its last axis."""
        return self.classes is not None and self.width == 1

    def holding(self, output: Any) -> Value:
        """Another value for the same examples and steps."""
        return Value(output, self.timeline)


class Builder:
    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node
        self.device_id = graph.context.device_id

    def add(self, block: T) -> T:
        self.graph.blocks.append(block)
        return block

    def node_of(self, field: Field) -> Node:
        return self.node._scope.node(field, self.node)

    def value(self, field: Field) -> Value:
        return self.graph.value(self.node_of(field))

    def stand_for(self, node: Node) -> Value:
        """Be another name for `node`, also to whatever is tied to this one."""
        value = self.graph.value(node)
        self.node._stands_for, self.node._home = node, node._home
        return value

    def floats(self, field: Field) -> Value:
        value = self.arrays(field)
        if len(value.shape) != 1:
            raise ValueError(
                f"it needs vectors, but {self.node_of(field).name} has the shape {value.shape}; "
                "put a Flatten between"
            )
        return value

    def arrays(self, field: Field) -> Value:
        """Floats of any shape."""
        value = self.value(field)
        if getattr(value.output, "dtype", None) not in dtypes.FLOATS:
            remedy = "a loss" if not isinstance(value.output, Connector) else "ids; put an Embedding between"
            raise ValueError(f"it needs vectors, but {self.node_of(field).name} is {remedy}")
        return value

    def ids(self, field: Field) -> Value:
        value = self.value(field)
        if value.classes is None:
            raise ValueError(f"it needs Tokens or a Label, which {self.node_of(field).name} is not")
        return value

    def sequence(self, field: Field) -> Value:
        value = self.value(field)
        if value.timeline is None:
            raise ValueError(f"it needs a sequence, but {self.node_of(field).name} has no steps")
        return value

    def align(self, *fields: Field) -> None:
        """Require these to have the same steps, or all to have none."""
        timelines = {self.node_of(field).name: self.value(field).timeline for field in fields}
        with_steps = {name: timeline for name, timeline in timelines.items() if timeline is not None}
        if with_steps and (without := timelines.keys() - with_steps):
            raise ValueError(
                f"{next(iter(with_steps))} is a sequence, but {min(without)} has one value for each example; "
                "a Pool makes one of a sequence"
            )
        self.graph.network._inputs.align(with_steps.values())

    def width_of(self, field: Field) -> int:
        return self.learn_about(field).width

    def learn_about(self, field: Field) -> Node:
        """Its node, with its width and parameters, without making this graph compute it."""
        node = self.node_of(field)
        if "width" not in vars(node):
            self.graph.value(node)
        return node

    def setting(self, value: Any) -> Any:
        setting = self.node._scope.setting(value, self.width_of)
        if isinstance(setting, Unsaved):
            raise ValueError(repr(setting))
        return setting

    def size(self, name: str, value: Any) -> int:
        return require_count(name, self.setting(value))

    def shape(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        if not sizes:
            raise ValueError("it needs a shape of one size or more")
        return tuple(self.size("each size" if sizes[1:] else "width", size) for size in sizes)

    def chance(self, name: str, value: Any) -> float:
        chance = self.setting(value)
        if not isinstance(chance, numbers.Real) or not 0 <= float(chance) < 1:
            raise ValueError(f"{name} must be a number from 0 to below 1, not {chance!r}")
        return float(chance)

    def seed(self, label: object = "") -> int:
        """For this field's random numbers in this graph. It depends on no other field."""
        return seed_of(self.graph.seed, self.node.name, label)

    def parameter(
        self,
        name: str,
        shape: tuple[int, ...],
        default: Init,
        init: Any = None,
        *,
        shared: bool = True,
        frozen: bool = False,
    ) -> Connector:
        """The field's parameter, which the first graph makes. Only a `shared` one follows `tied`."""
        node = self.node
        if name not in node.parameters:
            home, store = node._home if shared else node._place, self.graph.network._store
            frozen = frozen or node._is_frozen
            if home != node.name:
                node.parameters[name] = store.borrow(f"{home}.{name}", shape, frozen)
            else:
                init = node._scope.setting(init, self.width_of)  # Saved weights need none, so it may be lost.
                init = default if init is None else init
                node.parameters[name] = store.create(f"{home}.{name}", shape, init, frozen)
        parameter = node.parameters[name]
        return parameter if self.graph.training else NoGradientWrapper(parameter)


def require_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}")
    return int(value)


def seed_of(*labels: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=7).digest(), "little")


def uniform(bound: float) -> Init:
    return lambda rng, shape: (2 * rng.random(shape, np.float32) - 1) * np.float32(bound)


def normal(std: float) -> Init:
    return lambda rng, shape: rng.standard_normal(shape, np.float32) * np.float32(std)
