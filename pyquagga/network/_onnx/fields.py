"""Each kind of field as ONNX operators, as it computes outside training."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from pyquagga import blocks
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Field, Mask
from pyquagga.network._fields.apply import Apply, Parameter, is_mask
from pyquagga.network._fields.inputs import Data
from pyquagga.network._fields.layers import Concat, Dense, Dropout, Embedding, Flatten, Pool
from pyquagga.network._fields.pytorch import reordered
from pyquagga.network._fields.recurrent import Recurrent
from pyquagga.network._onnx.graph import OnnxGraph
from pyquagga.network._onnx.images import OPERATORS, ImageCall

# For each of ONNX's gates, which of ours it is: its LSTM has i, o, f, z and its GRU z, r, n.
_GATES = {"lstm": [1, 3, 2, 0], "gru": [1, 0, 2], "rnn": [0]}
_POOLS: dict[Any, str] = {
    blocks.AttentionBlock: "attention",
    blocks.LastSelectorBlock: "last",
    blocks.SequentialMaxPoolingBlock: "max",
    blocks.SequentialMeanPoolingBlock: "mean",
    blocks.SequentialSumPoolingBlock: "sum",
}
_PASSING_ON = (
    blocks.GaussianNoiseBlock,
    blocks.GradientClipBlock,
    blocks.GradientReversalBlock,
    blocks.NoGradientBlock,
)
_AUTOMATIC = object()
_LOWEST = np.finfo(np.float32).min  # Unlike -inf, it leaves the softmax of an empty sequence finite.


def translate(graph: OnnxGraph, builder: Builder) -> str:
    """The tensor of the builder's node. NotImplementedError says what has none."""
    node, field = builder.node, builder.node._field
    if isinstance(field, Apply):
        return _block(graph, builder, field)
    inputs = [graph.tensor(builder.node_of(each)) for each in field._inputs]
    values = [builder.value(each) for each in field._inputs]

    def parameter(name: str) -> str:
        return graph.parameter(node.parameters[name])

    match field:
        case Data():
            return graph.input(node)
        case Parameter():
            return parameter("W")
        case Mask():
            return graph.cast(graph.mask(values[0]), np.float32)
        case Dropout():
            return inputs[0]
        case Concat():
            return graph.op("Concat", *inputs, axis=-1)
        case Flatten():  # A size of 0 stays as it is.
            leading = [0, 0] if values[0].timeline else [0]
            return graph.op("Reshape", inputs[0], graph.ints([*leading, node.width]))
        case Embedding():
            rows = graph.op("Gather", parameter("W"), _from_zero(graph, inputs[0], values[0]))
            return graph.op("ReduceSum", rows, graph.ints([2 if values[0].timeline else 1]), keepdims=0)
        case Dense():
            W = graph.op("Transpose", parameter("W")) if field._transposes(builder) else parameter("W")
            y = _dot(graph, inputs[0], W, parameter("b") if "b" in node.parameters else None)
            activation = builder.setting(field._activation)
            return y if activation is None else _nonlinearity(graph, y, activation, {})
        case Pool():
            u = parameter("u") if node.parameters else None
            return _pool(graph, builder.setting(field._how), inputs[0], values[0], u)
        case Recurrent():
            return _recurrent(graph, builder, field, inputs[0], values[0])
    raise NotImplementedError(type(field).__name__)


def _from_zero(graph: OnnxGraph, ids: str, value: Value) -> str:
    """Gather would count a negative id from the table's end, so it is moved to where Gather refuses it."""
    return graph.op("Where", graph.op("Less", ids, graph.ints(0)), graph.ints(value.classes or 0), ids)


def _dot(graph: OnnxGraph, x: str, W: str, b: str | None) -> str:
    y = graph.op("MatMul", x, W)
    return y if b is None else graph.op("Add", y, b)


def _nonlinearity(graph: OnnxGraph, x: str, name: str, options: dict[str, float]) -> str:
    op, floats = graph.op, graph.floats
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


def _pool(graph: OnnxGraph, how: str, x: str, sequence: Value, u: str | None) -> str:
    op, mask, lengths = graph.op, graph.mask(sequence), graph.lengths(sequence)
    if how == "max":
        highest = op("ReduceMax", op("Where", mask, x, graph.floats(_LOWEST)), axes=[0], keepdims=0)
        return op("Where", op("Greater", lengths, graph.ints(0)), highest, graph.floats(0))
    x = graph.without_padding(x, sequence)
    if how == "last":
        counts = op("CumSum", graph.cast(mask, np.int64), graph.ints(0))
        x = op("Where", op("Equal", counts, lengths), x, graph.floats(0))
    elif u is not None:
        scores = op("Where", mask, op("MatMul", x, u), graph.floats(_LOWEST))
        x = op("Mul", x, op("Softmax", scores, axis=0))
    total = op("ReduceSum", x, graph.ints([0]), keepdims=0)
    return op("Div", total, _at_least_one(graph, lengths)) if how == "mean" else total


