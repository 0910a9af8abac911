"""A network as ordinary blocks, for batches up to a certain size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import settings
from pyquagga.blocks._core.block import Block, call_each, is_loss
from pyquagga.blocks._core.collecting import collecting
from pyquagga.blocks._core.order import with_inner_blocks
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.rearranging import RowsAsSteps
from pyquagga.blocks._sequences.stacked_list import Stack, can_stack
from pyquagga.connector import Connector, as_connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.derivation import wiring
from pyquagga.matrix._uploader import Uploader
from pyquagga.model import Model
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Batch, Form
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.nesting import inner_steps
from pyquagga.network._core.node import Node
from pyquagga.network._core.streaming import Streaming, plan_streaming
from pyquagga.utils import List

if TYPE_CHECKING:
    from pyquagga.network._core.state import NetworkState

# A node, and what is wanted of it: '' for its value or, of a loss, a role such as 'prediction'.
Target = tuple[Node, str]


class Graph:
    """The blocks that compute `targets`, on the network's own parameters.

    In a `stream`, the `carried` states go on from batch to batch, and only the `context_timelines` come
    whole. Unless `masked`, there is no padding.
    """

    def __init__(
        self,
        state: NetworkState,
        targets: Iterable[Target],
        rows: int,
        length: int,
        *,
        training: bool = False,
        seed: int = 0,
        stream: bool = False,
        masked: bool = True,
    ) -> None:
        self.state, self.rows, self.length = state, rows, length
        self.training, self.seed, self._masked, targets = training, seed, masked, list(targets)
        streaming = self._plan_streaming(targets) if stream else Streaming({}, set())
        self.carrying, self.context_timelines = streaming.stateful, streaming.context
        self.carried: dict[str, CarriedState] = {}  # by ``<field>.<layer>.<state>``
        # By a recurrent node and a layer's prefix, what adds the blocks for the final state of some name.
        self.finals: dict[tuple[Node, str], Callable[[Builder, str], Connector]] = {}
        self.blocks: list[Any] = [state.store.container] if training else []
        self.blocks_of: defaultdict[Node, list[Any]] = defaultdict(list)
        self.inputs_of: defaultdict[Node, list[Value]] = defaultdict(list)  # the values that it asked for
        self.inputs: dict[str, Connector] = {}
        self._rows = ShapeElement(rows)
        self._steps: dict[str, ShapeElement] = {}  # by timeline
        self._masks: dict[str, Connector] = {}
        self._inner_rows: dict[str, ShapeElement] = {}  # T * B, by the name of a NestedTokens
        self._values: dict[Target, Value | None] = {}
        self._uploaders: dict[tuple[Connector, ...], Uploader] = {}
        with collecting(), wiring():
            self.results = [self.value(*target) for target in targets]
        self.model = Model(self.blocks)
        self._stateful = [block for block in with_inner_blocks(self.model) if hasattr(block, "reset_state")]
        if not training:
            self.model.set_testing_mode()

    @property
    def context(self) -> Context:
        return self.state.context

    def add(self, block: Any, node: Node) -> None:
        """Append a block of `node`."""
        self.blocks.append(block)
        self.blocks_of[node].append(block)
        for member in with_inner_blocks(block):
            if isinstance(member, Block):
                node._min_rows = max(node._min_rows, member._min_rows)
                member._may_draw = self.training

    def note_use(self, node: Node, value: Value) -> None:
        if not any(each is value for each in self.inputs_of[node]):
            self.inputs_of[node].append(value)

    def value(self, node: Node, role: str = "") -> Value:
        if (node, role) in self._values:
            if (known := self._values[node, role]) is None:
                raise ValueError(f"it uses {node.name}, which depends on it")
            return known
        self._values[node, role] = None
        try:
            with settings.using(**self.state.settings):  # An export asks for values after `__init__`.
                value = self._values[node, role] = self._build(node, role)
        except FieldError:
            raise
        except (ArithmeticError, AttributeError, NotImplementedError, TypeError, ValueError) as error:
            raise FieldError(f"{self.state.name}.{node.name}: {error}") from error
        return value

    def input(self, name: str, form: Form) -> Value:
        self.state.inputs.forms[name] = form
        root = self.state.inputs.root(name)
        if root != self.state.inputs.timeline(name):  # That input decides how far this one is padded.
            self.value(self.state.node(root))
        steps = [self._steps_of(name)] if form.is_sequence else []
        if form.is_nested:
            rows = self._inner_rows[name] = ShapeElement(steps[0].value * self.rows)
            length = self._steps[timelines.inner(name)] = ShapeElement(form.width)
            self.inputs[name] = self._new((length, rows, 1), "int")
            return Value(self.inputs[name], timelines.inner(name), form.classes)
        self.inputs[name] = self._new(
            (*steps, self._rows, *form.shape), "int" if form.classes else self.state.dtype
        )
        return Value(self.inputs[name], name if form.is_sequence else None, form.classes)

    def mask_of(self, value: Value, *, even_if_full: bool = False) -> Any:
        """The (T, B, 1) mask of a sequence, or None where nothing is padding."""
        if value.timeline is None or not (self._masked or even_if_full):
            return None
        timeline = self.state.inputs.timeline(value.timeline)
        if timeline not in self._masks:
            sizes = (self._steps_of(timeline), self.rows_of(value), 1)
            self._masks[timeline] = self._new(sizes, self.state.dtype)
            self._masks[timeline].fill(self.context, 1.0)
        return self._masks[timeline]

    def rows_of(self, sequence: Value) -> ShapeElement:
        if timelines.is_inner(sequence.timeline):
            return self._inner_rows[timelines.outer_of(sequence.timeline or "")]
        return self._rows

    def new_state(self, sequence: Value, width: int, value: float) -> Connector:
        """A constant of (B, width), with the rows of that sequence."""
        state = self._new((self.rows_of(sequence), width), self.state.dtype)
        state._matrix._at_capacity().fill(self.context, value)
        return state

    def feed(self, batch: Batch) -> None:
        inputs, arrays = self.state.inputs, batch.arrays
        if self._inner_rows:
            arrays, batch = dict(arrays), Batch(batch.arrays, dict(batch.masks))
        for name in self._inner_rows:
            self._steps_of(name)[:], self._rows[:] = arrays[name].shape[:2]
            steps = inner_steps(arrays[name])
            arrays[name], batch.masks[timelines.inner(name)] = np.maximum(steps - 1, 0), steps > 0
        padded = [each for each in self._masks if timelines.root_of(each) in batch.masks]
        self._upload(arrays, {each: inputs.mask(batch, each) for each in padded})

    def set_rows(self, rows: int) -> None:
        self._rows[:] = rows

    def reset_state(self) -> None:
        call_each(self._stateful, "reset_state")
        call_each(self.carried.values(), "reset")

    def _plan_streaming(self, targets: list[Target]) -> Streaming:
        return plan_streaming(self.state, targets)

    def _build(self, node: Node, role: str) -> Value:
        builder, field = Builder(self, node), node._field
        is_first = not role and not node._is_built
        if is_first:
            node._is_frozen |= bool(builder.setting(field._frozen))
            if field._tied is not None:
                node._home = builder._built_node(field._tied)._home
        value = field._build_for(builder, role)
        if not role:
            value = self._regrouped(self._checked(value, node), node)
        if is_first:
            node._width, node._shape, node._is_sequence = value.width, value.shape, value.is_sequence
            node._timeline = value.timeline
            node._whole_uses = [each for each in node._uses if self._differ(each._timeline, value.timeline)]
            node._is_built, node._is_loss = True, not isinstance(value.output, Connector)
        return value

    def _checked(self, value: Value, node: Node) -> Value:
        """What a field has returned, with any List of steps as one (T, B, D) Connector."""
        if not isinstance(value, Value):
            raise TypeError(f"build must return a Value, such as x.with_output(y), not {value!r}")
        output = value.output
        if isinstance(output, List) and value.is_sequence:
            if not can_stack(output.elements):
                raise ValueError("each step of a sequence must be a vector, but the block gives other shapes")
            if output._whole is not None:
                return replace(value, output=output._whole)
            self.add(stack := Stack(output, output.length, self.state.device_id), node)
            return replace(value, output=stack.output)
        if isinstance(output, Matrix):
            value = replace(value, output=as_connector(output))
        elif isinstance(output, List) or not (isinstance(output, Connector) or is_loss(output)):
            raise TypeError(
                f"its value must be a Connector, a sequence's steps or a loss block, not {output!r}"
            )
        if isinstance(value.output, Connector) and value.is_sequence and value.output.ndim != 3:
            raise ValueError(
                f"a sequence has the shape (T, B, D), not {value.output.shape}; "
                "Value(output) has one row for each example"
            )
        return value

    def _regrouped(self, value: Value, node: Node) -> Value:
        """One vector for each inner sequence is a step of the outer one."""
        used = [each.timeline for each in (value, *self.inputs_of[node]) if timelines.is_inner(each.timeline)]
        if not used:
            return value
        node._is_inner, name = True, timelines.outer_of(used[0] or "")
        if not isinstance(value.output, Connector):
            raise ValueError(f"a loss cannot score the inner sequences of {name}; pool them first")
        if value.is_sequence or value._rows is not self._inner_rows[name]:
            return value
        if value.output.ndim != 2:
            raise ValueError(f"each inner sequence must give one vector, not the shape {value.shape}")
        self.add(block := RowsAsSteps(value.output, self._steps_of(name), self._rows), node)
        return Value(block.output, name, value.classes)

    def _differ(self, first: str | None, second: str | None) -> bool:
        """Whether both are timelines, and nothing has aligned them so far."""
        canonical = self.state.inputs.timeline
        return first is not None and second is not None and canonical(first) != canonical(second)

    def _steps_of(self, timeline: str) -> ShapeElement:
        timeline = self.state.inputs.timeline(timeline)
        if timeline not in self._steps:
            if (root := timelines.root_of(timeline)) != timeline:
                self._steps[timeline] = timelines.follow(self._steps_of(root), timeline)
            else:
                self._steps[timeline] = ShapeElement(timelines.fixed_steps(timeline) or self.length)
        return self._steps[timeline]

    def _new(self, sizes: tuple[Any, ...], dtype: str) -> Connector:
        matrix = Matrix._kind()._zeros(sizes, dtype, self.state.device_id)
        matrix._storage.is_variable = True
        return Connector(matrix)

    def _upload(self, inputs: Mapping[str, NDArray[Any]], masks: Mapping[str, NDArray[Any]]) -> None:
        """Inputs that the graph does not use are left out."""
        arrays = {each: inputs[name] for name, each in self.inputs.items() if name in inputs}
        arrays |= {self._masks[timeline]: mask for timeline, mask in masks.items()}
        if not (connectors := tuple(arrays)):
            return
        if connectors not in self._uploaders:
            self._uploaders[connectors] = Uploader([each._matrix for each in connectors])
        self._uploaders[connectors](self.context, list(arrays.values()))
        for connector in connectors:
            connector.fprop()
