"""What the built-in cells and users' own share: layers and directions, states, resets and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyquagga import blocks
from pyquagga._compiler.trace import StateSpec
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.resets import ResetFlags
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field, _Attribute
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.layers import drop
from pyquagga.network._fields.states import (
    LEARNED,
    ColumnRange,
    Final,
    Initial,
    Specs,
    fields_in,
    initial_sources,
)
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.recurrence import OnnxLayer


class Layer(NamedTuple):
    """One layer in one direction, for a subclass to add."""

    prefix: str  # of its parameters' names
    x: Value
    initial: dict[str, Input]  # (B, width), for the states that do not start from their defaults
    resets: ResetFlags | None

    @property
    def reverse(self) -> bool:
        return "reverse" in self.prefix


class AddedLayer(NamedTuple):
    output: Connector  # (T, B, width)
    carried: dict[str, CarriedState]
    final: Callable[[Builder, str], Connector]  # Adds whatever the final state of that name needs.


class RecurrentLayers(Field):
    _carries_state = True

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
        initial: Initial = None,
        reset: Field | None = None,
        variational: bool | Deferred = False,
        weight_drop: float | Deferred = 0.0,
    ) -> None:
        super().__init__(
            x, *fields_in(initial), *([] if reset is None else [reset]), tied=tied, frozen=frozen
        )
        self._width, self._layers, self._bidirectional, self._dropout = width, layers, bidirectional, dropout
        self._initial, self._reset = initial, reset
        self._variational, self._weight_drop = variational, weight_drop

    @_Attribute
    def final(self) -> Any:
        """A field of the states after each example's last step, side by side, for a layer's `initial`.

        ``final.h`` and so on are the last layer's alone, with both of its directions.
        """
        return Final(self)

    def build(self, builder: Builder) -> Value:
        builder.vectors(self._inputs[0])
        x, node, graph = builder.sequence(self._inputs[0]), builder._node, builder._graph
        node._states = node._states or self._all_states(builder, x.width)
        initial, resets = self._initial_states(builder, x), self._resets(builder, x)
        rate, h = builder._probability("dropout", self._dropout), x.output
        variational = builder.setting(self._variational)
        if variational and not rate and not isinstance(self._dropout, Deferred):
            raise ValueError("variational says how its dropout is drawn, so it needs a dropout above 0")
        for number, prefixes in enumerate(self._prefixes(builder)):
            outputs = []
            for prefix in prefixes:
                added = self._add(builder, Layer(prefix, x.with_output(h), initial[prefix], resets))
                outputs.append(added.output)
                graph.finals[node, prefix] = added.final
                graph.carried |= {f"{node.name}.{prefix}{name}": each for name, each in added.carried.items()}
            h = outputs[0]
            if len(outputs) > 1:
                h = builder.add(blocks.HorizontalStackBlock(*outputs, device_id=builder.device_id)).output
            h = drop(builder, h, rate, number, variational=variational)
        return x.with_output(h)

    def _dropped(self, builder: Builder, name: str, weights: Connector) -> Connector:
        """DropConnect. The recurrence takes the result as it would the parameter, so by the same path."""
        return drop(builder, weights, builder._probability("weight_drop", self._weight_drop), name)

    def _layers_to_onnx(self, onnx: OnnxBuilder) -> str:
        graph, node, sequence = onnx._graph, onnx._node, onnx.value(self._inputs[0])
        x, mask = onnx.tensor(self._inputs[0]), graph.mask(sequence)
        batch = onnx.op("Slice", onnx.op("Shape", x), graph.ints([1]), graph.ints([2]))
        flags: dict[bool, str] = {}  # by whether the direction is the reverse
        if self._reset is not None:
            flags[False] = onnx.op("And", graph.cast(onnx.tensor(self._reset), np.bool_), mask)
            later = onnx.op(
                "Slice", graph.cast(flags[False], np.float32), graph.ints([1]), graph.ints([1 << 62])
            )
            flags[True] = graph.cast(onnx.op("Pad", later, graph.ints([0, 0, 0, 1, 0, 0])), np.bool_)
        for prefixes in self._prefixes(onnx._builder):
            outputs = []
            for prefix in prefixes:
                specs, reverse, stem = node._states[prefix], "reverse" in prefix, f"{node.name}.{prefix}"
                is_carried, reset = node in graph.carrying, flags.get(reverse)
                restarts = {
                    name: self._initial_to_onnx(onnx, prefix + name, batch)
                    for name in specs
                    if reset or not is_carried
                }
                starts = {
                    name: graph.state_input(stem + name, spec.width)
                    for name, spec in specs.items()
                    if is_carried
                }
                layer = OnnxLayer(
                    x, mask, graph.lengths(sequence), reverse, starts or restarts, reset, restarts
                )
                output, finals = self._layer_to_onnx(onnx, prefix, layer)
                outputs.append(output)
                graph.finals |= {stem + name: tensor for name, tensor in finals.items()}
            x = onnx.op("Concat", *outputs, axis=-1) if len(outputs) > 1 else outputs[0]
        return x

    def _initial_to_onnx(self, onnx: OnnxBuilder, state: str, batch: str) -> str:
        graph, node, name = onnx._graph, onnx._node, state.rpartition(".")[2]
        prefix = state.removesuffix(name)
        source = initial_sources(onnx._builder, self._initial, node._states).get((prefix, name))
        width, init = node._states[prefix][name]
        if isinstance(source, ColumnRange):
            values = onnx.op(
                "Slice", onnx.tensor(source.field), *(graph.ints([i]) for i in (*source[1:], -1))
            )
        elif f"{prefix}initial_{name}" in node.parameters:
            values = onnx.parameter(f"{prefix}initial_{name}")
        else:
            values = graph.floats(init)
        return onnx.op("Expand", values, onnx.op("Concat", batch, graph.ints([width]), axis=0))

    def _prefixes(self, builder: Builder) -> Iterator[list[str]]:
        """For each layer, how its directions' parameters are named."""
        directions = ["", "reverse."] if builder.setting(self._bidirectional) else [""]
        for layer in range(builder.size("layers", self._layers)):
            yield [f"{layer}.{direction}" for direction in directions]

    def _all_states(self, builder: Builder, inputs: int) -> Specs:
        builder._graph.state.store.require_saved(builder.size("layers", self._layers), "layers")
        specs: Specs = {}
        for prefixes in self._prefixes(builder):
            states = self._states_of_a_layer(builder, inputs)
            specs |= dict.fromkeys(prefixes, states)
            inputs = len(prefixes) * next(iter(states.values())).width
        return specs

    def _initial_states(self, builder: Builder, x: Value) -> dict[str, dict[str, Input]]:
        node = builder._node
        initial: dict[str, dict[str, Input]] = {prefix: {} for prefix in node._states}
        for (prefix, name), source in initial_sources(builder, self._initial, node._states).items():
            width, init = node._states[prefix][name]
            if isinstance(source, ColumnRange):
                values, is_shared = (
                    builder.value(source.field).output,
                    self._is_one_row(builder, source.field),
                )
                values = values if values.shape[1] == width else values[:, source.start : source.stop]
            elif source == LEARNED and math.isfinite(init):
                values, is_shared = builder.parameter(f"{prefix}initial_{name}", (1, width), init), True
            else:
                continue
            if is_shared:
                values = builder.add(
                    blocks.RepeatBlock(values, builder._graph.rows_of(x), 0, builder.device_id)
                ).output
            initial[prefix][name] = values
        node._initial_nodes = [builder._node_of(each)._source for each in fields_in(self._initial)]
        return initial

    def _is_one_row(self, builder: Builder, field: Field) -> bool:
        """Whether it serves all examples."""
        node, values = builder._node_of(field), builder.value(field).output
        if isinstance(node._source._field, Parameter) and (values.ndim != 2 or values.shape[0] != 1):
            raise ValueError(
                f"as an initial state, {node.name} needs the shape (1, width), not {values.shape}"
            )
        return not values._matrix._sizes[0]._depends_on(builder._graph._rows)

    def _resets(self, builder: Builder, x: Value) -> ResetFlags | None:
        if self._reset is None:
            return None
        flags = builder.sequence(self._reset)
        builder.align(self._inputs[0], self._reset)
        if flags.width != 1:
            name = builder._node_of(self._reset).name
            raise ValueError(f"reset takes one flag for each step, but {name} has a width of {flags.width}")
        mask = builder._graph.mask_of(x, even_if_full=True)
        return builder.add(ResetFlags(flags.output, mask, builder.device_id))

    def _states_of_a_layer(self, builder: Builder, inputs: int) -> dict[str, StateSpec]:
        """In the order in which users give them. The first is the layer's output."""
        raise NotImplementedError

    def _add(self, builder: Builder, layer: Layer) -> AddedLayer:
        raise NotImplementedError

    def _layer_to_onnx(self, onnx: OnnxBuilder, prefix: str, layer: OnnxLayer) -> tuple[str, dict[str, str]]:
        """Its output, and its final states by name."""
        raise NotImplementedError
