"""The steps of both passes, from a trace.

The backward pass reads the states and, of the loop's other values, only the products and the row sums. It
computes the rest again. A masked row may hold NaN, so the mask selects whatever leaves a row: the states,
the operands of products and every gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pyquagga._compiler import graph
from pyquagga._compiler.derivative import Term, assemble, differentiate
from pyquagga._compiler.graph import Buffer, Extent, Node, Pieces, Product
from pyquagga._compiler.operations import where
from pyquagga._compiler.sharing import share_memory
from pyquagga._compiler.split import Split
from pyquagga._compiler.steps import Carry, Loop, Map, Multiply, Step, Store, Sum, WeightGradient, store_all
from pyquagga._compiler.trace import Trace


class Plan:
    """The `forward` and `backward` steps. The caller supplies the trace's buffers and those named here.

    Args:
        trace: A cell's step, or a formula.
        variables: The inputs, parameters and initial states that want gradients. Without any there is no
            backward pass.
        masked: Whether there is a `mask`.
    """

    def __init__(self, trace: Trace, variables: Collection[Buffer] = (), *, masked: bool = False) -> None:
        self.trace = trace
        self.mask = Buffer(1) if masked else None
        self.forward: list[Step] = []
        self.backward: list[Step] = []
        self.states = {name: Carry(each, Buffer(each.width)) for name, each in trace.states.items()}
        self.output = next((carry.after for carry in self.states.values()), None) or Buffer(
            graph.width_of(trace.results[0])
        )
        # Those of the output, of the inputs and of the parameters. The backward pass adds to the last two.
        self.gradients = {
            each: Buffer(each.width, each.extent) for each in (self.output, *variables) if not each.is_state
        }
        self.state_gradients: dict[str, Carry] = {}
        self.totals: list[Buffer] = []  # What the backward loop adds up, from zero.
        self.overwritten: list[Map] = []  # Forward steps to repeat before a second backward pass.
        self.loops: list[Loop] = []

        split = Split(trace, copies_operands=masked and bool(variables))
        definitions, self._originals = list(split.steps), split.originals
        if not trace.states:
            definitions.append(Map(store_all(self.output, split.results[0])))
        self._variables: set[Buffer | Product] = {*variables, *trace.states.values()}
        self._variables.update(view for view, matrix in trace.views.items() if matrix in variables)
        for step in definitions:
            self._add_forward(step)
        if trace.states:
            self._add_loops(split, has_backward=bool(variables))
        if variables:
            for step in reversed(definitions):
                self._add_backward(step)
            self.overwritten = share_memory(self.forward, self.backward, self.gradients)

    def _add_forward(self, step: Map | Multiply) -> None:
        if isinstance(step, Multiply):
            sources, results = [step.operand, *step.weights], [step.result]
            self.forward.append(step)
        else:
            sources, results = step.read, step.written
            stores = [store._replace(value=self._masked(store.value, step.extent)) for store in step.stores]
            self.forward.append(Map(_rewritten(stores, {}), step.extent))
        if not self._variables.isdisjoint(sources):
            self._variables.update(results)

    def _add_backward(self, step: Map | Multiply) -> None:
        if isinstance(step, Map):
            seeds = [
                (value, graph.read(self.gradients[buffer], start, value.width))
                for buffer, start, value in step.stores
                if buffer in self.gradients
            ]
            values = graph.rewrite(step.nodes, {}, without="stop_gradient")
            stores, sums = self._gradient_stores(differentiate(seeds, values, self._variables), step.extent)
            self.backward += [Map(stores, step.extent), *sums] if stores else []
        elif step.result in self.gradients:
            d_result = self.gradients[step.result]
            if step.operand in self._variables:
                # Masked rows of `d_result` are zeros, so it need not go back through a masked copy.
                gradient, adds = self._gradient_of(self._originals.get(step.operand, step.operand))
                self.backward.append(Multiply(gradient, d_result, step.weights, step.heads, True, adds))
            self._add_weight_gradients(step, d_result)

    def _add_weight_gradients(self, forward: Multiply, d_result: Buffer) -> None:
        for index, weights in enumerate(forward.weights):
            if weights in self._variables:
                self.backward.append(WeightGradient(forward, index, d_result, *self._gradient_of(weights)))

    def _add_loops(self, split: Split, *, has_backward: bool) -> None:
        reads = [
            node for node in graph.in_order(p for each in split.results for p in each) if node.op == "read"
        ]
        results, stores = [], []
        for (before, after), result in zip(self.states.values(), split.results, strict=True):
            # In the pieces in which it is read, so that a thread can keep them in registers.
            edges = [n.start + end for n in reads if n.source is before for end in (0, n.width)]
            results.append(graph.cut(result, edges))
            for start, new in graph.with_starts(results[-1]):
                stores.append(
                    Store(after, start, self._masked(new, old=graph.read(before, start, new.width)))
                )
        if has_backward:
            stores += self._add_backward_loop(results, split.multiplies)
        carries = list(self.states.values())
        self.loops.insert(0, Loop(_rewritten(stores, {}), Extent.STEPS, carries, split.multiplies))
        self.forward.append(self.loops[0])

    def _add_backward_loop(self, results: list[Pieces], forwards: dict[Product, Multiply]) -> list[Store]:
        """Returns what the forward loop must store for it."""
        nodes = graph.in_order(piece for result in results for piece in result)
        kept = {node: Buffer(node.width) for node in _worth_keeping(nodes)}
        values = graph.rewrite(
            nodes, {node: graph.read(each) for node, each in kept.items()}, "stop_gradient"
        )
        self._variables |= {
            key for key, each in forwards.items() if not self._variables.isdisjoint(each.weights)
        }

        arriving = [self._state_gradient(*each) for each in zip(self.states, results, strict=True)]
        seeds = [pair for each in zip(results, arriving, strict=True) for pair in zip(*each, strict=True)]
        backwards: dict[Product, Node] = {}

        def through_product(product: Product, terms: list[Term]) -> Node:
            d_result = [self._masked(piece) for piece in assemble(terms, product.width)]
            width = forwards[product].operand.width
            backwards[product] = graph.make("product", d_result, width, Product((product.width,)))
            return backwards[product]

        terms = differentiate(seeds, values, self._variables, through_product)
        stores = []
        for name, passing in zip(self.states, arriving, strict=True):
            leaving = self._leaving(terms.pop(self.states[name].before, []), passing)
            stores += store_all(self.state_gradients[name].after, leaving)
        of_buffers, sums = self._gradient_stores(terms, Extent.STEPS, in_loop=True)
        stores += of_buffers
        carries = [*self.state_gradients.values(), *(Carry(total, total) for total in self.totals)]
        loop = Loop(stores, Extent.STEPS, carries, {}, is_backward=True)
        self.loops.append(loop)
        self.backward += [loop, *sums]

        operands = {node.source: node.args for node in nodes if node.op == "product"}
        needed = []
        for product, node in backwards.items():
            forward = forwards[product]
            # Where x's product is only added to this one, as it mostly is, the two have one gradient.
            d_result = _buffer_with(node.args, of_buffers) or Buffer(
                product.width, Extent.BATCH, is_operand=True
            )
            result = Buffer(node.width, Extent.BATCH)
            loop.multiplies[node.source] = Multiply(result, d_result, forward.weights, forward.heads, True)
            if product in self._variables:
                stores += store_all(d_result, node.args) if d_result.extent is Extent.BATCH else []
                d_result.extent = forward.operand.extent = Extent.STEPS
                needed += store_all(forward.operand, [self._masked(piece) for piece in operands[product]])
                self._add_weight_gradients(forward, d_result)
        loop.stores, keeping = _packed(stores, kept)
        return needed + keeping

    def _state_gradient(self, name: str, result: Pieces) -> Pieces:
        """That of a new state: what the next step passed back, and for the first state the output's."""
        width = graph.width_of(result)
        self.state_gradients[name] = carry = Carry(Buffer(width, Extent.PAIR), Buffer(width, Extent.PAIR))
        gradient = graph.read(carry.before)
        if self.states[name].after is self.output:
            gradient += graph.read(self.gradients[self.output])
        return graph.cut([gradient], dict(graph.with_starts(result)))

    def _leaving(self, terms: list[Term], passing: Pieces) -> Pieces:
        """The gradient of a previous state. Products come last, so that a GEMM can add them in place."""
        width = graph.width_of(passing)
        direct = assemble([term for term in terms if term.value.op != "product"], width)
        direct = graph.cut(direct, dict(graph.with_starts(passing)))
        if self.mask is not None:  # A product's operand is masked already.
            direct = graph.apply_to_pieces("where", (graph.read(self.mask),), direct, passing)
        first = [Term(start, piece.width, piece) for start, piece in graph.with_starts(direct)]
        return assemble([*first, *(term for term in terms if term.value.op == "product")], width)

    def _gradient_stores(
        self, gradients: dict[Buffer, list[Term]], extent: Extent | tuple[int, ...], *, in_loop: bool = False
    ) -> tuple[list[Store], list[Sum]]:
        """A buffer that several rows share gets its gradient from each of them, and then their sum."""
        stores, sums = [], []
        for buffer, terms in gradients.items():
            gradient, adds = self._gradient_of(buffer)
            fitting = [term for term in terms if term.value.width == term.width]
            parts = [(0, buffer.width, assemble(fitting, buffer.width))] if fitting else []
            parts += [(term.start, 1, (term.value,)) for term in terms if term.value.width != term.width]
            for start, width, pieces in parts:
                target = gradient
                if buffer.extent != extent:
                    target, adds = (
                        Buffer(graph.width_of(pieces), Extent.BATCH if in_loop else extent),
                        in_loop,
                    )
                    sums.append(Sum(gradient, start, width, target))
                    self.totals += [target] if in_loop else []
                for at, piece in graph.with_starts(pieces):
                    piece = self._masked(piece, extent)
                    stores.append(
                        Store(target, at, graph.read(target, at, piece.width) + piece if adds else piece)
                    )
        return stores, sums

    def _gradient_of(self, buffer: Buffer) -> tuple[Buffer, bool]:
        """Its gradient, and whether that holds something to add to."""
        if buffer in self.gradients:
            return self.gradients[buffer], True
        self.gradients[buffer] = gradient = Buffer(buffer.width, buffer.extent, buffer.is_operand)
        if buffer.rows_of is not None:
            gradient.rows_of = self.gradients[buffer.rows_of[0]], buffer.rows_of[1]
        return gradient, buffer.rows_of is not None

    def _masked(self, new: Node, extent: object = Extent.STEPS, old: Node | float = 0.0) -> Node:
        return (
            new if self.mask is None or extent is not Extent.STEPS else where(graph.read(self.mask), new, old)
        )


