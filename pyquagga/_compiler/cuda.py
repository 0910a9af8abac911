"""Writing CUDA source, and a Map as a kernel or as a function for the CPU.

Source holds nothing of the user's but numbers. Every kernel is named `run`. Its last parameter is `Arrays`,
with an ``op::Array`` for each buffer in order.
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
FUNCTIONS = "compiled/functions.cuh"
_COSTLY = {"exp", "tanh", "sigmoid", "softplus", "log", "log1p", "power", "sin", "cos", "erf"}
_MAX_KEPT_WIDTH = 4096  # Such arrays are on the stack.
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
        self.add(*(f'#include "{header}"' for header in headers))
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
    """A block has one row, and the grid's second axis shares out the columns of a row without sums."""
    out = Writer(signature, FUNCTIONS)
    out.add(
        f'extern "C" __global__ void __launch_bounds__({MAX_THREADS}) run(int from, int rows, Arrays a) {{',
        "const int t = from + blockIdx.x / rows, row = blockIdx.x % rows;",
        "const int first = blockIdx.y * blockDim.x + threadIdx.x, stride = gridDim.y * blockDim.x;",
    )
    _RowWriter(out, step)
    out.add("}")
    return out.text()


def host_map_source(step: Map, signature: Signature) -> str:
    """One thread takes all rows of `steps` steps, and vector instructions the columns."""
    out = Writer(signature, "compiled/host_names.cuh", FUNCTIONS, "compiled/on_host.cuh")
    out.add(
        'extern "C" __attribute__((flatten)) void run(const Arrays* arrays, int rows, int steps, int from) {',
        "const Arrays a = *arrays;",
        "for (int t = from; t < from + steps; ++t) for (int row = 0; row < rows; ++row) {",
    )
    _HostRowWriter(out, step)
    out.add("}", "}")
    return out.text()


class _RowWriter:
    """The work of a Map on one row. Each round of sums is a loop over the columns, and so are the stores.

    Values of width 1 are computed once, between the loops, and the others again in each loop that needs them.
    """

    def __init__(self, out: Writer, step: Map) -> None:
        self._out = out
        self._kept: set[Node] = set()  # in arrays of their own
        rounds: dict[Node, int] = {}  # how many sums lie one after another on the way to each node
        for node in step.nodes:
            rounds[node] = max((rounds[each] for each in node.args), default=0) + (node.op == "sum")
        for number in range(max(rounds.values()) + 1):
            narrow = [node for node in step.nodes if node.width == 1 and rounds[node] == number]
            if sums := {out.name(node): node.args[0] for node in narrow if node.op == "sum"}:
                out.add(*(f"Real {total} = 0;" for total in sums))
                self._over_columns([(x, f"{total} += {out.name(x)};") for total, x in sums.items()], [*sums])
                self._finish_sums([*sums])
            self._define(narrow, "0")
        self._over_columns([(store.value, self._assignment(store)) for store in step.stores])

    def _begin_loop(self, width: int, totals: Sequence[str]) -> None:
        self._out.add(f"for (int column = first; column < {width}; column += stride) {{")

    def _finish_sums(self, totals: Sequence[str]) -> None:
        self._out.add("{", f"Real sums[] = {{{', '.join(totals)}}};", "op::sum_over_block(sums);")
        self._out.add(*(f"{total} = sums[{i}];" for i, total in enumerate(totals)), "}")

    def _over_columns(self, work: Sequence[tuple[Node, str]], totals: Sequence[str] = ()) -> None:
        """For each node, run its statement in every column."""
        for width in dict.fromkeys(node.width for node, _ in work):
            self._begin_loop(width, totals)
            self._define(self._needed(node for node, _ in work if node.width == width), "column")
            self._out.add(*(statement for node, statement in work if node.width == width), "}")

    def _needed(self, nodes: Iterable[Node]) -> list[Node]:
        found = graph.in_order(nodes, lambda node: () if node.width == 1 or node in self._kept else node.args)
        return [node for node in found if node.width > 1]

    def _define(self, nodes: Iterable[Node], column: str) -> None:
        name = self._out.name
        for node in nodes:
            if node in self._kept:
                value = f"all_{name(node)}[column]"
            elif node.op == "read":
                value = f"Real({self._element(node.source, node.start, column)})"
            elif node.op in ("constant", "sum"):
                continue
            else:
                value = formula(node, name)
            self._out.add(f"const Real {name(node)} = {value};")

    def _assignment(self, store: Store) -> str:
        value = f"{self._out.type_of(store.buffer)}({self._out.name(store.value)})"
        return f"{self._element(store.buffer, store.start, 'column')} = {value};"

    def _element(self, buffer: Buffer, start: int, column: str) -> str:
        step = "t & 1" if buffer.extent is Extent.PAIR else "t"
        return f"a.{self._out.array(buffer)}.at({step}, row, {column})[{start}]"


class _HostRowWriter(_RowWriter):
    """A costly function runs once, in a loop of its own that is short enough for its turns to overlap."""

    def _begin_loop(self, width: int, totals: Sequence[str]) -> None:
        self._out.add("#pragma omp simd" + "".join(f" reduction(+ : {total})" for total in totals))
        self._out.add(f"for (int column = 0; column < {width}; ++column) {{")

    def _finish_sums(self, totals: Sequence[str]) -> None:
        """They are whole already."""

    def _over_columns(self, work: Sequence[tuple[Node, str]], totals: Sequence[str] = ()) -> None:
        for node in self._needed(node for node, _ in work):
            if node.op in _COSTLY and node.width <= _MAX_KEPT_WIDTH and node not in self._kept:
                name = self._out.name(node)
                self._out.add(f"Real all_{name}[{node.width}];")
                super()._over_columns([(node, f"all_{name}[column] = {name};")])
                self._kept.add(node)
        super()._over_columns(work, totals)


def _literal(number: float) -> str:
    if math.isfinite(number):
        return f"Real({number!r})"
    return "op::not_a_number()" if math.isnan(number) else f"({'-' if number < 0 else ''}op::infinity())"
