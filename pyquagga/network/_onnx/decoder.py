"""A network that generates, as two ONNX graphs: one step of its decoder, and the encoder that starts it."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga.network._core.builder import Value
from pyquagga.network._core.decoder import Decoder
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.graph import OnnxGraph


class OnnxStep(OnnxGraph):
    """Takes the (B,) previous tokens, what is `encoded` and the states, and gives scores and next states."""

    def __init__(self, onnx: Any, blocks: Graph, decoder: Decoder) -> None:
        super().__init__(onnx, blocks, decoder.stateful)
        self.decoder = decoder
        self.encoded: dict[str, Target] = {}  # by the name of the input
        tokens = self.op("Unsqueeze", decoder.previous.name, self.ints([0, 2]))
        self._extents[decoder.timeline] = self._full_extent(1, tokens)
        self._tensors[decoder.previous, ""] = self.with_a_step_of_padding(tokens)
        scores = self.op("Gather", self.tensor(decoder.scores), self.ints(0))
        self._scores = self.op("Identity", scores, output=decoder.scores.name)

    def finish(self) -> Any:
        """The tokens are the first input, and the scores the first output."""
        graph = super().finish()
        graph.input.insert(0, self._info(self.decoder.previous.name, np.int64, ["batch"]))
        graph.output.insert(0, self._info(self._scores, np.float32, ["batch", self.decoder.scores.width]))
        return graph

    def lengths_inputs(self) -> dict[str, Value]:
        sequences = (value for value in self._inputs.values() if value.is_sequence)
        return {self._lengths_name(self._timeline(value)): value for value in sequences}

    def _translate(self, node: Node, role: str) -> str:
        if not self.decoder.is_encoded(node, role):
            return super()._translate(node, role)
        name = ".".join(filter(None, ["encoded", node.name, role]))
        self.encoded[name] = node, role
        return self._input(name, self.blocks.value(node, role))

    def _input_names(self) -> list[str]:
        return list(self._inputs)

    def _lengths_name(self, timeline: str) -> str:
        first = next(name for name, value in self._inputs.items() if self._timeline(value) == timeline)
        return f"{first}.lengths"


class OnnxEncoder(OnnxGraph):
    """Gives every input of `step` but the tokens. Without inputs of its own, it does so for one row."""

    def __init__(self, onnx: Any, blocks: Graph, step: OnnxStep) -> None:
        super().__init__(onnx, blocks)
        for name, target in step.encoded.items():
            self._output(name, self.tensor(*target), blocks.value(*target))
        for name, sequence in step.lengths_inputs().items():
            self._output_lengths(name, sequence)
        for node in step.decoder.stateful:  # Their inputs tell the number of rows.
            for source in node._initial_nodes:
                self.tensor(source)
        batch = self.shape(self.size(next(iter(self._inputs)), 0) if self._inputs else 1)
        self._widths = step._state_widths
        for name in self._widths:
            owners = (node for node in step.decoder.stateful if name.startswith(f"{node.name}."))
            node = max(owners, key=lambda node: len(node.name))
            state = name.removeprefix(f"{node.name}.")
            self.op(
                "Identity", node._field._initial_to_onnx(OnnxBuilder(self, node), state, batch), output=name
            )

    def finish(self) -> Any:
        graph = super().finish()
        graph.output.extend(self._info(name, np.float32, ["batch", n]) for name, n in self._widths.items())
        return graph
