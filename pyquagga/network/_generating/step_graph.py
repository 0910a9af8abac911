"""One step of a decoder as blocks, which read the encoder's results from buffers of their own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pyquagga._base.layout import Layout
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Value
from pyquagga.network._core.data import Batch
from pyquagga.network._core.decoder import Decoder
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node
from pyquagga.network._core.streaming import Streaming


class StepGraph(Graph):
    """Reads `tokens`, (1, rows, 1), and what is `encoded` from inputs of up to `length` steps."""

    def __init__(self, decoder: Decoder, rows: int, length: int) -> None:
        state = decoder.previous._scope.state
        self._decoder, self._shapes = decoder, Graph(state, [], 1, 1)
        self.encoded: dict[Target, Value] = {}
        super().__init__(state, [(decoder.scores, "")], rows, length, stream=True)
        self.tokens: Matrix = self.value(decoder.previous).output._matrix

    def start(self, rows: int) -> None:
        self.set_rows(rows)
        self.reset_state()
        self.tokens.fill(self.context, self._decoder.scores.width - 1)

    def take(self, encoder: Graph, batch: Batch, copies: int) -> None:
        """The encoder's results for `batch`, with so many `copies` of each row after one another."""
        for target, value in self.encoded.items():
            source, axis = encoder.value(*target).output._matrix, int(value.is_sequence)
            if value.timeline is not None:
                self._steps_of(value.timeline)[:] = source.shape[0]
            offset, shape, strides = (out := value.output._matrix)._layout()
            by_copy = Layout(
                offset,
                (*shape[:axis], source.shape[axis], copies, *shape[axis + 1 :]),
                (*strides[:axis], copies * strides[axis], *strides[axis:]),
            )
            out._with_layout(by_copy)._apply(self.context, "copy", source._with_unit_axis(axis + 1))
            value.output.fprop()
        padded = self._masks.keys() - {self._decoder.timeline}
        masks = {each: np.repeat(self.state.inputs.mask(batch, each), copies, 1) for each in padded}
        self._upload({}, masks)

    def mask_of(self, value: Value, *, even_if_full: bool = False) -> Any:
        if value.timeline and self._steps_of(value.timeline) is self._steps_of(self._decoder.timeline):
            return super().mask_of(value) if even_if_full else None
        return super().mask_of(value)

    def _plan_streaming(self, targets: list[Target]) -> Streaming:
        return Streaming(dict.fromkeys(self._decoder.nodes), set())

    def _build(self, node: Node, role: str) -> Value:
        is_tokens = node is self._decoder.previous
        if not (is_tokens or self._decoder.is_encoded(node, role)):
            return super()._build(node, role)
        like = self._shapes.value(node, role)
        if timelines.is_inner(like.timeline):
            raise ValueError("a decoder cannot read inner sequences")
        steps = [] if like.timeline is None else [self._steps_of(like.timeline)]
        value = replace(like, output=self._new((*steps, self._rows, *like.shape), like.output.dtype))
        if not is_tokens:
            self.encoded[node, role] = value
        return value

    def _steps_of(self, timeline: str) -> ShapeElement:
        """Each is set by itself, since the graph need not have its root."""
        timeline = self.state.inputs.timeline(timeline)
        steps = timelines.fixed_steps(timeline) or timelines.follow(self.length, timeline)
        return self._steps.setdefault(
            timeline, ShapeElement(1 if timeline == self._decoder.timeline else steps)
        )
