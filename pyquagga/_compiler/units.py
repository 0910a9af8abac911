"""A loop as the work of one hidden unit, which keeps its column of every state in registers."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from pyquagga._compiler import graph
from pyquagga._compiler.derivative import linear_parts
from pyquagga._compiler.graph import Extent, Node, Product
from pyquagga._compiler.steps import Loop, Multiply, Store


class UnitProduct(NamedTuple):
    """A product that all units take together. Forward it has one operand, and transposed one result."""

    multiply: Multiply
    operands: tuple[Node, ...]
    results: list[Node]

    @property
    def gates(self) -> list[tuple[int, int]]:
        """The first column and the width of each part of the weights."""
        if self.multiply.transposed:
            return [(start, piece.width) for start, piece in graph.with_starts(self.operands)]
        return [(node.start, node.width) for node in self.results]


class RowSums(NamedTuple):
    operands: tuple[Node, ...]
    results: list[Node]  # the sum of each


class Moments(NamedTuple):
    """The two sums of a mean and a variance, which then need only one exchange."""

    operands: tuple[Node, ...]  # the pieces of the value, all of one width
    results: list[Node]  # their sum, and that of their squared deviations from their mean


class Units:
    """Unit j computes column j of each node that has one. `obstacle` says why it cannot, or is empty.

    Attributes:
        width: How many units there are.
        carried: Each piece of a state as it enters a step, with the store that replaces it. The
            totals of parameters' gradients come last, and `states` are the others.
        linear: If the step is affine in `states`, and has no collectives: the linear part of each new one.
        parameters, fixed, inputs: The other reads: alike in all rows, alike in all steps, and the rest.
        outputs: The stores that every step makes.
        collectives: In order, what the units must do together: a product, or some sums over the row.
    """

    def __init__(self, loop: Loop) -> None:
        self.nodes, self.carries, self.is_backward = loop.nodes, loop.carries, loop.is_backward
        self.width = max(node.width for node in loop.nodes)
        befores = {carry.after: carry.before for carry in loop.carries}
        carrying = [store for store in loop.stores if store.buffer in befores]
        carrying.sort(key=lambda store: befores[store.buffer] is store.buffer)
        self.carried: dict[Node, Store] = {
            graph.read(befores[store.buffer], store.start, store.value.width): store for store in carrying
        }
        self.states = [node for node, store in self.carried.items() if node.source is not store.buffer]
        reads = [node for node in loop.nodes if node.op == "read" and node not in self.carried]
        self.parameters = [node for node in reads if node.is_invariant]
        self.fixed = [node for node in reads if node.source.extent is Extent.BATCH]
        self.inputs = [node for node in reads if node.source.extent is Extent.STEPS]
        self.outputs = [store for store in loop.stores if store.buffer.extent is Extent.STEPS]
        self.collectives = _collectives(loop)
        self.products = [each for each in self.collectives if isinstance(each, UnitProduct)]
        self.sums = sum(node.op == "sum" for node in loop.nodes)
        new_states = [self.carried[node].value for node in self.states]
        self.linear = None if self.collectives else linear_parts(new_states, self.states)
        self.obstacle = ""
        if any(node.source in befores.values() for node in reads):
            self.obstacle = "its step moves a state's columns from unit to unit"
        for multiply, operands, results in self.products:
            if multiply.transposed:
                is_whole = [node.width for node in results] == [multiply.result.width]
            else:
                is_whole = len(operands) == 1
            if not is_whole:
                self.obstacle = "it multiplies several values side by side with block-diagonal weights"


_known: weakref.WeakKeyDictionary[Loop, Units] = weakref.WeakKeyDictionary()


def units_of(loop: Loop) -> Units:
    if loop not in _known:
        _known[loop] = Units(loop)
    return _known[loop]


def _collectives(loop: Loop) -> list[UnitProduct | RowSums | Moments]:
    """Sums that do not wait for each other are taken at once, and as late as a product allows."""
    products: dict[Product, UnitProduct] = {}
    for node in loop.nodes:
        if node.op == "product":
            products.setdefault(node.source, UnitProduct(loop.multiplies[node.source], node.args, []))
            products[node.source].results.append(node)
    waiting = [node for node in loop.nodes if node.op in ("product", "sum")]
    moments = {each.results[0]: each for each in map(_moments_ending_in, waiting) if each is not None}
    ordered: list[UnitProduct | RowSums | Moments] = []
    while waiting:
        blocked: set[Node] = set()
        for node in loop.nodes:
            if any(each in blocked or each in waiting for each in node.args):
                blocked.add(node)
        ready = [node for node in waiting if node not in blocked]
        product = next((products[node.source] for node in ready if node.op == "product"), None)
        of_variance = moments.get(ready[0]) if len(ready) == 1 else None
        ordered.append(product or of_variance or RowSums(tuple(node.args[0] for node in ready), ready))
        waiting = [node for node in waiting if node not in ordered[-1].results]
    return ordered


def _moments_ending_in(total: Node) -> Moments | None:
    """If it is ``sum((x - mean(x)) ** 2)``. Equal expressions are one object, so it is built and compared."""
    if total.op != "sum":
        return None
    terms = [total.args[0]]
    while terms[0].op == "add":
        terms[:1] = terms[0].args
    if not all(term.op == "multiply" and term.args[0].op == "subtract" for term in terms):
        return None
    pieces = tuple(term.args[0].args[0] for term in terms)
    if any(piece.width != total.args[0].width for piece in pieces):
        return None
    of_pieces = graph.row_sum(pieces)
    deviations = [piece - of_pieces * (1 / graph.width_of(pieces)) for piece in pieces]
    is_variance = total is graph.row_sum(each * each for each in deviations)
    return Moments(pieces, [of_pieces, total]) if is_variance else None
