"""Refusing a list of blocks in which one would read what a later one has yet to compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pyquagga.blocks._block import Block
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._storage import Storage
from pyquagga.utils import List, NoGradientWrapper


def check_order(blocks: Sequence[Any]) -> None:
    makers: dict[Storage, int] = {}
    for position, block in enumerate(blocks):
        for storage in results_of(block):
            makers.setdefault(storage, position)
    needs = [{makers[each] for each in sources_of(block) if each in makers} for block in blocks]
    for position, needed in enumerate(needs):
        for later in sorted(needed):
            # A user's blocks can feed a result back into the next pass, and then no order is wrong.
            if later > position and position not in _upstream(later, needs):
                consumer, maker = (f"{type(blocks[i]).__name__} at position {i}" for i in (position, later))
                raise ValueError(f"Model: {consumer} uses the output of {maker}, so it must come after it")


def sources_of(block: Any) -> list[Storage]:
    """What a block reads. A hand-written one is taken to read the matrices that it holds."""
    if isinstance(block, Block):
        return block._sources
    if hasattr(block, "_composed_of"):
        return [storage for part in block._composed_of for storage in sources_of(part)]
    computes = hasattr(block, "output") or hasattr(block, "bprop")
    return list(_storages(*getattr(block, "__dict__", {}).values())) if computes else []


def results_of(block: Any) -> list[Storage]:
    """What a block writes. A hand-written one is taken to write its `output`."""
    if isinstance(block, Block):
        return block._results
    if hasattr(block, "_composed_of"):
        return [storage for part in block._composed_of for storage in results_of(part)]
    return list(_storages(getattr(block, "__dict__", {}).get("output")))


def _storages(*values: Any) -> Iterator[Storage]:
    """Those of the values that are matrices or sequences of them."""
    for value in values:
        elements = value.elements if isinstance(value, List) else value
        for element in elements if isinstance(elements, (list, tuple)) else [elements]:
            if not isinstance(element, (Connector, Matrix)) or isinstance(element, NoGradientWrapper):
                break
            yield element._matrix._storage


def _upstream(position: int, needs: Sequence[set[int]]) -> set[int]:
    found: set[int] = set()
    unvisited = [position]
    while unvisited:
        fresh = needs[unvisited.pop()] - found
        found |= fresh
        unvisited += fresh
    return found
