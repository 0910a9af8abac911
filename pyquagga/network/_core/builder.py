"""What a field sees while it adds its blocks to a graph."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base import dtypes
from pyquagga.connector import Connector
from pyquagga.matrix import ShapeElement
from pyquagga.network._core.field import Field, Mask, Unsaved
from pyquagga.network._core.node import Node
from pyquagga.utils import List, NoGradientWrapper

if TYPE_CHECKING:
    from pyquagga.network._core.graph import Graph

T = TypeVar("T")
Init = ArrayLike | Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]


@dataclass(frozen=True)
class Value:
    """What a field gives to the fields that use it.

    ``Value(connector)`` has a row for each example, and ``Value(loss_block)`` makes its field a loss. For a
    sequence, call `with_output` on the sequence whose steps it has.

    Attributes:
        output: A Connector of shape (B, *shape), or (T, B, D) for a sequence. For a loss, its block.
        timeline: For a sequence, a name that equally long ones share, such as an input's. Otherwise None.
        classes: For ids, how many there are. Otherwise None.
    """

    output: Any
    timeline: str | None = None
    classes: int | None = None

    @property
    def is_sequence(self) -> bool:
        """Whether it has steps."""
        return self.timeline is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example, or of one step of it."""
        leading = 2 if self.is_sequence else 1
        return tuple(self.output.shape[leading:]) if isinstance(self.output, Connector) else (1,)

    @property
    def width(self) -> int:
        """The last size of `shape`."""
        return int(self.output.shape[-1]) if isinstance(self.output, Connector) else 1

    @property
    def steps(self) -> List:
        """A sequence as a List of (B, D) Connectors, which is the form that SequencerBlock takes."""
        if not self.is_sequence:
            raise ValueError("only a sequence has steps")
        return List._of_steps(self.output)

    def with_output(self, output: Connector | List) -> Value:
        """Another value for the same examples and steps.

        Args:
            output: (B, ...) or, if this is a sequence, (T, B, D) or a List of (B, D).
        """
        return Value(output, self.timeline)

    @property
    def _rows(self) -> ShapeElement:
        rows: ShapeElement = self.output._matrix._sizes[1 if self.is_sequence else 0]
        return rows

    @property
    def _is_one_id(self) -> bool:
        """Users give and get such a value without its last axis."""
        return self.classes is not None and self.width == 1


@dataclass(frozen=True)
class Alignment(Value):
    """Has a column for each step on the timeline `over`, so it can be predicted but not computed with."""

    over: str = ""


@dataclass(frozen=True)
class Frames(Value):
    """A sequence that the host must `decode`, an example at a time, into what the user gets."""

    decode: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray


