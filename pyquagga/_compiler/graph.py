"""Expressions over the columns of buffers.

There is no node for a slice or a concatenation. A value is a tuple of nodes side by side, its *pieces*, and
a slice is pushed down to the reads. So column j of a node needs only column j of its arguments, but for a
sum or a product, and one thread can compute it. An argument of width 1 serves every column.

Equal expressions are one object, which shares common subexpressions and makes comparing them cheap.
"""

from __future__ import annotations

import enum
import functools
import itertools
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Extent(enum.Enum):
    """The leading axes of a buffer that has a row for each example."""

    STEPS = enum.auto()  # (T, B)
    BATCH = enum.auto()  # (1, B): the same memory at every step
    PAIR = enum.auto()  # (2, B): steps take the two in turn


@dataclass(eq=False)
class Buffer:
    """An array whose last axis has `width` columns. A parameter's `extent` is its other sizes."""

    width: int
    extent: Extent | tuple[int, ...] = Extent.STEPS
    is_operand: bool = False  # Whether it has the dtype of products' factors, which may be 16 bits.
    is_state: bool = False
    rows_of: tuple[Buffer, int] | None = None  # If it is a view: the matrix, and the first row.
    in_place_of: Buffer | None = None  # One whose memory it may have, since it outlasts that one's last use.


@dataclass(eq=False)
class Product:
    """What one value is multiplied by: the `weights` side by side, each (K, N) or (heads, K, N)."""

    extent: tuple[int, ...]  # (K,) or (heads, K)
    weights: list[Pieces] = field(default_factory=list)

    @property
    def heads(self) -> int:
        return self.extent[0] if len(self.extent) == 2 else 1

    @property
    def width(self) -> int:
        return self.heads * sum(map(width_of, self.weights))


def _operator(op: str) -> tuple[Callable[[Node, Node | float], Node], Callable[[Node, Node | float], Node]]:
    return lambda a, b: apply(op, a, b), lambda a, b: apply(op, b, a)


class Node:
    """`op` is a key of the table of operations, or one of these:

    ===========  ===========================================================================
    'constant'   The number `source`
    'read'       Columns of the Buffer `source`, from `start` on
    'product'    Columns, from `start` on, of the Product `source` of `args` side by side
    'sum'        The sum of its argument's columns
    'broadcast'  Its argument, of width 1, in every column
    ===========  ===========================================================================
    """

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")

    def __init__(self, op: str, args: tuple[Node, ...], width: int, source: Any, start: int) -> None:
        self.op, self.args, self.width, self.source, self.start = op, args, width, source, start
        self.is_recurrent: bool = source.is_state if op == "read" else any(a.is_recurrent for a in args)
        # Whether it is the same in every row, as what is computed from vectors of parameters is.
        self.is_invariant: bool = (
            source.extent == () if op == "read" else op != "product" and all(a.is_invariant for a in args)
        )

    def __neg__(self) -> Node:
        return apply("negative", self)


Pieces = tuple[Node, ...]
_STRUCTURAL = ("constant", "read", "product", "sum", "broadcast")
_nodes: weakref.WeakValueDictionary[object, Node] = weakref.WeakValueDictionary()


def make(op: str, args: Sequence[Node], width: int, source: Any = None, start: int = 0) -> Node:
    key = (op, tuple(args), width, repr(source) if op == "constant" else source, start)
    return _nodes.setdefault(key, Node(op, tuple(args), width, source, start))


def constant(value: float) -> Node:
    return make("constant", (), 1, float(value))


def read(buffer: Buffer, start: int = 0, width: int | None = None) -> Node:
    return make("read", (), buffer.width if width is None else width, buffer, start)


def broadcast(node: Node, width: int) -> Node:
    return node if node.width == width else make("broadcast", (node,), width)


def row_sum(pieces: Iterable[Node]) -> Node:
    """Pieces of one width are added first, so that they take one sum between them."""
    sums = (term if width == 1 else make("sum", (term,), 1) for width, term in added_by_width(pieces).items())
    return add_up(sums)


def add_up(terms: Iterable[Node]) -> Node:
    return functools.reduce(lambda a, b: a + b, terms)


