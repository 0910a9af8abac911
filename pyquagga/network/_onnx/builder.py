"""What a field sees while it adds its operators to an ONNX graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Field, Mask
from pyquagga.network._core.node import Node

if TYPE_CHECKING:
    from pyquagga.network._onnx.graph import OnnxGraph


class OnnxBuilder:
    """What `Field.to_onnx` is given. Tensors are known by their names, and operators are those of opset 13.

    Numbers are float32 and ids int64. A sequence is (T, B, D), where T is one more than in the file's inputs,
    so every example ends in padding. That may hold anything finite. ``tensor(x.mask)`` is 0 there.

    The export makes one for each `node`, or field, that it adds to the ONNX `graph`.
    """

    def __init__(self, graph: OnnxGraph, node: Node) -> None:
        self._graph, self._node, self._builder = graph, node, Builder(graph.blocks, node)

    def tensor(self, field: Field) -> str:
        """The tensor of `field`: (B, *shape), or (T, B, D) for a sequence."""
        if isinstance(field, Mask):  # As a node, it would stay in the network.
            return field.to_onnx(self)
        return self._graph.tensor(self._builder._node_of(field))

    def parameter(self, name: str) -> str:
        """The tensor of the parameter that `build` made under `name`."""
        return self._graph.parameter(self._node.parameters[name])

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        """A tensor that holds `values` as `dtype`."""
        return self._graph.constant(values, dtype)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator, and return its first output.

        Args:
            kind: Its name in ONNX, such as 'MatMul'.
            inputs: The tensors that it takes.
            attributes: Its attributes, such as ``axis=-1``.
        """
        return self._graph.op(kind, *inputs, **attributes)

    def value(self, field: Field) -> Value:
        """What `build` saw of `field`, for its `shape`, `width`, `classes` and `is_sequence`."""
        return field.build(self._builder) if isinstance(field, Mask) else self._builder.value(field)

    def setting(self, value: Any) -> Any:
        """`value`, with any Option or ``field.width`` in it replaced by what that is in this network."""
        return self._builder.setting(value)
