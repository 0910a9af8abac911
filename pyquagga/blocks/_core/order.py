"""Refusing a list of blocks in which one would read what a later one has yet to compute.

Built-in blocks say what they read and write. A hand-written one is judged by its attributes, and gets
the benefit of any doubt.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

from pyquagga._base.fixed_arguments import is_built_in
from pyquagga.blocks._core.block import Block, Input, is_patched
from pyquagga.blocks._core.composite import CompositeBlock, flattened
from pyquagga.blocks._core.gradient_control import NoGradientBlock
from pyquagga.blocks._core.parameters import ParameterContainer
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.storage import Storage
from pyquagga.utils import List, NoGradientWrapper


@dataclass
class Footprint:
    reads: set[Storage] = field(default_factory=set)
    writes: set[Storage] = field(default_factory=set)
    reaches: set[Storage] = field(default_factory=set)  # What hand-written code could read or write.
    parameters: set[Storage] = field(default_factory=set)


def refuse_wrong_order(blocks: Sequence[Any]) -> None:
    footprints = [footprint(block) for block in blocks]
    parameters = {storage for each in footprints for storage in each.parameters}
    makers: dict[Storage, int] = {}
    for position, each in enumerate(footprints):
        for storage in each.writes - parameters:
            makers.setdefault(storage, position)
    for position, each in enumerate(footprints):
        for later in sorted({makers[storage] for storage in each.reads if makers.get(storage, 0) > position}):
            # Where a result is fed back into the next pass, no order is wrong.
            if position not in _upstream(later, footprints, makers, parameters):
                consumer, maker = (f"{type(blocks[i]).__name__} at position {i}" for i in (position, later))
                raise ValueError(f"Model: {consumer} uses the output of {maker}, so it must come after it")


def refuse_stranded_gradients(blocks: Sequence[Any]) -> None:
    """``Connector(a[:, :4], device_id)`` has a gradient of its own, which no built-in block takes on to a."""
    members = [member for block in blocks for member in with_inner_blocks(block)]
    if any(map(has_own_passes, members)):
        return
    computed = {storage for member in members for storage in _writes(member)}
    for member in members:
        for x in member._sources if isinstance(member, Block) else ():
            wraps_a_view = isinstance(x, Connector) and x.bpropagable and x._matrix._origin is not None
            if wraps_a_view and x._matrix._storage in computed:
                raise member._error(
                    "its input is a new Connector around a view of a block's output, where the gradient "
                    "would stop; pass the view itself, as in a[:, :4]"
                )


def own_outputs(block: Any, names: Iterable[str]) -> list[Storage]:
    """Those of a hand-written block's attributes `names` that do not look like an input passed on.

    An input is wrapped, or else it or its gradient is held under another name as well.
    """
    if not _is_hand_written(block):
        return []
    held, names = _attributes(block), set(names)
    others = set(_storages(value for name, value in held.items() if name not in names))
    return [
        output._matrix._storage
        for output in _matrices(held.get(name) for name in names)
        if not isinstance(output, NoGradientWrapper)
        and others.isdisjoint(_storages([output, *getattr(output, "_gradients", {}).values()]))
    ]


def footprint(block: Any) -> Footprint:
    found = Footprint(set(_storages(inputs_of(block))), set(_writes(block)))
    for member in with_inner_blocks(block):
        if isinstance(member, ParameterContainer):
            found.parameters.update(_storages(member.parameters.values()))
        elif _is_hand_written(member):
            found.reaches.update(_within_reach(_attributes(member).values()))
    return found


def inputs_of(block: Any) -> Iterator[Input]:
    """What a block and those within it read. A hand-written one is taken to read all that it holds."""
    for member in with_inner_blocks(block):
        yield from member._sources if isinstance(member, Block) else held_by(member)


def held_by(block: Any) -> Iterator[Input]:
    """The matrices of a hand-written block, unless it may be only watching the pass before."""
    computes = hasattr(block, "fprop") and (hasattr(block, "output") or hasattr(block, "bprop"))
    if computes and _is_hand_written(block) and not isinstance(block, ParameterContainer):
        yield from _matrices(_attributes(block).values())


def _writes(block: Any) -> Iterator[Storage]:
    for member in with_inner_blocks(block):
        yield from member._results if isinstance(member, Block) else own_outputs(member, ["output"])


def with_inner_blocks(block: Any) -> Iterator[Any]:
    yield block
    held = _attributes(block)
    for inner in (*held.get("_composed_of", ()), *held.get("_inner_blocks", ())):
        yield from with_inner_blocks(inner)


def has_own_passes(block: Any) -> bool:
    """Whether it may run a user's code, of which nothing is known: unlike a CompositeBlock's parts."""
    if isinstance(block, CompositeBlock):
        return flattened(block) == [block]
    return not is_built_in(type(block)) or is_patched(block)


def _is_hand_written(block: Any) -> bool:
    if isinstance(block, CompositeBlock):
        return flattened(block) == [block]
    return not isinstance(block, (Block, NoGradientBlock))


def _within_reach(values: Iterable[Any]) -> Iterator[Storage]:
    """Matrices that are among the values, in a dict, behind a bound method, or made by a block."""
    for value in values:
        value = value.__self__ if isinstance(value, MethodType) else value
        yield from _storages([list(value.values()) if isinstance(value, dict) else value])
        yield from _writes(value)


def _attributes(block: Any) -> dict[str, Any]:
    return getattr(block, "__dict__", {})


def _matrices(values: Iterable[Any]) -> Iterator[Connector | Matrix]:
    """Those of the values that are matrices, and the elements of those that are sequences of them."""
    for value in values:
        elements = value.elements if isinstance(value, List) else value
        for element in elements if isinstance(elements, (list, tuple)) else [elements]:
            if not isinstance(element, (Connector, Matrix)):
                break  # It may be a whole data set.
            yield element


def _storages(values: Iterable[Any]) -> Iterator[Storage]:
    return (each._matrix._storage for each in _matrices(values))


def _upstream(
    position: int, footprints: Sequence[Footprint], makers: dict[Storage, int], parameters: set[Storage]
) -> set[int]:
    """The blocks whose work may reach this one. What no block makes, any hand-written one may fill."""
    found: set[int] = set()
    unvisited = [position]
    while unvisited:
        block = footprints[unvisited.pop()]
        inputs = (block.reads | block.reaches) - parameters
        unmade = inputs - makers.keys()
        fresh = {makers[storage] for storage in inputs - unmade}
        fresh |= {i for i, other in enumerate(footprints) if other.reaches & unmade}
        unvisited += fresh - found
        found |= fresh
    return found
