"""The fields that transform values. On a sequence, all but Pool work on each step."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyquagga import blocks
from pyquagga._base import settings
from pyquagga.blocks._layers.dropout import VariationalDropoutBlock
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.blocks._sequences.rearranging import AtEveryStep, ImageColumns
from pyquagga.connector import Connector, as_connector
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Builder, Init, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._fields.embedding import Embedding
from pyquagga.network._onnx import operators
from pyquagga.network._onnx.builder import OnnxBuilder

_ACTIVATIONS = tuple(name for name in OPTIONS if name != "scale")
_POOLS: dict[str, Any] = {
    "max": blocks.SequentialMaxPoolingBlock,
    "mean": blocks.SequentialMeanPoolingBlock,
    "sum": blocks.SequentialSumPoolingBlock,
}


class Dense(Field):
    """``activation(x @ W + b)``, with W of shape (x.width, width) and b of shape (1, width).

    Args:
        x: Vectors: one for each example, or a sequence of them.
        width: The length of each result.
        activation: None, or the name of a nonlinearity, such as 'relu' or 'tanh'.
        bias: Whether there is a b.
        init: W at first: a number, an array, or a function of (rng, shape). By default W, like b, is
            uniform within ±1/√x.width.
        tied: Another Dense, whose parameters it uses; or an Embedding, whose table's transpose is then W.
        frozen: Whether training leaves its parameters as they are.
    """

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        activation: str | Deferred | None = None,
        *,
        bias: bool | Deferred = True,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._width, self._activation, self._bias, self._init = width, activation, bias, init

    def build(self, builder: Builder) -> Value:
        x, width = builder.vectors(self._inputs[0]), builder.size("width", self._width)
        default, transposes = uniform(x.width**-0.5), self._transposes(builder)
        init = builder._init_or(self._init, default)
        if transposes:
            W = as_connector(builder.parameter("W", (width, x.width), init).T)
        else:
            W = builder.parameter("W", (x.width, width), init)
        b = None
        if builder.setting(self._bias):
            b = builder._parameter("b", (1, width), default, follows_tie=not transposes)
        y = builder.add(blocks.DotBlock(W, b, x.output, builder.device_id)).output
        return x.with_output(activate(builder, y, self._activation))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        W = onnx.parameter("W")
        if self._transposes(onnx._builder):
            W = onnx.op("Transpose", W)
        b = onnx.parameter("b") if onnx.setting(self._bias) else None
        y = operators.dot(onnx, onnx.tensor(self._inputs[0]), W, b)
        activation = onnx.setting(self._activation)
        return y if activation is None else operators.nonlinearity(onnx, y, activation, {})

    def _transposes(self, builder: Builder) -> bool:
        if self._tied is None:
            return False
        home = builder._built_node(self._tied)._home
        return isinstance(builder._graph.state.node(home)._field, Embedding)


def activate(builder: Builder, x: Connector, activation: str | Deferred | None) -> Connector:
    if (name := builder.setting(activation)) is None:
        return x
    settings.one_of("activation", name, _ACTIVATIONS)
    return builder.add(blocks.NonlinearityBlock(x, name, builder.device_id)).output


class Dropout(Field):
    """In training, zeroes elements at random and divides the rest by ``1 - rate``. Otherwise it gives x.

    Args:
        x: Numbers of any shape.
        rate: The probability of zeroing an element, from 0 to below 1.
        variational: For a sequence: whether each example has one mask for all its steps in a batch.
    """

    def __init__(self, x: Field, rate: float | Deferred, *, variational: bool | Deferred = False) -> None:
        super().__init__(x)
        self._rate, self._variational = rate, variational

    def build(self, builder: Builder) -> Value:
        x = builder._floats(self._inputs[0])
        if variational := builder.setting(self._variational):
            builder.sequence(self._inputs[0])
        rate = builder._probability("rate", self._rate)
        return x.with_output(drop(builder, x.output, rate, variational=variational))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return onnx.tensor(self._inputs[0])


def drop(
    builder: Builder, x: Connector, rate: float, label: object = "", *, variational: bool = False
) -> Connector:
    if not (rate and builder.training):
        return x
    if variational:
        return builder.add(VariationalDropoutBlock(rate, x, builder.seed(label), builder.device_id)).output
    return builder.add(
        blocks.DropoutBlock(rate, x, builder.seed(label), builder.device_id, inverted=True)
    ).output


class Concat(Field):
    """Vectors side by side, so that their widths add up.

    Args:
        inputs: Fields with one vector for each example, and sequences that are equally long. Beside a
            sequence, a vector is repeated at each step.
    """

    def __init__(self, *inputs: Field) -> None:
        super().__init__(*inputs)

    def build(self, builder: Builder) -> Value:
        parts = [builder.vectors(each) for each in self._inputs]
        if not parts:
            raise ValueError("it needs at least one field")
        builder.align(*(each for each in self._inputs if builder.value(each).is_sequence))
        first = next((part for part in parts if part.is_sequence), parts[0])
        outputs = [
            part.output
            if part.is_sequence == first.is_sequence
            else builder.add(AtEveryStep(part.output, first.output._matrix._sizes[0])).output
            for part in parts
        ]
        stack = blocks.HorizontalStackBlock(*outputs, device_id=builder.device_id)
        return first.with_output(builder.add(stack).output)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        parts = [(onnx.tensor(each), onnx.value(each)) for each in self._inputs]
        sequence = next((value for _, value in parts if value.is_sequence), None)
        tensors = [
            x if sequence is None or value.is_sequence else onnx._graph.at_every_step(x, sequence)
            for x, value in parts
        ]
        return onnx.op("Concat", *tensors, axis=-1)


class Flatten(Field):
    """One vector of all the numbers that `x` has for an example, in row-major order."""

    def __init__(self, x: Field) -> None:
        super().__init__(x)

    def build(self, builder: Builder) -> Value:
        x = builder._floats(self._inputs[0])
        shape = (*x.output._matrix._sizes[: x.output.ndim - len(x.shape)], math.prod(x.shape))
        return x.with_output(
            builder.add(blocks.ReshapeBlock(x.output, shape, device_id=builder.device_id)).output
        )

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        x = onnx.value(self._inputs[0])
        leading = [0, 0] if x.is_sequence else [0]  # A size of 0 stays as it is.
        shape = onnx.constant([*leading, math.prod(x.shape)], np.int64)
        return onnx.op("Reshape", onnx.tensor(self._inputs[0]), shape)


class Columns(Field):
    """An image's columns as a sequence, from left to right.

    Args:
        x: Numbers of shape (..., W) for each example. That gives W steps, each with a column's numbers in
            row-major order.
    """

    def __init__(self, x: Field) -> None:
        super().__init__(x)

    def build(self, builder: Builder) -> Value:
        x = builder._floats(self._inputs[0])
        if x.is_sequence or len(x.shape) < 2:
            name = builder._node_of(self._inputs[0]).name
            raise ValueError(
                f"it needs an image for each example, such as an Array(H, W), which {name} is not"
            )
        timeline = timelines.fixed(x.width)
        block = ImageColumns(x.output, builder._graph._steps_of(timeline), math.prod(x.shape[:-1]))
        return Value(builder.add(block).output, timeline)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        *column, steps = onnx.value(self._inputs[0]).shape
        shape = onnx.constant([0, math.prod(column), steps], np.int64)
        x = onnx.op("Transpose", onnx.op("Reshape", onnx.tensor(self._inputs[0]), shape), perm=[2, 0, 1])
        onnx._graph.add_fixed_timeline(steps, x)
        return onnx._graph.with_a_step_of_padding(x)


class Pool(Field):
    """One vector for each sequence. Padding counts for nothing, and an empty sequence gives zeros.

    Args:
        x: A sequence of vectors, whose width the result has.
        how: The 'max', 'mean', 'sum' or 'last' of the steps; or 'attention', their mean weighted by the
            softmax of ``x @ u``, where the parameter `u` is (x.width, 1).
        tied: Another Pool with attention, whose u it uses.
        frozen: Whether training leaves its parameters as they are.
    """

    def __init__(
        self,
        x: Field,
        how: str | Deferred = "max",
        *,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._how = how

    def build(self, builder: Builder) -> Value:
        builder.vectors(self._inputs[0])
        x = builder.sequence(self._inputs[0])
        how = settings.one_of("how", builder.setting(self._how), (*_POOLS, "last", "attention"))
        mask = builder._graph.mask_of(x)
        block: Any
        if how == "attention":
            u = builder.parameter("u", (x.width, 1), uniform(x.width**-0.5))
            block = blocks.AttentionBlock(x.output, u, mask, builder.device_id)
        elif how == "last":
            block = blocks.LastSelectorBlock(x.output, mask=mask)
        else:
            block = _POOLS[how](x.output, builder.device_id, mask=mask)
        return Value(builder.add(block).output)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        how = onnx.setting(self._how)
        return operators.pool(onnx, how, self._inputs[0], onnx.parameter("u") if how == "attention" else None)