def _at_least_one(graph: OnnxGraph, lengths: str) -> str:
    return graph.op("Max", graph.cast(lengths, np.float32), graph.floats(1))


def _recurrent(graph: OnnxGraph, builder: Builder, field: Recurrent, x: str, sequence: Value) -> str:
    cell, width = field._block._cell.name, builder.setting(field._width)
    own = {name: reordered(each.to_host(), _GATES[cell]) for name, each in builder.node.parameters.items()}
    # Runtimes refuse a length of 0. What such a row computes lies in the padding.
    lengths = graph.op("Squeeze", _at_least_one(graph, graph.lengths(sequence)), graph.ints([1]))
    lengths = graph.cast(lengths, np.int32)
    options: dict[str, Any] = {"linear_before_reset": 1} if cell == "gru" else {}
    for prefixes in field._prefixes(builder):
        W, R = (graph.floats([own[prefix + name].T for prefix in prefixes]) for name in "WR")
        biases = [(own[f"{p}b"], own.get(f"{p}recurrent_bias", 0 * own[f"{p}b"])) for p in prefixes]
        b = graph.floats([np.hstack(pair)[0] for pair in biases])
        direction = "bidirectional" if prefixes[1:] else "forward"
        y = graph.op(
            cell.upper(), x, W, R, b, lengths, hidden_size=int(width), direction=direction, **options
        )
        y = graph.op("Transpose", y, perm=[0, 2, 1, 3])  # from (T, directions, B, H)
        x = graph.op("Reshape", y, graph.ints([0, 0, len(prefixes) * width]))
    return x


def _block(graph: OnnxGraph, builder: Builder, field: Apply) -> str:
    """Only the built-in classes themselves are known, since a subclass may compute anything."""
    kind, op = field._block_class, graph.op
    name = getattr(kind, "__name__", repr(kind))
    if field._states or field._output != "output":
        raise NotImplementedError(f"the {field._output!r} of {name}")
    bound = inspect.signature(kind).bind_partial(*field._args, **field._kwargs)
    mask = bound.arguments.get("mask", _AUTOMATIC)
    bound.apply_defaults()
    given: dict[str, Any] = {key: builder.setting(each) for key, each in bound.arguments.items()}

    def tensor(argument: Any) -> str:
        if not isinstance(argument, Field):
            raise NotImplementedError(f"{name} of anything but fields")
        return graph.tensor(builder.node_of(argument))

    match kind:
        case blocks.NonlinearityBlock:
            options = {key: builder.setting(each) for key, each in given["options"].items()}
            options = {key: each for key, each in options.items() if each is not None}
            return _nonlinearity(graph, tensor(given["x"]), given["nonlinearity"], options)
        case blocks.SoftmaxBlock:
            x, value = tensor(given["x"]), builder.value(given["x"])
            rank = value.output.ndim - (value.timeline is not None)  # of a step
            axis = given["axis"] % rank
            return op("LogSoftmax" if given["log"] else "Softmax", x, axis=axis and axis - rank)
        case blocks.DotBlock:
            return _dot(graph, tensor(given["x"]), tensor(given["W"]), given["b"] and tensor(given["b"]))
        case blocks.AddBlock:
            weights = [1] * len(given["terms"]) if given["weights"] is None else given["weights"]
            terms = (
                op("Mul", tensor(x), graph.floats(w)) for x, w in zip(given["terms"], weights, strict=True)
            )
            return functools.reduce(functools.partial(op, "Add"), terms, graph.floats(given["constant"]))
        case blocks.MultiplyBlock:
            return functools.reduce(functools.partial(op, "Mul"), map(tensor, given["factors"]))
        case blocks.DropoutBlock:
            scale = 1 if given["inverted"] else 1 - given["dropout_prob"]
            return op("Mul", tensor(given["x"]), graph.floats(scale))
        case _ if kind in _PASSING_ON:
            return tensor(given["x"])
        case _ if kind in OPERATORS:
            return OPERATORS[kind](ImageCall(graph, builder, given, tensor))
        case _ if how := _POOLS.get(kind):
            steps = given["x" if how == "last" else "matrices"]
            x, u = tensor(steps), tensor(given["u"]) if "u" in given else None
            if mask is not _AUTOMATIC and not is_mask(builder, mask):
                raise NotImplementedError(f"{name} under any mask but that of the sequence")
            return _pool(graph, how, x, builder.value(steps), u)
    raise NotImplementedError(name)
