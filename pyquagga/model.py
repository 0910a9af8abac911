"""Running a graph of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pyquagga._base import tracing
from pyquagga._base.fixed_arguments import FixedArguments, is_built_in
from pyquagga._replay import Replayer
from pyquagga.blocks import ParameterContainer
from pyquagga.blocks._core.block import BlockBase, call_each, is_capturable
from pyquagga.blocks._core.order import refuse_stranded_gradients, refuse_wrong_order, with_inner_blocks
from pyquagga.context import _callbacks
from pyquagga.matrix._methods.random import Generator
from pyquagga.matrix._stateful import State, Stateful

__all__ = ["Model"]


class Model(FixedArguments, Stateful):
    """A graph of blocks, whose passes run down and up the list. A block that lacks a method is skipped.

    Each graph segment, which is a run of adjacent built-in blocks or CompositeBlocks of them, is recorded and
    replayed as one CUDA graph. Any other block runs as plain Python between the segments, unless it sets
    ``capturable = True``: a promise that its passes do nothing but call Matrix and Connector methods, chosen
    by nothing but sizes. One thread at a time may use a Model.

    Args:
        blocks: The blocks, in the order that they compute. Parameters and data go first.
        check_order: Whether to raise ValueError for a block that comes before one whose output it reads, or
            whose gradient would stop at a Connector that was made around a view.
    """

    def __init__(self, blocks: Iterable[Any], *, check_order: bool = True) -> None:
        self.blocks = self._inner_blocks = tuple(blocks)
        for position, block in enumerate(self.blocks):
            if type(block) in (list, tuple):  # Having no passes, it would be skipped with all that it holds.
                raise TypeError(f"Model: position {position} holds a list, not a block; unpack it with *")
        if check_order:
            refuse_wrong_order(self.blocks)
            refuse_stranded_gradients(self.blocks)
        self._forward = _Pass(self.blocks, "fprop")
        self._backward = _Pass(reversed(self.blocks), "bprop")
        self._generators = list(
            dict.fromkeys(each for block in self.blocks for each in _generators_of(block))
        )
        # Two blocks that were given one seed, as by default, must still not draw the same numbers.
        keys: set[int] = set()
        for generator in self._generators:
            while generator._key._value in keys:
                generator._branch(-len(keys))
            keys.add(generator._key._value)

    def fprop(self) -> None:
        """The forward pass: call `fprop` on each block, from the first to the last."""
        self._forward.run()

    def bprop(self) -> None:
        """The backward pass: call `bprop` on each block, from the last to the first."""
        self._backward.run()

    def set_training_mode(self) -> None:
        """Put every block into training mode, in which dropout and noise are on."""
        call_each(self.blocks, "set_training_mode")

    def set_testing_mode(self) -> None:
        """Put every block into testing mode, in which dropout and noise are off."""
        call_each(self.blocks, "set_testing_mode")

    def _argument_names(self) -> set[str]:
        """The mode belongs to the blocks, and is set through the methods."""
        others = {"training_mode"} if is_built_in(type(self)) else set()
        return super()._argument_names() | others

    def _state(self) -> State:
        """Parameters go by their own names, and all else by ``blocks.<position>.<name>``."""
        state: State = {}
        for position, block in enumerate(self.blocks):
            for name, item in _state_of(block).items():
                is_plain = isinstance(block, ParameterContainer) and name not in state
                state[name if is_plain else f"blocks.{position}.{name}"] = item
        return state


def _generators_of(block: Any) -> list[Generator]:
    """A hand-written block's are those that it, or a built-in block, holds as attributes."""
    if isinstance(block, Stateful):
        return list(getattr(block, "_generators", ()))
    found = []
    for part in getattr(block, "__dict__", {}).values():
        if isinstance(part, Generator):
            found.append(part)
        elif isinstance(part, Stateful):
            found += _generators_of(part)
    return found


def _state_of(block: Any) -> State:
    if isinstance(block, Stateful):
        return block._state()
    return {f"draws.{i}": generator._draws for i, generator in enumerate(_generators_of(block))}


class _Pass:
    """Calls one method of each block, in graph segments: runs of blocks that can be replayed together."""

    def __init__(self, blocks: Iterable[Any], method: str) -> None:
        self._blocks, self._method = [block for block in blocks if hasattr(block, method)], method
        everyone = [inner for block in self._blocks for inner in with_inner_blocks(block)]
        # A built-in block reports an assignment to `capturable`. A class or a hand-written block cannot.
        self._classes = list({type(block) for block in everyone})
        self._hand_written = [block for block in everyone if not isinstance(block, BlockBase)]
        self._split_for: object = None
        self.segments: list[Callable[[], None]] = []

    def run(self) -> None:
        _callbacks.run_due()
        circumstances = (
            tracing.wiring,
            [getattr(kind, "capturable", None) for kind in self._classes],
            [is_capturable(block) for block in self._hand_written],
        )
        if circumstances != self._split_for:
            self._split_for, self.segments = circumstances, list(self._split())
        for segment in self.segments:
            segment()

    def _split(self) -> Iterator[Callable[[], None]]:
        def graph_of(block: Any) -> tuple[bool, Any]:
            return is_capturable(block), getattr(block, "device_id", None)

        for (capturable, _), members in itertools.groupby(self._blocks, graph_of):
            work = partial(call_each, list(members), self._method)
            yield Replayer(work) if capturable else work
