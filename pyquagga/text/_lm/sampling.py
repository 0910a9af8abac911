"""Drawing text from a language model, without waiting for the device between tokens."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyquagga._base import settings
from pyquagga._replay import Replayer
from pyquagga.blocks._data.examples import Examples
from pyquagga.matrix import Matrix
from pyquagga.network._core.data import Batch
from pyquagga.network._running.windows import Windows
from pyquagga.text._lm.tokens import Ids

_PROMPT_WINDOW = 32
# Enough that launching and downloading cost little beside the tokens, and few enough to record quickly.
_TOKENS_PER_GRAPH = 16


@dataclass(frozen=True)
class Sampler:
    """Draws from softmax(scores / temperature), among the `top_k` likeliest tokens or, at 0, among all."""

    seed: int
    temperature: float = 1.0
    top_k: int = 0

    def continuation(self, network: Any, prompt: Ids, length: int) -> Iterator[int]:
        """The `length` ids that follow a non-empty `prompt`, each as soon as it has reached the host."""
        state = network._state
        with state.lock, settings.using(**state.settings):
            windows = Windows(state, [(network.scores, "")], 1, _PROMPT_WINDOW, masked=False)
            graph = windows.graph
            context, token, scores = graph.context, graph.inputs["tokens"]._matrix, graph.results[0].output
            generator = Matrix.get_random_generator(self.seed, context.device_id)
            drawn = Matrix.empty(1, _TOKENS_PER_GRAPH, "int", context.device_id)
            _read(windows, prompt)

        @Replayer
        def draw() -> None:
            for t in range(_TOKENS_PER_GRAPH):
                graph.model.fprop()
                token._sample_rows(context, scores, generator, self.temperature, self.top_k)
                drawn[:, t].assign(context, token[0])

        arrived: deque[int] = deque()
        for start in range(0, length, _TOKENS_PER_GRAPH):
            with state.lock:  # Other threads may use the network in between.
                draw()
                context.add_callback(arrived.extend, drawn.to_host(context)[0, : length - start])
            while arrived:
                yield int(arrived.popleft())
        with state.lock:
            context.synchronize()
        yield from map(int, arrived)


def _read(windows: Windows, prompt: Ids) -> None:
    """Runs them over all but the last token of `prompt`, and leaves that as the graph's input."""
    if len(prompt) > 1:
        deque(windows.run(Examples({"tokens": [prompt[:-1]]}, ["tokens"]), np.arange(1)), maxlen=0)
    windows.graph.feed(Batch({"tokens": prompt[-1:, None, None]}))
