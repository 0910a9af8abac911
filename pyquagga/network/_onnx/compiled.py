"""A traced cell or formula as ONNX operators. What needs no state comes before the Scan."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyquagga._compiler.graph import Buffer, Extent, Node, Product
from pyquagga._compiler.operations import OPERATIONS
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.steps import Loop, Map, Multiply
from pyquagga._compiler.trace import Trace
from pyquagga._compiler.ufuncs import expanded

if TYPE_CHECKING:
    from pyquagga.network._onnx.graph import OnnxGraph


def translate(graph: OnnxGraph, trace: Trace, tensors: Mapping[Buffer, str], like: str) -> str:
    """A formula's value, from the `tensors` of its buffers. It has the leading axes of the tensor `like`."""
    plan = Plan(trace)
    return _outside_the_loop(graph, plan, tensors, _leading_sizes(graph, like))[plan.output]


def translate_cell(
    graph: OnnxGraph,
    trace: Trace,
    tensors: Mapping[Buffer, str],
    mask: str,
    initial: Sequence[str],
    reverse: bool,
) -> list[str]:
    """A cell's final states, and then its output."""
    plan, leading = Plan(trace, masked=True), _leading_sizes(graph, mask)
    assert plan.mask is not None
    (loop,), outer = plan.loops, _outside_the_loop(graph, plan, {**tensors, plan.mask: mask}, leading)
    states, batch = [carry.before for carry in loop.carries], _slice(graph, leading, 1, 1)
    scanned = [buffer for buffer in loop.read if buffer.extent is Extent.STEPS and buffer not in states]

    def body(*inputs: str) -> list[str]:
        known = outer | dict(zip([*states, *scanned], inputs, strict=True))
        stored = _stores(graph, loop, known, batch)
        return [stored[carry.after] for carry in (*loop.carries, loop.carries[0])]

    return graph.scan(body, initial, [outer[buffer] for buffer in scanned], reverse)


def _outside_the_loop(
    graph: OnnxGraph, plan: Plan, tensors: Mapping[Buffer, str], leading: str
) -> dict[Buffer, str]:
    known = dict(tensors)
    for view, matrix in plan.trace.views.items():
        assert view.rows_of is not None
        assert isinstance(view.extent, tuple)
        known[view] = _slice(graph, known[matrix], view.rows_of[1], view.extent[0], axis=0)
    for step in plan.forward:
        if isinstance(step, Multiply):
            known[step.result] = _multiply(graph, step, known[step.operand], known, leading)
        elif isinstance(step, Map) and not isinstance(step, Loop):
            known |= _stores(
                graph, step, known, leading if isinstance(step.extent, Extent) else graph.ints(step.extent)
            )
    return known


def _stores(graph: OnnxGraph, step: Map, known: Mapping[Buffer, str], leading: str) -> dict[Buffer, str]:
    """The tensor of each buffer that `step` writes."""
    tensors: dict[Node, str] = {}
    products: dict[Product, str] = {}

    def side_by_side(pieces: Sequence[Node]) -> str:
        parts = [_expand(graph, tensors[piece], leading, piece.width) for piece in pieces]
        return graph.op("Concat", *parts, axis=-1) if len(parts) > 1 else parts[0]

    values, nodes = expanded(step, lambda operation: operation.onnx is None)
    for node in nodes:
        if node.op == "product" and node.source not in products:
            assert isinstance(step, Loop)
            multiply = step.multiplies[node.source]
            products[node.source] = _multiply(graph, multiply, side_by_side(node.args), known, leading)
        if node.op in ("read", "product"):
            whole = known[node.source] if node.op == "read" else products[node.source]
            tensors[node] = (
                whole if node.width == node.source.width else _slice(graph, whole, node.start, node.width)
            )
        else:
            tensors[node] = _operator(graph, node, [tensors[each] for each in node.args])
    return {
        buffer: side_by_side([values[store.value] for store in step.stores if store.buffer is buffer])
        for buffer in step.written
    }


def _operator(graph: OnnxGraph, node: Node, args: list[str]) -> str:
    match node.op:
        case "constant":
            return graph.floats([node.source])
        case "broadcast":
            return graph.op("Expand", args[0], graph.ints([node.width]))
        case "sum":
            return graph.op("ReduceSum", args[0], graph.ints([-1]))
        case "where":
            return graph.op("Where", graph.cast(args[0], np.bool_), *args[1:])
        case "log1p":
            return _log1p(graph, args[0])
    result = graph.op(str(OPERATIONS[node.op].onnx), *args)
    return graph.cast(result, np.float32) if node.op in ("less", "less_equal", "equal") else result


def _log1p(graph: OnnxGraph, x: str) -> str:
    """Near 0 it is log(u) + e / u, where u is the rounded 1 + x, and e what that rounding lost."""
    op, one = graph.op, graph.floats(1)
    u = op("Add", x, one)
    correction = op("Div", op("Sub", x, op("Sub", u, one)), u)
    return op("Add", op("Log", u), op("Where", op("Less", op("Abs", x), one), correction, graph.floats(0)))


def _multiply(
    graph: OnnxGraph, step: Multiply, operand: str, known: Mapping[Buffer, str], leading: str
) -> str:
    if step.heads == 1:
        matrix = graph.ints([step.operand.width, step.result.width])
        return graph.op("MatMul", operand, graph.op("Reshape", known[step.weights[0]], matrix))
    swap = functools.partial(graph.op, "Transpose", perm=[1, 0, 2])
    by_head = swap(
        graph.op("Reshape", operand, graph.ints([-1, step.heads, step.operand.width // step.heads]))
    )
    parts = [
        graph.op(
            "Reshape",
            swap(graph.op("MatMul", by_head, known[each])),
            _shape(graph, leading, step.heads * each.width),
        )
        for each in step.weights
    ]
    return graph.op("Concat", *parts, axis=-1)


def _leading_sizes(graph: OnnxGraph, x: str) -> str:
    return graph.op("Slice", graph.op("Shape", x), graph.ints([0]), graph.ints([-1]))


def _shape(graph: OnnxGraph, leading: str, width: int) -> str:
    return graph.op("Concat", leading, graph.ints([width]), axis=0)


def _expand(graph: OnnxGraph, x: str, leading: str, width: int) -> str:
    return graph.op("Expand", x, _shape(graph, leading, width))


def _slice(graph: OnnxGraph, x: str, start: int, count: int, axis: int = -1) -> str:
    return graph.op("Slice", x, graph.ints([start]), graph.ints([start + count]), graph.ints([axis]))
