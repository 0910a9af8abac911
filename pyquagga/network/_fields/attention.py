"""The field that attends to a sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Alignment, Builder, Value, uniform
from pyquagga.network._core.field import Deferred, Field, _Attribute
from pyquagga.network._core.node import Node
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._onnx import operators
from pyquagga.network._onnx.builder import OnnxBuilder


class Attention(Field):
    """Scaled dot-product attention with learnt projections, as PyTorch's MultiheadAttention computes it.

    Each projection has a W, uniform within ±1/√inputs at first, and a b of zeros: ``query.W``, ``keys.W``,
    ``values.W`` and ``output.W``. The keys have no b, since it would change no weight.

    Args:
        query: A sequence of vectors, one for each example, or a Parameter of one row for all. The result
            has the same steps.
        over: The sequence to attend to, of any length. If it is empty, the result is ``output.b``.
        heads: Into how many equal parts the width is cut, each with weights of its own.
        causal: Whether step t sees only the steps 0..t. The two sequences must then be equally long.
        width: That of the projections and of the result. By default the query's.
        tied: Another Attention, whose parameters it uses.
        frozen: Whether training leaves its parameters as they are.
    """

    _roles_of_the_context = ("keys", "values")

    def __init__(
        self,
        query: Field,
        over: Field,
        heads: int | Deferred = 1,
        causal: bool | Deferred = False,
        *,
        width: int | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(query, over, tied=tied, frozen=frozen)
        self._heads, self._causal, self._width = heads, causal, width

    @_Attribute
    def weights(self) -> Any:
        """A field of the weights, averaged over the heads, with a column for each step of `over`."""
        return Weights(self)

    def build(self, builder: Builder) -> Value:
        attended = builder._graph.value(builder._node, "block")
        return attended.with_output(self._project(builder, "output", attended.output.output))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        graph, node, op = onnx._graph, onnx._node, onnx.op
        values = self._heads_to_onnx(onnx, graph.tensor(node, "values"), [1, 2, 0, 3])
        mixed = op("Transpose", op("MatMul", graph.tensor(node, "heads"), values), perm=[2, 0, 1, 3])
        y = self._projection_to_onnx(onnx, "output", op("Reshape", mixed, graph.ints([0, 0, node.width])))
        return y if node._is_sequence else op("Squeeze", y, graph.ints([0]))

    def _build_for(self, builder: Builder, role: str) -> Value:
        graph, node = builder._graph, builder._node
        if role in self._roles_of_the_context:
            builder.vectors(self._inputs[1])
            memory = builder.sequence(self._inputs[1])
            return memory.with_output(self._project(builder, role, memory.output))
        if role == "block":
            return self._build_block(builder)
        if role == "weights":
            attended, keys = graph.value(node, "block"), graph.value(node, "keys")
            return Alignment(attended.output.weights, attended.timeline, over=keys.timeline or "")
        return self.build(builder)

    def _build_block(self, builder: Builder) -> Value:
        graph, query = builder._graph, builder.vectors(self._inputs[0])
        if causal := bool(builder.setting(self._causal)):
            builder.sequence(self._inputs[0])
            builder.align(*self._inputs)
        queries = self._project(builder, "query", query.output)
        keys, values = (graph.value(builder._node, role) for role in self._roles_of_the_context)
        if isinstance(builder._node_of(self._inputs[0])._source._field, Parameter):
            if query.output.shape[0] != 1:
                raise ValueError(
                    f"a Parameter as its query needs the shape (1, width), not {query.output.shape}"
                )
            queries = builder.add(
                blocks.RepeatBlock(queries, graph.rows_of(keys), 0, builder.device_id)
            ).output
        block = blocks.DotProductAttentionBlock(
            queries,
            keys.output,
            values.output,
            graph.mask_of(keys),
            builder.device_id,
            heads=builder.size("heads", self._heads),
            causal=causal,
        )
        return Value(builder.add(block), query.timeline)

    def _project(self, builder: Builder, name: str, x: Connector) -> Connector:
        given = builder.setting(self._width)
        width = builder._width_of(self._inputs[0]) if given is None else builder.size("width", given)
        W = builder.parameter(f"{name}.W", (x.shape[-1], width), uniform(x.shape[-1] ** -0.5))
        b = None if name == "keys" else builder.parameter(f"{name}.b", (1, width), 0.0)
        return builder.add(blocks.DotBlock(W, b, x, builder.device_id)).output

    def _role_to_onnx(self, onnx: OnnxBuilder, role: str) -> str:
        if role in self._roles_of_the_context:
            return self._projection_to_onnx(onnx, role, onnx.tensor(self._inputs[1]))
        if role == "heads":
            return self._weights_to_onnx(onnx)
        mean = onnx.op("ReduceMean", onnx._graph.tensor(onnx._node, "heads"), axes=[1], keepdims=0)
        if onnx._node._is_sequence:
            return onnx.op("Transpose", mean, perm=[1, 0, 2])
        return onnx.op("Squeeze", mean, onnx._graph.ints([1]))

    def _weights_to_onnx(self, onnx: OnnxBuilder) -> str:
        """(B, heads, T, S)"""
        graph, node, op = onnx._graph, onnx._node, onnx.op
        queries = self._projection_to_onnx(onnx, "query", onnx.tensor(self._inputs[0]))
        queries = queries if node._is_sequence else op("Unsqueeze", queries, graph.ints([0]))
        keys, scale = graph.tensor(node, "keys"), (node.width / onnx.setting(self._heads)) ** -0.5
        scores = op(
            "MatMul",
            self._heads_to_onnx(onnx, op("Mul", queries, graph.floats(scale)), [1, 2, 0, 3]),
            self._heads_to_onnx(onnx, keys, [1, 2, 3, 0]),
        )
        places = op("Reshape", graph.times(keys), graph.ints([-1]))
        lengths = op("Unsqueeze", graph.lengths(graph.blocks.value(node, "keys")), graph.ints([2, 3]))
        visible = op("Less", places, lengths)
        if onnx.setting(self._causal):
            times = op("Reshape", graph.times(queries), graph.ints([-1, 1]))
            visible = op("And", visible, op("LessOrEqual", places, times))
        weights = op("Softmax", op("Where", visible, scores, graph.floats(operators.LOWEST)), axis=-1)
        return op("Mul", weights, graph.cast(visible, np.float32))

    def _heads_to_onnx(self, onnx: OnnxBuilder, x: str, order: list[int]) -> str:
        """(steps, B, heads, width / heads), with its axes in that order."""
        heads = onnx.setting(self._heads)
        shape = onnx._graph.ints([0, 0, heads, onnx._node.width // heads])
        return onnx.op("Transpose", onnx.op("Reshape", x, shape), perm=order)

    def _projection_to_onnx(self, onnx: OnnxBuilder, name: str, x: str) -> str:
        b = None if name == "keys" else onnx.parameter(f"{name}.b")
        return operators.dot(onnx, x, onnx.parameter(f"{name}.W"), b)


class Weights(Field):
    """What ``attention.weights`` gives."""

    def build(self, builder: Builder) -> Value:
        return builder._graph.value(self._attention(builder), "weights")

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return onnx._graph.tensor(self._attention(onnx._builder), "weights")

    def _attention(self, builder: Builder) -> Node:
        return builder._owner(lambda node: isinstance(node._field, Attention), "an Attention", "weights")
