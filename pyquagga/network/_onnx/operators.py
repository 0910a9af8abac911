"""Computations that several fields and blocks share, as ONNX operators."""

from __future__ import annotations

import numpy as np

from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.network._core.field import Field
from pyquagga.network._onnx.builder import OnnxBuilder

LOWEST = np.finfo(np.float32).min  # Unlike -inf, it leaves the softmax of an empty sequence finite.


def dot(onnx: OnnxBuilder, x: str, W: str, b: str | None) -> str:
    y = onnx.op("MatMul", x, W)
    return y if b is None else onnx.op("Add", y, b)


def nonlinearity(onnx: OnnxBuilder, x: str, name: str, options: dict[str, float]) -> str:
    op, floats = onnx.op, onnx.constant
    p, q, *_ = *map(float, (OPTIONS[name] | options).values()), 0.0, 0.0
    match name:
        case "sigmoid" | "tanh" | "relu" | "abs" | "sqrt":
            return op(name.capitalize(), x)
        case "scale" | "square":
            return op("Mul", x, floats(p) if name == "scale" else x)
        case "hardtanh" | "relu6":
            return op("Clip", x, *map(floats, (p, q) if name == "hardtanh" else (0, 6)))
        case "threshold":
            return op("Where", op("Greater", x, floats(p)), x, floats(q))
        case "leaky_relu" | "rrelu":
            return op("LeakyRelu", x, alpha=(p + q) / 2 if name == "rrelu" else p)
        case "elu":
            return op("Elu", x, alpha=p)
        case "softshrink":
            return op("Shrink", x, bias=p, lambd=p)
        case "logsigmoid":
            return op("Neg", op("Softplus", op("Neg", x)))
        case "softplus":
            scaled = op("Mul", x, floats(p))
            return op(
                "Where", op("Greater", scaled, floats(q)), x, op("Div", op("Softplus", scaled), floats(p))
            )
    raise NotImplementedError(f"the nonlinearity {name!r}")


def pool(onnx: OnnxBuilder, how: str, field: Field, u: str | None) -> str:
    graph, x, sequence = onnx._graph, onnx.tensor(field), onnx.value(field)
    op, mask, lengths = graph.op, graph.mask(sequence), graph.lengths(sequence)
    if how == "max":
        highest = op("ReduceMax", op("Where", mask, x, graph.floats(LOWEST)), axes=[0], keepdims=0)
        return op("Where", op("Greater", lengths, graph.ints(0)), highest, graph.floats(0))
    x = graph.without_padding(x, sequence)
    if how == "last":
        counts = op("CumSum", graph.cast(mask, np.int64), graph.ints(0))
        x = op("Where", op("Equal", counts, lengths), x, graph.floats(0))
    elif u is not None:
        scores = op("Where", mask, op("MatMul", x, u), graph.floats(LOWEST))
        x = op("Mul", x, op("Softmax", scores, axis=0))
    total = op("ReduceSum", x, graph.ints([0]), keepdims=0)
    return (
        op("Div", total, op("Max", graph.cast(lengths, np.float32), graph.floats(1)))
        if how == "mean"
        else total
    )
