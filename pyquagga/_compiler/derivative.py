"""Differentiation of expressions: in reverse mode, and of those that are affine."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Buffer, Node, Pieces, Product
from pyquagga._compiler.operations import OPERATIONS


class Term(NamedTuple):
    """A part of the gradient of `width` columns of a buffer or product, from `start` on.

    For one column of a vector, `value` may be wider, and is then still to be summed.
    """

    start: int
    width: int
    value: Node


def differentiate(
    seeds: Sequence[tuple[Node, Node]],
    values: Mapping[Node, Node],
    variables: Container[Buffer | Product],
    through_product: Callable[[Product, list[Term]], Node] | None = None,
) -> dict[Buffer, list[Term]]:
    """The gradients of the buffers among `variables`.

    Args:
        seeds: Each result, with its gradient.
        values: How the backward pass gets the value of each node.
        variables: The buffers that want a gradient, and the products whose weights do.
        through_product: From the gradient of a product, gives that of its operand, if there are any.
    """
    nodes = graph.in_order(result for result, _ in seeds)
    varies: set[Node] = set()
    first_reads: dict[Product, Node] = {}
    for node in nodes:
        is_source = node.op in ("read", "product") and node.source in variables
        if is_source or not varies.isdisjoint(node.args):
            varies.add(node)
        if node.op == "product":
            first_reads.setdefault(node.source, node)

    received: defaultdict[Node, list[Node]] = defaultdict(list)
    for result, gradient in seeds:
        received[result].append(gradient)
    of_buffers: defaultdict[Buffer, list[Term]] = defaultdict(list)
    of_products: defaultdict[Product, list[Term]] = defaultdict(list)
    for node in filter(varies.__contains__, reversed(nodes)):
        if node.op == "read" and node.source.is_state:  # Kept apart, for the caller to add in its own order.
            parts = received[node] if node.width > 1 else _totals(node, received[node])
            of_buffers[node.source] += [Term(node.start, node.width, g) for g in parts]
            continue
        for g in _totals(node, received[node]):
            if node.op in ("read", "product"):
                terms = of_buffers[node.source] if node.op == "read" else of_products[node.source]
                terms.append(Term(node.start, node.width, g))
            else:
                for argument, part in zip(node.args, _chain(node, g, values), strict=True):
                    if part is not None:
                        received[argument].append(part)
        if through_product and node is first_reads.get(node.source) and of_products[node.source]:
            of_operand = through_product(node.source, of_products[node.source])
            for start, piece in graph.with_starts(node.args):
                received[piece] += graph.columns([of_operand], start, start + piece.width)
    return {buffer: terms for buffer, terms in of_buffers.items() if terms}


def assemble(terms: Iterable[Term], width: int) -> Pieces:
    """The sum of `terms` over all `width` columns, with zeros where there is none."""
    terms = list(terms)
    bounds = sorted({0, width, *(term.start for term in terms), *(term.start + term.width for term in terms)})
    pieces = []
    for start, stop in itertools.pairwise(bounds):
        parts = [
            part
            for term in terms
            for part in graph.columns([term.value], start - term.start, stop - term.start)
        ]
        pieces.append(graph.add_up(parts or [graph.broadcast(graph.constant(0), stop - start)]))
    return tuple(pieces)


def linear_parts(results: Sequence[Node], variables: Collection[Node]) -> list[Node] | None:
    """Each of `results` less its value where all `variables` are 0, or None unless all are affine in them."""
    parts = {variable: variable for variable in variables}
    zero = graph.constant(0)
    for node in graph.in_order(results):
        varies = [each in parts for each in node.args]
        if not any(varies):
            continue
        if node.op in ("add", "subtract", "negative", "broadcast") or (node.op == "where" and not varies[0]):
            kept = node.args[:1] if node.op == "where" else ()
            args = [*kept, *(parts.get(each, zero) for each in node.args[len(kept) :])]
        elif (node.op == "multiply" and not all(varies)) or (node.op == "divide" and not varies[1]):
            args = [parts.get(each, each) for each in node.args]
        else:
            return None
        parts[node] = graph.rebuilt(node, args)
    return [parts.get(result, zero) for result in results]


def _totals(node: Node, gradients: list[Node]) -> list[Node]:
    """A node of width 1 gets a gradient from every column that it served.

    Those of an invariant node are passed on unsummed, so that a scalar parameter costs a step no row sum.
    """
    if not gradients:
        return []
    if node.width > 1:
        return [graph.add_up(gradients)]
    if node.is_invariant and node.op != "sum":
        return list(graph.added_by_width(gradients).values())
    return [graph.row_sum(gradients)]


def _chain(node: Node, g: Node, values: Mapping[Node, Node]) -> Sequence[Node | None]:
    if node.op == "sum":
        return [graph.broadcast(g, node.args[0].width)]
    if node.op == "broadcast":
        return [g]
    return OPERATIONS[node.op].derivative(g, values[node], *(values[each] for each in node.args))
