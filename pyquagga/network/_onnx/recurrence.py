"""One recurrent layer in one direction, as ONNX operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.trace import Trace
from pyquagga.backends._arguments import Cell
from pyquagga.network._onnx.compiled import translate_cell

if TYPE_CHECKING:
    from pyquagga.network._onnx.graph import OnnxGraph


class OnnxLayer(NamedTuple):
    x: str  # (T, B, D)
    mask: str  # (T, B, 1), true on the real steps
    lengths: str  # (B, 1)
    reverse: bool
    initial: dict[str, str]  # (B, width), in the order of the states
    reset: str | None  # (T, B, 1), true on the steps that start from `restarts`
    restarts: dict[str, str]


def built_in_layer(
    graph: OnnxGraph, cell: Cell, weights: Mapping[str, NDArray[Any]], layer: OnnxLayer
) -> tuple[str, dict[str, str]]:
    """The output and the final states, from `weights` whose gates are in ONNX's order."""
    op, first_axis = graph.op, graph.ints([0])
    W, R = (graph.floats([weights[name].T]) for name in "WR")
    b = graph.floats(np.hstack([weights["b"], weights.get("recurrent_bias", 0 * weights["b"])]))
    # A bias of h @ R's own matters only where a gate scales their sum, which ONNX must be told.
    options: dict[str, Any] = {"linear_before_reset": 1} if cell.has_recurrent_bias else {}

    def run(x: str, lengths: str, states: list[str], direction: str) -> tuple[str, list[str]]:
        inputs = [x, W, R, b, lengths, *(op("Unsqueeze", each, first_axis) for each in states)]
        y, *finals = graph.op_with_outputs(
            cell.name.upper(),
            1 + len(states),
            *inputs,
            hidden_size=len(weights["R"]),
            direction=direction,
            **options,
        )
        return y, [op("Squeeze", each, first_axis) for each in finals]

    def step(*inputs: str) -> list[str]:
        *held, x, is_real, is_reset = inputs
        is_real, is_reset = graph.cast(is_real, np.bool_), graph.cast(is_reset, np.bool_)
        starts = [op("Where", is_reset, *pair) for pair in zip(layer.restarts.values(), held, strict=True)]
        _, new = run(op("Unsqueeze", x, first_axis), "", starts, "forward")
        states = [op("Where", is_real, *pair) for pair in zip(new, held, strict=True)]
        return [*states, states[0]]

    initial = list(layer.initial.values())
    if layer.reset is not None:  # ONNX's own operators have no resets, so they take one step at a time.
        scanned = [layer.x, *(graph.cast(each, np.float32) for each in (layer.mask, layer.reset))]
        *finals, output = graph.scan(step, initial, scanned, layer.reverse)
    else:
        # Runtimes refuse a length of 0. What such a row computes lies in the padding.
        has_steps = op("Greater", layer.lengths, graph.ints(0))
        lengths = op("Squeeze", op("Where", has_steps, layer.lengths, graph.ints(1)), graph.ints([1]))
        y, finals = run(
            layer.x, graph.cast(lengths, np.int32), initial, "reverse" if layer.reverse else "forward"
        )
        output = op("Squeeze", y, graph.ints([1]))
        finals = [op("Where", has_steps, *pair) for pair in zip(finals, initial, strict=True)]
    return output, dict(zip(layer.initial, finals, strict=True))


def cell_layer(
    graph: OnnxGraph, trace: Trace, parameters: Mapping[Buffer, str], layer: OnnxLayer
) -> tuple[str, dict[str, str]]:
    """Likewise for a user's cell."""
    tensors = {**parameters, trace.inputs[0]: layer.x}
    if layer.reset is not None:
        flags, restarts = (
            Buffer(1),
            {name: Buffer(each.width, Extent.BATCH) for name, each in trace.states.items()},
        )
        trace, tensors[flags] = trace.with_resets(flags, restarts), graph.cast(layer.reset, np.float32)
        tensors |= {buffer: layer.restarts[name] for name, buffer in restarts.items()}
    mask = graph.cast(layer.mask, np.float32)
    *finals, output = translate_cell(graph, trace, tensors, mask, list(layer.initial.values()), layer.reverse)
    return output, dict(zip(layer.initial, finals, strict=True))
