"""Refusing a field in which one example's result would depend on another's, or on an earlier call.

Blocks share their inputs' ShapeElements, so the batch axis can be followed by its size. A built-in block
keeps examples apart if its outputs have that very size, once, and it does not list it in `_mixed_sizes`. The
time axis is followed likewise, since how far a sequence is padded depends on the rest of its batch.

What a hand-written pass computes cannot be seen. Only its result's shape and the blocks that it made are.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pyquagga._base.fixed_arguments import is_built_in
from pyquagga.blocks import BatchNormBlock, ReshapeBlock, SequencerBlock
from pyquagga.blocks._core.block import Block, is_loss
from pyquagga.blocks._core.collecting import collecting
from pyquagga.blocks._core.composite import refuse_array_functions
from pyquagga.blocks._core.order import has_own_passes, with_inner_blocks
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.rearranging import RowsAsSteps
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.derivation import outdated_input
from pyquagga.matrix._core.storage import Storage
from pyquagga.network._core.builder import Alignment, Value
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState


class CheckedGraph(Graph):
    """A graph of `nodes` that checks each one's blocks. It needs 2 or more rows, which do not broadcast."""

    def __init__(self, state: NetworkState, nodes: Iterable[Node], rows: int, length: int) -> None:
        self._batch_size_of: dict[Storage, ShapeElement] = {}
        super().__init__(state, [(node, "") for node in nodes], rows, length)

    def note_use(self, node: Node, value: Value) -> None:
        """The inner sequences of a NestedTokens have rows of their own."""
        super().note_use(node, value)
        used = [each for each in self.inputs_of[node] if isinstance(each.output, Connector)]
        for name, rows in self._inner_rows.items():
            is_inner = {size is rows for size in self._batch_sizes(each._rows for each in used)}
            if len(is_inner) > 1:
                raise ValueError(
                    f"beside the inner sequences of {name} it can take only those, and Parameters; "
                    "a Pool makes one vector of each inner sequence"
                )

    def _build(self, node: Node, role: str) -> Value:
        with collecting() as made:
            value = super()._build(node, role)
        members = [member for block in self.blocks_of[node] for member in with_inner_blocks(block)]
        unlisted = [inner for block in made if block not in members for inner in with_inner_blocks(block)]
        if unlisted and not any(map(has_own_passes, members)):
            raise ValueError(
                f"it makes a {type(unlisted[0]).__name__} that would never run; "
                "make it in a CompositeBlock or, in a Field, give it to builder.add"
            )
        members += unlisted  # A hand-written pass runs them.
        # A loss of one's own may compare examples on purpose, and so may a block in its training mode.
        may_mix = (not role and node._is_loss) or any(map(_has_own_modes, members))
        refuse_array_functions(members)
        built_in = [each for each in members if isinstance(each, Block) and not isinstance(each, RowsAsSteps)]
        for block in built_in:
            _check_state(block)
            if is_loss(block) or not may_mix:
                self._check_examples(block)
        has_mask = any(map(self._may_use_mask, members))
        for block in built_in:
            if self._meets_padding(block) and not has_mask:
                raise ValueError(
                    f"{type(block).__name__} would take the padding for steps; give it the sequence's mask"
                )
        if not role:
            node._stream_obstacle = self._stream_obstacle(node, members, value)
        if isinstance(value.output, Connector) and not isinstance(value, Alignment):
            is_stale = value.output._matrix._storage.was_computed_from_a_variable()
            if is_stale and not any(map(has_own_passes, members)):
                raise outdated_input()
            self._check_value(value)
        return value

    def _check_examples(self, block: Block) -> None:
        inputs = [x._matrix for x in block._sources]
        batch_sizes = [size for x in inputs for size in self._batch_sizes(x._sizes)]
        if not all(map(self._has_every_row, inputs)):
            raise _mixes_examples(
                f"the input of {type(block).__name__} is a view along the batch axis, which the check cannot "
                "follow as it can a ReshapeBlock. It"
            )
        if self._batch_sizes(block._mixed_sizes()):
            raise _mixes_examples(type(block).__name__)
        for output in _outputs(block):
            if batch_sizes and not self._keeps_rows(block, output, batch_sizes):
                raise _mixes_examples(type(block).__name__)
            self._note(output)

    def _keeps_rows(self, block: Block, output: Matrix, batch_sizes: Sequence[ShapeElement]) -> bool:
        own = self._batch_sizes(output._sizes)
        if len(own) != 1:
            return False
        if isinstance(block, ReshapeBlock):  # An example may become several rows, which stay together.
            return self._leads(block.x) and self._leads(output) and own[0].value % self.rows == 0
        return any(own[0] is size for size in batch_sizes)

    def _check_value(self, value: Value) -> None:
        matrix = value.output._matrix
        if not self._has_every_row(matrix):
            raise _mixes_examples("its value is a view along the batch axis, which")
        sizes_of_an_example = matrix._sizes[2:] if value.is_sequence else matrix._sizes[1:]
        if self._batch_sizes(sizes_of_an_example) or self._lengths(sizes_of_an_example):
            raise ValueError("the shape of an example's value would change with the batch's size or length")
        if value.timeline is not None and matrix.shape[0] != self._steps_of(value.timeline):
            raise ValueError("its value has another number of steps than its input; Conv1d takes a stride")
        self._note(matrix)

    def _may_use_mask(self, block: Any) -> bool:
        if not isinstance(block, Block):
            return has_own_passes(block)
        masks = {mask._matrix._storage for mask in self._masks.values()}
        return getattr(block, "mask", None) is not None or any(
            x._matrix._storage in masks for x in block._sources
        )

    def _meets_padding(self, block: Block) -> bool:
        """Whether a real step's result would depend on later steps."""
        if isinstance(block, SequencerBlock):
            return bool(block._plan.reverse and block._plan.prev_names and self._lengths([block._length]))
        if self._lengths(block._mixed_sizes()):
            return not block._is_causal
        lengths = [size for x in block._sources for size in self._lengths(x._matrix._sizes)]
        if not lengths or isinstance(block, ReshapeBlock):
            return False
        return is_loss(block) or not all(
            any(own is size for own in output._sizes for size in lengths) for output in _outputs(block)
        )

    def _stream_obstacle(self, node: Node, members: Sequence[Any], value: Value) -> str:
        if isinstance(value, Alignment):
            return "its width is the length of another sequence"
        field = node._field
        whole = [self.value(each).output._matrix._sizes[0] for each in node._whole_uses]
        sequencers = [block for block in members if isinstance(block, SequencerBlock)]
        by_step = [inner for block in sequencers for inner in with_inner_blocks(block)]
        for block in members:
            if isinstance(block, Block):
                mixed = self._lengths(block._mixed_sizes())
                mixes_steps = bool(mixed)
                if mixed and all(any(size is each for each in whole) for size in mixed):
                    continue
                if self._meets_padding(block) and (mixes_steps or not is_loss(block)):
                    if not field._follows_the_stream:
                        return "it looks ahead to later steps"
                elif not node._carries_state and (
                    mixes_steps or (block in sequencers and block._plan.prev_names)
                ):
                    return "it looks back, so it has a state that only recurrent layers and Apply can carry"
            elif has_own_passes(block):
                takes_steps = any(value.is_sequence for value in self.inputs_of[node])
                if hasattr(block, "reset_state") or (takes_steps and not any(block is x for x in by_step)):
                    return f"its {type(block).__name__} is hand-written, and may look at other steps"
        return ""

    def _note(self, matrix: Matrix) -> None:
        for size in self._batch_sizes(matrix._sizes):
            self._batch_size_of.setdefault(matrix._storage, size)

    def _has_every_row(self, view: Matrix) -> bool:
        whole = self._batch_size_of.get(view._storage)
        return whole is None or any(size is whole for size in view._sizes)

    def _leads(self, matrix: Matrix) -> bool:
        """Whether only time, or axes of length 1, come before the batch axis."""
        for size in matrix._sizes:
            if self._batch_sizes([size]):
                return True
            if size != 1 and not self._lengths([size]):
                return False
        return False

    def _batch_sizes(self, sizes: Iterable[ShapeElement]) -> list[ShapeElement]:
        rows = [self._rows, *self._inner_rows.values()]
        return [size for size in sizes if any(map(size._depends_on, rows))]

    def _lengths(self, sizes: Iterable[ShapeElement]) -> list[ShapeElement]:
        return [size for size in sizes if any(map(size._depends_on, self._steps.values()))]


def _has_own_modes(block: Any) -> bool:
    """Whether hand-written code decides what it does in testing."""
    switch = getattr(block, "set_testing_mode", None)
    return has_own_passes(block) and switch is not None and not is_built_in(switch)


def _check_state(block: Block) -> None:
    """Training and inference have blocks of their own, which share nothing but parameters."""
    if isinstance(block, CarriedState):
        raise ValueError(
            "with carry_state, a prediction would depend on the call before it; "
            "leave it out, or wire the SequencerBlock into a Model by hand"
        )
    if isinstance(block, BatchNormBlock) and block._state():
        raise ValueError(
            "a BatchNormBlock within the block would keep its running statistics from inference; "
            "pass it frozen Parameters as running_mean and running_var"
        )


def _outputs(block: Block) -> list[Matrix]:
    """Whatever their names, the Connectors that the block computes."""
    held = (each._matrix for each in vars(block).values() if isinstance(each, Connector))
    return [each for each in held if any(maker() is block for maker in each._storage.makers)]


def _mixes_examples(subject: str) -> ValueError:
    return ValueError(
        f"{subject} would mix the examples of a batch, so that one's result depends on the others. The first "
        "axis is the batch, also at each step of a sequence, and a block must not work along it"
    )
