"""Blocks that are made of other blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from pyquagga._base.fixed_arguments import is_built_in
from pyquagga._base.tracing import tracked_attributes
from pyquagga.blocks._core.block import Block, BlockBase, call_each, is_patched
from pyquagga.blocks._core.collecting import announce, collecting
from pyquagga.matrix._core.derivation import outdated_input, wiring
from pyquagga.matrix._methods.random import Generator, watching_generators
from pyquagga.matrix._stateful import State, Stateful


class CompositeBlock(BlockBase, Stateful):
    """The base of a block whose ``__init__`` wires other blocks together, and keeps only the outputs::

        class GatedCell(CompositeBlock):
            def __init__(self, W, b, x, prev_h):
                scores = DotBlock(W, b, HorizontalStackBlock(x, prev_h).output).output
                gate = NonlinearityBlock(scores, "sigmoid").output
                self.h = AddBlock(x, MultiplyBlock(gate, prev_h).output).output

        layer = SequencerBlock(GatedCell, [W, b], [xs], ["h"], ["h"], [h0])

    Its parts are the built-in blocks and the CompositeBlocks that ``__init__`` makes. They run in that
    order, follow its mode, and are saved with it. **No other object is noticed**: for a hand-written
    block to be a part, derive its class from this one too, and override `fprop` and `bprop`.

    A part may take a slice or another view of a Connector, which passes the gradient back. An array function
    such as ``pq.exp(x)`` would run only once, so it is refused on anything that changes.

    It is replayed if all its parts are. A class that overrides `fprop` or `bprop` is replayed only
    if it also sets ``capturable = True``.
    """

    capturable: ClassVar[bool] = True

    _composed_of: Sequence[Any]
    _generators: Sequence[Generator]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "capturable" not in vars(cls):
            cls.capturable = cls.capturable and not _overrides_a_pass(cls)
        if "__init__" in vars(cls):
            cls.__init__ = _collecting_parts(cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        is_new = "_fixed_names" in vars(self) and name not in vars(self) and not hasattr(type(self), name)
        # With passes or modes of its own, it may have a use for any name.
        if is_new and type(self).set_testing_mode is CompositeBlock.set_testing_mode:
            for part in flattened(self):
                if name in tracked_attributes(type(part)):
                    raise AttributeError(
                        f"{name} belongs to the {type(part).__name__} inside this {type(self).__name__}; "
                        "keep that part as an attribute, and assign it there"
                    )
        super().__setattr__(name, value)

    def fprop(self) -> None:
        """The forward pass of each part, in the order that they were made."""
        call_each(self._composed_of, "fprop")

    def bprop(self) -> None:
        """The backward pass of each part, from the last to the first."""
        call_each(reversed(self._composed_of), "bprop")

    def set_training_mode(self) -> None:
        """Put every part into training mode, in which dropout and noise are on."""
        call_each(self._composed_of, "set_training_mode")

    def set_testing_mode(self) -> None:
        """Put every part into testing mode, in which dropout and noise are off."""
        call_each(self._composed_of, "set_testing_mode")

    def _state(self) -> State:
        of_parts = {each for part in self._composed_of for each in getattr(part, "_generators", ())}
        own = [generator for generator in self._generators if generator not in of_parts]
        state: State = {f"draws.{i}": generator._draws for i, generator in enumerate(own)}
        for position, part in enumerate(self._composed_of):
            state |= {f"blocks.{position}.{name}": item for name, item in part._state().items()}
        return state


def flattened(block: Any, unless: Callable[[Any], bool] = lambda block: False) -> list[Any]:
    """The blocks whose passes, run in order, are all that those of `block` do. `unless` keeps one whole."""
    is_plain = (
        isinstance(block, CompositeBlock) and not _overrides_a_pass(type(block)) and not is_patched(block)
    )
    if not is_plain or unless(block):
        return [block]
    return [leaf for part in block._composed_of for leaf in flattened(part, unless)]


def refuse_array_functions(blocks: Sequence[Any]) -> None:
    """Refuse an input that was computed once, in the course of wiring, from something known to change."""
    if not all(is_built_in(type(leaf)) for block in blocks for leaf in flattened(block)):
        return  # A hand-written pass may compute it anew. If none does, reading it raises.
    for block in blocks:
        for x in block._sources if isinstance(block, Block) else ():
            if x._matrix._storage.was_computed_from_a_variable():
                raise block._error(str(outdated_input()))


def _overrides_a_pass(cls: type[CompositeBlock]) -> bool:
    return cls.fprop is not CompositeBlock.fprop or cls.bprop is not CompositeBlock.bprop


def _collecting_parts(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)  # SequencerBlock looks for `device_id` in the signature.
    def initialize_and_collect(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if "_composed_of" in vars(self):  # Reached through super(), so a subclass is collecting.
            initialize(self, *args, **kwargs)
            return
        with collecting() as self._composed_of, watching_generators() as self._generators, wiring():
            initialize(self, *args, **kwargs)
        refuse_array_functions(flattened(self))
        # Parts that were given one seed, as by default, must still not draw the same numbers.
        for position, generator in enumerate(self._generators):
            generator._branch(position)
        # A Model starts a new graph wherever the device changes.
        devices = [part.device_id for part in self._composed_of if hasattr(part, "device_id")]
        if devices and not hasattr(self, "device_id"):
            self.device_id = devices[0]
        announce(self)

    return initialize_and_collect
