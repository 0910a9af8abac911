"""The blocks for images as ONNX operators, as they compute outside training."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyquagga import blocks
from pyquagga.network._onnx.builder import OnnxBuilder


class ImageCall:
    """An Apply, with its arguments by name. `tensor` translates one that is a field."""

    def __init__(self, onnx: OnnxBuilder, given: Mapping[str, Any], tensor: Callable[[Any], str]) -> None:
        self._graph, self._builder, self._given, self._tensor = onnx._graph, onnx._builder, given, tensor
        self._x = tensor(given["x"])
        self._shape = onnx.value(given["x"]).shape  # of one example

    def convolution(self) -> str:
        W = self._tensor(self._given["W"])
        self._require_batch(self._builder.value(self._given["W"]).output.ndim - 2)
        b = [] if self._given["b"] is None else [self._tensor(self._given["b"])]
        stride, padding, dilation = map(self._per_axis, ("stride", "padding", "dilation"))
        return self._channels_first("Conv", W, *b, strides=stride, pads=2 * padding, dilations=dilation)

    def max_pooling(self) -> str:
        options = (self._given[name] for name in ("kernel_size", "stride", "padding"))
        self._require_batch(next((len(each) for each in options if np.ndim(each)), len(self._shape) - 1))
        size, before = self._per_axis("kernel_size"), self._per_axis("padding")
        stride = size if self._given["stride"] is None else self._per_axis("stride")
        # Runtimes differ on ceil_mode, so the padding at the end is whatever the last window needs.
        lengths = slice(None, -1) if self._given["channels_last"] else slice(1, None)
        windows = self._graph.blocks.value(self._builder._node).shape[lengths]
        after = [
            max((o - 1) * s + k - p - n, 0)
            for o, s, k, p, n in zip(windows, stride, size, before, self._shape[lengths], strict=True)
        ]
        return self._channels_first("MaxPool", kernel_shape=size, strides=stride, pads=before + after)

    def batch_norm(self) -> str:
        def vector(name: str, default: float) -> str:
            if self._given[name] is not None:
                return self._graph.op("Reshape", self._tensor(self._given[name]), self._graph.ints([-1]))
            if name in self._builder._node.parameters:
                return self._graph.parameter(self._builder._node.parameters[name])
            return self._graph.floats(np.full(self._shape[0], default))

        vectors = vector("W", 1), vector("b", 0), vector("running_mean", 0), vector("running_var", 1)
        return self._graph.op("BatchNormalization", self._x, *vectors, epsilon=float(self._given["eps"]))

    def _require_batch(self, rank: int) -> None:
        """Otherwise the block has taken the examples of a batch for the channels of one."""
        if len(self._shape) != rank + 1:
            raise NotImplementedError(f"a window in {rank} dimensions over examples of shape {self._shape}")

    def _per_axis(self, name: str) -> list[int]:
        return [int(each) for each in np.broadcast_to(self._given[name], len(self._shape) - 1)]

    def _channels_first(self, operator: str, *inputs: str, **attributes: Any) -> str:
        op, last = self._graph.op, len(self._shape)
        if not self._given["channels_last"]:
            return op(operator, self._x, *inputs, **attributes)
        y = op(operator, op("Transpose", self._x, perm=[0, last, *range(1, last)]), *inputs, **attributes)
        return op("Transpose", y, perm=[0, *range(2, last + 1), 1])


OPERATORS: dict[Any, Callable[[ImageCall], str]] = {
    blocks.BatchNormBlock: ImageCall.batch_norm,
    blocks.ConvolutionBlock: ImageCall.convolution,
    blocks.MaxPoolingBlock: ImageCall.max_pooling,
}
