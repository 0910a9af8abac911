"""What a plan is made of. A backend runs a Map or a Loop, and the rest are matrix operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Buffer, Extent, Node, Product


class Store(NamedTuple):
    """``buffer[..., start : start + value.width] = value``"""

    buffer: Buffer
    start: int
    value: Node


def store_all(buffer: Buffer, pieces: Sequence[Node]) -> list[Store]:
    return [Store(buffer, start, piece) for start, piece in graph.with_starts(pieces)]


@dataclass(eq=False)
class Map:
    """Stores without products, for every row of `extent`. A value may read the element that it replaces."""

    stores: list[Store]
    extent: Extent | tuple[int, ...] = Extent.STEPS

    @cached_property
    def written(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @cached_property
    def nodes(self) -> list[Node]:
        return graph.in_order(store.value for store in self.stores)

    @cached_property
    def read(self) -> list[Buffer]:
        return graph.buffers_read(self.nodes)

    @cached_property
    def buffers(self) -> list[Buffer]:
        """In the order in which a backend is given their arrays."""
        return list(dict.fromkeys([*self.read, *self.written]))


@dataclass(eq=False)
class Multiply:
    """``result = operand @ weights``, or with `transposed` the gradient that goes back through that.

    `weights` are one (K, N) matrix, or (heads, K, N) arrays whose results lie side by side.
    """

    result: Buffer
    operand: Buffer
    weights: list[Buffer]
    heads: int = 1
    transposed: bool = False
    adds: bool = False  # Whether it adds to the result.


class Carry(NamedTuple):
    """What one step stores in `after`, the next reads in `before`.

    Unless their extent is STEPS, only the first `before` and the last `after` need be in memory.
    """

    before: Buffer
    after: Buffer


@dataclass(eq=False)
class Loop(Map):
    """The stores, for one time step after another. Their values may have products."""

    carries: list[Carry] = field(default_factory=list)
    multiplies: dict[Product, Multiply] = field(default_factory=dict)
    is_backward: bool = False


@dataclass(eq=False)
class WeightGradient:
    """``gradient = forward.operandᵀ @ d_result`` over all steps, for ``forward.weights[index]``."""

    forward: Multiply
    index: int
    d_result: Buffer
    gradient: Buffer
    adds: bool


@dataclass(eq=False)
class Sum:
    """Adds `terms`, summed over every axis that `width` columns of `total` lack, to those from `start` on."""

    total: Buffer
    start: int
    width: int
    terms: Buffer


Step = Map | Multiply | WeightGradient | Sum
