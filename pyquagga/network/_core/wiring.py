"""A network's blocks, for a training loop of one's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga.network._core.data import data_or_inputs
from pyquagga.network._core.graph import Graph


class Wiring:
    """A network as blocks on its own parameters, as `Network.build` gives it, for one thread at a time.

    ``wiring[name]`` is a field's Connector, (B, *shape) or for a sequence (T, B, D), or the block of a loss.

    Attributes:
        model: The Model of all the blocks.
        parameters: The trainable parameters, as a list of Connectors for an optimizer's step.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.model = graph.model
        self.parameters = list(graph.state.store.container.trainable_parameters.values())

    def __getitem__(self, name: str) -> Any:
        return self._graph.value(self._graph.state.node(name)).output

    def feed(self, data: Any = None, /, **inputs: Any) -> None:
        """Pad and upload one batch: `data` in any form that `fit` takes, or `inputs` as lists by name."""
        graph, forms = self._graph, self._graph.state.inputs
        examples = forms.examples(data_or_inputs(data, inputs), graph.inputs)
        forms.check_targets(examples)
        if not 0 < examples.count <= graph.rows or examples.lengths.max() > graph.length:
            raise ValueError(
                f"there is room for 1 to {graph.rows} examples of up to {graph.length} steps, "
                f"not {examples.count} of up to {examples.lengths.max(initial=0)}"
            )
        graph.feed(forms.batch(examples, np.arange(examples.count), graph.length))