def added_by_width(terms: Iterable[Node]) -> dict[int, Node]:
    totals: dict[int, Node] = {}
    for term in terms:
        totals[term.width] = totals[term.width] + term if term.width in totals else term
    return totals


def apply(op: str, *operands: Node | float) -> Node:
    """An elementwise operation on nodes of one width, or of width 1."""
    args = [each if isinstance(each, Node) else constant(each) for each in operands]
    width = max(each.width for each in args)
    args = [each.args[0] if each.op == "broadcast" else each for each in args]
    if all(each.op == "constant" for each in args) and isinstance(getattr(np, op, None), np.ufunc):
        with np.errstate(all="ignore"):
            return broadcast(constant(getattr(np, op)(*(each.source for each in args))), width)
    if op == "multiply" and constant(1) in args:
        args.remove(constant(1))
        return broadcast(args[0], width)
    return broadcast(make(op, args, max(each.width for each in args)), width)


def in_order(roots: Iterable[Node], arguments: Callable[[Node], Iterable[Node]] | None = None) -> list[Node]:
    """The roots and all that they need, each after its arguments. A cell can be too deep for recursion."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            needed = node.args if arguments is None else arguments(node)
            stack += [(node, True), *((each, False) for each in reversed(list(needed)))]
    return list(done)


def down_to(known: Container[Node]) -> Callable[[Node], Iterable[Node]]:
    """For `in_order`: do not look inside these nodes."""
    return lambda node: () if node in known else node.args


def rewrite(roots: Iterable[Node], replacements: Mapping[Node, Node], without: str = "") -> dict[Node, Node]:
    """What each node becomes with the replacements made, and with the operation `without` left out."""
    result = dict(replacements)
    for node in in_order(roots, down_to(replacements)):
        if node not in result:
            args = [result[each] for each in node.args]
            result[node] = args[0] if node.op == without else rebuilt(node, args)
    return result


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if node.op in _STRUCTURAL:
        return make(node.op, args, node.width, node.source, node.start)
    return apply(node.op, *args)


def buffers_read(roots: Iterable[Node]) -> list[Buffer]:
    return list(dict.fromkeys(node.source for node in in_order(roots) if node.op == "read"))


def width_of(pieces: Iterable[Node]) -> int:
    return sum(piece.width for piece in pieces)


def with_starts(pieces: Sequence[Node]) -> Iterator[tuple[int, Node]]:
    return zip(itertools.accumulate((piece.width for piece in pieces), initial=0), pieces, strict=False)


def columns(pieces: Sequence[Node], start: int, stop: int) -> Pieces:
    """``pieces[..., start:stop]``"""
    spans = ((max(start - at, 0), min(stop - at, piece.width), piece) for at, piece in with_starts(pieces))
    return tuple(_slice(piece, first, last - first) for first, last, piece in spans if first < last)


def cut(pieces: Sequence[Node], points: Iterable[int]) -> Pieces:
    """The same value, with a piece starting at each of `points` too."""
    bounds = sorted({0, width_of(pieces), *points})
    return tuple(piece for span in itertools.pairwise(bounds) for piece in columns(pieces, *span))


def apply_to_pieces(op: str, *operands: Pieces) -> Pieces:
    """An elementwise operation on values of one width, or of width 1."""
    points = {start for each in operands for start, _ in with_starts(each)}
    width = max(map(width_of, operands))
    aligned = [cut(each, points) if width_of(each) == width else each * len(points) for each in operands]
    return tuple(apply(op, *args) for args in zip(*aligned, strict=True))


def _slice(root: Node, start: int, width: int) -> Node:
    if width == root.width:
        return root
    sliced: dict[Node, Node] = {}
    for node in in_order([root], lambda node: () if node.width == 1 or node.op in _STRUCTURAL else node.args):
        if node.width == 1:
            sliced[node] = node
        elif node.op == "broadcast":
            sliced[node] = broadcast(node.args[0], width)
        elif node.op in _STRUCTURAL:
            sliced[node] = make(node.op, node.args, width, node.source, node.start + start)
        else:
            sliced[node] = apply(node.op, *(sliced[each] for each in node.args))
    return sliced[root]