class Builder:
    """What `Field.build` is given: the values of other fields, and a place for parameters and blocks.

    A ValueError or TypeError that is raised meanwhile reaches the user with the field's name. The network
    makes one for each `graph` that it builds, and for each `node`, or field, in it.

    Attributes:
        device_id: The network's device, to pass to blocks.
        training: Whether this graph trains. If not, nothing in it has a gradient.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node
        self.device_id, self.training = graph.state.device_id, graph.training

    def value(self, field: Field) -> Value:
        """The value of `field`, whatever its kind. Its blocks are added first, unless they are there."""
        node = self._node_of(field)
        value = self._graph.value(node)
        if isinstance(value, Alignment):
            raise ValueError(
                f"the width of {node.name} changes with the example, so it can only be predicted"
            )
        self._node._uses[node._source] = None
        self._graph.note_use(self._node, value)
        return value

    def vectors(self, field: Field) -> Value:
        """The value of `field`, which must be floats of shape (B, D) or (T, B, D)."""
        value = self._floats(field)
        if len(value.shape) != 1:
            raise ValueError(
                f"it needs vectors, but {self._node_of(field).name} has the shape {value.shape}; "
                "put a Flatten between"
            )
        return value

    def ids(self, field: Field) -> Value:
        """The value of `field`, which must be integers below its `classes`, (B, K) or (T, B, K)."""
        value = self.value(field)
        if value.classes is None:
            raise ValueError(f"it needs Tokens or a Label, which {self._node_of(field).name} is not")
        return value

    def sequence(self, field: Field) -> Value:
        """The value of `field`, which must be a sequence, (T, B, D)."""
        value = self.value(field)
        if not value.is_sequence:
            raise ValueError(f"it needs a sequence, but {self._node_of(field).name} has no steps")
        return value

    def align(self, *fields: Field) -> None:
        """Require `fields` to be equally long in every example, or none of them to be a sequence."""
        timelines = {self._node_of(field).name: self.value(field).timeline for field in fields}
        with_steps = {name: timeline for name, timeline in timelines.items() if timeline is not None}
        if with_steps and (without := timelines.keys() - with_steps):
            raise ValueError(
                f"{next(iter(with_steps))} is a sequence, but {min(without)} has one value for each example; "
                "a Pool makes one of a sequence"
            )
        self._graph.state.inputs.align(with_steps.values())

    def setting(self, value: Any) -> Any:
        """`value`, with any Option or ``field.width`` in it replaced by what that is in this network."""
        setting = self._node._scope.setting(value, self._width_of)
        if isinstance(setting, Unsaved):
            raise ValueError(repr(setting))
        return setting

    def size(self, name: str, value: Any) -> int:
        """``setting(value)``, which must be a whole number of 1 or more. `name` is for the error."""
        return require_count(name, self.setting(value))

    def parameter(self, name: str, shape: Sequence[int], init: Init) -> Connector:
        """The parameter ``<field>.<name>``, which all graphs share. It follows `tied` and `frozen`.

        Args:
            name: Its name within the field.
            shape: Its sizes.
            init: Its first values: a number, an array of that shape, or a function of (rng, shape).
        """
        return self._parameter(name, self._shape(shape), init)

    def add(self, block: T) -> T:
        """Run `block` after those added so far, and return it."""
        self._graph.add(block, self._node)
        return block

    def seed(self, label: object = "") -> int:
        """A seed for a block that draws random numbers, which differs by field, `label` and `fit`."""
        return seed_of(self._graph.seed, self._node.name, label)

    def _node_of(self, field: Field) -> Node:
        if not isinstance(field, Field):
            raise TypeError(f"it takes fields, such as those declared above it, not {field!r}")
        return self._node._scope.node(field, self._node)

    def _owner(self, fits: Callable[[Node], bool], kind: str, part: str) -> Node:
        """For a field that is a `part` of its input, which a subclass may have replaced by another kind."""
        owner = self._node._field._inputs[0]
        self.value(owner)
        node = self._node_of(owner)._source
        if not fits(node):
            raise ValueError(f"{node.name} is no longer {kind}, so it has no {part}")
        return node

    def _floats(self, field: Field) -> Value:
        """Floats of any shape."""
        value = self.value(field)
        if getattr(value.output, "dtype", None) not in dtypes.FLOATS:
            remedy = "a loss" if not isinstance(value.output, Connector) else "ids; put an Embedding between"
            raise ValueError(f"it needs vectors, but {self._node_of(field).name} is {remedy}")
        return value

    @property
    def _carries_state(self) -> bool:
        """Whether in this graph the field's states go on from one batch to the next."""
        return self._node in self._graph.carrying

    def _is_mask(self, argument: Any) -> bool:
        """Whether it is the `mask` of some sequence."""
        return isinstance(argument, Field) and isinstance(self._node_of(argument)._source._field, Mask)

    def _alias(self, node: Node) -> Value:
        """Be another name for `node`, also to whatever is tied to this one."""
        value = self._graph.value(node)
        self._node._stands_for, self._node._home = node, node._home
        return value

    def _built_node(self, field: Field) -> Node:
        """Its node, with its width and parameters. If those are known, this graph need not compute it."""
        node = self._node_of(field)
        if not node._is_built:
            self._graph.value(node)
        return node

    def _width_of(self, field: Field) -> int:
        return self._built_node(field).width

    def _shape(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        if not sizes:
            raise ValueError("it needs a shape of one size or more")
        name = "each size" if len(sizes) > 1 else "width"
        return tuple(self.size(name, size) for size in sizes)

    def _probability(self, name: str, value: Any) -> float:
        probability = self.setting(value)
        if not isinstance(probability, numbers.Real) or not 0 <= float(probability) < 1:
            raise ValueError(f"{name} must be a number from 0 to below 1, not {probability!r}")
        return float(probability)

    def _init_or(self, given: Any, default: Init) -> Init:
        """A field's argument `init`, or else `default`. Saved weights need none, so it may be Unsaved."""
        init: Init | None = self._node._scope.setting(given, self._width_of)
        if init is not None and self._node._field._tied is not None:
            raise ValueError(
                "being tied, it has no weights of its own for init; give that to the other field"
            )
        return default if init is None else init

    def _parameter(
        self, name: str, shape: tuple[int, ...], init: Init, *, follows_tie: bool = True, frozen: bool = False
    ) -> Connector:
        """The network's first graph makes it."""
        node, store = self._node, self._graph.state.store
        if name not in node.parameters:
            home = node._home if follows_tie else node._place
            frozen = frozen or node._is_frozen
            if home == node.name:
                node.parameters[name] = store.create(f"{home}.{name}", shape, init, frozen)
            else:
                node.parameters[name] = store.share(f"{home}.{name}", shape, frozen)
        parameter = node.parameters[name]
        if parameter.shape != shape:
            raise ValueError(f"its parameter {name} has the shape {parameter.shape}, and not also {shape}")
        return parameter if self.training else NoGradientWrapper(parameter)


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
