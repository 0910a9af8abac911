"""The ready-made language model: an embedding, a stack of LSTMs and a softmax, from the public blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga import Model
from pyquagga.blocks import (
    DotBlock,
    DropoutBlock,
    LstmBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.text._batches import Batch
from pyquagga.utils import List

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    embed: int
    hidden: int
    layers: int

    def shapes(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Each parameter's name and shape."""
        gates = 4 * self.hidden
        yield "embedding", (self.vocabulary, self.embed)
        for layer in range(self.layers):
            yield f"lstm{layer}.W", (self.hidden if layer else self.embed, gates)
            yield f"lstm{layer}.R", (self.hidden, gates)
            yield f"lstm{layer}.b", (1, gates)
        yield "output.W", (self.hidden, self.vocabulary)
        yield "output.b", (1, self.vocabulary)

    @property
    def parameter_count(self) -> int:
        """The sum over `shapes()`, without a loop that an absurd number of layers would make endless."""
        rows_of_gates = self.embed + (2 * self.layers - 1) * self.hidden + self.layers
        return 4 * self.hidden * rows_of_gates + self.vocabulary * (self.embed + self.hidden + 1)

    def initial_weights(self, seed: int) -> Arrays:
        """PyTorch's defaults: a standard normal embedding, and uniform within 1/sqrt(hidden) elsewhere."""
        rng = np.random.default_rng(seed)
        bound = self.hidden**-0.5
        return {
            name: rng.standard_normal(shape, np.float32)
            if name == "embedding"
            else (2 * rng.random(shape, np.float32) - 1) * bound
            for name, shape in self.shapes()
        }

    def allocate(self, *, trainable: bool) -> ParameterContainer:
        """Parameters that are zero until their weights are loaded."""
        return ParameterContainer(
            **{
                name: {"init": partial(np.zeros, shape, np.float32), "device_id": 0, "trainable": trainable}
                for name, shape in self.shapes()
            }
        )


class LanguageModel:
    """Scores the token after each input, in batches of up to `rows` by `length`, with state carried.

    Several of these can share `parameters`, each with a state of its own.
    """

    def __init__(
        self,
        architecture: Architecture,
        parameters: ParameterContainer,
        rows: int,
        length: int,
        *,
        training: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.context = Context.default()
        self._blocks: list[Any] = [parameters] if training else []
        self._lstms: list[SequencerBlock] = []
        self._dropout = dropout
        self._seeds = np.random.default_rng([seed, 1])
        # A Connector without a gradient, on the same memory, spares the blocks their backward buffers.
        weights = {
            name: parameter if training else Connector(parameter.register_usage(0))
            for name, parameter in parameters.parameters.items()
        }

        # With room for only one column, the lookup would give a matrix instead of a sequence.
        capacity = max(length, 2)
        self.inputs = inputs = Connector(Matrix.empty(rows, capacity, "int"))
        self._labels = Connector(Matrix.empty(inputs.nrows, inputs.ncols, "int"))
        self._mask = Connector(Matrix.empty(inputs.nrows, inputs.ncols, "float"))
        labels = List([self._labels[:, t] for t in range(capacity)], inputs.ncols)
        masks = None if training else List([self._mask[:, t] for t in range(capacity)], inputs.ncols)

        sequence = self._add(RowSlicingBlock(weights["embedding"], inputs)).output
        for layer in range(architecture.layers):
            cell = [weights[f"lstm{layer}.{name}"] for name in "WRb"]
            sequence = self._add_lstm(cell, self._add_dropout(sequence), architecture.hidden)
        output = [weights["output.W"], weights["output.b"]]
        self.scores = self._add(
            SequencerBlock(DotBlock, output, [self._add_dropout(sequence)], ["output"])
        ).output
        self.predictor = Model(list(self._blocks))
        self.loss = SequencerBlock(SoftmaxCeBlock, [], [self.scores, labels, masks], reduction="mean")
        self.model = Model([*self._blocks, self.loss])

    def feed(
        self, inputs: Batch, labels: Batch | None = None, mask: NDArray[np.float32] | None = None
    ) -> None:
        """Uploads a batch. `predictor` needs inputs; `model` also labels and, unless it trains, a mask."""
        for connector, array in ((self.inputs, inputs), (self._labels, labels), (self._mask, mask)):
            if array is not None:
                connector.assign_npa(self.context, array)
                connector.fprop()

    def reset_state(self) -> None:
        for lstm in self._lstms:
            lstm.reset_state()

    def _add(self, block: Any) -> Any:
        self._blocks.append(block)
        return block

    def _add_dropout(self, sequence: Any) -> Any:
        if not self._dropout:
            return sequence
        seed = int(self._seeds.integers(2**31))
        block = SequencerBlock(
            DropoutBlock, [self._dropout], [sequence], ["output"], seed=seed, inverted=True
        )
        return self._add(block).output

    def _add_lstm(self, cell: list[Any], sequence: Any, hidden: int) -> Any:
        zeros = [Connector(Matrix.empty(self.inputs.nrows, hidden, "float")) for _ in "ch"]
        for state in zeros:
            state.fill(self.context, 0.0)
        lstm = SequencerBlock(
            LstmBlock, [*cell, None], [sequence, None], ["h"], ["c", "h"], zeros, carry_state=True
        )
        self._lstms.append(lstm)
        return self._add(lstm).h