def _worth_keeping(nodes: Sequence[Node]) -> list[Node]:
    """Sums, products, and products with what needs no state added: one value in place of several."""
    gates: set[Node] = set()
    for node in nodes:
        added = [each for each in node.args if each.is_recurrent] if node.op == "add" else []
        if node.op == "product" or (added and all(a in gates and a.width == node.width for a in added)):
            gates.add(node)
    return [node for node in nodes if node in gates or node.op == "sum"]


def _packed(stores: list[Store], kept: dict[Node, Buffer]) -> tuple[list[Store], list[Store]]:
    """`stores`, with those of the `kept` values that they read put side by side; and the stores of those."""
    nodes = graph.in_order(store.value for store in stores)
    sums, gates = Buffer(0), Buffer(0, is_operand=True)
    keeping, replacements = [], dict[Node, Node]()
    for value, own in kept.items():
        if reads := [node for node in nodes if node.source is own]:
            buffer = gates if value.width > 1 else sums
            keeping.append(Store(buffer, buffer.width, value))
            replacements |= {
                node: graph.read(buffer, buffer.width + node.start, node.width) for node in reads
            }
            buffer.width += value.width
    return _rewritten(stores, replacements), keeping


def _buffer_with(pieces: Pieces, stores: Sequence[Store]) -> Buffer | None:
    """An operand in which `stores` put exactly these pieces."""
    for buffer in (store.buffer for store in stores if store.buffer.is_operand):
        if [store for store in stores if store.buffer is buffer] == store_all(buffer, pieces):
            return buffer
    return None


def _rewritten(stores: Sequence[Store], replacements: dict[Node, Node]) -> list[Store]:
    values = graph.rewrite((store.value for store in stores), replacements, without="stop_gradient")
    return [store._replace(value=values[store.value]) for store in stores]
