"""Splitting a trace by dependence: what needs no state is taken out of the loop over time.

Products of x become one product over all steps, and sums over x's columns one Map. Other elementwise work
stays with its consumer, since it is cheaper to compute than to store and load.
"""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Buffer, Extent, Node, Pieces, Product
from pyquagga._compiler.steps import Map, Multiply, Store, store_all
from pyquagga._compiler.trace import Trace


class Split:
    """The trace's `results` in terms of the buffers that `steps` fill, and the products that are left.

    With `copies_operands`, no product reads an input in place, so that a mask can clear its rows.
    """

    def __init__(self, trace: Trace, *, copies_operands: bool) -> None:
        self.steps: list[Map | Multiply] = []
        self.multiplies: dict[Product, Multiply] = {}
        self.originals: dict[Buffer, Buffer] = {}  # of those copies
        self._copies_operands = copies_operands
        self.results = self._without_products_of_x(trace.results)
        if trace.states:
            self.results = self._without_rows_of_x(self.results)

    def _without_products_of_x(self, results: list[Pieces]) -> list[Pieces]:
        hoisted: dict[Product, Multiply] = {}
        replacements: dict[Node, Node] = {}
        for node in graph.in_order(_flat(results)):
            if node.op != "product" or node.source in self.multiplies:
                continue
            product = node.source
            if node.is_recurrent:
                operand = Buffer(graph.width_of(node.args), Extent.BATCH, is_operand=True)
                result = Buffer(product.width, Extent.BATCH)
                self.multiplies[product] = Multiply(result, operand, self._weights(product), product.heads)
                continue
            if product not in hoisted:
                hoisted[product] = self._hoist(product, *_replaced([node.args], replacements))
            replacements[node] = graph.read(hoisted[product].result, node.start, node.width)
        return _replaced(results, replacements)

    def _hoist(self, product: Product, operand: Pieces) -> Multiply:
        buffer = original = _whole_buffer(operand, Extent.STEPS)
        if buffer is None or self._copies_operands or product.heads > 1:
            buffer = Buffer(graph.width_of(operand), is_operand=True)
            self.steps.append(Map(store_all(buffer, operand)))
            if original is not None and product.heads == 1:
                self.originals[buffer] = original
        multiply = Multiply(
            Buffer(product.width, is_operand=True), buffer, self._weights(product), product.heads
        )
        self.steps.append(multiply)
        return multiply

    def _weights(self, product: Product) -> list[Buffer]:
        """A parameter serves as it is. Weights that are computed, or merged, get a buffer and a Map."""
        buffers = []
        for pieces in product.weights if product.heads > 1 else [tuple(_flat(product.weights))]:
            buffer = _whole_buffer(pieces, product.extent)
            if buffer is None:
                buffer = Buffer(graph.width_of(pieces), product.extent)
                self.steps.append(Map(store_all(buffer, pieces), product.extent))
            buffers.append(buffer)
        return buffers

    def _without_rows_of_x(self, results: list[Pieces]) -> list[Pieces]:
        # What comes from a product has been rounded to an operand's dtype once already.
        buffers = {False: Buffer(0), True: Buffer(0, is_operand=True)}
        stores, replacements = [], {}
        for node in graph.in_order(_flat(results), lambda node: () if _spans_a_row_of_x(node) else node.args):
            if _spans_a_row_of_x(node):
                buffer = buffers[
                    node.width > 1 and any(each.is_operand for each in graph.buffers_read([node]))
                ]
                stores.append(Store(buffer, buffer.width, node))
                replacements[node] = graph.read(buffer, buffer.width, node.width)
                buffer.width += node.width
        if stores:
            self.steps.append(Map(stores))
        return _replaced(results, replacements)


def _spans_a_row_of_x(node: Node) -> bool:
    """Whether it needs no state, and is a row's sum or has one for a gradient."""
    spreads = node.width > 1 and any(each.width == 1 and not each.is_invariant for each in node.args)
    return not node.is_recurrent and (node.op == "sum" or spreads)


def _whole_buffer(pieces: Pieces, extent: Extent | tuple[int, ...]) -> Buffer | None:
    """The buffer of that extent whose columns, in order, are `pieces`, if there is one."""
    buffer = pieces[0].source
    if not isinstance(buffer, Buffer) or (buffer.extent, buffer.width) != (extent, graph.width_of(pieces)):
        return None
    return buffer if pieces == graph.cut([graph.read(buffer)], dict(graph.with_starts(pieces))) else None


def _flat(values: Sequence[Pieces]) -> list[Node]:
    return [piece for value in values for piece in value]


def _replaced(values: Sequence[Pieces], replacements: dict[Node, Node]) -> list[Pieces]:
    rewritten = graph.rewrite(_flat(values), replacements)
    return [tuple(rewritten[piece] for piece in value) for value in values]
