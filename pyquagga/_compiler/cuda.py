"""Writing CUDA source, and the kernel of a Map. Source holds nothing of the user's but numbers.

Every kernel is named `run`. Its last parameter is `Arrays`, with an ``op::Array`` for each buffer in order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Buffer, Extent, Node
from pyquagga._compiler.operations import OPERATIONS
from pyquagga._compiler.steps import Map, Store

MAX_THREADS = 256
_TYPES = {"float": "float", "float64": "double", "bfloat16": "op::Bfloat16"}


class Signature(NamedTuple):
    """What source depends on besides the expressions."""

    buffers: tuple[Buffer, ...]
    dtypes: tuple[str, ...]  # of each of them
    real: str  # the dtype of the arithmetic
    fast_math: bool


class Writer:
    """Lines of source, and the names of the nodes in them."""

    def __init__(self, signature: Signature, *headers: str) -> None:
        self.signature, self.lines = signature, list[str]()
        self._numbers: dict[Node, int] = {}
        self.add(f"using Real = {_TYPES[signature.real]};", f"#define FAST_MATH {int(signature.fast_math)}")
        self.add(*(f'#include "{header}"' for header in ("compiled/functions.cuh", *headers)))
        arrays = (f"op::Array<{self.type_of(each)}> {self.array(each)};" for each in signature.buffers)
        self.add("struct Arrays {", *arrays, "};")

    def add(self, *lines: str) -> None:
        self.lines += lines

    def text(self) -> str:
        indented, depth = [], 0
        for line in self.lines:
            depth -= line.startswith("}")
            indented.append("    " * depth + line)
            depth += line.endswith("{")
        return "\n".join(indented) + "\n"

    def name(self, node: Node) -> str:
        if node.op == "constant":
            return _literal(node.source)
        return f"v{self._numbers.setdefault(node, len(self._numbers))}"

    def type_of(self, buffer: Buffer) -> str:
        return _TYPES[self.signature.dtypes[self.signature.buffers.index(buffer)]]

    def array(self, buffer: Buffer) -> str:
        return f"a{self.signature.buffers.index(buffer)}"


def formula(node: Node, name: Callable[[Node], str]) -> str:
    """That of an elementwise node, from the names of its arguments."""
    args = [name(each) for each in node.args]
    return args[0] if node.op == "broadcast" else OPERATIONS[node.op].cuda.format(*args)


def map_source(step: Map, signature: Signature) -> str:
    """A block has one row, and the grid's second axis shares out the columns of a row without sums.

    Each round of sums is a loop over the columns, and so are the stores. Values of width 1 are computed
    once, between the loops, and the others again in each loop that needs them.
    """
    out = Writer(signature)
    out.add(
        f'extern "C" __global__ void __launch_bounds__({MAX_THREADS}) run(int from, int rows, Arrays a) {{',
        "const int t = from + blockIdx.x / rows, row = blockIdx.x % rows;",
        "const int first = blockIdx.y * blockDim.x + threadIdx.x, stride = gridDim.y * blockDim.x;",
    )
    rounds: dict[Node, int] = {}  # how many sums lie one after another on the way to each node
    for node in step.nodes:
        rounds[node] = max((rounds[each] for each in node.args), default=0) + (node.op == "sum")
    narrow = [node for node in step.nodes if node.width == 1]

    def element(buffer: Buffer, start: int, column: str) -> str:
        step = "t & 1" if buffer.extent is Extent.PAIR else "t"
        return f"a.{out.array(buffer)}.at({step}, row, {column})[{start}]"

    def assignment(store: Store) -> str:
        value = f"{out.type_of(store.buffer)}({out.name(store.value)})"
        return f"{element(store.buffer, store.start, 'column')} = {value};"

    def define(nodes: Iterable[Node], column: str) -> None:
        for node in nodes:
            if node.op == "read":
                out.add(f"const Real {out.name(node)} = Real({element(node.source, node.start, column)});")
            elif node.op not in ("constant", "sum"):
                out.add(f"const Real {out.name(node)} = {formula(node, out.name)};")

    def over_columns(work: Sequence[tuple[Node, str]]) -> None:
        """For each node, run its statement in every column."""
        for width in dict.fromkeys(node.width for node, _ in work):
            alike = [(node, statement) for node, statement in work if node.width == width]
            needed = graph.in_order(
                (node for node, _ in alike), lambda node: node.args if node.width > 1 else ()
            )
            out.add(f"for (int column = first; column < {width}; column += stride) {{")
            define((node for node in needed if node.width > 1), "column")
            out.add(*(statement for _, statement in alike), "}")

    for number in range(max(rounds.values()) + 1):
        if sums := [node for node in narrow if node.op == "sum" and rounds[node] == number]:
            out.add(f"Real sums{number}[{len(sums)}] = {{}};")
            over_columns(
                [(n.args[0], f"sums{number}[{i}] += {out.name(n.args[0])};") for i, n in enumerate(sums)]
            )
            out.add(f"op::sum_over_block(sums{number});")
            out.add(*(f"const Real {out.name(node)} = sums{number}[{i}];" for i, node in enumerate(sums)))
        define((node for node in narrow if rounds[node] == number), "0")
    over_columns([(store.value, assignment(store)) for store in step.stores])
    out.add("}")
    return out.text()


def _literal(number: float) -> str:
    if math.isfinite(number):
        return f"Real({number!r})"
    return "op::not_a_number()" if math.isnan(number) else f"({'-' if number < 0 else ''}op::infinity())"
