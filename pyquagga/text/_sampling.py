"""Drawing text from a language model, without waiting for the device between tokens."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pyquagga._replay import Replayer
from pyquagga.blocks import ParameterContainer
from pyquagga.matrix import Matrix
from pyquagga.text._language_model import Architecture, LanguageModel
from pyquagga.text._tokens import Ids

_PROMPT_WINDOW = 32
# Enough that launching and downloading cost little beside the tokens, and few enough to record quickly.
_TOKENS_PER_GRAPH = 16


@dataclass(frozen=True)
class Sampler:
    """Draws from softmax(scores / temperature), among the `top_k` likeliest tokens or, at 0, among all."""

    seed: int
    temperature: float = 1.0
    top_k: int = 0

    def continuation(
        self, architecture: Architecture, parameters: ParameterContainer, prompt: Ids, length: int
    ) -> Iterator[int]:
        """The `length` ids that follow a non-empty `prompt`, each as soon as it has reached the host."""
        network = LanguageModel(architecture, parameters, 1, _PROMPT_WINDOW)
        context = network.context
        generator = Matrix.get_random_generator(self.seed)
        drawn = Matrix.empty(1, _TOKENS_PER_GRAPH, "int")

        @Replayer
        def draw() -> None:
            token = network.inputs.register_usage(context)
            for t in range(_TOKENS_PER_GRAPH):
                network.predictor.fprop()
                token._sample_rows(context, network.scores[0], generator, self.temperature, self.top_k)
                drawn[:, t].assign(context, token)

        _read(network, prompt)
        arrived: deque[int] = deque()
        for start in range(0, length, _TOKENS_PER_GRAPH):
            draw()
            context.add_callback(arrived.extend, drawn.to_host(context)[0, : length - start])
            while arrived:
                yield int(arrived.popleft())
        context.synchronize()
        yield from map(int, arrived)


def _read(network: LanguageModel, prompt: Ids) -> None:
    """Runs `network` over all but the last token of `prompt`, and leaves that as its input."""
    head, last = np.split(prompt.astype(np.int32)[None], [-1], axis=1)
    for start in range(0, head.shape[1], _PROMPT_WINDOW):
        network.feed(head[:, start : start + _PROMPT_WINDOW])
        network.predictor.fprop()
    network.feed(last)
