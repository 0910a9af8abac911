"""Stacks of recurrent layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._fields import pytorch
from pyquagga.network._fields.layers import drop
from pyquagga.network._onnx import operators
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.utils import List


class RecurrentNode(Node):
    """An Lstm, Gru or Rnn of one network."""

    _field: Recurrent

    def to_pytorch(self, prefix: str = "") -> dict[str, Any]:
        """The weights as numpy arrays, named as in the state dict of PyTorch's module, after `prefix`."""
        with self._scope.state.lock:
            return pytorch.to_state_dict(self, self._field._block._cell, prefix)

    def load_pytorch(self, state_dict: Mapping[str, Any], prefix: str = "") -> None:
        """Take the weights of a torch.nn.LSTM, GRU or RNN of the same sizes. On a mismatch nothing changes.

        Args:
            state_dict: Tensors or arrays by name, such as ``weight_ih_l0``.
            prefix: What the module's names start with, such as ``'encoder.'``. Other entries are left out.
        """
        with self._scope.state.lock:
            pytorch.load_state_dict(self, self._field._block._cell, state_dict, prefix)


class RecurrentLayers(Field):
    """What the built-in cells and users' own share: layers, directions, and dropout between them."""

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        *,
        layers: int | Deferred = 1,
        bidirectional: bool | Deferred = False,
        dropout: float | Deferred = 0.0,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._width, self._layers, self._bidirectional, self._dropout = width, layers, bidirectional, dropout

    def build(self, builder: Builder) -> Value:
        builder.vectors(self._inputs[0])
        x = builder.sequence(self._inputs[0])
        rate, h = builder._probability("dropout", self._dropout), x.output
        for layer, prefixes in enumerate(self._prefixes(builder)):
            h, *backward = (self._run(builder, prefix, x.with_output(h)) for prefix in prefixes)
            if backward:
                h = builder.add(blocks.HorizontalStackBlock(h, *backward, device_id=builder.device_id)).output
            h = drop(builder, h, rate, layer)
        return x.with_output(h)

    def _prefixes(self, builder: Builder) -> Iterator[list[str]]:
        """For each layer, how its directions' parameters are named."""
        directions = ["", "reverse."] if builder.setting(self._bidirectional) else [""]
        for layer in range(builder.size("layers", self._layers)):
            yield [f"{layer}.{direction}" for direction in directions]

    def _run(self, builder: Builder, prefix: str, x: Value) -> Connector:
        """Add one layer in one direction, and return its (T, B, width) output."""
        raise NotImplementedError


class Recurrent(RecurrentLayers):
    """Recurrent layers that start from zeros. The value is the last layer's h at each step.

    Layer 0 has the parameters ``0.W``, ``0.R`` and ``0.b``, and backward ``0.reverse.W`` and so on. All are
    uniform within ±1/√width at first. On an instance it has `to_pytorch` and `load_pytorch`.

    Args:
        x: A sequence of vectors.
        width: The number of units in each layer and direction.
        layers: How many layers are stacked.
        bidirectional: Whether each layer also runs backward. It then gives both side by side, 2 * width.
        dropout: In training, the probability of zeroing an output of each layer, the last included.
        tied: A field of the same kind and sizes, whose parameters it uses.
        frozen: Whether training leaves its parameters as they are.
    """

    _block: ClassVar[Any]
    _node_class = RecurrentNode

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        cell, width = self._block._cell, int(onnx.setting(self._width))
        x, parameters = onnx.tensor(self._inputs[0]), onnx._node.parameters
        own = {
            name: pytorch.reordered(each.to_host(), cell.order, cell.onnx_order)
            for name, each in parameters.items()
        }
        # Runtimes refuse a length of 0. What such a row computes lies in the padding.
        lengths = operators.lengths_from_one(onnx, self._inputs[0])
        lengths = onnx._graph.cast(onnx.op("Squeeze", lengths, onnx.constant([1], np.int64)), np.int32)
        # A bias of h @ R's own matters only where a gate scales their sum, which ONNX must be told.
        options: dict[str, Any] = {"linear_before_reset": 1} if cell.has_recurrent_bias else {}
        for prefixes in self._prefixes(onnx._builder):
            W, R = (onnx.constant([own[prefix + name].T for prefix in prefixes]) for name in "WR")
            biases = [(own[f"{p}b"], own.get(f"{p}recurrent_bias", 0 * own[f"{p}b"])) for p in prefixes]
            b = onnx.constant([np.hstack(pair)[0] for pair in biases])
            direction = "bidirectional" if len(prefixes) == 2 else "forward"
            y = onnx.op(
                cell.name.upper(), x, W, R, b, lengths, hidden_size=width, direction=direction, **options
            )
            y = onnx.op("Transpose", y, perm=[0, 2, 1, 3])  # from (T, directions, B, H)
            x = onnx.op("Reshape", y, onnx.constant([0, 0, len(prefixes) * width], np.int64))
        return x

    def _run(self, builder: Builder, prefix: str, x: Value) -> Connector:
        # Padding comes after a sequence's end, so only the backward direction meets it first.
        mask = builder._graph.mask_of(x) if "reverse" in prefix else None
        cell, width = self._block._cell, builder.size("width", self._width)
        rows = {"W": x.width, "R": width, "b": 1} | ({"recurrent_bias": 1} if cell.has_recurrent_bias else {})
        init = uniform(width**-0.5)
        W, R, b, *more = (
            builder.parameter(prefix + name, (n, cell.gates * width), init) for name, n in rows.items()
        )
        layer = blocks.SequencerBlock(
            self._block,
            [W, R, b, None],
            [x.steps, None if mask is None else List._of_steps(mask)],
            ["h"],
            cell.states,
            reverse="reverse" in prefix,
            device_id=builder.device_id,
            carry_state=builder._graph.stream,
            **dict(zip(["recurrent_bias"], more, strict=False)),
        )
        h: Connector = builder.add(layer).h._whole
        return h


class Lstm(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.LstmBlock


class Gru(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.GruBlock


class Rnn(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.RnnBlock
