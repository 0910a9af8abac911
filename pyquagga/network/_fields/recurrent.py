"""Stacks of recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from pyquagga import blocks
from pyquagga._compiler.trace import StateSpec
from pyquagga.blocks._sequences.final_state import FinalState
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, uniform
from pyquagga.network._core.node import Node
from pyquagga.network._fields import pytorch
from pyquagga.network._fields.recurrent_layers import AddedLayer, Layer, RecurrentLayers
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.recurrence import OnnxLayer, built_in_layer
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


class Recurrent(RecurrentLayers):
    """Recurrent layers. The value is the last layer's h at each step.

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
        initial: The states before the first step, in place of zeros: 'learned', another layer's
            `final`, a field for the first state, or a tuple or dict of fields. A field has a vector for each
            layer and direction side by side, or one for all.
        reset: A sequence of flags. Before each step whose flag is not 0, a row returns to its initial
            states. No state crosses that point backward either.
        variational: Whether `dropout` gives each example one mask for all its steps in a batch.
        weight_drop: In training, the probability that an element of R counts as 0 for a whole batch. The
            others are divided by ``1 - weight_drop``, and the parameter itself is left as it is.
    """

    _block: ClassVar[Any]
    _node_class = RecurrentNode

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        return self._layers_to_onnx(onnx)

    def _states_of_a_layer(self, builder: Builder, inputs: int) -> dict[str, StateSpec]:
        return dict.fromkeys(
            reversed(self._block._cell.states), StateSpec(builder.size("width", self._width), 0.0)
        )

    def _add(self, builder: Builder, layer: Layer) -> AddedLayer:
        graph, cell, x = builder._graph, self._block._cell, layer.x
        # Padding comes after a sequence's end, so going forward it spoils only the final states.
        is_masked = layer.reverse or builder._carries_state or builder._node._gives_final
        mask = graph.mask_of(x) if is_masked else None
        width = builder.size("width", self._width)
        rows = {"W": x.width, "R": width, "b": 1} | ({"recurrent_bias": 1} if cell.has_recurrent_bias else {})
        init = uniform(width**-0.5)
        W, R, b, *more = (
            builder.parameter(layer.prefix + name, (n, cell.gates * width), init) for name, n in rows.items()
        )
        initial = {
            name: layer.initial[name] if name in layer.initial else graph.new_state(x, width, 0.0)
            for name in cell.states
        }
        sequencer = blocks.SequencerBlock(
            self._block,
            [W, self._dropped(builder, f"{layer.prefix}R", R), b, None],
            [x.steps, None if mask is None else List._of_steps(mask)],
            ["h"],
            cell.states,
            initial.values(),
            reverse=layer.reverse,
            device_id=builder.device_id,
            carry_state=builder._carries_state,
            **dict(zip(["recurrent_bias"], more, strict=False)),
        )
        (block,) = sequencer._form.members
        if layer.resets is not None:
            block._reset_at(*layer.resets.before_and_after(layer.reverse), initial)

        def final(user: Builder, name: str) -> Connector:
            return user.add(
                FinalState(block._states[name], graph.mask_of(x, even_if_full=True), layer.reverse)
            ).output

        carried = dict(reversed(list(zip(cell.states, sequencer._carried, strict=False))))
        return AddedLayer(builder.add(sequencer).h._whole, carried, final)

    def _layer_to_onnx(self, onnx: OnnxBuilder, prefix: str, layer: OnnxLayer) -> tuple[str, dict[str, str]]:
        cell = self._block._cell
        weights = {
            name.removeprefix(prefix): pytorch.reordered(each.to_host(), cell.order, cell.onnx_order)
            for name, each in pytorch.weights_of(onnx._node).items()
            if name.rpartition(".")[0] == prefix[:-1]
        }
        return built_in_layer(onnx._graph, cell, weights, layer)


class Lstm(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.LstmBlock


class Gru(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.GruBlock


class Rnn(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.RnnBlock
