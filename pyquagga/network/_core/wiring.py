"""A network's blocks, for a training loop of one's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga.network._core.data import either
from pyquagga.network._core.graph import Graph


class Wiring:
    """Has the `model`, and the trainable `parameters` for a step.

    ``wiring[name]`` is a field's Connector, (T, B, D) for a sequence, or the block of a loss.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.model = graph.model
        self.parameters = list(graph.network._store.container.trainable_parameters.values())

    def __getitem__(self, name: str) -> Any:
        return self._graph.value(self._graph.network._node(name)).output

    def feed(self, data: Any = None, /, **inputs: Any) -> None:
        """Pad and upload one batch."""
        graph, forms = self._graph, self._graph.network._inputs
        examples = forms.examples(either(data, inputs), graph.inputs)
        forms.check_targets(examples)
        if not 0 < examples.count <= graph.rows or examples.lengths.max() > graph.length:
            raise ValueError(
                f"there is room for 1 to {graph.rows} examples of up to {graph.length} steps, "
                f"not {examples.count} of up to {examples.lengths.max(initial=0)}"
            )
        graph.feed(forms.batch(examples, np.arange(examples.count), graph.length))
