"""Running a graph of blocks."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pyquagga._replay import Replayer
from pyquagga.blocks import ParameterContainer
from pyquagga.blocks._block import call_each, is_capturable
from pyquagga.context import _callbacks
from pyquagga.matrix._stateful import State, Stateful

__all__ = ["Model"]


class Model(Stateful):
    """Blocks in the order that they compute. A block that lacks a method is skipped.

    Each stretch of built-in blocks, and CompositeBlocks of them, is recorded and replayed as one CUDA
    graph. Any other block runs as plain Python between the stretches, unless its class sets
    ``capturable = True``: a promise that its passes do nothing but call Matrix and Connector methods,
    chosen by nothing but sizes.
    """

    def __init__(self, blocks: Iterable[Any]) -> None:
        self.blocks = tuple(blocks)
        self._forward = _stretches(self.blocks, "fprop")
        self._backward = _stretches(reversed(self.blocks), "bprop")
        self._generators = [each for block in self.blocks for each in getattr(block, "_generators", ())]
        # Two blocks that were given one seed, as by default, must still not draw the same numbers.
        earlier: Counter[int] = Counter()
        for generator in dict.fromkeys(self._generators):
            key = generator._key._value
            if earlier[key] and not generator._placed:
                generator._branch(-earlier[key])
            generator._placed = True
            earlier[key] += 1

    def fprop(self) -> None:
        _run(self._forward)

    def bprop(self) -> None:
        _run(self._backward)

    def set_training_mode(self) -> None:
        call_each(self.blocks, "set_training_mode")

    def set_testing_mode(self) -> None:
        call_each(self.blocks, "set_testing_mode")

    def _state(self) -> State:
        """Parameters go by their own names, and all else by ``blocks.<position>.<name>``."""
        state: State = {}
        for position, block in enumerate(self.blocks):
            for name, item in block._state().items() if isinstance(block, Stateful) else ():
                is_plain = isinstance(block, ParameterContainer) and name not in state
                state[name if is_plain else f"blocks.{position}.{name}"] = item
        return state


def _stretches(blocks: Iterable[Any], method: str) -> list[Callable[[], None]]:
    """One callable for each run of blocks that can share a graph, or that cannot be in any."""

    def graph_of(block: Any) -> tuple[bool, Any]:
        return is_capturable(block), getattr(block, "device_id", None)

    stretches: list[Callable[[], None]] = []
    for (capturable, _), members in itertools.groupby((b for b in blocks if hasattr(b, method)), graph_of):
        work = partial(call_each, list(members), method)
        stretches.append(Replayer(work) if capturable else work)
    return stretches


def _run(stretches: list[Callable[[], None]]) -> None:
    _callbacks.run_due()
    for stretch in stretches:
        stretch()
